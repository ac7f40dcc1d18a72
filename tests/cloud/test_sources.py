"""`s3://` and `http://` sources, which stay where they are, and `Copy` to S3."""

import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import count
from pathlib import Path

import pytest

import dataspace
from dataspace_evaluator.storage.ranges import PART_SIZE
from dataspace_evaluator.storage.s3 import operations
from support import read_tree, write
from support.cloud import refusal
from support.engine import as_json, one_exec, run_counted
from support.registry import serve_http

LIBRARY = 'val dirs = make("$/dirs")\nval files = make("$/files")\nval refs = make("$/refs")\n'
LARGE = random.Random(0).randbytes(20 << 20)


def main(value):
    write({"main.rf": f"{LIBRARY}val Main = {value}"})


def counting(url, path="main.rf"):
    write({path: one_exec("wc -c < {{f}} > {{out}}", before=f'val f = file("{url}")')})


def test_a_prefix_has_its_own_keys_and_no_markers(cli, s3):
    keys = ["run1/a", "run1/sub/b +%20#?.txt", "run1/é", "run10/c", "run1.txt"]
    for key in keys:
        s3.put(key, key.encode())
    for marker in ("run1/", "run1/sub/", "run1/hollow/", "run1/sub_$folder$", "run1/empty"):
        s3.put(marker, b"")
    main(f'dir("{s3.url("run1/")}")')
    cli.ok("run", "main.rf", "-o", "out")
    assert read_tree("out") == {key[5:]: key for key in keys[:3]} | {"empty": ""}
    s3.put("run1/later", b"x")
    assert f'"later": {s3.url("run1/later")}' in cli.ok("run", "main.rf")
    main(f'dir("{s3.url("run")}")')
    assert cli.ok("run", "main.rf") == "dir()"


def test_a_prefix_may_have_more_keys_than_a_page(cli, s3):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: s3.put(f"many/{n}", b""), range(1003)))
    main(f'len(dir("{s3.url("many")}"))')
    assert cli.ok("run", "main.rf") == "1003"


def test_what_needs_no_bytes_moves_none(cli, s3, wire):
    url, prefix = s3.put("in/big", LARGE), s3.url("in")
    f, d = f'file("{url}")', f'dir("{prefix}")'
    for value, printed in {
        f"len({f})": str(len(LARGE)),
        f'dirs.Pick({d}, "b*")': f'({url}, "big")',
        f'dirs.Make(["x": {f}])': f'dir("x": {url})',
        f'refs.Accept({f}, ["s3"])': url,
        f"{f} == {f}": "true",
        f"[{f}: 1][{f}]": "1",
        f'dirs.Copy({d}, "{s3.url("out")}")': "()",
    }.items():
        main(value)
        assert cli.ok("run", "main.rf") == printed
    main(f)
    assert as_json(cli, "run", "main.rf").keys() == {"url", "size", "etag"}
    assert cli.ok("publish", "a/b", prefix) == "a/b@1.0"
    assert cli.ok("get", "a/b:Main/big") == url
    assert (wire.moved() < 1000, s3.get("out/big") == LARGE) == (True, True)


def test_references_are_equal_as_in_reflow(cli, s3):
    write({"local": "same"})
    a, b = (f'file("{s3.put(key, b"same")}")' for key in "ab")
    main(f'({a} == {b}, {a} == file("local"), [{b}] == [files.Create("sane")])')
    assert cli.ok("run", "main.rf") == "(false, true, false)"


def test_an_exec_is_keyed_by_a_sources_bytes_which_are_read_once(cli, s3, wire):
    counting(s3.put("a", b"12345"))
    assert "would read, for the first time" in cli.ok("plan", "main.rf")
    assert "not cached" in cli.fails("run", "main.rf", "--cached-only")
    assert wire.moved() == 0
    assert [run_counted(cli, "main.rf") for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]
    assert wire.moved() == 5
    write({"local": "12345"})
    for same in (s3.put("b", b"12345"), "local"):
        counting(same)
        assert run_counted(cli, "main.rf") == (0, 1, 0)
    counting(s3.put("a", b"123"))
    assert cli.ok("run", "main.rf", "-o", "-") == "3"
    assert s3.url("a") in cli.ok("why")
    cli.ok("shell", "main.Main", "-c", "test $(cat $(dirname $script)/arg/0/0) = 123")
    assert "checked" in cli.ok("fsck")
    assert cli.ok("gc", "--keep", "0").startswith("removed")


