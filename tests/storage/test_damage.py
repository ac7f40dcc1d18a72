"""No way of reading gives damaged bytes as good ones, and a damaged only copy is kept."""

import random
from hashlib import sha256
from io import BytesIO
from itertools import product
from pathlib import Path

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

import dataspace
from dataspace_evaluator.core.errors import DamagedError
from dataspace_evaluator.storage.blobs import checksums
from dataspace_evaluator.storage.blobs.checksums import BLOCK_SIZE
from dataspace_evaluator.storage.sources import stat_cache
from support import write
from support.cloud import refusal
from support.server import Server
from support.store import rot, sql

MEDIUM, LARGE = 200_000, 5_000_000
DATA = random.Random(1).randbytes(LARGE)


def publish(cli, size):
    """Publish that much of `DATA`, and return its digest."""
    Path("data.bin").write_bytes(DATA[:size])
    cli.ok("publish", "d", "data.bin")
    return sha256(DATA[:size]).hexdigest()


def blob_path(home, digest):
    return home / "blobs" / digest[:2] / digest


def read_at(offset, value=None):
    with (value or dataspace.get("d")).open() as stream:
        stream.seek(offset)
        return stream.read(100)


@given(st.data())
def test_a_read_gives_the_right_bytes_or_raises_if_it_touches_a_bad_block(data):
    size = data.draw(st.integers(1, 6 * BLOCK_SIZE))
    bad, start, piece = (data.draw(st.integers(0, size - 1)) for _ in range(3))
    end = data.draw(st.integers(start + 1, size))
    checksummer, source = checksums.Checksummer(), BytesIO(DATA[:size])
    while chunk := source.read(piece + 1000):
        checksummer.update(chunk)
    source.getbuffer()[bad] ^= 1
    stream = checksums.verifying(source, size, checksummer.checksums(), KeyError)
    stream.seek(start)
    try:
        assert stream.read(end - start) == DATA[start:end]
    except KeyError:
        # The stream reads up to a block ahead.
        assert start // BLOCK_SIZE <= bad // BLOCK_SIZE <= end // BLOCK_SIZE + 1


@pytest.mark.parametrize(
    ("size", "has_checksums"), [(MEDIUM, False), (LARGE, True), (LARGE, False)]
)
def test_a_seek_from_python_finds_damage(cli, home, size, has_checksums):
    digest = publish(cli, size)
    dataspace.get("d")
    if not has_checksums:
        sql(home, "DELETE FROM checksums")
    rot(blob_path(home, digest), size - 1000)
    with pytest.raises(DamagedError, match="quarantined"):
        read_at(size - 1050)
    assert (home / "quarantine" / digest).stat().st_size == size


def test_damaged_checksums_do_not_condemn_a_sound_blob(cli, home):
    publish(cli, LARGE)
    value = dataspace.get("d")
    sql(home, "UPDATE checksums SET checksums = zeroblob(length(checksums))")
    with pytest.raises(dataspace.UnavailableError, match="misread"), value.open() as stream:
        stream.read(1)
    assert read_at(4_000_000) == DATA[4_000_000:4_000_100]


@pytest.mark.parametrize("size", [100, LARGE])
def test_a_damaged_copy_is_kept_until_a_sound_one_is_back(cli, home, size):
    digest = publish(cli, size)
    if size == LARGE:
        rot(blob_path(home, digest), 0)
    else:
        sql(home, f"UPDATE blobs SET data = zeroblob({size}) WHERE digest = '{digest}'")
    assert f"quarantine/{digest}" in cli("fsck", "--repair").out
    cli.ok("gc", "--keep", "0")
    assert (home / "quarantine" / digest).stat().st_size == size
    publish(cli, size)
    cli.ok("gc", "--keep", "0")
    assert (list((home / "quarantine").iterdir()), read_at(0)) == ([], DATA[:100])


def test_purge_removes_a_damaged_copy(cli, home):
    rot(blob_path(home, publish(cli, MEDIUM)), 0)
    cli.fails("get", "d", "-o", "out")
    cli.ok("purge", "d", "-m", "consent", "-y")
    assert list((home / "quarantine").iterdir()) == []


def test_a_server_does_not_send_a_damaged_block(cli, server):
    routes = "blobs/DIGEST?through=d", "files/d"
    cases = product([MEDIUM, LARGE], routes, [None, "bytes=-2000"])
    for number, (size, route, span) in enumerate(cases):
        check_that_server_refuses(cli, server, size - number, route, span)


