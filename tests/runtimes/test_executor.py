"""What every Executor must do, with and without a container. A new back end adds one fixture."""

import os
from contextlib import ExitStack, closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from dataspace_evaluator.clusters.context import ClusterContext
from dataspace_evaluator.clusters.local_executor import LocalExecutor
from dataspace_evaluator.clusters.registry import create_cluster
from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.errors import ExecError
from dataspace_evaluator.model.artifacts import Dir, inline_file
from dataspace_evaluator.model.execs import ON_HOST, ExecSpec, Inputs, Output, Resources
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.sources.stat_cache import StatCache
from dataspace_evaluator.storage.wiring import open_storage
from support import cloud
from support.engine import wait_for

A, B = inline_file(b"a"), inline_file(b"b")


def context_for(database, store, setting="", key_path=""):
    return ClusterContext(
        setting=setting,
        key_path=key_path,
        local=LocalExecutor(database, store, StatCache(database), print),
        store=store,
        cache_directory=database.directory,
        notify=print,
        charge=print,
    )


@pytest.fixture
def on_this_machine(home):
    with closing(Database(str(home))) as database:
        store = open_storage(database).blobs
        context = context_for(database, store)
        with closing(create_cluster(context)) as cluster:
            yield context.local, cluster, context.local, store, home


@pytest.fixture(scope="module")
def one_worker(minio, tmp_path_factory):
    with ExitStack() as stack:
        dask = cloud.Dask(directory := tmp_path_factory.mktemp("dask"), stack)
        dask.add_worker(env=cloud.NOWHERE | cloud.CREDENTIALS | {"AWS_ENDPOINT_URL_S3": minio})
        yield dask, directory


@pytest.fixture
def on_dask(home, shared, one_worker):
    (dask, directory), executors = one_worker, SimpleQueue()
    with (
        closing(Database(str(home))) as database,
        closing(
            open_storage(
                database, os.environ["DATASPACE_REPOSITORY"], shares_action_cache=False
            ).blobs
        ) as store,
    ):
        context = context_for(database, store, dask.address, str(dask.key))
        with closing(create_cluster(context)) as cluster:
            cluster.open(SimpleNamespace(on_executor_joined=lambda one, *_: executors.put(one)))
            while (executor := executors.get(timeout=60)) is context.local:
                pass
            yield context.local, cluster, executor, store, directory


class Bench:
    """An executor, its cluster, the blob store that its results go to, and where it keeps files."""

    def __init__(self, environments, cluster, executor, store, directory, image):
        self.environments, self.cluster, self.executor = environments, cluster, executor
        self.store, self.directory = store, directory
        self.choice = ON_HOST if image == "host" else environments.choose(image, None, ())

    def spec(self, *script, **fields):
        script = (b"exec > ", Output(0), b"\n", *script)
        return ExecSpec(
            script=script,
            outputs=(("out", "file"), *[("workspace", "dir")] * ("workspace" in fields)),
            environment=self.choice.environment,
            runtime=self.choice.runtime,
            **fields,
        )

    def submit(self, *script, activity=None, **fields):
        spec = self.spec(*script, **fields)
        return self.executor.submit(spec, Resources(), 0, activity or Activity("test"))

    def run(self, *script, **fields):
        """What the script prints, and then any other outputs."""
        outcome = self.submit(*script, **fields).result()
        if outcome.error:
            raise outcome.error
        printed, *others = outcome.outputs
        loaded = [transfer.load(self.store, stored) for stored in others]
        return transfer.read_blob(self.store, printed.digest), *loaded


@pytest.fixture(params=["on_this_machine", pytest.param("on_dask", marks=pytest.mark.service)])
def bench(request, any_image):
    return Bench(*request.getfixturevalue(request.param), any_image)


def test_outputs_are_in_the_blob_store(bench):
    assert Resources(1, 1, 1).fits(bench.executor.capacity)
    assert bench.run(b"cat ", Inputs((B, A))) == (b"ba",)


def test_only_a_container_is_hermetic(bench):
    environment = bench.environments.fingerprint(bench.spec())
    assert environment == bench.environments.fingerprint(bench.spec())
    assert environment.hermetic is (bench.choice != ON_HOST)


def test_shell_flags_and_login(bench):
    script = b"false; echo ${FROM_PROFILE-unset} $-"
    assert bench.run(script, shell_flags=("-u",), login=False) == (b"unset huB\n",)
    with pytest.raises(ExecError, match="status 1"):
        bench.run(script)


def test_a_workspace_is_written_to_and_returned(bench):
    workspace = Dir({b"sub/a": A, b"gone": B})
    printed, left = bench.run(b"ls; printf b > b; rm ../gone", workspace=workspace, workdir="sub")
    assert (printed, left.files) == (b"a\n", {b"sub/a": A, b"sub/b": B})


def test_a_relative_workdir_is_made(bench):
    assert bench.run(b"printf %s ${PWD##*/work/}", workspace=Dir({}), workdir="x/y")[0] == b"x/y"


def test_mounts_need_a_container(bench):
    mounts = (("/data/ref", Dir({b"a": A})),)
    if bench.choice.runtime.can_mount:
        assert bench.run(b"cat /data/ref/a", mounts=mounts) == (b"a",)
    else:
        with pytest.raises(ExecError, match="only a container"):
            bench.run(b":", mounts=mounts)


def test_a_failure_has_its_log_and_says_whether_to_try_again(bench):
    outcomes = [bench.submit(b"echo no >&2; exit %d" % status).result() for status in (1, 75)]
    assert [outcome.retry_reason for outcome in outcomes] == [None, "temporary"]
    assert transfer.read_blob(bench.store, outcomes[0].log) == b"no\n"


def test_use_is_measured(bench):
    hold = b"printf -v x %40000000s; cat - /dev/null <<< $x > $tmp/f; sleep 1.5"
    usage = bench.submit(hold, b"; : ", Inputs((A,))).result().usage
    assert (usage.input_size, usage.seconds > 1.5, usage.cpu_seconds > 0) == (1, True, True)
    assert 40e6 < usage.mem < 400e6
    assert 40e6 <= usage.disk < 100e6


def test_close_ends_what_runs(bench):
    future = bench.submit(b"sleep 100", activity=(activity := Activity("test")))
    wait_for(lambda: activity.doing == "running")
    bench.cluster.close()
    assert future.result(timeout=0).error
    assert not list(bench.directory.glob("**/tmp/*"))
