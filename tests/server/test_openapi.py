"""No request, however odd, makes the server fail."""

import os
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from schemathesis import GenerationMode

from support.in_process import App

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 8))
"""For each operation."""

TABLE = """
param n = 2
param rows [{a int, b float}] = [{a: 1, b: 0.5}]
val Main = {n, rows, by: ["k": make("dataspace://a/data").Main], tag: #Some(1)}
"""
ODD = [
    "", " ", "0", "-1", "9" * 30, "9" * 5000, "²", "1e999", "NaN", "\0", "\n", "\udcff", "😀", "%",
    "%00", "%ff", "/", "..", "a//b", "'\"<b>", "{", "[[]]", "a/data@", "a/data@1.9", "a/table:X",
]  # fmt: skip


@schemathesis.serializer("application/msgpack")
def as_msgpack(_, value):
    return msgpack.encode([getattr(value, "data", repr(value))])


@pytest.fixture(
    scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)]
)
def app(request, tmp_path_factory):
    is_sqlite = request.param == "sqlite"
    database = "" if is_sqlite else request.getfixturevalue("new_postgres_database")()
    (directory := tmp_path_factory.mktemp("dir") / "d").mkdir()
    (directory / "f").write_text("text\n")
    with App(tmp_path_factory.mktemp("server"), database) as app:
        app.publish("a/dir", directory)
        app.bundle = app.publish("a/data", b"text\n").bundle
        app.publish("a/table", TABLE)
        app.admin = app.token()
        app.job = app.compute("a/table", app.admin)["id"]
        yield app


@pytest.mark.slow
def test_odd_queries_and_forms_on_pages(app):
    pages = {
        "/search?": "q cursor",
        "/search?q=a": "cursor",
        "/names?": "prefix cursor",
        "/history/a/data?": "cursor",
        "/jobs?": "cursor",
        "/diff?new=a/data": "old",
        "/login?": "token",
        "/values/a/data?": "job at offset cursor",
        "/values/a/dir?": "at offset cursor",
        f"/values/a/table?job={app.job}": "at offset",
        "/api/v1/files/a/dir?": "at",
    }
    paths = [f"{page}&{key}=" for page, keys in pages.items() for key in keys.split()]
    paths += [f"/{page}/" for page in "names history source lineage evaluate jobs static".split()]
    for text in ODD:
        escaped = quote(text, errors="surrogateescape")
        for path in [*paths, "/values/a/dir:Main/"]:
            assert app.call(f"GET {path}{escaped}", app.admin).status_code < 500, (path, text)
        form = {"content_type": "application/x-www-form-urlencoded"}
        for path, field in [
            ("/evaluate/a/table", "member"),
            ("/evaluate/a/table", "member=Main&param.n"),
            ("/evaluate/a/table", "member=Main&param.rows"),
            ("/login", "token"),
            ("/login", f"token={app.admin}&next"),
        ]:
            answer = app.call(f"POST {path}", app.admin, data=f"{field}={escaped}", **form)
            assert answer.status_code < 500, (field, text)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(app):
    schema = schemathesis.openapi.from_wsgi("/openapi.json", app.flask)
    refs = ["a/data", "a/dir@1", "a/table@1.0"]
    real = dict.fromkeys(["ref", "name", "through", "old", "new", "prefix"], refs) | {
        "target": ["a/data", "a/dir:Main/f"],
        "id": [app.job],
        "digest": [app.bundle],
        "bundle": [app.bundle],
    }
    statuses = set()
    operations = [found.ok() for found in schema.get_all_operations()]
    # Retiring goes last, since it takes the real names away.
    for operation in sorted(operations, key=lambda each: "retirements" in each.path):
        cases = [operation.as_strategy(generation_mode=mode) for mode in GenerationMode]

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(st.one_of(cases), st.data())
        def fuzz(case, data):
            # Made-up names exist nowhere, so they alone would reach little.
            for part in (case.path_parameters, case.query, case.body):
                for key in sorted(real.keys() & part.keys()) if isinstance(part, dict) else ():
                    if isinstance(part[key], str):
                        part[key] = data.draw(st.sampled_from([*real[key], part[key]]))
            answer = case.call(headers={"Authorization": f"Bearer {app.admin}"})
            assert answer.status_code < 500, answer.text
            statuses.add(answer.status_code)

        fuzz()
    assert statuses >= {200, 204, 400, 404}
