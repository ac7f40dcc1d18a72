"""Finding images, in the engine and in a real registry."""

import io
import json
import subprocess
import sys
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from dataspace_evaluator.core.errors import NotFoundError
from dataspace_evaluator.runtimes.docker import images
from dataspace_evaluator.runtimes.oci.references import this_platform
from support import write
from support.engine import docker, imported_image, one_exec, run_counted
from support.registry import (  # noqa: F401
    BASIC,
    Repository,
    registry,
    registry_files,
    serve_http,
    serve_with_tokens,
    tools_layer,
)

SCRIPT = "cp /version {{out}}"
OTHER = "linux/s390x"


@pytest.fixture
def repository(docker_engine, registry):  # noqa: F811
    """`main.rf` names its tag `latest`."""
    repository = Repository(registry, base=tools_layer())
    use(repository.name)
    yield repository
    subprocess.run(["docker", "rmi", "--force", *repository.engine_ids], capture_output=True)


@pytest.fixture
def no_engine(tmp_path, monkeypatch):
    @contextmanager
    def no_engine():
        with monkeypatch.context() as patch:
            patch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
            yield

    return no_engine


def use(name):
    write({"main.rf": one_exec(SCRIPT, image=name)})


def resolve(name, **options):
    with closing(images.Images(print, **options)) as found:
        return found.resolve(name)


def frozen(cli, *flags):
    cli.ok("bundle", "main.rf", "-o", "main.dsb", *flags)
    return Path("main.dsb").read_bytes()


def test_after_a_tag_moves_the_source_reruns_and_the_bundle_keeps_its_image(cli, repository):
    repository.image("1", tag="latest")
    frozen(cli)
    cli.ok("plan", "main.rf")
    assert repository.engine_ids[0] not in docker("images", "--all", "--quiet", "--no-trunc")
    repository.image("2", tag="latest")
    assert cli.ok("run", "main.rf", "-o", "-") == "2"
    outcome = cli("run", "main.dsb", "-o", "-")
    assert (outcome.out, f"pulling {repository.name}@sha256:" in outcome.err) == ("1", True)
    repository.image("3", tag="latest")
    assert cli.ok("run", "main.rf", "-o", "-") == "3"


def test_the_engines_image_wins_unless_the_registrys_is_asked_for(cli, repository):
    repository.image("1", tag="latest")
    docker("pull", repository.name)
    repository.image("2", tag="latest")
    assert cli.ok("run", "main.rf", "-o", "-") == "1"
    assert cli.ok("run", "main.rf", "--pull", "-o", "-") == "2"


@pytest.mark.parametrize("in_index", [False, True])
def test_engine_and_registry_give_one_bundle_and_one_key(cli, repository, no_engine, in_index):
    settings = {"Labels": {"é": "<b>"}, "Volumes": {"/v": {}}, "Cmd": [], "WorkingDir": "/bin"}
    entry = repository.image("1", tag="latest", **settings)
    if in_index:
        repository.index(repository.image("", "unknown/unknown"), entry)
    with no_engine():
        before = frozen(cli)
        assert "cannot reach the Docker engine" in cli.fails("run", "main.rf")
    docker("pull", repository.name)
    assert frozen(cli) == before
    assert run_counted(cli, "main.rf") == (1, 0, 0)
    with no_engine():
        assert run_counted(cli, "main.rf") == (0, 1, 0)
        assert "is the registry's image" in cli("run", "main.rf").err


def test_pushing_an_image_reruns_nothing(cli, repository, no_engine):
    with imported_image({"version": "1"}, repository.name):
        assert run_counted(cli, "main.rf") == (1, 0, 0)
        docker("push", repository.name)
        pushed = frozen(cli)
    with no_engine():
        assert run_counted(cli, "main.rf") == (0, 1, 0)
        assert frozen(cli) == pushed


def test_a_tag_that_moves_for_another_platform_reruns_nothing(cli, repository):
    ours = repository.image("1")
    for version, counts in (("a", (1, 0, 0)), ("b", (0, 1, 0)), ("c", (0, 1, 0))):
        repository.index(repository.image(version, OTHER), ours)
        assert run_counted(cli, "main.rf") == counts
    for version in "abc":
        repository.index(repository.image(version, OTHER), ours)
        docker("pull", repository.name)
        assert resolve(repository.name) == resolve(repository.name, always_pull=True)


@pytest.mark.parametrize("tag", ["", ":absent"])
def test_a_pinned_image_is_never_looked_up(cli, repository, no_engine, tag):
    digest = repository.index(repository.image("other", OTHER), repository.image("1"))["digest"]
    use(f"{repository.name}{tag}@{digest}")
    assert cli.ok("run", "main.rf", "-o", "-") == "1"
    use(f"127.0.0.1:1/closed{tag}@{digest}")
    with no_engine():
        frozen(cli, "--pull")
        assert run_counted(cli, "main.rf") == run_counted(cli, "main.dsb") == (0, 1, 0)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("ours_first", [False, True])
def test_a_bundle_of_another_platform_runs_its_own_image(
    cli, repository, monkeypatch, pinned, ours_first
):
    """The other platform's image holds this machine's programs, which stands in for emulation."""
    index = repository.index(repository.image("ours"), repository.image("other", OTHER))
    use(f"{repository.name}@{index['digest']}" if pinned else repository.name)
    with monkeypatch.context() as patch:
        patch.setattr(images, "this_platform", lambda: OTHER)
        frozen(cli)
    order = ["main.rf", "main.dsb"] if ours_first else ["main.dsb", "main.rf"]
    outcomes = {target: cli("run", target, "-o", "-") for target in order}
    assert (outcomes["main.rf"].out, outcomes["main.dsb"].out) == ("ours", "other"), outcomes
    assert f"is for {OTHER} and this machine is {this_platform()}" in outcomes["main.dsb"].err


