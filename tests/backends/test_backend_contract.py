"""What every `Backend` must do, on this machine and over HTTP."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from dataspace import NotFoundError, RefusedError, UsageError
from dataspace.api_requests import PurgeBody
from dataspace.backends.wiring import open_backend
from dataspace.catalog.refs import Ref, parse_ref
from dataspace.config.settings import Settings
from dataspace.evaluation.options import RunOptions
from dataspace.evaluation.request import Request
from dataspace.evaluation.targets import parse_target
from dataspace.publishing.publish import PublishOptions, PublishRequest, bundle, load_publishable
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.storage.blobs import transfer
from support.in_process import App

DOUBLE = "param n = 2\nval Main = 2 * n\nval Positive = n > 0\nval Negative = n < 0"


@pytest.fixture(params=["local", "http"])
def backend(request, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        settings = Settings(str(home))
        if request.param == "http":
            app = stack.enter_context(App(tmp_path / "server"))
            stack.enter_context(app.working())
            url = stack.enter_context(app.listening())
            settings = replace(settings, url=url, token=app.token())
        yield stack.enter_context(closing(open_backend(settings, print, print)))


def publish(backend, name, path, text, **how):
    Path(path).write_text(text)

    def freeze(data):
        return bundle(
            backend.stores, load_publishable(backend.stores, path), {}, RunOptions(), data
        )

    request = PublishRequest(parse_ref(name), freeze, PublishOptions(**how))
    return backend.publish(request, Progress())


def evaluate(backend, target, params=None, deliver=None, **options):
    program = backend.describe(parse_target(target))
    request = Request("get", program, params or {}, RunOptions(**options))
    return backend.evaluate(request, Progress(), deliver).value


def test_a_published_name_resolves_and_is_described(backend):
    published = publish(backend, "a/double", "m.rf", DOUBLE)
    assert (str(published.version), published.is_new) == ("a/double@1.0", True)
    assert not publish(backend, "a/double", "m.rf", DOUBLE).is_new
    assert backend.resolve(Ref("a/double")).bundle == published.version.bundle
    program = backend.describe(parse_target("a/double"))
    assert (program.name, list(program.loaded.interface.params)) == ("a/double@1.0", ["n"])
    with pytest.raises(NotFoundError):
        backend.describe(parse_target("a/other"))


@pytest.mark.parametrize("here", [False, True])
def test_a_name_is_evaluated_with_its_params_and_delivered(backend, here):
    publish(backend, "a/double", "m.rf", DOUBLE)
    delivered = []
    value = evaluate(backend, "a/double", {"n": 21}, lambda v, _: delivered.append(v), here=here)
    assert (value, delivered) == (42, [42])
    with pytest.raises(NotFoundError, match="does not export"):
        evaluate(backend, "a/double:Absent", here=here)


def test_a_local_module_imports_the_backends_names(backend):
    publish(backend, "a/double", "m.rf", DOUBLE)
    Path("user.rf").write_text('val Main = make("dataspace://a/double", n := 5).Main + 1')
    assert evaluate(backend, "user.rf") == 11


def test_plain_data_is_read_with_no_evaluation(backend, monkeypatch):
    publish(backend, "a/data", "data.txt", "hello")
    monkeypatch.delattr("dataspace.evaluation.evaluate.Evaluation")
    file = evaluate(backend, "a/data")
    assert transfer.read_blob(backend.stores.blobs, file.identity) == b"hello"


def test_a_false_check_or_a_dry_run_publishes_nothing(backend):
    with pytest.raises(RefusedError, match="`Negative` is false"):
        publish(backend, "a/double", "m.rf", DOUBLE, checks=("Negative",))
    assert publish(backend, "a/double", "m.rf", DOUBLE, dry_run=True).is_new
    assert backend.catalog.newest() == []
    checked = publish(backend, "a/double", "m.rf", DOUBLE, checks=("Positive",))
    assert checked.version.checks == ("Positive",)


def test_a_purge_withdraws_only_once_it_is_confirmed(backend):
    publish(backend, "a/data", "data.txt", "a secret of some length")
    order = PurgeBody(refs=["a/data"])
    assert backend.purge(order).versions == ["a/data@1.0"]
    assert backend.resolve(Ref("a/data")).state == ""
    backend.purge(replace(order, confirmed=["a/data@1.0"]))
    assert backend.resolve(Ref("a/data"), even_if_gone=True).state == "withdrawn"
    with pytest.raises(NotFoundError):
        backend.resolve(Ref("a/data"))


@pytest.mark.parametrize("backend", ["http"], indirect=True)
def test_a_servers_job_is_listed_and_gives_its_value(backend):
    publish(backend, "a/double", "m.rf", DOUBLE)
    job = backend.jobs.submit(Request("get", backend.describe(parse_target("a/double"))))
    assert backend.jobs.result(job, Progress()).value == 4
    assert backend.is_job_id(job.id)
    assert [each.id for each in backend.recent_jobs(5)] == [job.id]


@pytest.mark.parametrize("backend", ["local"], indirect=True)
def test_there_are_no_jobs_without_a_server(backend):
    assert backend.recent_jobs(5) == []
    assert not backend.is_job_id("0123456789ab")
    with pytest.raises(UsageError, match="there is no server"):
        backend.jobs.get("0123456789ab")
