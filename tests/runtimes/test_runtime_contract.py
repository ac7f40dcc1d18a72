"""What every runtime in the registry must do, and that it keeps the guarantees it declares."""

import os
from contextlib import closing

import psutil
import pytest

from dataspace_evaluator.clusters.local_executor import LocalExecutor
from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.model.artifacts import Dir, inline_file
from dataspace_evaluator.model.execs import ExecSpec, Host, Inputs, Output, Resources
from dataspace_evaluator.runtimes.registry import RUNTIMES
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.sources.stat_cache import StatCache
from dataspace_evaluator.storage.wiring import open_storage
from support.engine import wait_for

A = inline_file(b"a")


class Subject:
    """A runtime, behind the executor that drives it."""

    def __init__(self, executor, store, environment):
        self.executor, self.store, self.environment = executor, store, environment
        self.info = executor.runtime

    def spec(self, *script, **fields):
        workspace = [("workspace", "dir")] if "workspace" in fields else []
        return ExecSpec(
            script=(b"exec > ", Output(0), b"\n", *script),
            outputs=(("out", "file"), *workspace),
            environment=self.environment,
            runtime=self.info,
            **fields,
        )

    def start(self, *script, memory_limit=0, **fields):
        spec = self.spec(*script, **fields)
        return self.executor.submit(spec, Resources(), memory_limit, Activity("test"))

    def printed(self, *script, **fields):
        outcome = self.start(*script, **fields).result()
        assert not outcome.error
        return transfer.read_blob(self.store, outcome.outputs[0].digest)


@pytest.fixture(
    params=[
        pytest.param(info, id=info.name, marks=[pytest.mark.service] if info.runs_images else [])
        for info in RUNTIMES
    ]
)
def runtime(request, home):
    info = request.param
    image = request.getfixturevalue("image") if info.runs_images else None
    with closing(Database(str(home))) as database:
        store = open_storage(database).blobs
        executor = LocalExecutor(database, store, StatCache(database), print, runtime=info)
        with closing(executor):
            yield Subject(executor, store, executor.resolve(image) if image else Host())


def sleepers(seconds):
    command = ["sleep", seconds]
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == command]


def test_a_script_gets_its_inputs_and_variables_and_none_of_ours(runtime, monkeypatch):
    monkeypatch.setenv("OURS", "leaked")
    script = b"cat ", Inputs((A,)), b'; echo " $GIVEN ${OURS-unset}"; touch ~/a $TMPDIR/b $tmp/c'
    assert runtime.printed(*script, env=((b"GIVEN", b"b"),)) == b"a b unset\n"


def test_a_workspace_is_found_by_its_variable_and_by_its_roots(runtime):
    script = b"cat data/a $REANA_WORKSPACE/data/a /data/a"
    assert runtime.printed(script, workspace=Dir({b"data/a": A}), roots=("data",)) == b"aaa"


def test_a_failure_has_its_status_and_a_log_with_no_secret(runtime, monkeypatch):
    monkeypatch.setenv("TOKEN", "a secret value")
    outcome = runtime.start(b'echo "got $TOKEN" >&2; exit 3', secrets=("TOKEN",)).result()
    assert "status 3" in str(outcome.error)
    assert transfer.read_blob(runtime.store, outcome.log) == b"got ***\n"


def test_a_timeout_ends_the_script_and_its_children(runtime):
    seconds = f"100.{os.getpid()}1"
    outcome = runtime.start(b"sleep %s | cat" % seconds.encode(), timeout=0.5).result()
    assert "ran past its timeout" in str(outcome.error)
    wait_for(lambda: not sleepers(seconds))


def test_stopping_ends_the_script_and_leaves_no_files(runtime, home):
    seconds = f"100.{os.getpid()}2"
    future = runtime.start(b"sleep %s | cat" % seconds.encode())
    wait_for(lambda: sleepers(seconds))
    runtime.executor.close()
    assert future.result(timeout=0).error
    assert not list(home.glob("tmp/*"))
    wait_for(lambda: not sleepers(seconds))


def test_a_shell_can_run_the_script(runtime):
    spec = runtime.spec(b"[[ $(< ", Inputs((A,)), b") == a ]] && exit 7")
    assert runtime.executor.shell(spec, ["-c", "bash $script"]) == 7


def test_only_a_hermetic_runtime_keeps_the_machine_out_of_the_key(runtime):
    fingerprint = runtime.executor.fingerprint(runtime.spec(b"sort"))
    assert fingerprint.hermetic is runtime.info.is_hermetic
    assert (fingerprint.facts == runtime.environment.facts) is runtime.info.is_hermetic
    assert runtime.info.is_hermetic or not runtime.info.is_shareable


def test_only_a_runtime_that_needs_the_host_grant_shows_our_files(runtime):
    seen = runtime.printed(b'[[ ! -e "$OURS" ]] || echo seen', env=((b"OURS", __file__.encode()),))
    assert bool(seen) is runtime.info.needs_host_grant


def test_it_mounts_a_dir_if_it_says_so(runtime):
    outcome = runtime.start(b"cat /data/ref/a", mounts=(("/data/ref", Dir({b"a": A})),)).result()
    assert (outcome.error is None) is runtime.info.can_mount


def test_it_isolates_the_network_if_it_says_so(runtime):
    namespace = runtime.printed(b"stat -c %N /proc/self/ns/net", network=False).decode()
    assert "net:[" in namespace
    assert (os.readlink("/proc/self/ns/net") not in namespace) is runtime.info.can_isolate_network


def test_it_limits_memory_if_it_says_so(runtime):
    script = b"dd if=/dev/zero of=/dev/null bs=128M count=1"
    outcome = runtime.start(script, memory_limit=32 << 20).result()
    assert outcome.retry_reason == ("memory" if runtime.info.can_limit_memory else None)
