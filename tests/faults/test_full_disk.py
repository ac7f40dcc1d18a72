"""A full disk gives a message, loses nothing, and is forgotten once there is room."""

import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from support import write
from support.server import Server

ROOM = [0, 4, 16, 40, 80, 160, 320, 640, 4000]
"""In KiB, so that the disk fills at many points of a command."""
FULL = r"disk (is|was) full|disk has no room|(home|store): No space left"
MODULE = """param n = 0
val first = exec(image := "host") (out dir) {" cp {{file("data/large")}} {{out}}/{{n}} "}
val Main = exec(image := "host") (out file) {" cat {{first}}/* <(echo {{n}}) > {{out}} "}
"""


@pytest.fixture
def disk(mount):
    return mount("-t", "tmpfs", "-o", "size=24m", "tmpfs")


def fill(disk, room):
    with open(disk / "ballast", "ab", buffering=0) as ballast:
        with suppress(OSError):
            while ballast.write(bytes(1 << 20)):
                pass
        ballast.truncate(ballast.tell() - (room << 10))


def new_data(seed):
    chance = random.Random(seed)
    files = {"large": chance.randbytes(200_000), "small": chance.randbytes(30_000)}
    write({f"data/{name}": data for name, data in files.items()})
    return files


def through_a_full_disk(cli, disk, command):
    """Yields the data that each try had, once that try has been repeated with room."""
    statuses = []
    for room in ROOM:
        data = new_data(room)
        for reserve in disk.rglob("reserve"):
            reserve.unlink()
        fill(disk, room)
        statuses.append((outcome := cli(*command)).status)
        assert not outcome.status or re.search(FULL, outcome.err), outcome.err
        (disk / "ballast").unlink()
        cli.ok(*command)
        yield data
    assert (statuses[0], statuses[-1]) == (1, 0)


def test_under_a_run(cli, disk, monkeypatch, no_pauses):
    monkeypatch.setenv("DATASPACE_HOME", str(disk / "home"))
    write({"m.rf": MODULE})
    for data in through_a_full_disk(cli, disk, ["run", "m.rf", "-o", "got"]):
        assert Path("got").read_bytes() == data["large"] + b"0\n"
    cli.ok("fsck")


def check_publishing(cli, disk, another_machine=lambda _: None):
    versions = list(through_a_full_disk(cli, disk, ["publish", "d", "data"]))
    another_machine("reader")
    for minor, data in enumerate(versions):
        cli.ok("get", f"d@1.{minor}", "-o", "got")
        assert {name: Path("got", name).read_bytes() for name in os.listdir("got")} == data


def test_under_a_publish(cli, disk, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", str(disk / "home"))
    check_publishing(cli, disk)
    cli.ok("fsck")


def test_under_the_server(cli, disk, tmp_path, monkeypatch, another_machine):
    server = Server(tmp_path / "server")
    server.home.symlink_to(disk)
    with server:
        monkeypatch.setenv("DATASPACE_URL", server.url)
        monkeypatch.setenv("DATASPACE_TOKEN", server.token())
        check_publishing(cli, disk, another_machine)


def test_an_output_that_does_not_fit_leaves_the_old_one(cli, disk):
    new_data(0)
    write({disk / "o.dsb": "old", "m.rf": MODULE})
    fill(disk, 40)
    for command in ("run", "bundle"):
        assert "o.dsb: No space left" in cli.fails(command, "m.rf", "-o", disk / "o.dsb")
    assert (disk / "o.dsb").read_text() == "old"
    assert sorted(os.listdir(disk)) == ["ballast", "o.dsb"]


def test_gc_makes_room_on_a_disk_that_has_none(cli, disk, monkeypatch):
    monkeypatch.setenv("DATASPACE_HOME", str(disk / "home"))
    data = new_data(0)
    write({"m.rf": MODULE})
    cli.ok("run", "m.rf")
    cli.ok("publish", "d", "data/small")
    fill(disk, 0)
    cli.ok("get", "d", "-o", "got")
    assert Path("got").read_bytes() == data["small"]
    cli.ok("gc", "--keep", "0")
    assert not list(disk.glob("home/blobs/*/*"))
