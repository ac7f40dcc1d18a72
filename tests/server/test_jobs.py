"""A server's jobs, from the shell and from Python."""

import hashlib
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import psutil
import pytest
import requests

import dataspace
from support import write
from support.engine import as_json, docker, one_exec, started, until, wait_for
from support.server import Server

_names = (f"job{n}" for n in count())


@contextmanager
def serving(directory, *args, **options):
    with Server(directory, *args, **options) as server:
        server.admin = server.token()
        yield server


def use(server, monkeypatch, cli):
    monkeypatch.setenv("DATASPACE_URL", server.url)
    monkeypatch.setenv("DATASPACE_TOKEN", server.admin)
    cli.ok("grant", "/", "host")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server(shared, monkeypatch, cli):
    use(shared, monkeypatch, cli)
    return shared


def publish(source):
    write({"m.rf": source})
    return dataspace.publish(next(_names), "m.rf", materialize=False)


def publish_gated():
    """Its exec notes its process in `starts`, and then waits for `go`."""
    script = f"cd {os.getcwd()}; echo waiting; echo $$ >> starts; {until('[ -e go ]')}"
    write({"starts": ""})
    return publish(one_exec(script + "; echo {{n}} > {{out}}", before="param n = 1"))


def starts():
    return [int(line) for line in Path("starts").read_text().split()]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_equal_requests_share_one_job(cli, server):
    name = publish_gated()
    id = cli.ok("get", name, "-n", "2", "--detach")
    other = dataspace.Client(token=server.token("run"), home="other")
    assert other.submit(name.partition("@")[0] + ":Main", n=2).id == id
    assert (different := dataspace.submit(name, n=3)).id != id
    write({"go": ""})
    assert (other.get(name, n=2).read_text(), different.result().read_text()) == ("2\n", "3\n")
    assert (dataspace.submit(name, n=2).id, len(starts())) == (id, 2)
    assert "0 executed, 1 cached" in cli("get", name, "-n", "2").err


def test_detach_watch_and_follow(cli, server):
    id = cli.ok("get", name := publish_gated(), "--detach")
    wait_for(lambda: "running <==\nwaiting" in cli.ok("logs", id))
    job = dataspace.job(id)
    assert (job.state, job.logs()) == ("running", "waiting\n")
    assert cli.ok("runs", id) == f"job {id} of {name}:Main: running"
    assert as_json(cli, "runs")[0]["id"] == id
    with started("runs", "--follow", id) as follower:
        assert "running m.Main" in follower.stderr.readline()
        follower.send_signal(signal.SIGINT)
        assert f"job {id} goes on" in follower.stderr.read()
    write({"go": ""})
    assert cli.ok("runs", "--follow", id) == cli.ok("get", name)
    assert "1 executed" in cli("runs", "--follow", id).err
    assert "0 executed, 1 cached" in cli("get", name).err
    assert (job.result().read_text(), job.state, len(starts())) == ("1\n", "done", 1)
    assert "runs --follow" in cli.fails("logs", id, "--follow", status=2)
    assert "only published names" in cli.fails("run", "m.rf", "--detach", status=2)
    assert "there is no job" in cli.fails("runs", "--follow", "0" * 12)


def test_cancelling_stops_the_exec(cli, server):
    job = dataspace.submit(name := publish_gated())
    [pid] = wait_for(starts)
    with pytest.raises(dataspace.DeniedError):
        dataspace.Client(token=server.token("read")).job(job.id).cancel()
    assert cli.ok("runs", "--cancel", job.id).endswith("cancelled")
    wait_for(lambda: not is_running(pid))
    with pytest.raises(dataspace.RunError, match="was cancelled"):
        job.result()
    write({"go": ""})
    assert cli.ok("get", name, "-o", "-") == "1"


def test_cancelling_stops_a_container(server, image):
    job = dataspace.submit(publish(one_exec("echo up; sleep 100; touch {{out}}", image=image)))
    containers = partial(docker, "ps", "--quiet", "--filter", f"ancestor={image}")
    wait_for(job.logs)
    assert containers()
    job.cancel()
    wait_for(lambda: not containers())


def test_cached_only_and_readers_never_compute(cli, server):
    name, reader = publish_gated(), dataspace.Client(token=server.token("read"), home="reader")
    write({"go": ""})
    for command in ("get", "run"):
        assert "m.Main" in cli.fails(command, name, "--cached-only")
    with pytest.raises(dataspace.NotCachedError):
        reader.get(name)
    assert starts() == []
    cli.ok("get", name)
    assert (reader.get(name, n=1).read_text(), len(starts())) == ("1\n", 1)
    assert cli.ok("get", name, "--cached-only", "-o", "-") == "1"
    with pytest.raises(dataspace.DeniedError, match="the role `run`"):
        dataspace.Client(token=server.token("read"), cached_only=True).run(name)


