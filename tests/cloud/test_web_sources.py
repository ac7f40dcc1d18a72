"""What a web server says of a file is trusted only where it can be."""

import json
import time
from email.utils import formatdate

import pytest
from msgspec.structs import replace

import dataspace
from dataspace_evaluator.storage.sources import etags, http
from support import write
from support.registry import serve_http

NOW = 1_800_000_000


def main(url):
    write({"main.rf": f"val Main = file({json.dumps(url)})"})


def reply(request, body, **headers):
    headers = {"Content-Length": len(body)} | {n.replace("_", "-"): v for n, v in headers.items()}
    return 200, headers, body if request.command == "GET" else b""


def echo(request):
    return reply(request, request.requestline.split()[1].encode(), ETag='"same"')


@pytest.mark.parametrize(
    ("etag", "modified", "is_reliable"),
    [
        ('"abc"', None, True),
        ('W/"abc"', NOW - 9999, False),
        ('"abc"', NOW, False),
        ('"abc"', NOW - 5, True),
        ('"abc"', NOW + 9999, False),
        ('"abc"', 1, True),
        (f'"{NOW - 9999:x}-4"', NOW - 9999, True),
        (f'"{NOW - 5:x}-4"', NOW - 5, False),
        (f'"{NOW:x}-4"', None, False),
        (f'"4-{NOW * 10**6:x}"', None, False),
        (f'"{NOW}.0-4-77"', None, False),
        ('"1-4"', 1, False),
    ],
)
def test_which_etags_are_reliable(etag, modified, is_reliable):
    headers = {"ETag": etag, "Date": formatdate(NOW, usegmt=True)}
    if modified:
        headers["Last-Modified"] = formatdate(modified, usegmt=True)
    assert etags.is_reliable(headers, 4) is is_reliable


def test_a_rewrite_within_the_second_is_seen_and_growing_old_is_no_change(cli, monkeypatch):
    etag, body = f'"{int(time.time()):x}-3"', b"one"
    with serve_http(lambda request: reply(request, body, ETag=etag)) as host:
        cli.ok("publish", "a", f"http://{host}/a")
        body = b"two"
        assert cli.ok("refresh", "a") == "a@1.1"
        monkeypatch.setattr(etags, "SETTLING_SECONDS_OF_TIMES", -5)
        assert "up to date" in cli("refresh", "a").err
    assert [cli.ok("get", f"a@1.{n}", "-o", "-") for n in (0, 1)] == ["one", "two"]


@pytest.mark.parametrize(
    "head",
    [{"Content-Length": 0, "ETag": '"1"'}, {"Content-Length": 2, "ETag": '"1"'}, {"ETag": '"0"'}],
)
@pytest.mark.parametrize("get", [{}, {"ETag": '"1"'}])
def test_a_head_that_the_get_contradicts_is_ignored(head, get):
    def answer(request):
        return reply(request, b"data", **head if request.command == "HEAD" else get)

    with serve_http(answer) as host:
        dataspace.publish("a", f"http://{host}/a")
        assert dataspace.get("a").read_bytes() == b"data"


AS_WRITTEN = (
    "/a/ /a// //a//b /a/./b/../c /%7e%2F%2e%2E/%c3%a9 /a?b=c/ /a? /a?x=%7E+y&x=/../".split()
)


@pytest.mark.slow
@pytest.mark.parametrize("through_proxy", [False, True])
def test_a_url_is_requested_as_it_was_written(cli, monkeypatch, through_proxy):
    targets = {path: path for path in AS_WRITTEN}
    targets |= {"": "/", "/é b#c": "/%C3%A9%20b", "/5%-%41": "/5%25-%41"}
    with serve_http(echo) as host:
        origin = "http://127.0.0.1:1" if through_proxy else f"http://{host}"
        monkeypatch.setenv("no_proxy", "nowhere")
        monkeypatch.setenv("http_proxy", f"http://{host}" if through_proxy else "")
        files = ", ".join(f'files.Read(file("{origin}{path}"))' for path in targets)
        write({"main.rf": f'val files = make("$/files")\nval Main = [{files}]'})
        cli.ok("bundle", "main.rf", "-o", "main.dsb")
        wanted = [(origin if through_proxy else "") + target for target in targets.values()]
        for program in ("main.rf", "main.dsb"):
            assert json.loads(cli.ok("run", program, "--json")) == wanted


def test_a_published_url_keeps_its_last_slash(cli):
    with serve_http(echo) as host:
        cli.ok("publish", "a", f"http://{host}/a/")
        assert "up to date" in cli("refresh", "a", "--only", f"http://{host}/a/").err
        assert cli.ok("get", "a", "-o", "-") == "/a/"


def test_a_digest_learned_without_confirmation_serves_only_its_own_reference(cli, monkeypatch):
    body, source_of = b"one", http._source_of
    with serve_http(lambda request: reply(request, body, ETag='"1"')) as host:
        main(f"http://{host}/a")
        with monkeypatch.context() as before:
            before.setattr(http, "_source_of", lambda *a: replace(source_of(*a), confirmed=False))
            cli.ok("publish", "a", f"http://{host}/a")
            assert cli.ok("get", "a", "-o", "-") == "one"
        body = b"two"
        assert cli.ok("run", "main.rf", "-o", "-") == "two"
        assert cli.ok("refresh", "a") == "a@1.1"
        assert [cli.ok("get", f"a@1.{n}", "-o", "-") for n in (0, 1)] == ["one", "two"]


def test_each_redirect_needs_its_grant(cli, server):
    asked, moves = [], {"/public/out": "/private/a", "/public/in": "/public/a"}
    moves |= {"/public/by": "/private/back", "/private/back": "/public/a"}

    def answer(request):
        asked.append(request.path)
        if request.path in moves:
            return 302, {"Location": moves[request.path], "Content-Length": 0}, b""
        return reply(request, b"data", ETag='"1"')

    with serve_http(answer) as host:
        cli.ok("grant", "lab", "host", f"source:http://{host}/public")
        cat = 'val Main = exec(image := "host") (out file) {" cat {{file(u)}} > {{out}} "}'
        write({"m.rf": f"param u string\n{cat}"})
        cli.ok("publish", "lab/open", "m.rf")
        for name in ("out", "by"):
            frozen = "-u", f"http://{host}/public/{name}"
            cli.ok("publish", f"lab/{name}", "m.rf", "--no-materialize", *frozen)
            asked.clear()
            for target in ([f"lab/{name}"], ["lab/open", *frozen]):
                assert "follow a redirect" in cli.fails("get", *target, "-o", "-")
            assert not any(path.startswith("/private") for path in asked)
        assert cli.ok("get", "lab/open", "-u", f"http://{host}/public/in", "-o", "-") == "data"
        cli.ok("grant", "lab", f"source:http://{host}/private")
        assert cli.ok("get", "lab/out", "-o", "-") == "data"


def test_a_redirect_may_choose_by_its_query_between_files_of_one_size_and_time(cli):
    def answer(request):
        if request.path == "/latest":
            return 302, {"Location": f"/download?file={latest}"}, b""
        return reply(request, request.path[-3:].encode(), ETag='"5f000000-3"')

    with serve_http(answer) as host:
        main(f"http://{host}/latest")
        for latest in ("one", "two"):
            assert cli.ok("run", "main.rf", "-o", "-") == latest
