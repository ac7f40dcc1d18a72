"""The local store when things go wrong."""

import os
from contextlib import closing
from io import BytesIO
from pathlib import Path

import pytest
from msgspec import msgpack

import dataspace
from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.core.errors import DamagedError, UnavailableError
from dataspace_evaluator.engine.keys import KeyInputs
from dataspace_evaluator.model.artifacts import ArtifactRef, inline_file
from dataspace_evaluator.model.execs import CacheEntry
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.disk import LARGE_SIZE
from dataspace_evaluator.storage.database import FORMAT, Database
from dataspace_evaluator.storage.wiring import open_storage
from support import read_tree, write
from support.engine import one_exec, run_counted
from support.store import damage_blobs, delete_blobs, sql

SMALL, LARGE = 10, 100_000


def make(cli, size, kind="file"):
    target = "{{out}}/f" if kind == "dir" else "{{out}}"
    write({"main.rf": one_exec(f"printf %{size}s > {target}", f"out {kind}")})
    assert run_counted(cli, "main.rf") == (1, 0, 0)


@pytest.fixture
def store(home):
    with closing(Database(str(home))) as database:
        yield open_storage(database).blobs


def test_a_newer_format_is_refused_and_left_alone(cli, home):
    make(cli, SMALL)
    sql(home, f"PRAGMA user_version = {FORMAT + 1}")
    before = (home / "store.db").read_bytes()
    assert "upgrade Dataspace" in cli.fails("run", "main.rf")
    assert (home / "store.db").read_bytes() == before


def test_a_store_that_is_no_database_gets_a_message(cli, home):
    write({"main.rf": one_exec("touch {{out}}"), home / "store.db": "junk" * 100})
    assert f"cannot use {home}/store.db" in cli.fails("run", "main.rf")


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("kind", ["file", "dir"])
def test_a_missing_blob_is_rebuilt(cli, home, size, kind):
    make(cli, size, kind)
    delete_blobs(home)
    [(key, data)] = sql(home, "SELECT key, record FROM records")
    key_inputs = msgpack.decode(data, type=CacheEntry).key_inputs
    assert digest_of(key_inputs) == key
    assert b"printf" in msgpack.decode(key_inputs, type=KeyInputs).script[0]
    assert run_counted(cli, "main.rf", "-o", "got/it") == (1, 0, 0)
    assert list(read_tree("got").values()) == [" " * size]


def test_a_rebuilt_result_that_differs_replaces_the_record(cli, home):
    write({"main.rf": one_exec("head -c 20 /dev/urandom > {{out}}")})
    first = cli.ok("run", "main.rf")
    delete_blobs(home)
    assert first != cli.ok("run", "main.rf") == cli.ok("run", "main.rf")


@pytest.mark.parametrize("size", [SMALL, LARGE, LARGE_SIZE])
@pytest.mark.parametrize(
    "use",
    [
        lambda cli: cli.ok("run", "main.rf", "-o", "got") or Path("got").read_text(),
        lambda cli: cli.ok("run", "main.rf", "-o", "-"),
        lambda cli: dataspace.run("main.rf").read_text(),
        lambda cli: cli.ok("run", "next.rf", "-o", "-"),
        lambda cli: cli.ok("run", "copy.rf") and Path("got").read_text(),
    ],
    ids=["written", "streamed", "python", "input", "copied"],
)
def test_a_damaged_blob_is_rebuilt_by_the_run_that_finds_it(cli, home, size, use):
    make(cli, size)
    damage_blobs(home)
    write({
        "next.rf": one_exec('cp {{make("./main.rf").Main}} {{out}}'),
        "copy.rf": 'val Main = make("$/files").Copy(make("./main.rf").Main, "localfile://got")',
    })  # fmt: skip
    assert digest_of(use(cli).encode()) == digest_of(b" " * size)
    cli.ok("fsck")


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_damaged_listing_is_rebuilt_at_once_with_its_files(cli, home, size):
    make(cli, size, "dir")
    damage_blobs(home)
    assert run_counted(cli, "main.rf", "-o", "got") == (1, 0, 0)
    assert read_tree("got") == {"f": " " * size}


def test_one_bad_read_does_not_drop_a_sound_blob(store, monkeypatch):
    digest = store.put(BytesIO(b"the only copy")).digest
    misreads, sound = [BytesIO(b"the only")], store.open
    monkeypatch.setattr(store, "open", lambda d: misreads.pop() if misreads else sound(d))
    with pytest.raises(UnavailableError, match="misread"):
        transfer.read_blob(store, digest)
    assert transfer.read_blob(store, digest) == b"the only copy"


def test_a_damaged_record_is_made_again(cli, home):
    make(cli, SMALL)
    sql(home, "UPDATE records SET record = substr(record, 1, 40)")
    assert [run_counted(cli, "main.rf") for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_stream_is_checked_as_it_is_read(store, home, size):
    file = store.put(BytesIO(b"x" * (size - 1) + b"y"))
    store.sync()
    with store.open_verified(file) as stream:
        stream.seek(-1, os.SEEK_END)
        assert (stream.read(), stream.seek(0), len(stream.read())) == (b"y", 0, size)
    damage_blobs(home)
    with pytest.raises(DamagedError):
        store.open_verified(file)


def test_a_blob_that_is_no_listing_is_no_dir(store):
    blob = store.put(BytesIO(b"text"))
    with pytest.raises(DamagedError, match="not the listing"):
        transfer.load(store, ArtifactRef("dir", blob.digest, blob.size))


def test_files_compare_by_content():
    assert (inline_file(b"a") != inline_file(b"a"), inline_file(b"a") != inline_file(b"b")) == (
        False,
        True,
    )