def test_here_leaves_the_server_out_of_it(cli, server, image):
    name = publish(one_exec("echo here > {{out}}", image=image))
    assert cli.ok("get", name, "--here", "-o", "-") == "here"
    [run] = [each for each in as_json(cli, "runs") if name in str(each)]
    assert run["executed"] == 1
    cli.fails("get", name, "--cached-only")
    assert "`--here` uses your options" in cli("get", name, "--runtime", "host").err
    cli.fails("get", name, "--here", "--detach", status=2)


def test_a_failure_shows_its_position_and_log_and_is_not_remembered(cli, server, project):
    name = publish(one_exec(f"echo no such column; cp {project}/fixed {{{{out}}}}"))
    message = cli.fails("get", name)
    assert f"{name}/m.rf:2:12: error:" in message
    assert "no such column" in message
    with pytest.raises(dataspace.ExecError, match=r"m\.rf:2:12"):
        (job := dataspace.submit(name)).result()
    assert "failed <==\nno such column" in cli.ok("logs", job.id)
    write({"fixed": "ok"})
    assert cli.ok("get", name, "-o", "-") == "ok"


def expire_leases(server):
    """As if the dead worker's time had passed."""
    with server.stores() as stores:
        for job in stores.jobs.all():
            stores.jobs._change(job, leased_until=0)


@pytest.mark.service
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_job_survives_its_server_and_its_worker(cli, tmp_path, monkeypatch, request, database):
    url = request.getfixturevalue("new_postgres_database")() if database == "postgres" else ""
    with serving(tmp_path / "server", database=url) as server:
        use(server, monkeypatch, cli)
        odd = "\0 caf\udce9"
        assert dataspace.get(publish("param s string\nval Main = s"), s=odd) == odd
        with started("get", publish_gated(), "-o", "-") as waiting:
            wait_for(starts)
            server.stop()
            assert not is_running(starts()[0])
            server.start()
            wait_for(lambda: len(starts()) == 2)

            children = psutil.Process(server.process.pid).children()
            next(child for child in children if "worker" in child.cmdline()).kill()
            wait_for(lambda: not is_running(starts()[1]))
            if database == "postgres":
                expire_leases(server)
            wait_for(lambda: len(starts()) == 3)

            server.kill()
            expire_leases(server)
            write({"go": ""})
            server.start()
            assert waiting.communicate(timeout=60)[0] == "1\n"


@pytest.mark.service
@pytest.mark.parametrize(("limit", "source", "excess"), [
    ("--max-seconds=1", "len([0 | a <- r, b <- r, c <- r, if a < 0])", "of processor time"),
    ("--max-memory=128", "len([[a, b] | a <- r, b <- r])", "128 MiB of memory"),
])  # fmt: skip
def test_a_worker_limits_a_module(cli, tmp_path, monkeypatch, limit, source, excess):
    with serving(tmp_path / "server", "--jobs", "0") as server:
        use(server, monkeypatch, cli)
        name = publish(f"param n int\nval r = range(0, n)\nval Main = {source}")
        job = dataspace.submit(name, n=3000)
        assert job.state == "queued"
        command = sys.executable, "-m", "dataspace", "worker", limit
        with subprocess.Popen(command, env=server.environment) as worker:
            try:
                with pytest.raises(dataspace.RefusedError, match=excess):
                    job.result()
                assert dataspace.get(name, n=0) == 0
            finally:
                worker.terminate()


def test_what_came_of_a_callers_file_is_not_listed_for_others(server):
    name = publish(one_exec("rev {{own}} > {{out}}", before="param own file"))
    write({"private": "terces"})
    caller, other = server.token("run"), server.token("run")
    assert dataspace.Client(token=caller).get(name, own="private").read_text() == "secret"

    def listed(path, token):
        headers = {"Authorization": f"Bearer {token}"}
        return requests.get(f"{server.url}/{path}", headers=headers).text

    assert [name in listed("api/v1/jobs", t) for t in (caller, server.admin, other)] == [
        True,
        True,
        False,
    ]
    assert '"items": []' in listed(f"api/v1/results/{name}", other)
    assert "/jobs/" not in listed(f"names/{name}", other)


def test_a_publish_that_will_be_denied_uploads_nothing(server):
    write({"data": "unwelcome"})
    with pytest.raises(dataspace.DeniedError, match="needs the role `publish`"):
        dataspace.Client(token=server.token("run")).publish("denied", "data")
    with server.stores() as stores:
        assert stores.blobs.missing([hashlib.sha256(b"unwelcome").hexdigest()])


@pytest.mark.service
def test_a_server_ignores_the_settings_of_a_client(cli, tmp_path, monkeypatch):
    server = Server(tmp_path / "server")
    server.environment |= {"DATASPACE_URL": server.url, "DATASPACE_FROZEN": "1"}
    with server:
        server.admin = server.token()
        use(server, monkeypatch, cli)
        assert dataspace.get(publish("val Main = 6 * 7")) == 42
