"""Reading users' own files, and writing to them."""

import mmap
import os
import subprocess
import time
from pathlib import Path

import pytest

from dataspace_evaluator.storage.sources import stat_cache
from support import read_tree, write
from support.engine import one_exec

LIBRARY = 'val files = make("$/files")\nval dirs = make("$/dirs")\n'


@pytest.mark.parametrize("size", [10, 300_000])
@pytest.mark.parametrize(("settling_time", "expected"), [(-(10**9), 1), (10**12, 2)])
def test_a_digest_is_remembered_once_settled(cli, monkeypatch, size, settling_time, expected):
    reads, hashed = [], stat_cache.hashed
    monkeypatch.setattr(stat_cache, "SETTLING_TIME_NS", settling_time)
    monkeypatch.setattr(stat_cache, "hashed", lambda s: reads.append(s.name) or hashed(s))
    write({"main.rf": 'val Main = file("data")', "data": "a" * size})
    first = cli.ok("run", "main.rf")
    assert (cli.ok("run", "main.rf"), len(reads)) == (first, expected)
    was = os.stat("data")
    while os.stat("data").st_ctime_ns == was.st_ctime_ns:
        write({"data": "b" * size})
        os.utime("data", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert cli.ok("run", "main.rf") != first


@pytest.mark.parametrize("in_memory", [False, True])
def test_writes_through_a_memory_map_are_seen(cli, monkeypatch, mount, in_memory):
    monkeypatch.setattr(stat_cache, "SETTLING_TIME_NS", 0)
    path = mount("-t", "tmpfs", "x") / "data" if in_memory else Path("data")
    write({"main.rf": one_exec(f'cp {{{{file("{path}")}}}} {{{{out}}}}'), path: "0"})
    with open(path, "r+b") as stream, mmap.mmap(stream.fileno(), 0) as mapped:
        for expected in "123":
            time.sleep(0.02)  # Past a tick of the file system's clock.
            mapped[0] += 1
            assert cli.ok("run", "main.rf", "-o", "-") == expected


def test_a_file_that_changes_during_a_run_is_an_error(cli, project):
    edit = one_exec(f": {{{{data}}}}; echo new > {project}/data; touch {{{{out}}}}")
    write({
        "main.rf": 'val data = file("data")' + edit.replace("Main", "edited")
        + one_exec("cat {{edited}} {{data}} > {{out}}"),
        "data": "old\n",
    })  # fmt: skip
    assert "data changed while it was being used" in cli.fails("run", "main.rf")


def test_copy_overwrites_deletes_nothing_and_is_never_cached(cli):
    source = LIBRARY + 'val Main = dirs.Copy(dir("in"), "localfile://out/")'
    write({"main.rf": source, "in/a": "new", "in/sub/b": "b", "out/mine": "kept"})
    for _ in range(2):
        write({"out/a": "old"})
        cli.ok("run", "main.rf")
        assert read_tree("out") == {"a": "new", "sub/b": "b", "mine": "kept"}


@pytest.mark.parametrize(("before", "after"), [(0o600, 0o600), (0o640, 0o640)])
def test_a_private_file_stays_private_when_it_is_replaced(cli, before, after):
    source = LIBRARY + 'val Main = files.Copy(files.Create("new"), "localfile://out")'
    write({"main.rf": source, "out": "old"})
    os.chmod("out", before)
    cli.ok("run", "main.rf")
    assert (Path("out").read_text(), os.stat("out").st_mode & 0o777 & ~after) == ("new", 0)


def test_dev_stdout_is_written_to_and_not_replaced():
    write({"main.rf": LIBRARY + 'val Main = files.Create("new")', "log": "old "})
    with open("log", "a") as log:
        subprocess.run(["dataspace", "run", "main.rf", "-o", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text() == "old new"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('files.Copy(f, "out")', "needs a URL with a scheme"),
        ('files.Copy(f, "ftp://127.0.0.1/out")', "cannot write to"),
        ('files.Copy(f, "localfile://.")', "is a directory"),
        ('dirs.Copy(dirs.Make(["../out": f]), "localfile://out")', "cannot be a path"),
        ('dirs.Copy(dirs.Make(["a": f, "a/b": f]), "localfile://out")', "clashes"),
        ('file("main.fr")', "did you mean `main.rf`"),
        ('file(".")', "is a dir, not a file"),
        ('file("/dev/null")', "pipe, socket or device"),
    ],
)
def test_a_bad_path_gets_a_message(cli, value, message):
    write({"main.rf": f'{LIBRARY}val f = files.Create("x")\nval Main = {value}'})
    assert message in cli.fails("run", "main.rf")
    assert os.listdir() == ["main.rf"]
