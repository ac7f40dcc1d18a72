"""Results work in other processes, which share a cache and leave no files behind."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from operator import methodcaller
from pathlib import Path

import fsspec
import pytest

import dataspace
from dataspace.backends.http.connection import Connection
from dataspace.config.settings import read_settings
from support import write

FILES = {"a": b"one\n", "sub/b": b"two\n" * 30_000, "large": bytes(range(256)) * 20_000}
INHERITED = {}


@pytest.fixture
def tree(server, another_machine):
    write({f"d/{path}": data for path, data in FILES.items()})
    dataspace.publish("team/d", "d")
    another_machine()
    return dataspace.get("team/d")


def read_inherited(path):
    with INHERITED["tree"][path].open() as stream:
        return stream.read()


def python(program, **environment):
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def test_forks_read_what_their_parent_got_from_a_server(tree, monkeypatch):
    monkeypatch.setitem(INHERITED, "tree", tree)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        found = pool.map_async(read_inherited, [*FILES] * 3).get(120)
    assert found == [*FILES.values()] * 3
    assert tree["a"].read_bytes() == FILES["a"]


def test_a_pickle_fetches_nothing_and_works_in_a_new_process(tree, tmp_path):
    files = list(pickle.loads(pickle.dumps(tree)).values())
    pickle.dumps(files)
    assert not list((tmp_path / "other").glob("blobs/*/*"))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.map_async(methodcaller("read_bytes"), files).get(120)
    assert dict(zip(tree, found, strict=True)) == FILES


def test_a_pickles_token_serves_only_while_its_process_lives(tree, server, monkeypatch):
    token, read = os.environ["DATASPACE_TOKEN"], "pickle.load(open('saved', 'rb'))"
    monkeypatch.delenv("DATASPACE_TOKEN")
    reader = f"import pickle; print({read}[0]['a'].read_text())"
    program = f"""
import dataspace, pickle, subprocess, sys
client = dataspace.Client(token={token!r})
with open("saved", "wb") as out:
    pickle.dump([client.get("team/d"), client.open("team/d")], out)
subprocess.run([sys.executable, "-c", {reader!r}], check=True)
"""
    assert python(program) == "one"
    saved = Path("saved").read_bytes()
    assert token.encode() not in saved
    with pytest.raises(dataspace.DeniedError):
        pickle.loads(saved)[0]["sub/b"].read_bytes()
    monkeypatch.setenv("DATASPACE_TOKEN", token)
    assert pickle.loads(saved)[1].Main["sub/b"].read_bytes() == FILES["sub/b"]


@pytest.mark.parametrize("url", ["postgresql://me:s3cret@db/c", "postgresql://db?password=s3cret"])
def test_a_pickle_holds_no_password(url, monkeypatch):
    monkeypatch.setenv("DATASPACE_DATABASE", url)
    saved = pickle.dumps(settings := read_settings())
    assert b"s3cret" not in saved
    assert pickle.loads(saved) == settings


def test_a_small_file_is_fetched_once_between_processes(tree, server, monkeypatch, cli):
    python("import dataspace, os; dataspace.get('team/d')['a'].read_bytes(); os._exit(0)")
    paths, stream = [], Connection.stream
    monkeypatch.setattr(Connection, "stream", lambda *a, **k: paths.append(a[2]) or stream(*a, **k))
    assert dataspace.get("team/d")["a"].read_bytes() == FILES["a"]
    assert paths == ["names/team/d"]

    outsider = dataspace.Client(server.url, server.token("read", "elsewhere"))
    for _ in ("without a pin", "with one"):
        with pytest.raises(dataspace.DeniedError):
            outsider.get("team/d:Main/a")
        cli.ok("pin", "team/d")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)", "os.kill(os.getpid(), 9)"])
@pytest.mark.parametrize("is_parent_first", [True, False])
def test_forks_share_copies_and_leave_none(ending, is_parent_first, home, tmp_path):
    write({"d/a": "one"})
    dataspace.publish("d", "d")
    (temporary := tmp_path / "tmpdir").mkdir()
    leases = set(home.glob("leases/*"))
    program = f"""
import dataspace, os, pathlib, sys
tree = dataspace.get("d")
first = os.fspath(tree) if {is_parent_first} else None
if not os.fork():
    pathlib.Path("seen").write_text(os.fspath(tree))
    {ending}
os.wait()
assert first in (None, pathlib.Path("seen").read_text())
print(pathlib.Path(first or tree, "a").read_text())
"""
    assert python(program, TMPDIR=str(temporary)) == "one"
    assert [*temporary.iterdir(), *home.glob("tmp/*copies*")] == []
    assert set(home.glob("leases/*")) <= leases


@pytest.mark.parametrize("is_collected", [True, False])
def test_the_copies_of_a_killed_process_are_removed_later(is_collected, home, cli):
    write({"f": "one"})
    kept = os.fspath(dataspace.get(dataspace.publish("f", "f")))
    left = python(
        "import dataspace, os; print(os.fspath(dataspace.get('f')), flush=True); os._exit(0)"
    )
    assert os.path.exists(left)
    if is_collected:
        cli.ok("gc")
    else:
        python("import dataspace; dataspace.get('f')")
    assert (os.path.exists(left), Path(kept).read_text()) == (False, "one")


def test_a_dirs_path_costs_the_same_at_any_size(monkeypatch):
    calls, lstat, counts = [], os.lstat, []
    monkeypatch.setattr(os, "lstat", lambda *a, **k: calls.append(1) or lstat(*a, **k))
    for size in (50, 500):
        write({f"d{size}/{n}": str(n) for n in range(size)})
        path = os.fspath(tree := dataspace.get(dataspace.publish(f"d{size}", f"d{size}")))
        calls.clear()
        assert os.fspath(tree) == path
        counts.append(len(calls))
    assert counts[0] == counts[1]


def test_an_edit_in_a_large_copy_is_never_given_back():
    files = {f"sub{n % 3}/{n}": str(n) for n in range(99)}
    write({f"d/{path}": text for path, text in files.items()})
    tree = dataspace.get(dataspace.publish("d", "d"))

    def in_a_fork(path):
        if not os.fork():
            path.write_text("xx")
            os._exit(Path(tree, "sub2/98").read_text() != "98")
        assert os.wait()[1] == 0

    for edit in (
        methodcaller("write_text", "xx"),
        Path.unlink,
        lambda path: path.with_name("new").touch(),
        in_a_fork,
    ):
        edit(Path(tree, "sub2/98"))
        root = Path(tree)
        assert {str(p.relative_to(root)): p.read_text() for p in root.glob("*/*")} == files


def test_an_open_file_is_what_fsspec_expects(tmp_path):
    write({"f": "one\ntwo\nthree\n"})
    dataspace.publish("f", "f")
    files = fsspec.filesystem("dataspace")
    assert files.read_block("f", 2, 4, delimiter=b"\n") == b"two\n"
    options = {"blockcache": {"cache_storage": str(tmp_path / "blocks")}}
    with fsspec.open("blockcache::dataspace://f", **options) as cached:
        assert (cached.read(5), cached.readline(), cached.size) == (b"one\nt", b"wo\n", 14)
    with files.open("f") as stream:
        assert stream.readline() == b"one\n"
        write({"f": "another"})
        dataspace.publish("f", "f")
        assert list(pickle.loads(pickle.dumps(stream))) == list(stream) == [b"two\n", b"three\n"]
