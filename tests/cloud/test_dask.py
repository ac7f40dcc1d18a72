"""Execs on Dask's workers, which are real processes behind mutual TLS."""

import logging
import os
import re
import signal
import subprocess
import time
from contextlib import closing
from io import BytesIO
from pathlib import Path

import psutil
import pytest

from dataspace.util.log_output import logging_to_stderr
from dataspace_evaluator.clusters.agent.cache import WorkerCache
from dataspace_evaluator.clusters.dask.log_forwarding import forward_dask_log
from dataspace_evaluator.clusters.dask.tls import new_pem
from dataspace_evaluator.engine.retries import MAX_LOSSES
from support import cloud, write
from support.engine import module, one_exec, run_counted, started, wait_for
from support.registry import BASIC, Repository, serve_registry, tools_layer


def with_workers(dask, number, threads=1):
    """Once all have joined, which a run would not wait for."""
    workers = [dask.add_worker(threads) for _ in range(number)]
    wait_for(lambda: dask.count() >= number)
    return workers


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_files_dirs_and_sources_pass_between_workers_and_not_through_the_client(
    cli, dask, shared, minio, image, monkeypatch
):
    with_workers(dask, 2)
    shared.put("in/a", b"a" * 3_000_000)
    write(
        {
            "big": "b" * 100_000,
            "d/small": "c",
            "main.rf": f"""
        val image = "{image}"
        func grow(f file) = exec(image) (out dir) {{" cat {{{{f}}}} {{{{f}}}} > {{{{out}}}}/x; mkdir {{{{out}}}}/e "}}
        val inputs = dir("{shared.url("in")}") + dir("d") + make("$/dirs").Make(["big": file("big")])
        val Main = exec(image) (out file) {{"
            cat {{{{inputs}}}}/* | wc -c > {{{{out}}}}
            for d in {{{{[grow(f) | (_, f) <- inputs]}}}}; do test -d $d/e; wc -c < $d/x; done >> {{{{out}}}}
        "}}""",
        }
    )
    with cloud.Wire(minio) as wire:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", wire.url)
        assert run_counted(cli, "main.rf", "-o", "out") == (4, 0, 0)
        assert wire.moved() < 120_000
    assert Path("out").read_text().split() == ["3100001", "6000000", "200000", "2"]
    assert cli.ok("verify", "main.rf") == "4 execs gave the same bytes again"


def test_an_exec_goes_where_its_input_is(cli, dask):
    workers = with_workers(dask, 2)
    function = one_exec(
        "(echo $PPID; echo {{n}}; head -c 2000000 /dev/zero) > {{out}}; sleep 0.{{n}}"
    )
    follow = one_exec("read -r maker < {{f}}; echo $maker $PPID > {{out}}")
    write(
        {
            "main.rf": function.replace("val Main", "func make1(n int)")
            + follow.replace("val Main", "func next(f file)")
            + "\nval Main = [next(make1(n)) | n <- range(0, 6)]"
        }
    )
    cli.ok("run", "main.rf", "-o", "out")
    pairs = [tuple(map(int, path.read_text().split())) for path in Path("out").iterdir()]
    assert set(pairs) == {(worker.pid, worker.pid) for worker in workers}


def test_what_was_made_before_a_second_worker_joined_is_used_where_it_is(cli, dask):
    """The second worker is freed last, so it is the choice for an exec that is near neither."""
    [first] = with_workers(dask, 1)
    program = """
        param project string
        func sh(script string) = exec(image := "host") (out file) {"
            cd {{project}}; ({{script}}) > {{out}}
        "}
        val big = sh("head -c 2000000 /dev/zero")
        val both = big ~> [
            sh("touch one; until test -e two; do sleep 0.02; done"), sh("touch two; sleep 0.3"),
        ]
        val Main = both ~> exec(image := "host") (out file) {" : {{big}}; echo $PPID > {{out}} "}
    """
    write({"main.rf": program})
    with started("run", "main.rf", "-project", os.getcwd(), "-o", "out") as run:
        wait_for(Path("one").exists)
        dask.add_worker()
        assert run.wait() == 0
    assert int(Path("out").read_text()) == first.pid


