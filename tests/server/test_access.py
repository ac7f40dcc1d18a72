"""What tokens, prefixes and limits keep a caller from."""

import io
from datetime import UTC, datetime, timedelta
from itertools import product
from unittest.mock import Mock

import pytest
from msgspec import msgpack, to_builtins
from msgspec.structs import replace

from dataspace.auth import sql
from dataspace.catalog.protocol import Result
from dataspace.catalog.refs import Ref
from dataspace.server import blob_access, typecheck_process
from dataspace_bundler.bundle.manifest import own_blobs, write_manifest
from dataspace_evaluator.core.digests import digest_of
from dataspace_web.app import create_app
from support.in_process import App, proof_in, submission
from support.server import free_port

SECRET = b"classified"
DIGEST = digest_of(SECRET)
IMPORTER = 'val Main = make("dataspace://secret/data").Main'


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def app(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    database = "" if is_sqlite else request.getfixturevalue("new_postgres_database")()
    with App(tmp_path / "server", database) as app:
        app.publish("secret/data", SECRET)
        yield app


on_sqlite = pytest.mark.parametrize("app", ["sqlite"], indirect=True)


def upload(app, token, *blobs):
    assert app.call("POST uploads", token, data=msgpack.encode(blobs)).status_code == 200


def uploaded(app, token, bundle, *, but=()):
    """The bundle, once the token has uploaded its blobs."""
    store = app.operator.blobs
    digests = set(own_blobs(store, bundle, "")) - set(but)
    upload(app, token, *(store.open(digest).read() for digest in digests))
    return bundle


def publish(app, token, source, *, but=(), **body):
    bundle = uploaded(app, token, submission(app.operator, "a/x", source).bundle, but=but)
    return app.call("POST names/a/x", token, json={"bundle": bundle, **body})


def refusal(answer):
    assert answer.json["error"].keys() == {"kind", "message", "hint", "detail", "text"}
    return f"{answer.status_code} {answer.json['error']['message']}"


@on_sqlite
def test_only_a_hash_of_a_token_is_kept(app, tmp_path):
    token = app.token()
    secret = token.rpartition("_")[2]
    assert secret not in app.call("GET tokens", token).text + app.call("GET audit", token).text
    stored = b"".join(path.read_bytes() for path in (tmp_path / "server").glob("catalog.db*"))
    assert digest_of(token.encode()).encode() in stored
    assert secret.encode() not in stored
    for wrong in (token[:-1], token + "0", digest_of(token.encode()), "ds_é_\0"):
        assert app.call("GET names", wrong).status_code == 401


def test_a_token_ends_when_it_expires_or_is_revoked(app, monkeypatch):
    admin, brief, doomed = app.token(), app.token("read", lifetime=60), app.token("read")
    assert [app.call("GET names", token).status_code for token in (brief, doomed)] == [200, 200]
    app.call(f"DELETE tokens/{doomed.split('_')[1]}", admin)
    later = datetime.now(UTC) + timedelta(seconds=61)
    monkeypatch.setattr(sql, "now", lambda: later.isoformat(timespec="seconds"))
    assert [app.call("GET names", t).status_code for t in (admin, brief, doomed)] == [200, 401, 401]


@on_sqlite
def test_a_token_cannot_make_one_that_outlives_it(app):
    brief = app.token(lifetime=60)
    for lifetime, status in {None: 403, 3600: 403, 10: 200}.items():
        answer = app.call("POST tokens", brief, json={"role": "admin", "lifetime": lifetime})
        assert answer.status_code == status


def test_nothing_names_what_is_outside_the_prefix(app):
    catalog, token = app.operator.catalog, app.token("admin", "a")
    catalog.set_pins("lock", {"secret/data": catalog.resolve(Ref("secret/data"))})
    app.publish("a/data", b"open")
    app.publish("a/view", IMPORTER)
    app.publish("secret/user", 'val Main = make("dataspace://a/data").Main')
    catalog.deprecate(Ref("secret/data"), "a secret reason")
    requests = """GET names, GET search?q=data, GET overview, GET pins, GET audit, GET /,
        GET lineage/a/data, GET lineage/a/view, GET /lineage/a/data, GET names/a/view,
        GET names/a/secret/data, PUT retirements/a/data"""
    for request in map(str.strip, requests.split(",")):
        assert "secret" not in app.call(request, token).text.replace("a/secret", ""), request
    assert app.call("GET overview", token).json["names"] == 2
    assert refusal(app.call("POST purges", token, json={"refs": ["a/data"]})).startswith("403")
    app.call("PUT pins", token, json={"holder": "lock", "pins": []})
    assert len(catalog.pins()) == 1


@on_sqlite
def test_knowing_a_digest_is_not_enough(app):
    token = app.token("publish", "a")
    app.publish("a/view", 'val Main = len(make("dataspace://secret/data").Main)')
    app.publish("a/echo", "param f file\nval Main = f")
    assert app.compute("a/view", token)["state"] == "done"
    for through, status in {"a/view": 404, "secret/data": 403}.items():
        assert app.call(f"GET blobs/{DIGEST}?through={through}", token).status_code == status
        batch = app.call(f"POST blobs?through={through}", token, data=msgpack.encode([DIGEST]))
        assert batch.status_code == status
    through = ["a/view", "secret/data"]
    asked = app.call("POST uploads/missing", token, json={"digests": [DIGEST], "through": through})
    assert asked.json["digests"] == [DIGEST]
    job = {"ref": "a/echo", "params": {"f": {"digest": f"sha256:{DIGEST}"}}, "through": through}
    assert "not uploaded" in refusal(app.call("POST jobs", token, json=job))
    assert "is not sha256" in refusal(app.call(f"PUT uploads/{DIGEST}", token, data=b"a guess"))
    assert "not uploaded" in refusal(publish(app, token, SECRET, but=[DIGEST], through=through))
    content = app.operator.catalog.resolve(Ref("secret/data")).content
    result = to_builtins(Result("", DIGEST, DIGEST, DIGEST, "Main", b"", (content,)))
    assert "not uploaded" in refusal(publish(app, token, b"mine", results=[result]))
    upload(app, app.token("run"), SECRET)
    assert "not uploaded" in refusal(publish(app, token, SECRET, but=[DIGEST]))
    assert publish(app, token, SECRET).status_code == 200


@on_sqlite
def test_a_dir_cannot_cite_a_file_that_was_not_uploaded(app, project):
    (project / "d").mkdir()
    (project / "d/f").write_bytes(SECRET)
    answer = publish(app, app.token("publish", "a"), f'val Main = dir("{project}/d")', but=[DIGEST])
    assert "not uploaded" in refusal(answer)


@on_sqlite
def test_an_import_must_be_readable_and_be_what_it_claims(app):
    token, stores = app.token("publish", "a"), app.operator
    app.publish("a/open", b"open")
    assert "403 `secret/data` is not under" in refusal(publish(app, token, IMPORTER))
    manifest = stores.manifest(submission(stores, "a/x", IMPORTER).bundle)
    [module], [(text, entry)] = manifest.modules, manifest.bundle_imports()

    def claiming(version, token):
        forged = replace(module, imports={text: replace(entry, version=version)})
        bundle = write_manifest(stores.blobs, replace(manifest, modules=[forged]))
        body = {"bundle": uploaded(app, token, bundle, but=[entry.bundle])}
        return refusal(app.call("POST names/a/x", token, json=body))

    assert "not this catalog's" in claiming("a/open@1.0", token)
    assert "not uploaded" in claiming("", token)
    assert "not this catalog's" in claiming("secret/data", app.token())


def test_a_result_that_no_evaluation_gives_is_refused(app):
    result = to_builtins(Result("", DIGEST, DIGEST, DIGEST, "Main", b"", ()))
    for field, text in product(["params", "part", "member", "maker"], "\0\udcff"):
        answer = publish(app, app.token(), b"mine", results=[result | {field: text}])
        assert answer.status_code == 400


@on_sqlite
def test_logs_need_a_view_of_every_import(app):
    admin, outsider = app.token(), app.token("run", "a")
    app.call("PUT grants?prefix=a&grant=host", admin)
    script = 'exec(image := "host") (out file) {" cat {{data}}; exit 1 "}'
    app.publish("a/x", f'val data = make("dataspace://secret/data").Main\nval Main = {script}')
    id = app.compute("a/x", outsider)["id"]
    for path in (f"jobs/{id}", f"jobs/{id}/logs", f"/jobs/{id}", f"values/a/x?job={id}", "jobs"):
        assert SECRET in app.call(f"GET {path}", admin).data, path
        assert SECRET not in app.call(f"GET {path}", outsider).data, path


def test_changes_are_audited(app):
    token = app.token()
    publish(app, token, b"mine")
    app.call("PUT tags/a/x", token, json={"tag": "prod"})
    app.call("DELETE tags/a/x?tag=prod", token)
    app.call("PUT retirements/a/x", token)
    app.call("PUT grants?prefix=a&grant=host", token)
    app.call("POST purges", token, json={"refs": ["secret/data"], "confirmed": ["secret/data@1.0"]})
    events = app.call("GET audit", token).json["items"][2:]
    assert [f"{event['action']} {event['name']}" for event in events] == [
        "publish a/x", "tag a/x", "untag a/x", "retire a/x", "grant a",
        "withdraw secret/data", "purge secret/data",
    ]  # fmt: skip
    assert {event["user"] for event in events} == {f"admin ({token.split('_')[1]})"}
    assert "withdrawn" in refusal(app.call(f"GET blobs/{DIGEST}?through=secret/data", token))


@on_sqlite
def test_a_cookie_changes_nothing_unless_our_own_page_sends_it(app):
    browser, token = app.flask.test_client(), app.token()
    app.publish("a/x", "val Main = 1")
    elsewhere = [{"Origin": "http://other.test"}, {"Sec-Fetch-Site": "same-site"}]
    for headers in elsewhere:
        assert browser.post("/login", data={"token": token}, headers=headers).status_code == 403
        assert "Set-Cookie" not in browser.get(f"/login?token={token}", headers=headers).headers
    entered = browser.post("/login", data={"token": token, "next": "//other.test"})
    assert entered.location == "/"
    assert "HttpOnly; Path=/; SameSite=Lax" in entered.headers["Set-Cookie"]
    form = {"member": "Main", "proof": proof_in(browser.get("/evaluate/a/x"))}
    for data, headers in [({}, {}), ({"proof": "é"}, {}), *((form, each) for each in elsewhere)]:
        assert browser.post("/evaluate/a/x", data=data, headers=headers).status_code == 403
    assert browser.post("/api/v1/jobs", json={"ref": "a/x"}).status_code == 401
    assert browser.get("/api/v1/jobs").json["items"] == []
    assert browser.post("/evaluate/a/x", data=form).status_code == 303
    browser.post("/logout")
    assert browser.get("/").status_code == 401


@on_sqlite
def test_only_an_upload_may_be_larger_than_the_limit(app):
    token, data = app.token(), b"{}" + b" " * 2000
    app.flask.config["MAX_CONTENT_LENGTH"] = 1024
    chunked = {
        "headers": {"Transfer-Encoding": "chunked"},
        "environ_overrides": {"wsgi.input_terminated": True},
    }
    for request in ("POST purges", "POST uploads"):
        for how in ({}, chunked):
            answer = app.call(request, token, input_stream=io.BytesIO(data), **how)
            assert refusal(answer).startswith("413 this request may be 1")
    assert app.call(f"PUT uploads/{digest_of(data)}", token, data=data).status_code == 204


def test_a_caller_without_a_token_may_send_little(tmp_path):
    data = b"{}" + b" " * (1 << 20)
    with App(tmp_path / "server", public_read=True) as app:
        assert refusal(app.call("POST jobs", data=data)).startswith("413 this request may be 1")
        assert "`ref`: Missing" in refusal(app.call("POST jobs", app.token("read"), data=data))


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("limit", ["MAX_CPU_SECONDS", "MAX_MEMORY_BYTES", "MAX_INTERFACE_BYTES"])
def test_a_check_that_costs_too_much_is_refused(app, monkeypatch, limit):
    monkeypatch.setattr(typecheck_process, limit, 0 if limit == "MAX_CPU_SECONDS" else 1)
    source = f"val Main = [{', '.join(map(str, range(20_000)))}]"
    assert "409 the bundle is too costly" in refusal(publish(app, app.token(), source))


@on_sqlite
@pytest.mark.parametrize("path", [f"blobs/{DIGEST}?through=secret/data", "files/secret/data"])
def test_ranges(app, path):
    token = app.token("read")
    for bytes, part in {"2-4": b"ass", "5-": b"ified", "-2": b"ed", "8-99": b"ed"}.items():
        answer = app.call(f"GET {path}", token, {"Range": f"bytes={bytes}"})
        assert (answer.status_code, answer.data) == (206, part)
    beyond = app.call(f"GET {path}", token, {"Range": "bytes=10-"})
    assert (refusal(beyond)[:3], beyond.headers["Content-Range"]) == ("416", "bytes */10")


def test_pages_add_up_to_the_whole_list(app):
    token = app.token()
    for number in range(5):
        app.publish(f"a/data{number}", b"")
        app.publish("a/many", b"%d" % number)
    for path in ("names?", "search?q=data", "versions/a/many?", "history/a/many?", "audit?"):
        items, cursor = [], ""
        while cursor is not None:
            page = app.call(f"GET {path}&limit=2&cursor={cursor}", token).json
            assert 1 <= len(page["items"]) <= 2
            items, cursor = items + page["items"], page["next"]
        assert items == app.call(f"GET {path}", token).json["items"]
        assert len(items) >= 5


@on_sqlite
def test_every_error_has_one_shape(app):
    token = app.token()
    for request, data, expected in [
        ("GET nowhere", "", "404 GET /api/v1/nowhere: not found"),
        ("PATCH names", "", "405 PATCH /api/v1/names: method not allowed"),
        ("GET names?limit=0", "", "400 `limit`"),
        ("GET audit?cursor=x", "", "400 `cursor`"),
        ("GET names/a b", "", "400 'a b' is not a name"),
        ("POST jobs", "[" * 100_000, "400 the request's body is not a JSON object"),
        ("POST jobs", '{"rfe": 1}', "400 `ref`: Missing data for required field. `rfe`: Unknown"),
        ("POST uploads", "x", "400 the request's body is not such a list"),
    ]:
        assert refusal(app.call(request, token, data=data)).startswith(expected)


def test_callers_are_not_told_where_the_database_is(monkeypatch, caplog):
    monkeypatch.setenv("DATASPACE_DATABASE", f"postgresql://ada@127.0.0.1:{free_port()}/vault")
    answer = create_app().test_client().get("/healthz")
    assert (answer.status_code, answer.json["error"]["kind"]) == (503, "Unavailable")
    assert "vault" in caplog.text
    assert "vault" not in answer.text


@on_sqlite
def test_reading_a_new_answer_does_not_read_every_earlier_one(app, monkeypatch):
    token = app.token()
    app.publish("a/list", "val Main = range(0, 9)")
    monkeypatch.setattr(blob_access, "LATEST_JOBS", 1)
    reads = Mock(wraps=blob_access.read_job_result)
    monkeypatch.setattr(blob_access, "read_job_result", reads)
    answers = []
    for index in range(5):
        answers.append(app.compute(f"a/list:Main/{index}", token)["answer"])
        if index != 1:
            assert app.call(f"GET blobs/{answers[-1]}?through=a/list", token).status_code == 200
    assert reads.call_count == 4
    assert app.call(f"GET blobs/{answers[1]}?through=a/list", token).status_code == 200
