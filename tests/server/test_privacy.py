"""What one caller of a server can learn of another's jobs, and of the server's machine."""

import base64
import os
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from msgspec import msgpack

from dataspace.auth.model import Grant
from dataspace.catalog.sql.database import CatalogDatabase
from dataspace.jobs.queue import SqlJobs
from dataspace.principal import Principal
from dataspace.worker.runner import run_job
from dataspace_evaluator.core.digests import digest_of
from support import write
from support.engine import one_exec
from support.in_process import App

TOOL = """
param who = "nobody"
val Main = exec(image := "host", env := ["W": who]) (out file) {" echo "$W"; echo "$W!" > {{out}} "}
"""
JANE = digest_of(b"Jane!\n")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def app(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    database = "" if is_sqlite else request.getfixturevalue("new_postgres_database")()
    with App(tmp_path / "server", database, public_read=True) as app:
        app.operator.access.set_grant(Grant("", "host"), is_given=True)
        app.publish("tools/x", TOOL)
        yield app


on_sqlite = pytest.mark.parametrize("app", ["sqlite"], indirect=True)


def submit(app, token, ref="tools/x", **params):
    return app.call("POST jobs", token, json={"ref": ref, "params": params}).json


def compute(app, token, ref="tools/x", **params):
    id = submit(app, token, ref, **params)["id"]
    for cached_only in (False, True):
        if job := app.operator.jobs.lease(cached_only=cached_only):
            run_job(app.operator.settings, job)
    return app.call(f"GET jobs/{id}", token).json


def routes_that_show(app, token, job, secret="Jane"):
    """Return the routes by which the token learns the secret, or reads what was made of it."""
    [params] = {r.params for r in app.operator.catalog.all_results() if "tools" in r.version}
    paths = {
        "jobs": ["jobs", "/jobs", "/names/tools/x", "audit", "/history/tools/x"],
        "job": [f"jobs/{job}", f"/jobs/{job}", f"jobs/{job}/logs"],
        "value": [f"{view}/tools/x?job={job}" for view in ("files", "values", "/values")],
        "results": ["results/tools/x"],
        "result": [f"results/tools/x?params={params}"],
        "blob": [f"blobs/{JANE}?through=tools/x"],
    }
    answers = ((kind, app.call(f"GET {p}", token)) for kind, each in paths.items() for p in each)
    return {
        kind for kind, a in answers if a.status_code == 200 and (secret in a.text or JANE in a.text)
    }


EVERYTHING = {"jobs", "job", "value", "results", "result", "blob"}


def test_a_job_with_params_is_for_its_submitters_and_admins(app):
    ada, eve = app.token("run", "tools"), app.token("read", "tools")
    job = compute(app, ada, who="Jane")["id"]
    for token in (ada, app.token()):
        assert routes_that_show(app, token, job) == EVERYTHING
    for token in (eve, app.token("publish"), app.token("admin", "tools"), None):
        assert routes_that_show(app, token, job) == set()
    assert 'state="done"} 0' in app.call("GET /metrics", eve).text

    joined = submit(app, eve, who="Jane")
    assert (joined["id"], joined["user"]) == (job, f"read ({eve.split('_')[1]})")
    assert routes_that_show(app, eve, job) == EVERYTHING


@on_sqlite
def test_callers_with_no_token_are_not_told_of_each_others_jobs(app):
    job = compute(app, app.token("run"), who="Jane")["id"]
    submit(app, None, who="Jane")
    assert routes_that_show(app, None, job) == EVERYTHING - {"jobs", "results"}


def test_what_a_private_importer_computed_with_a_shared_tool_stays_private(app):
    app.publish("lab/x", 'val Main = make("dataspace://tools/x", who := "Jane").Main')
    job = compute(app, app.token("run", "lab", "tools"), "lab/x")["id"]
    for token in (app.token("run", "tools"), app.token("admin", "tools")):
        assert routes_that_show(app, token, job) == set()
    assert app.call(f"GET files/lab/x?job={job}", app.token("read", "lab")).data == b"Jane!\n"


@on_sqlite
def test_the_default_result_is_for_every_reader_but_not_who_asked_for_it(app):
    job, eve = compute(app, app.token("run"))["id"], app.token("read", "tools")
    assert app.call(f"GET files/tools/x?job={job}", eve).data == b"nobody!\n"
    assert [(j["id"], j["user"]) for j in app.call("GET jobs", eve).json["items"]] == [(job, "")]
    assert len(app.call("GET results/tools/x", eve).json["items"]) == 1
    admins = app.token("admin", "tools"), app.token()
    assert [app.call(f"GET jobs/{job}", each).json["user"][:3] for each in admins] == ["", "run"]


def test_digests_of_intermediate_files_are_for_those_who_may_read_the_imports(app):
    before = """val t = make("dataspace://tools/x")
val half = exec(image := "host") (out file) {" head -c 2 {{t.Main}} > {{out}} "}"""
    version = app.publish("lab/x", one_exec("wc -c < {{half}} > {{out}}", before=before))
    compute(app, app.token("run"), "lab/x")
    tokens = app.token("read", "lab"), app.token("read", "lab", "tools")
    answers = [
        app.call("POST executions/lab/x", t, json={"bundle": version.bundle}) for t in tokens
    ]
    assert [digest_of(b"no") in answer.text for answer in answers] == [False, True]
    assert answers[0].json == {"executions": []}


@on_sqlite
def test_a_files_digest_is_not_the_file(app):
    app.publish("tools/rev", one_exec("rev {{own}} > {{out}}", before="param own file"))
    ada, eve, digest = app.token("run"), app.token("run"), digest_of(b"terces")
    app.call(f"PUT uploads/{digest}", ada, data=b"terces")
    job = compute(app, ada, "tools/rev", own={"digest": f"sha256:{digest}"})["id"]
    assert app.call(f"GET jobs/{job}", app.token("admin", "tools")).status_code == 404
    [result] = app.operator.catalog.all_results()
    encoded = msgpack.encode(("params/1", [("own", msgpack.encode(f"{digest} named /"))]))
    assert digest_of(encoded) == result.params

    [execution] = app.operator.catalog.all_executions()
    asked = {"bundle": result.bundle, "ids": [execution.id]}
    answers = [app.call("POST executions/tools/rev", token, json=asked) for token in (ada, eve)]
    assert [len(answer.json["executions"]) for answer in answers] == [1, 0]

    def supply(encoded):
        body = {"params": result.params, "encoded": base64.b64encode(encoded).decode()}
        app.call("POST results/tools/rev", eve, json=body)
        return app.call(f"GET blobs/{digest_of(b'secret')}?through=tools/rev", eve).status_code

    assert "error" in submit(app, eve, "tools/rev", own={"digest": f"sha256:{digest}"})
    assert supply(encoded) == 404
    app.call(f"PUT uploads/{digest}", eve, data=b"terces")
    assert (supply(b"other"), supply(encoded)) == (404, 200)


@on_sqlite
def test_a_local_run_gets_what_was_served_to_another_for_the_same_params(app, cli, monkeypatch):
    compute(app, app.token("run"), who="Jane")
    write({"use.rf": 'val Main = make("dataspace://tools/x", who := "Jane").Main'})
    with app.listening() as url:
        monkeypatch.setenv("DATASPACE_URL", url)
        monkeypatch.setenv("DATASPACE_TOKEN", app.token("read"))
        assert cli.ok("run", "use.rf", "-o", "-", "--cached-only") == "Jane!"


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def test_the_jobs_of_the_first_schema_go_to_their_first_callers(request, tmp_path, kind):
    is_sqlite = kind == "sqlite"
    url = (
        f"sqlite:///{tmp_path}/db"
        if is_sqlite
        else request.getfixturevalue("new_postgres_database")()
    )
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "dataspace.catalog.sql:migrations")
        command.upgrade(config, "0001")
        jobs = sa.Table("jobs", sa.MetaData(), autoload_with=connection)
        for id, user, params in [
            ("1", "ada (0000000a)", {"who": "Jane"}),
            ("2", "ada (0000000a)", {}),
            ("3", "x (0000000e) (0000000b)", {"who": "Joe"}),
            ("4", "anonymous", {"who": "Jim"}),
        ]:
            question = {"version": "a@1.0", "member": "Main", "selectors": [], "params": params}
            row = dict.fromkeys(["attempts", "hand_backs", "leased_until", "submitted"], int(id))
            row |= {"id": id, "key": id, "name": "a", "version": "a@1.0", "user": user}
            row |= {"question": question, "inputs": [], "status": {}, "state": "done"}
            connection.execute(jobs.insert(), row | {"cached_only": False, "is_final": True})
    engine.dispose()
    with closing(CatalogDatabase(url)) as database:
        callers = [Principal("", "run", token=f"0000000{letter}") for letter in "abe"]
        seen = ["".join(job.id for job in SqlJobs(database, each).recent(9)) for each in callers]
    assert seen == ["21", "32", "2"]