def test_failures_retries_secrets_and_credentials_are_as_they_are_here(
    cli, dask, image, monkeypatch, no_pauses
):
    with_workers(dask, 1)
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    script = "echo $TOKEN $AWS_SECRET_ACCESS_KEY $AWS_DEFAULT_REGION ${#TOKEN}; exit 75; : {{out}}"
    write({"main.rf": one_exec(script, image=f"{image}$aws", options='secrets := ["TOKEN"]')})
    assert "--allow-aws" in cli.fails("run", "main.rf")
    said = cli.fails("run", "main.rf", "--allow-aws")
    assert (
        "status 75 (4 tries)" in said,
        "*** *** us-east-1 15" in said,
        "main.rf:2:" in said,
    ) == (True,) * 3
    assert cli.ok("logs").endswith("*** *** us-east-1 15")


def test_a_failure_in_a_substitution_fails_an_exec_on_a_worker(cli, dask, image):
    with_workers(dask, 1)
    write({"main.rf": one_exec("sort <(cat /no) > {{out}}", image=image)})
    assert "a command in a substitution failed" in cli.fails("run", "main.rf")


def test_a_log_can_be_followed_and_ctrl_c_ends_the_script(cli, dask):
    with_workers(dask, 1)
    module('sh("echo begun; echo $$ > pid; sleep 600")')
    with started("run", "main.rf") as run:
        wait_for(lambda: cli("logs").out == "begun\n")
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert (is_alive(int(Path("pid").read_text())), cli.ok("logs")) == (False, "begun")


def test_ctrl_c_while_inputs_are_uploaded(cli, dask, wire):
    def interrupt(exchange):
        if len(exchange.body) == 2_000_000:
            run.send_signal(signal.SIGINT)
            time.sleep(1)

    dask.add_worker()
    program = one_exec(": {{f}} {{out}}", image="any", before='val f = file("big")')
    write({"main.rf": program, "big": "b" * 2_000_000})
    wire.spoil = interrupt
    with started("run", "main.rf", "--runtime", "host") as run:
        assert (run.wait(), "Traceback" in run.stderr.read()) == (130, False)


def test_a_lost_workers_exec_starts_again_cleanly(cli, dask):
    with_workers(dask, 2)
    script = (
        "echo begun >> {{out}}; cd "
        + os.getcwd()
        + "; test -e pid || { echo $$ > pid; kill -9 $PPID; sleep 600; }"
    )
    write({"main.rf": one_exec(script)})
    outcome = cli("run", "main.rf", "-o", "-")
    assert (outcome.out, "was lost; starting again elsewhere" in outcome.err) == ("begun\n", True)
    wait_for(lambda: not is_alive(int(Path("pid").read_text())))


@pytest.mark.parametrize(("options", "tries"), [("", MAX_LOSSES + 1), ("effect := true", 1)])
def test_an_exec_that_kills_its_workers_is_given_up(cli, dask, options, tries):
    with_workers(dask, tries + 1)
    module('sh("echo >> tries; kill -9 $PPID")', options)
    assert "was lost" in cli.fails("run", "main.rf")
    assert len(Path("tries").read_text()) == tries


def test_a_run_waits_for_workers_and_two_runs_share_one(cli, dask):
    script = f"cd {os.getcwd()}; mkdir busy; sleep 0.2; rmdir busy; echo {{{{n}}}} > {{{{out}}}}"
    function = one_exec(script, image="any").replace("val Main", "func f(n int)")
    write(
        {"main.rf": f"param from int\n{function}\nval Main = [f(n) | n <- range(from, from + 4)]"}
    )
    with (
        started("run", "main.rf", "-from", 0, "--runtime", "host") as one,
        started("run", "main.rf", "-from", 9, "--runtime", "host") as two,
    ):
        assert all("waiting for workers" in run.stderr.readline() for run in (one, two))
        dask.add_worker()
        assert (one.wait(), two.wait()) == (0, 0)


def test_a_host_exec_runs_here_if_no_worker_does(cli, dask):
    write({"main.rf": one_exec("echo $PPID > {{out}}")})
    assert cli.ok("run", "main.rf", "-o", "-") == str(os.getpid())