def check_that_server_refuses(cli, server, size, route, span):
    digest = publish(cli, size)
    rot(blob_path(server.home, digest), size - 1000)
    headers = {"Authorization": f"Bearer {server.token()}", "Range": span}
    url = f"{server.url}/api/v1/{route.replace('DIGEST', digest)}"
    with pytest.raises(
        (requests.HTTPError, requests.ConnectionError, requests.exceptions.ChunkedEncodingError)
    ):
        requests.get(url, headers=headers, timeout=60).raise_for_status()
    assert (server.home / "quarantine" / digest).stat().st_size == size
    again = requests.get(url, headers=headers, timeout=60)
    assert (again.status_code, again.json()["error"]["kind"]) == (500, "Damaged")


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_range_of_a_blob_in_a_bucket_is_verified(cli, shared, home, has_checksums):
    digest = publish(cli, LARGE)
    value, name = dataspace.get("d"), f"store/blobs/{digest}"
    blob_path(home, digest).unlink()
    sql(home, "DELETE FROM checksums")
    assert len(shared.get(f"{name}.checksums")) == 8 * -(-LARGE // BLOCK_SIZE)
    if not has_checksums:
        shared.put(f"{name}.checksums", b"")
    shared.put(name, damaged := DATA[:-1] + b"?")
    with pytest.raises(DamagedError):
        read_at(LARGE - 10, value)
    assert shared.get(f"{name}.quarantined") == damaged


def test_a_range_from_a_signed_url_is_verified(cli, s3, tmp_path, monkeypatch, another_machine):
    server = Server(tmp_path / "server")
    server.environment["DATASPACE_REPOSITORY"] = s3.url("store")
    with server:
        monkeypatch.setenv("DATASPACE_URL", server.url)
        monkeypatch.setenv("DATASPACE_TOKEN", server.token())
        s3.put(f"store/blobs/{publish(cli, LARGE)}", DATA[:-1] + b"?")
        another_machine()
        assert read_at(1000) == DATA[1000:1100]
        with pytest.raises(dataspace.UnavailableError, match="misread"):
            read_at(LARGE - 10)
        assert read_at(LARGE - 10) == DATA[-10:]


def test_a_client_reports_that_a_servers_copy_is_damaged(cli, home, server, another_machine):
    for size in (MEDIUM, 1_000_000):
        digest = publish(cli, size)
        rot(blob_path(server.home, digest), size - 1)
        another_machine(f"reader{size}")
        for _ in range(2):
            assert "was damaged" in cli.fails("get", "d", "-o", "out")
        another_machine(home.name)
        publish(cli, size)
        assert dataspace.get("d").read_bytes() == DATA[:size]


def test_a_server_rebuilds_a_result_that_it_found_damaged(cli, server, another_machine):
    cli.ok("grant", "c", "host")
    script = f"head -c {MEDIUM} /dev/zero > {{{{out}}}}/f"
    write({"c.rf": f'val Main = exec(image := "host") (out dir) {{" {script} "}}'})
    cli.ok("publish", "c", "c.rf")
    for number, ref in enumerate(["c", "c:Main/f"]):
        cli.ok("get", ref)
        rot(blob_path(server.home, sha256(bytes(MEDIUM)).hexdigest()), 0)
        another_machine(f"reader{number}")
        assert "was damaged" in cli.fails("get", ref, "-o", f"out{number}")
        cli.ok("get", ref, "-o", f"out{number}")
    assert Path("out0/f").read_bytes() == Path("out1").read_bytes() == bytes(MEDIUM)


def test_a_damaged_blob_is_not_uploaded(cli, home, server, monkeypatch):
    monkeypatch.setattr(stat_cache, "SETTLING_TIME_NS", 0)
    write({"data.bin": DATA[:MEDIUM], "main.rf": 'val Main = file("data.bin")'})
    cli.ok("bundle", "main.rf", "-o", "main.dsb")
    rot(blob_path(home, sha256(DATA[:MEDIUM]).hexdigest()), 0)
    assert "was damaged" in cli.fails("publish", "d", "main.rf")
    cli.ok("publish", "d", "main.rf")
    assert dataspace.get("d").read_bytes() == DATA[:MEDIUM]


def test_a_run_ends_if_a_damaged_blob_cannot_be_set_aside(cli, shared, wire, home):
    digest = publish(cli, MEDIUM)
    blob_path(home, digest).unlink()
    shared.put(f"store/blobs/{digest}", bytes(MEDIUM))
    wire.spoil = lambda e: "quarantined" in e.path and refusal(403, "AccessDenied")(e)
    assert "was damaged" in cli.fails("get", "d", "-o", "out")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_copy_checks_a_blob_that_another_program_wrote(cli, shared, home, is_damaged):
    digest = publish(cli, MEDIUM)
    blob_path(home, digest).unlink()
    shared.put(f"store/blobs/{digest}", bytes(MEDIUM) if is_damaged else DATA[:MEDIUM])
    target = shared.put("out", b"old")
    write({"main.rf": f'val Main = make("$/files").Copy(make("dataspace://d").Main, "{target}")'})
    outcome = cli("run", "main.rf")
    assert ("was damaged" in outcome.err) == is_damaged
    assert shared.get("out") == (b"old" if is_damaged else DATA[:MEDIUM])