def test_an_image_that_was_never_pushed(cli, docker_engine):
    with imported_image({"version": "1"}) as name:
        use(name)
        assert "only where it is loaded" in cli("bundle", "main.rf", "-o", "main.dsb").err
        docker("save", name, "-o", "image.tar")
    with imported_image({"version": "2"}, name):
        assert "docker load" in cli.fails("run", "main.dsb")
    loaded = docker("load", "-i", "image.tar") and docker("inspect", "--format", "{{.Id}}", name)
    try:
        with imported_image({"version": "2"}, name):
            assert cli.ok("run", "main.dsb", "-o", "-") == "1"
    finally:
        docker("rmi", "--force", loaded)


def test_a_retagged_image_borrows_no_locator(repository):
    repository.image("1", tag="latest")
    docker("pull", repository.name)
    docker("tag", repository.name, f"{repository.name}/mine")
    pulled, mine = resolve(repository.name), resolve(f"{repository.name}/mine")
    assert (mine.id, mine.locator, mine.engine_id) == (pulled.id, "", repository.engine_ids[0])


@pytest.mark.parametrize("origin", ["pulled", "pushed", "built"])
def test_an_engine_on_containerds_store(repository, monkeypatch, origin):
    """Simulated: its id is the index's digest, which it lists as if every tag had been pushed."""
    digest = repository.index(repository.image("1"))["digest"]
    expected = resolve(repository.name)
    docker("pull", repository.name)
    [found] = json.loads(docker("inspect", repository.name))
    name = {"pulled": "127.0.0.1:1/a", "pushed": repository.name}.get(
        origin, f"{repository.name}/a"
    )
    found |= {"Id": digest, "RepoDigests": [f"{name}@{digest}"]}
    if origin == "pulled":
        found["Identity"] = {"Pull": [{"Repository": name}]}
    monkeypatch.setattr(images.Images, "_inspect", lambda *_: found)
    image = resolve(name)
    assert (image.id, image.locator) == (expected.id, f"{name}@{digest}" * (origin != "built"))


def test_a_locator_of_another_image_is_refused(repository):
    repository.image("1", tag="a")
    repository.image("2", tag="b")
    a, b = (resolve(f"{repository.name}:{tag}") for tag in "ab")
    with closing(images.Images(print)) as found, pytest.raises(NotFoundError, match="is another"):
        found.require(replace(a, locator=b.locator))


def test_threads_share_one_pull(repository):
    repository.image("1", tag="latest")
    notes = []
    with closing(images.Images(notes.append)) as found, ThreadPoolExecutor(8) as threads:
        held = set(
            threads.map(lambda name: found.require(found.resolve(name)), [repository.name] * 8)
        )
    assert ([it.id for it in held], len(notes)) == (repository.engine_ids, 1)


def test_the_engine_pulls_with_the_users_login(cli, repository, registry_files, monkeypatch):  # noqa: F811
    repository.image("1", tag="latest")
    with serve_with_tokens(registry_files) as host:
        use(f"{host}/{repository.path}")
        write({"config.json": json.dumps({"auths": {host: {"auth": BASIC}}})})
        monkeypatch.setenv("DOCKER_CONFIG", str(Path.cwd()))
        assert cli.ok("run", "main.rf", "-o", "-") == "1"


def test_a_cached_bundle_imports_no_client(cli, repository):
    repository.image("1", tag="latest")
    cli.ok("publish", "lab/version", "main.rf")
    assert cli.ok("get", "lab/version", "-o", "-") == "1"
    code = "import sys, dataspace.cli.main as m; print(m.invoke(['get', 'lab/version', '-o', 'out']), {'docker', 'requests'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("0 set()\n")


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("{}/absent", ["Docker lacks it, and", "has no such image", "`docker build -t 127."]),
        ("127.0.0.1:1/a", ["cannot reach 127.0.0.1:1: Connection refused", "docker build"]),
        ("{}/absent@sha256:" + "0" * 64, ["cannot pull the image"]),
        ("{}/a b", ["is not the name of an image"]),
        ("http://{}/a", ["is not the name of an image"]),
    ],
)
def test_an_image_that_is_nowhere(cli, docker_engine, registry, name, messages):  # noqa: F811
    use(name.format(registry))
    said = cli.fails("run", "main.rf")
    assert all(message in said for message in messages), said


def test_an_engine_in_trouble_is_not_passed_over(cli, repository, monkeypatch):
    repository.image("1", tag="latest")
    with serve_http(lambda _: (500, {}, b"")) as engine, monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"tcp://{engine}")
        assert "Docker engine" in cli.fails("bundle", "main.rf", "-o", "main.dsb")
        frozen(cli, "--pull")


def test_an_image_without_bash(cli, docker_engine):
    archive, name = io.BytesIO(), f"127.0.0.1:1/no-bash:{uuid.uuid4().hex}"
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("empty"))
    docker("import", "-", name, input=archive.getvalue())
    try:
        write({"main.rf": one_exec(SCRIPT, image=name)})
        assert "must have /bin/bash" in cli.fails("run", "main.rf")
    finally:
        docker("rmi", name)


def test_a_stopped_engine_never_means_the_host(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    write({"main.rf": one_exec("touch {{out}}", image="127.0.0.1:1/tools")})
    said = cli.fails("run", "main.rf")
    assert "cannot reach the Docker engine: No such file or directory, and cannot reach 127" in said
    assert run_counted(cli, "main.rf", "--runtime", "host") == (1, 0, 0)