def test_many_execs_that_share_a_source_read_it_once(cli, s3, wire):
    url = s3.put("a", b"x" * 1000)
    function = one_exec("echo {{n}} | cat - {{f}} > {{out}}").replace("val Main", "func run(n int)")
    write({"main.rf": f'val f = file("{url}")\n{function}\nval Main = [run(n) | n <- range(0, 9)]'})
    assert (run_counted(cli, "main.rf"), wire.moved()) == ((9, 0, 0), 1000)


@pytest.mark.parametrize("parts_read", [0, 1])
def test_an_object_that_changes_during_a_run_is_not_taken_for_the_old(cli, s3, wire, parts_read):
    main(f'file("{s3.put("a", LARGE)}")')

    def overwrite(exchange):
        if (exchange.headers["Range"] or "").startswith(f"bytes={parts_read * PART_SIZE}-"):
            s3.put("a", LARGE[::-1])

    wire.spoil = overwrite
    assert "has changed" in cli.fails("run", "main.rf", "-o", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize("published", ["a", ""])
def test_a_frozen_object_is_read_as_it_was_or_not_at_all(cli, s3, another_machine, published):
    s3.put("d/a", b"old")
    main(f'file("{s3.url("d/a")}")' if published else f'dirs.Files(dir("{s3.url("d")}"))[0]')
    cli.ok("bundle", "main.rf", "-o", "ref.dsb")
    cli.ok("bundle", "main.rf", "-o", "copy.dsb", "--copy-sources")
    s3.put("d/a", b"new")
    assert cli.ok("run", "ref.dsb", "-o", "-") == "old"
    another_machine()
    assert "has changed" in cli.fails("run", "ref.dsb", "-o", "-")
    assert cli.ok("run", "copy.dsb", "-o", "-") == "old"

    s3.keep_versions()
    s3.put("d/a", b"kept")
    cli.ok("bundle", "main.rf", "-o", "ref.dsb")
    s3.put("d/a", b"gone")
    s3.delete("d/a")
    assert cli.ok("run", "ref.dsb", "-o", "-") == "kept"


def test_only_the_objects_that_a_run_can_read_are_copied(cli, s3):
    def held(target):
        cli.ok("bundle", target, "-o", "m.dsb", "--copy-sources")
        return re.findall(rb"bytes of ([a-z]+)", Path("m.dsb").read_bytes())

    s3.put("d/a", b"bytes of a")
    s3.put("d/b", b"bytes of b")
    write({"m.rf": f'val d = dir("{s3.url("d")}")\nval Main = {{a: map(d)["a"], n: len(d)}}'})
    cli.ok("bundle", "m.rf", "-o", "ref.dsb")
    assert held("m.rf") == held("ref.dsb") == [b"a"]
    cli.ok("publish", "m", "m.rf", "--copy-sources")
    assert "up to date" in cli("refresh", "m").err
    s3.put("d/a", b"bytes of new")
    s3.put("d/c", b"bytes of c")
    assert cli.ok("refresh", "m") == "m@1.1"
    assert "up to date" in cli("refresh", "m").err
    s3.delete("d/a")
    assert cli.ok("get", "m:Main/a", "-o", "-") == "bytes of new"
    assert cli.ok("get", "m:Main/n") == "3"
    assert held("dataspace://m") == [b"new"]


@pytest.mark.parametrize("copy", [[], ["--copy-sources"]])
def test_refresh_takes_up_what_sources_are_now(cli, s3, copy):
    a, b, _ = (s3.put(key, b"1") for key in ("a", "b", "d/c"))
    write({"m.rf": f'param p file\nval Main = (file("{a}"), dir("{s3.url("d")}"), p)'})
    cli.ok("publish", "m", "m.rf", "-p", b, *copy)
    cli.ok("publish", "plain", a, *copy)
    assert "up to date" in cli("refresh", "m").err
    assert "up to date" in cli("refresh", "plain").err
    for key in ("a", "b", "d/c", "d/new"):
        s3.put(key, b"22")
    assert cli.ok("refresh", "m", "--only", b) == "m@1.1"
    assert (cli.ok("refresh", "m"), cli.ok("refresh", "plain")) == ("m@1.2", "plain@1.1")
    assert "new" in cli.ok("diff", "m@1.1", "m@1.2")
    assert a in cli.ok("diff", "plain@1.0", "plain@1.1")
    if copy:
        s3.delete("a")
    cli.ok("get", "m", "-o", "out")
    assert read_tree("out") == dict.fromkeys(["0", "1/c", "1/new", "2"], "22")
    assert dataspace.get("plain").read_bytes() == b"22"
    assert "s3://other/x" in cli.fails("refresh", "m", "--only", "s3://other/x", status=2)


def test_refresh_makes_no_empty_version_of_a_prefix_that_is_gone(cli, s3):
    s3.put("d/a", b"1")
    write({"m.rf": f'val Main = dir("{s3.url("never")}")'})
    cli.ok("publish", "hollow", "m.rf")
    cli.ok("publish", "plain", s3.url("d/"))
    s3.delete("d/a")
    assert f"no longer anything at {s3.url('d')}" in cli.fails("refresh", "plain")
    assert cli.ok("ls", "plain").startswith("plain@1.0")
    assert "up to date" in cli("refresh", "hollow").err


def test_an_open_url_is_looked_up_afresh_each_time(cli, s3):
    script = one_exec("cat {{file(url)}} > {{out}}", before="param url string")
    write({"m.rf": f"{script}\nval Size = len(file(url))"})
    assert "open input" in cli("publish", "m", "m.rf").err
    for text in ("one", "three"):
        url = s3.put("a", text.encode())
        assert dataspace.get("m", url=url).read_text() == text
        assert dataspace.get("m:Size", url=url) == len(text)
    write({"local": "secret"})
    assert "not in this bundle" in cli.fails("get", "m", "-url", "local")
    write({"user.rf": f'val Main = make("dataspace://m", url := "{url}").Main'})
    cli.ok("publish", "user", "user.rf", "--copy-sources")
    s3.put("a", b"later")
    assert cli.ok("get", "user", "-o", "-") == "three"


def test_a_script_that_accepts_a_url_gets_it_and_is_watched(cli, s3, wire, image, another_machine):
    url = s3.put("a b", b"12345")
    write({"local": "x"})
    accepted = f'{LIBRARY}val fs = [refs.Accept(f, ["s3"]) | f <- [file("{url}"), file("local")]]'
    write({"main.rf": one_exec("printf '%s|' {{fs}} > {{out}}", image=image, before=accepted)})
    assert cli.ok("run", "main.rf", "-o", "-") == f"{url}|/arg/0/0|"
    cli.ok("bundle", "main.rf", "-o", "frozen.dsb")
    s3.put("a b", b"54321")
    assert (run_counted(cli, "main.rf"), wire.moved()) == ((1, 0, 0), 0)
    another_machine()
    assert "has changed" in cli.fails("run", "frozen.dsb")
    wire.exchanges.clear()
    wire.spoil = lambda _: len(wire.exchanges) == 3 and s3.put("a b", b"while it ran") and None
    assert "has changed" in cli.fails("run", "main.rf")


def test_python_reads_only_the_ranges_that_it_asks_for(s3, wire):
    dataspace.publish("big", s3.put("big", LARGE))
    file = dataspace.get("big")
    with file.open() as stream:
        stream.seek(-10, os.SEEK_END)
        assert stream.read() == LARGE[-10:]
    assert (file.url, file.size, wire.moved()) == (s3.url("big"), len(LARGE), 10)
    with file.open() as stream:
        assert b"".join(iter(lambda: stream.read(100_000), b"")) == LARGE
    assert len(wire.exchanges) < 30
    assert file.digest == f"sha256:{sha256(LARGE).hexdigest()}"
    assert Path(file).read_bytes() == file.read_bytes() == LARGE


def test_copy_writes_any_file_to_s3(cli, s3):
    write({"big": LARGE, "d/x y": "local"})
    tree = 'dir("d") + dirs.Make(["made/z": files.Create("z"), "big": file("big")])'
    main(f'dirs.Copy({tree}, "{s3.url("out/")}")')
    cli.ok("run", "main.rf")
    assert {k: s3.get(f"out/{k}") for k in s3.names("out/")} == {
        "x y": b"local",
        "made/z": b"z",
        "big": LARGE,
    }


def test_a_public_bucket_needs_no_credentials(cli, s3, monkeypatch):
    counting(s3.put("a", b"123"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "no AWS credentials" in cli.fails("run", "main.rf")
    everyone = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{s3.name}/*",
    }
    s3.client.put_bucket_policy(
        Bucket=s3.name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [everyone]})
    )
    assert cli.ok("run", "main.rf", "-o", "-") == "3"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('file("URL/absent")', "there is no file `s3://"),
        ('file("URL/d")', "is a dir, not a file"),
        ('file("URL")', "is a dir, not a file"),
        ('dir("s3://no-such-bucket/x")', "NoSuchBucket"),
        ('file("s3:///x")', "names no bucket"),
        ('file("s3://a b/x")', "Invalid bucket name"),
        ('file("URL/\\xff")', "not UTF-8"),
        ('dir("http://127.0.0.1:1/x")', "cannot list a dir"),
        ('file("http://ada:pw@127.0.0.1:1/x")', "cannot hold a user or a password"),
        ('file("http://[/x")', "is not a URL"),
        ('files.Copy(files.Create(""), "URL")', "is a bucket"),
        ('files.Copy(files.Create(""), "URL/store/blobs/x")', "inside the repository"),
        ('files.Copy(files.Create(""), "s3://no-such-bucket/x")', "NoSuchBucket"),
        ('refs.Accept(files.Create(""), ["S3"])', "did you mean `s3`"),
    ],
)
def test_mistakes(cli, shared, value, message):
    shared.put("d/a", b"")
    main(value.replace("URL", f"s3://{shared.name}"))
    outcome = cli("run", "main.rf")
    assert (outcome.status > 0, message in outcome.err, "main.rf:4:" in outcome.err) == (
        True,
    ) * 3, outcome.err


class Site:
    """A web server with one file. By default it heeds neither ranges nor conditions."""

    def __init__(self, data, etag):
        self.data, self.etag, self.gets, self.cut = data, etag, 0, 0

    def __call__(self, request):
        if request.path.startswith("/to/"):
            return 302, {"Location": request.path[4:]}, b""
        self.gets += request.command == "GET"
        headers = {"Content-Length": len(self.data)} | ({"ETag": self.etag} if self.etag else {})
        self.cut -= (is_cut := self.cut > 0 and request.command == "GET")
        return (
            200,
            headers,
            self.data[: len(self.data) // (1 + is_cut)] * (request.command == "GET"),
        )


@pytest.mark.parametrize("etag", [None, 'W/"weak"'])
def test_a_file_with_no_strong_etag_is_known_only_by_its_bytes(cli, etag):
    with serve_http(site := Site(b"one", etag)) as host:
        counting(f"http://{host}/a")
        site.cut = 1
        cli.ok("publish", "m", "main.rf")
        assert run_counted(cli, "main.rf") == (1, 0, 0)
        site.data = b"two"
        assert run_counted(cli, "main.rf") == (1, 0, 0)
        assert cli.ok("refresh", "m") == "m@1.1"
    assert cli.ok("get", "m@1.0", "-o", "-") == "3"


def test_a_strong_etag_tells_states_of_one_url_apart_and_no_more(cli, another_machine):
    with serve_http(one := Site(b"one", '"1"')) as first, serve_http(Site(b"two", '"1"')) as second:
        cli.ok("publish", "a", f"http://{first}/to//a")
        cli.ok("publish", "b", f"http://{second}/a")
        main(f'file("http://{first}/a")')
        cli.ok("bundle", "main.rf", "-o", "a.dsb")
        assert one.gets == 2  # Each look-up confirms its HEAD, and reads no further.
        one.cut, one.gets = 1, 0
        assert [cli.ok("get", name, "-o", "-") for name in "aab"] == ["one", "one", "two"]
        assert one.gets == 2
        one.data, one.etag = b"new", '"2"'
        another_machine()
        assert "has changed" in cli.fails("run", "a.dsb", "-o", "-")


def test_a_redirect_to_another_host_needs_tls(cli):
    with serve_http(Site(b"", None)) as host:
        main(f'file("http://{host}/to/http://127.0.0.2:1/x")')
        assert "which has no TLS" in cli.fails("run", "main.rf")


def two_releases(latest):
    """Files of one size and one ETag, as when both were unpacked in one second."""

    def answer(request):
        if request.path == "/latest":
            return 302, {"Location": latest()}, b""
        body = request.path[1:4].encode() * (request.command == "GET")
        return 200, {"Content-Length": 3, "ETag": '"same"'}, body

    return serve_http(answer)


def test_a_redirect_that_moves_to_another_file_is_a_change(cli, another_machine):
    release, signatures = "one", count()
    with two_releases(lambda: f"/{release}?signature={next(signatures)}") as host:
        main(f'file("http://{host}/latest")')
        cli.ok("bundle", "main.rf", "-o", "one.dsb")
        assert cli.ok("run", "main.rf", "-o", "-") == "one"
        release = "two"
        assert cli.ok("run", "main.rf", "-o", "-") == "two"
        another_machine()
        assert "has changed" in cli.fails("run", "one.dsb", "-o", "-")


def test_a_redirect_that_is_never_the_same_is_read_at_once(cli):
    tickets = count()
    with two_releases(lambda: f"/one/{next(tickets)}") as host:
        cli.ok("publish", "a", f"http://{host}/latest")
    assert cli.ok("get", "a", "-o", "-") == "one"


def test_a_server_cannot_make_a_run_wait_for_an_hour(cli):
    busy, site = [(503, {"Retry-After": 3600}, b"")], Site(b"one", '"1"')
    with serve_http(lambda request: busy.pop() if busy else site(request)) as host:
        main(f'file("http://{host}/a")')
        assert cli.ok("run", "main.rf", "-o", "-") == "one"


def test_gc_keeps_the_sources_of_a_fetched_pin(cli, s3):
    s3.put("d/a", b"pinned")
    cli.ok("publish", "d", s3.url("d"))
    cli.ok("pin", "d")
    cli.ok("pin", "--fetch")
    s3.delete("d/a")
    cli.ok("gc", "--keep", "0")
    assert cli.ok("get", "d:Main/a", "-o", "-") == "pinned"


def test_an_object_may_be_copied_onto_itself(cli, s3):
    url = s3.put("a", b"same")
    main(f'files.Copy(file("{url}"), "{url}")')
    assert (cli.ok("run", "main.rf"), s3.get("a")) == ("()", b"same")


def test_an_object_that_changes_while_its_parts_are_copied(cli, s3, wire, monkeypatch):
    monkeypatch.setattr(operations, "_COPY_PART_BYTES", 5 << 20)
    main(f'files.Copy(file("{s3.put("a", LARGE)}"), "{s3.url("b")}")')
    wire.spoil = lambda e: e.path.endswith("?uploads") and s3.put("a", LARGE[::-1])
    assert "has changed" in cli.fails("run", "main.rf")
    assert s3.names() == ["a"]


@pytest.mark.parametrize(
    ("fault", "methods", "message"),
    [
        (refusal(403, "InvalidObjectState"), ["GET"], "restore it first"),
        (refusal(400, "ExpiredToken"), ["GET", "HEAD"], "credentials have expired"),
    ],
)
def test_why_an_object_cannot_be_read(cli, s3, wire, fault, methods, message):
    counting(s3.put("a", b"123"))
    wire.spoil = lambda exchange: exchange.method in methods and fault(exchange)
    assert message in cli.fails("run", "main.rf")


def test_a_mere_reader_of_a_shared_store_reads_a_source_once(cli, shared, wire):
    counting(shared.put("source", b"12345"))
    wire.spoil = lambda e: e.method == "PUT" and refusal(403, "AccessDenied")(e)
    assert [run_counted(cli, "main.rf") for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]
    assert wire.moved("/source") == 5
