"""A server with sources, and with its blobs in S3."""

import os
import random
import shutil
from contextlib import nullcontext

import pytest
import requests

import dataspace
from dataspace_evaluator.language.eval.permissions import Permissions
from support import write
from support.engine import one_exec
from support.server import Server

LARGE = random.Random(0).randbytes(20 << 20)


@pytest.fixture
def served(s3, wire, tmp_path, monkeypatch):
    """Only the server knows of the repository."""
    server = Server(tmp_path / "server")
    server.environment["DATASPACE_REPOSITORY"] = s3.url("store")
    with server:
        monkeypatch.setenv("DATASPACE_TOKEN", server.token())
        monkeypatch.setenv("DATASPACE_URL", server.url)
        yield server


def fetch(server, path, **headers):
    headers["Authorization"] = f"Bearer {os.environ['DATASPACE_TOKEN']}"
    return requests.get(server.url + path, headers=headers, timeout=60)


@pytest.mark.parametrize(
    ("grant", "url", "may"),
    [
        ("s3://lab", "s3://lab/a", True),
        ("s3://lab/", "s3://lab", True),
        ("s3://lab", "s3://lab-secret/a", False),
        ("s3://lab/open", "s3://lab/opener", False),
        ("https://a.org", "https://a.org.evil.org/x", False),
        ("https://a.org", "https://a.org@evil.org/x", False),
        ("https://a.org/pub", "https://a.org/pub/../private", False),
        ("https://a.org/pub", "https://a.org/pub/%2e%2E%2fprivate", False),
        ("https://a.org/pub", "https://a.org/pub/a..b", True),
        ("*", "http://anywhere/../x", True),
    ],
)
def test_what_a_grant_covers(grant, url, may):
    permissions = Permissions(lambda _: frozenset({f"source:{grant}", "network"}), "").within(
        "a@1.0", 0
    )
    with nullcontext() if may else pytest.raises(dataspace.DeniedError):
        permissions.require_source(url)


def test_the_server_reads_a_source_only_for_a_name_that_may(
    cli, served, s3, image, another_machine, monkeypatch
):
    url = s3.put("lab/d/a", b"reads")
    count = one_exec("cat {{f}} > {{out}}", image=image)
    write({
        "frozen.rf": f'val f = file("{url}")\n{count}',
        "param.rf": f"param f file\n{count}",
        "open.rf": f"param url string\nval f = file(url)\n{count}",
        "claimed.rf": f'val Main = exec(image := "host") (o file) {{" : > {{{{o}}}} "}} ~> file("{url}")',
        "user.rf": f'val f = make("dataspace://other/claimed").Main\n{count}',
    })  # fmt: skip
    cli.ok("publish", "lab/plain", s3.url("lab/d"))
    cli.ok("publish", "lab/frozen", "frozen.rf")
    cli.ok("publish", "lab/param", "param.rf", "-f", url)
    cli.ok("publish", "lab/open", "open.rf")
    cli.ok("publish", "other/claimed", "claimed.rf")
    cli.ok("publish", "lab/user", "user.rf", "--no-materialize")
    another_machine()
    asks = [["lab/frozen"], ["lab/param"], ["lab/open", "-url", url]]
    for ask in asks:
        assert f"grant lab/{ask[0][4:]} source:s3://{s3.name}" in cli.fails("get", *ask)
    assert fetch(served, "/api/v1/files/lab/plain:Main/a").status_code == 403
    with monkeypatch.context() as reader:
        reader.setenv("DATASPACE_TOKEN", served.token("read", "lab"))
        assert "lacks a grant" in fetch(served, "/api/v1/files/lab/plain:Main/a").text
    assert (
        cli.ok("get", "lab/plain:Main/a", "-o", "-") == "reads"
    )  # With the reader's own credentials.

    cli.ok("grant", "lab", f"source:{s3.url('lab')}")
    assert [cli.ok("get", *ask, "-o", "-") for ask in asks] == ["reads"] * 3
    assert "other/claimed lacks a grant" in cli.fails("get", "lab/user")
    assert "lacks a grant" in cli.fails("get", "lab/open", "-url", s3.url("store/store.json"))
    assert fetch(served, "/api/v1/files/lab/plain:Main/a", Range="bytes=1-2").content == b"ea"
    assert all(
        "reads" in fetch(served, page).text
        for page in ("/values/lab/plain?at=a", "/values/lab/frozen")
    )
    with monkeypatch.context() as reader:  # The name's grant counts, and not the reader's role.
        reader.setenv("DATASPACE_TOKEN", served.token("read", "lab"))
        assert fetch(served, "/api/v1/files/lab/plain:Main/a").content == b"reads"
    assert "by reference" in fetch(served, "/search?q=plain").text
    s3.put("lab/d/a", b"changed")
    assert cli.ok("get", *asks[2], "-o", "-") == "changed"


def test_clients_and_pages_read_ranges_and_through_signed_urls_if_they_can(
    cli, served, wire, another_machine
):
    write({"big": LARGE})
    cli.ok("publish", "big", "big")
    shutil.rmtree(served.home / "blobs")
    wire.exchanges.clear()
    assert fetch(served, "/values/big?offset=10000000").ok
    assert fetch(served, "/api/v1/files/big", Range="bytes=-5").content == LARGE[-5:]
    assert wire.moved() < 1 << 20

    for is_in_reach in (True, False):
        another_machine(str(is_in_reach))
        wire.exchanges.clear()
        if not is_in_reach:
            wire.spoil = lambda e: (403, b"") if "X-Amz-Signature" in e.path else None
        with dataspace.get("big").open() as stream:
            stream.seek(15 << 20)
            assert stream.read(5) == LARGE[15 << 20 :][:5]
        assert wire.moved() < 1 << 20
        assert dataspace.get("big").read_bytes() == LARGE
        direct = sum(e.answered for e in wire.exchanges if "X-Amz-Signature" in e.path)
        assert (direct >= len(LARGE)) is is_in_reach