def test_who_may_cancel(app):
    ada, bob, tim = (app.token("run") for _ in range(3))
    job, public = submit(app, ada, who="Jane")["id"], submit(app, ada)["id"]
    submit(app, bob, who="Jane")

    def states():
        return [app.call(f"GET jobs/{job}", token).json["state"] for token in (ada, bob)]

    assert [app.call(f"DELETE jobs/{id}", tim).status_code for id in (job, public)] == [404, 403]
    app.call(f"DELETE jobs/{job}", ada)
    assert states() == ["cancelled", "queued"]
    submit(app, ada, who="Jane")
    app.call(f"DELETE jobs/{job}", bob)
    assert states() == ["queued", "cancelled"]
    app.call(f"DELETE jobs/{job}", ada)
    app.call(f"DELETE jobs/{public}", app.token("admin", "tools"))
    assert [each.state for each in app.operator.jobs.all()] == ["cancelled"] * 2
    events = [event for event in app.operator.access.audit("tools") if event.action == "cancel"]
    assert [event.user.split()[0] for event in events] == ["run", "run", "run", "admin"]
    assert not any("Jane" in event.text for event in events)


def test_an_admin_of_a_prefix_cancels_jobs_that_it_may_not_see(app):
    ada, admin = app.token("publish"), app.token("admin", "tools")
    body = {"bundle": app.operator.catalog.versions("tools/x")[0].bundle, "members": ["Main"]}
    body["through"] = ["tools/x"]
    publishing = app.call("POST candidates/tools/new", ada, json=body).json["id"]
    for job in (submit(app, ada, who="Jane")["id"], publishing):
        assert app.call(f"DELETE jobs/{job}", app.token("admin", "lab")).status_code == 404
        assert app.call(f"GET jobs/{job}", admin).status_code == 404
        answer = app.call(f"DELETE jobs/{job}", admin)
        assert (answer.json["state"], answer.json["user"]) == ("cancelled", "")
        assert "Jane" not in answer.text
        assert app.call(f"GET jobs/{job}", ada).json["state"] == "cancelled"
    page = f"GET /jobs/{submit(app, ada)['id']}"
    tokens = ada, admin, app.token("run")
    assert ["Cancel the job" in app.call(page, t).text for t in tokens] == [True, True, False]


@on_sqlite
def test_the_servers_paths_are_not_shown(app):
    token, home = app.token(), app.operator.settings.home
    app.publish("a/x", one_exec(f"set -x; echo {home}/x {os.getcwd()} > {{{{out}}}}; pwd; false"))
    job = compute(app, token, "a/x")["id"]
    for path in (f"jobs/{job}", f"jobs/{job}/logs", f"/jobs/{job}", f"files/a/x?job={job}"):
        text = app.call(f"GET {path}", token).text
        assert "server&gt;/store/x" in text or "<server>/store/x" in text, path
        assert home not in text
        assert "store<server>" not in text
        assert os.getcwd() not in text
