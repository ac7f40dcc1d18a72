"""Which server gets a token, and what clients and servers of different ages tell each other."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

import dataspace
from support import write
from support.in_process import App


@pytest.fixture
def app(tmp_path):
    with App(tmp_path / "server") as app, app.listening() as app.url:
        app.publish("a/data", b"data")
        yield app


@contextmanager
def other_server(answer):
    """Yield its URL and the requests that it gets. `answer` gives a status, headers and a body."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.requestline}\n{self.headers}")
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_DELETE = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def test_an_unused_token_goes_only_to_a_server_that_issued_it(app, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("DATASPACE_TOKEN", token := app.token())
    with other_server(lambda _: (200, {}, b'{"proof": "", "items": []}')) as (url, heard):
        write({"dataspace.toml": f'url = "{url}"'})
        cli.ok("ls")
        assert dataspace.Client(token=token).ls() == []
    assert heard
    assert token.rpartition("_")[2] not in "".join(heard)

    with App(tmp_path / "second") as second, second.listening() as url:
        write({"dataspace.toml": f'url = "{url}"'})
        assert "could not prove that it issued the token" in cli.fails("ls")
        write({"dataspace.toml": f'url = "{url}"\ntoken = "{second.token()}"'})
        assert "a/data" not in cli.ok("ls")
    write({"dataspace.toml": f'url = "{app.url}"'})
    assert "a/data" in cli.ok("ls")


def test_a_used_token_does_not_go_to_a_relay(app, cli, monkeypatch, tmp_path):
    def relay(path):
        answer = requests.get(app.url + path)
        return answer.status_code, {"Dataspace-Protocol": "2"}, answer.content

    monkeypatch.setenv("DATASPACE_TOKEN", token := app.token())
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("DATASPACE_HOME")
    write({"dataspace.toml": f'url = "{app.url}"'})
    cli.ok("ls")
    with other_server(relay) as (url, heard):
        write({"dataspace.toml": f'url = "{url}"\nhome = "theirs"'})
        assert f"it is for {app.url}" in cli.fails("ls")
    assert token not in "".join(heard)


def test_a_redirect_is_not_followed(app, cli, monkeypatch):
    with (
        other_server(lambda _: (200, {}, b"")) as (target, heard),
        other_server(lambda path: (307, {"Location": target + path}, b"")) as (url, _),
    ):
        monkeypatch.setenv("DATASPACE_URL", url)
        monkeypatch.setenv("DATASPACE_TOKEN", app.token())
        assert "status 307" in cli.fails("ls")
    assert heard == []


@pytest.mark.parametrize("command", ["ls", "tag a/data prod --delete"])
def test_an_older_server_is_named_and_not_changed(cli, monkeypatch, command):
    headers = {"Content-Security-Policy": "default-src 'none'; style-src 'self'"}
    with other_server(lambda _: (200, headers, b'{"items": []}')) as (url, heard):
        monkeypatch.setenv("DATASPACE_URL", url)
        assert "runs an older Dataspace" in cli.fails(*command.split())
    assert [request.split()[0] for request in heard] == ["GET"]


FIRST_CLIENT = {"User-Agent": "python-requests/2.32", "Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("headers", "hint"),
    [
        (FIRST_CLIENT, "upgrade Dataspace"),
        ({"Dataspace-Protocol": "3"}, "upgrade whichever"),
        (FIRST_CLIENT | {"Dataspace-Protocol": "2"}, None),
        ({"User-Agent": "python-requests/2.32"}, None),
        (FIRST_CLIENT | {"User-Agent": "curl/8"}, None),
    ],
)
def test_a_client_of_another_protocol_is_told_to_upgrade(app, headers, hint):
    answer = app.call("GET names/a/data", app.token(), headers)
    assert answer.json["error"]["hint"].startswith(hint) if hint else answer.status_code == 200
