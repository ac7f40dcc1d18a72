"""`gc`, `fsck`, and stores that cannot be locked."""

import errno
import fcntl
import os
import subprocess
import sys
from contextlib import closing
from unittest.mock import Mock

import pytest

import dataspace
from dataspace.maintenance import bundles, gc
from dataspace_evaluator.core import platform
from dataspace_evaluator.storage import locks
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.sources import filesystems
from support import write
from support.engine import as_json, one_exec, run_counted
from support.store import damage_blobs, delete_blobs, sql

FIRST = one_exec("printf %200000s > {{out}}/f", "out dir").replace("Main", "first")


@pytest.fixture
def store(cli):
    write({"main.rf": FIRST + one_exec("wc -c < {{first}}/f > {{out}}"), "data": "published"})
    cli.ok("run", "main.rf")
    cli.ok("publish", "data", "data")


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize(
    ("flags", "removed", "counts"),
    [
        ([], 0, (0, 2, 0)),
        (["--keep", "0", "--dry-run"], 2, (0, 2, 0)),
        (["--keep", "1h", "--results-only"], 1, (0, 2, 0)),
        (["--keep", "0"], 2, (2, 0, 0)),
    ],
)
def test_what_is_kept(cli, flags, removed, counts):
    assert as_json(cli, "gc", *flags)["removed"] == removed
    cli.ok("fsck")
    assert cli.ok("get", "data", "-o", "-") == "published"
    assert run_counted(cli, "main.rf") == counts


def test_the_progress_of_an_unfinished_run_is_no_intermediate(cli):
    write({"main.rf": FIRST + one_exec("false {{first}} {{out}}")})
    cli.fails("run", "main.rf")
    assert as_json(cli, "gc", "--results-only")["removed"] == 0


def test_the_space_of_small_blobs_comes_back(cli, home):
    write(
        {
            "main.rf": one_exec(
                "for i in {1..300}; do printf %30000s $i > {{out}}/$i; done", "out dir"
            )
        }
    )
    cli.ok("run", "main.rf")
    assert os.path.getsize(home / "store.db") > 9e6
    cli.ok("gc", "--keep", "0")
    assert os.path.getsize(home / "store.db") < 1e6


@pytest.mark.usefixtures("store")
def test_what_python_holds_is_kept_until_it_ends(cli):
    code = "import dataspace; f = dataspace.run('main.rf:Main'); print(flush=True); input(); print(f.read_text())"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as python:
        python.stdout.readline()
        assert as_json(cli, "gc", "--keep", "0")["removed"] == 0
        assert python.communicate(b"\n")[0].split() == [b"200000"]
    assert as_json(cli, "gc", "--keep", "0")["removed"] == 2


@pytest.mark.usefixtures("store")
def test_old_runs_go_unless_they_made_a_cached_result(cli, monkeypatch):
    monkeypatch.setattr(gc, "RUNS_REMEMBERED", 1)
    for _ in range(3):
        cli.ok("run", "main.rf")
    cli.ok("gc", "--keep", "0")
    assert [run["id"] for run in as_json(cli, "runs")] == [4, 1]


@pytest.mark.parametrize("age", ["7", "-1d", "week", ""])
def test_an_age_needs_a_unit(cli, age):
    assert "is not a length of time" in cli.fails("gc", "--keep", age, status=2)


@pytest.mark.usefixtures("store")
@pytest.mark.parametrize(
    ("harm", "message", "is_published_lost"),
    [
        (damage_blobs, "is damaged", True),
        (delete_blobs, "an output of main.Main is missing", True),
        (
            lambda home: [path.unlink() for path in home.glob("blobs/*/*")],
            "an output of main.first is missing",
            False,
        ),
        (lambda home: sql(home, "UPDATE records SET record = x'00'"), "the record", False),
    ],
)
def test_fsck_finds_harm_and_changes_nothing_unless_asked(
    cli, home, harm, message, is_published_lost
):
    harm(home)
    found = [cli("fsck") for _ in range(2)]
    assert found[0] == found[1]
    assert (found[0].status, message in found[0].out) == (1, True)
    assert ("data@1.0 lacks" in found[0].out) is is_published_lost
    assert cli("fsck", "--repair").status == is_published_lost
    if is_published_lost:
        assert "no telling what it needs" in cli.fails("gc")
        cli.ok("publish", "data", "data")
    assert cli.ok("run", "main.rf", "-o", "-") == "200000"
    cli.ok("fsck")


def refuse(*_):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize(
    ("target", "name", "stand_in"),
    [
        pytest.param(fcntl, "fcntl", refuse, id="refused"),
        pytest.param(platform, "is_locked", lambda *_: False, id="granted-to-all"),
        pytest.param(
            platform, "mount_of", lambda _: ("nfs", "rw,vers=3,nolock,proto=tcp"), id="nfs"
        ),
        pytest.param(platform, "mount_of", lambda _: ("fuse.sshfs", "rw"), id="sshfs"),
    ],
)
def test_a_store_without_working_locks_is_refused_at_once(
    cli, home, monkeypatch, target, name, stand_in
):
    write({"main.rf": one_exec("touch {{out}}")})
    monkeypatch.setattr(target, name, stand_in)
    monkeypatch.setattr(filesystems, "_types", {})  # Later tests must not see the made-up type.
    for command in ("run main.rf", "publish a main.rf", "gc"):
        assert "whose locks do not work" in cli.fails(*command.split())
    with pytest.raises(dataspace.RefusedError):
        dataspace.run("main.rf")
    assert os.listdir(home) == ["lock"]


def test_the_file_system_is_read_from_the_kernel(mount):
    kind, options = platform.mount_of(mount("-t", "tmpfs", "-o", "size=1m", "x"))
    assert (kind, options.split(",")[:2]) == ("tmpfs", ["rw", "size=1024k"])


@pytest.mark.usefixtures("store")
def test_a_store_serves_one_machine_at_a_time(cli, home, monkeypatch):
    with closing(locks.enter_store(str(home))):
        cli.ok("run", "main.rf")
        monkeypatch.setattr(platform, "boot_id", lambda: "another")
        assert "another machine is using the store" in cli.fails("run", "main.rf")
    cli.ok("run", "main.rf")


@pytest.fixture
def importers(cli):
    """Five versions that import one dir."""
    write({"data/a": "published"})
    cli.ok("publish", "data", "data")
    for number in range(5):
        write({"main.rf": f'val Main = len(make("dataspace://data").Main) + {number}'})
        cli.ok("publish", "user", "main.rf")


@pytest.mark.usefixtures("importers")
@pytest.mark.parametrize("command", ["gc", "fsck"])
def test_what_versions_share_is_read_once(cli, monkeypatch, command):
    monkeypatch.setattr(bundles, "read_manifest", manifests := Mock(wraps=bundles.read_manifest))
    monkeypatch.setattr(transfer, "load", listings := Mock(wraps=transfer.load))
    cli.ok(command)
    assert (manifests.call_count, listings.call_count) == (6, 1)


@pytest.mark.usefixtures("importers")
def test_each_version_that_shares_a_lost_file_is_named(cli, home):
    sql(home, "DELETE FROM blobs WHERE data = CAST('published' AS BLOB)")
    said = cli("fsck")
    assert (said.out + said.err).count(" lacks ") == 6
