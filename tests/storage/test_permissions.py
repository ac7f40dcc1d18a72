"""A store is private to its owner, or works for the group that shares it."""

import os
import shutil
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from dataspace_evaluator.storage.blobs.disk import LARGE_SIZE
from support import write
from support.engine import one_exec, wait_for

DOCKER_SOCKET = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
LARGE = "x" * 100_000
GROUP, OWNER, MEMBER, STRANGER = 4000, 4001, 4002, 4003


def modes(home):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in [home, *home.iterdir()]}


def expected(home, directory, file):
    names = home.name, "blobs", "leases", "tmp"
    return dict.fromkeys(names, directory) | dict.fromkeys(["store.db", "catalog.db", "lock"], file)


@pytest.fixture
def use(cli):
    def use(umask):
        write({"data": LARGE, "m.rf": one_exec("echo 1 > {{out}}")})
        before = os.umask(umask)
        try:
            cli.ok("publish", "data", "data")
            cli.ok("run", "m.rf")
            cli.ok("get", "data", "-o", f"got{umask}")
        finally:
            os.umask(before)

    return use


@pytest.mark.parametrize("umask", [0, 0o077])
@pytest.mark.parametrize(
    ("before", "directory", "file"),
    [
        (None, 0o700, 0o600),
        (0o755, 0o700, 0o600),
        (0o777, 0o700, 0o600),
        (0o2775, 0o2770, 0o660),
    ],
)
def test_modes_follow_the_directory_and_not_the_umask(use, home, umask, before, directory, file):
    if before:
        home.mkdir()
        home.chmod(before)
    use(umask)
    assert modes(home).items() >= expected(home, directory, file).items()
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.glob("blobs/*")} == {directory}
    assert stat.S_IMODE(os.stat(f"got{umask}").st_mode) == 0o666 & ~umask


@pytest.mark.parametrize(
    ("mode", "directory", "file"), [(0o755, 0o700, 0o600), (0o2775, 0o2770, 0o660)]
)
def test_any_command_corrects_an_existing_store(cli, use, home, mode, directory, file):
    use(0o022)
    for path in home.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    home.chmod(mode)
    cli.ok("ls")
    assert modes(home).items() >= expected(home, directory, file).items()
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.glob("blobs/*")} == {directory}


def test_a_directory_that_holds_other_things_keeps_its_mode(use, home):
    write({home / "notes.txt": "not the store's"})
    home.chmod(0o755)
    use(0o022)
    assert modes(home).items() >= (expected(home, 0o700, 0o600) | {"home": 0o755}).items()


@pytest.fixture
def open_home(monkeypatch):
    if os.geteuid():
        pytest.skip("needs root, to act as several users")
    monkeypatch.chdir(path := tempfile.mkdtemp())
    monkeypatch.setenv("DATASPACE_HOME", "home")
    os.chmod(path, 0o777)
    os.mkdir("home")
    os.chown("home", OWNER, GROUP)
    write({"a": LARGE, "b": LARGE + "b", "m.rf": one_exec("echo said; echo 1 > {{out}}")})
    yield Path("home")
    shutil.rmtree(path)


def command_as(user, group=GROUP):
    """The user may read anything, wherever Python is installed, but writes by its own rights."""
    groups = "--clear-groups" if user == STRANGER else f"--groups={group}"
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", f"--reuid={user}", f"--regid={user}", groups, *reading, "dataspace"]


def run_as(user, *args, group=GROUP):
    command = [*command_as(user, group), *args]
    return subprocess.run(command, capture_output=True, text=True, umask=0o077)


@pytest.mark.service
def test_every_member_of_the_group_can_do_everything(open_home):
    open_home.chmod(0o2775)
    for user, command in [
        (OWNER, "publish a a"),
        (MEMBER, "publish b b"),
        (MEMBER, "run m.rf"),
        (OWNER, "purge b --yes"),
        (MEMBER, "gc --keep 0"),
    ]:
        done = run_as(user, *command.split())
        assert done.returncode == 0, done.stderr
    assert "cannot write to" in run_as(STRANGER, "publish", "c", "a").stderr


@pytest.mark.service
def test_a_member_reads_anothers_live_log_and_is_told_what_a_purge_cannot_search(open_home):
    open_home.chmod(0o2770)
    write({"m.rf": one_exec("echo said; sleep 600")})
    with subprocess.Popen([*command_as(OWNER), "run", "m.rf"], umask=0o077) as run:
        try:
            while not (logs := [p for p in open_home.glob("tmp/*/*.log") if p.stat().st_size]):
                assert run.poll() is None
                time.sleep(0.1)
            reader = ["setpriv", f"--reuid={MEMBER}", f"--regid={MEMBER}", f"--groups={GROUP}"]
            assert subprocess.check_output([*reader, "cat", logs[0]]) == b"said\n"
            # A script starts before its run next writes to the journal.
            assert wait_for(lambda: run_as(MEMBER, "logs", "m.Main").stdout) == "said\n"
            report = run_as(MEMBER, "purge", "--file", "a", "--dry-run").stdout
            assert f"{logs[0].parent}, which is another user's" in report
        finally:
            run.terminate()


@pytest.mark.service
def test_neither_another_user_nor_root_locks_the_owner_out(cli, open_home):
    cli.ok("publish", "a", "a")
    assert "cannot write to" in run_as(MEMBER, "publish", "b", "b").stderr
    done = run_as(OWNER, "publish", "b", "b")
    assert done.stdout == "b@1.0\n", done.stderr


@pytest.mark.service
def test_a_member_runs_a_container_on_a_large_blob_of_the_owners(open_home, image):
    open_home.chmod(0o2775)
    os.chown(open_home, OWNER, engine_group := os.stat(DOCKER_SOCKET).st_gid)
    before = 'val f = make("dataspace://large").Main'
    write(
        {
            "large": bytes(LARGE_SIZE),
            "m.rf": one_exec("wc -c < {{f}} > {{out}}", image=image, before=before),
        }
    )
    run_as(OWNER, "publish", "large", "large", group=engine_group)
    done = run_as(MEMBER, "run", "m.rf", "-o", "-", group=engine_group)
    assert done.stdout == f"{LARGE_SIZE}\n", done.stderr