def test_a_private_image_is_pulled_with_the_clients_login(
    cli, dask, docker_engine, registry_files, monkeypatch
):
    dask.add_worker(env={"DOCKER_CONFIG": os.devnull + "s"})
    auth = {"htpasswd": {"realm": "test", "path": registry_files / "htpasswd"}}
    with (
        serve_registry(registry_files) as open_one,
        serve_registry(registry_files, auth) as private,
    ):
        (repository := Repository(open_one, base=tools_layer())).image("private", tag="1")
        write({"config.json": f'{{"auths": {{"{private}": {{"auth": "{BASIC}"}}}}}}'})
        monkeypatch.setenv("DOCKER_CONFIG", os.getcwd())
        write(
            {"main.rf": one_exec("cat /version > {{out}}", image=f"{private}/{repository.path}:1")}
        )
        try:
            assert cli.ok("run", "main.rf", "-o", "-") == "private"
        finally:
            subprocess.run(
                ["docker", "rmi", "--force", *repository.engine_ids], capture_output=True
            )


def test_what_cannot_work_says_why(cli, dask, moto, monkeypatch, tmp_path):
    write({"main.rf": one_exec("touch {{out}}", image="any")})
    run = "run", "main.rf", "--runtime", "host"
    cloud.client("s3", moto).create_bucket(Bucket=os.environ["DATASPACE_REPOSITORY"].split("/")[2])
    dask.add_worker(env={"AWS_ENDPOINT_URL_S3": moto})
    assert "is not the store that this machine has" in cli.fails(*run)
    monkeypatch.setattr("dataspace_evaluator.clusters.software.digest", lambda: "another")
    assert "another version of Dataspace" in cli.fails(*run)

    monkeypatch.setattr("dataspace_evaluator.clusters.dask.connection.CONNECT_TIMEOUT_SECONDS", 1)
    write({"other.pem": new_pem(), "empty.pem": ""})
    for name, value, message in [
        ("DATASPACE_CLUSTER_KEY", "other.pem", "the same certificate"),
        ("DATASPACE_CLUSTER_KEY", "empty.pem", "must hold a certificate"),
        ("DATASPACE_CLUSTER_KEY", "absent.pem", "absent.pem: No such file"),
        ("DATASPACE_CLUSTER_KEY", "", "there is no certificate"),
        ("DATASPACE_CLUSTER", "tcp://127.0.0.1:1", "cannot reach the Dask scheduler"),
        ("DATASPACE_CLUSTER", "tcp://scheduler.invalid:1", "in the clear"),
        ("DATASPACE_REPOSITORY", "", "needs a shared repository"),
    ]:
        monkeypatch.setenv(name, value)
        assert message in cli(*run).err


def test_a_frozen_worker_holds_nothing_up(cli, dask, monkeypatch):
    [worker] = with_workers(dask, 1)
    worker.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(
        "dataspace_evaluator.clusters.dask.connection._REGISTRATION_GRACE_SECONDS", 0.2
    )
    write(
        {"main.rf": one_exec("echo $PPID > {{out}}"), "any.rf": one_exec(": {{out}}", image="any")}
    )
    assert cli.ok("run", "main.rf", "-o", "-") == str(os.getpid())
    monkeypatch.setattr("dataspace_evaluator.clusters.dask.connection.SILENCE_TIMEOUT_SECONDS", 2)
    said = cli.fails("run", "any.rf", "--runtime", "host")
    assert "no worker can be used: it does not answer" in said


def test_verbose_shows_what_ended_a_workers_connection(cli, dask):
    [worker] = with_workers(dask, 1)
    module(f'sh("kill -9 {dask.scheduler.pid} {worker.pid}; sleep 600")')
    said = cli.fails("--verbose", "run", "main.rf")
    assert re.search(r"the connection to the (worker|scheduler) .* ended\nTraceback", said), said


def test_dasks_log_is_shown_only_with_verbose(capsys):
    forward_dask_log()
    logging.getLogger("distributed.client").error("unseen")
    with logging_to_stderr(logging.DEBUG):
        logging.getLogger("distributed.client").error("seen by %s", "few")
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("distributed.client ERROR: seen by few")


def test_losing_the_scheduler_ends_the_run(cli, dask):
    with_workers(dask, 1)
    module(f'sh("kill -9 {dask.scheduler.pid}; sleep 600")')
    assert "cannot reach the Dask scheduler" in cli.fails("run", "main.rf")


def test_a_workers_cache_drops_the_oldest_that_is_not_in_use(mount):
    with closing(WorkerCache(str(mount("-t", "tmpfs", "-o", "size=40m", "tmpfs")), "")) as cache:
        blobs = [cache.store.put(BytesIO(bytes([n]) * (8 << 20))).digest for n in range(4)]
        cache.touch(blobs)
        with cache.using(blobs[:1], disk=10 << 20):
            assert cache.store.missing(blobs) == {blobs[1]}
