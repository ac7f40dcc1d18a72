"""A job performs each effect once, however often its worker is replaced."""

import os
from pathlib import Path

import pytest

import dataspace
from support import write
from support.engine import until, wait_for
from support.server import Server

MODULE = """
func sh(script string) = exec(image := "host") (out file) {" cd PROJECT; {{script}} > {{out}} "}
val load = exec(image := "host", effect := true) (out file) {"
    cd PROJECT; echo row >> table; LOADING; echo $SRANDOM | tee receipt > {{out}}
"}
val Main = load ~> sh("touch waiting; WAITING; true") ~> load
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def server(request, tmp_path, monkeypatch, cli):
    url = "" if request.param == "sqlite" else request.getfixturevalue("new_postgres_database")()
    with Server(tmp_path / "server", database=url) as server:
        monkeypatch.setenv("DATASPACE_URL", server.url)
        monkeypatch.setenv("DATASPACE_TOKEN", server.token())
        cli.ok("grant", "/", "host", "copy")
        yield server


def start(cli, loading=":", waiting=":"):
    source = MODULE.replace("LOADING", loading).replace("WAITING", waiting)
    write({"m.rf": source.replace("PROJECT", os.getcwd())})
    cli.ok("publish", "m", "m.rf", "--no-materialize")
    return dataspace.job(cli.ok("run", "m", "--detach"))


def expire_leases(server):
    """As if the dead worker's time had passed."""
    with server.stores() as stores:
        for job in stores.jobs.all():
            stores.jobs._change(job, leased_until=0)


def restart(server, how):
    getattr(server, how)()
    expire_leases(server)
    write({"go": ""})
    server.start()


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_finished_effect_is_not_repeated(cli, server, how):
    job = start(cli, waiting=until("[ -e go ]"))
    wait_for(Path("waiting").exists)
    restart(server, how)
    assert job.result().read_text() == Path("receipt").read_text()
    assert Path("table").read_text() == "row\n"


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_an_interrupted_effect_fails_its_job_and_not_the_next(cli, server, how):
    job = start(cli, loading=until("[ -e go ]"))
    wait_for(Path("table").exists)
    restart(server, how)
    with pytest.raises(dataspace.RunError, match=r"m\.load had begun but not finished"):
        job.result()
    assert Path("table").read_text() == "row\n"
    cli.ok("run", "m")
    assert Path("table").read_text() == "row\nrow\n"


def test_a_finished_copy_is_not_repeated(cli, s3, server):
    cli.ok("grant", "/", f"source:{s3.url('')}")
    copy = f'make("$/files").Copy(sh("echo first"), "{s3.url("copy")}")'
    wait = f"""sh("touch waiting; {until("[ -e go ]")}; true")"""
    source = f"{MODULE.partition('val load')[0]}val Main = {copy} ~> {wait}"
    write({"m.rf": source.replace("PROJECT", os.getcwd())})
    cli.ok("publish", "m", "m.rf", "--no-materialize")
    job = dataspace.job(cli.ok("run", "m", "--detach"))
    wait_for(Path("waiting").exists)
    assert s3.get("copy") == b"first\n"
    s3.put("copy", b"changed since")
    restart(server, "kill")
    job.result()
    assert s3.get("copy") == b"changed since"
