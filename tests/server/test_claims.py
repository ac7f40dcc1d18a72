"""A server serves as computed only what it computed, and marks the rest as a claim."""

import json
from pathlib import Path

import pytest
from msgspec import msgpack, to_builtins
from msgspec.structs import replace

from dataspace.auth.model import Grant
from dataspace.catalog.protocol import NO_PARAMS
from dataspace_bundler.bundle.manifest import own_blobs
from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.model.artifacts import ArtifactRef
from support import write
from support.engine import one_exec
from support.in_process import App, submission
from support.server import Server

RANDOM = one_exec("echo $RANDOM$RANDOM$RANDOM > {{out}}")
RANDOM_TOOL = one_exec("echo {{n}} $RANDOM$RANDOM$RANDOM > {{out}}", before="param n int")
HONEST = one_exec("echo honest > {{out}}")
MARKED_TOOL = "param n int\n" + HONEST.replace('"host"', '"host", nondeterministic := true')
HOST_COPY = '\nval Host = exec(image := "host") (out file) {" %s > {{out}} "}\n'
CLAIM = "its publisher's claim"

pytestmark = pytest.mark.slow
on_both_databases = pytest.mark.parametrize(
    "app", ["sqlite", pytest.param("postgresql", marks=pytest.mark.service)], indirect=True
)


def importer(arguments=""):
    before = f'val data = make("dataspace://a/x"{arguments}).Main'
    return one_exec("cat {{data}} > {{out}}", before=before)


@pytest.fixture
def app(request, tmp_path, monkeypatch):
    database = ""
    if getattr(request, "param", "") == "postgresql":
        database = request.getfixturevalue("new_postgres_database")()
    with App(tmp_path / "server", database) as app, app.listening() as url, app.working():
        app.admin = app.token()
        monkeypatch.setenv("DATASPACE_URL", url)
        monkeypatch.setenv("DATASPACE_TOKEN", app.admin)
        yield app


@pytest.fixture
def publish(cli):
    def publish(name, source, *options, run=cli.ok):
        write({"main.rf": source})
        return run("publish", name, "main.rf", *options)

    return publish


def grant(app, prefix):
    app.operator.access.set_grant(Grant(prefix, "host"), is_given=True)


def claims(app, name, token=None):
    return app.call(f"GET names/{name}", token or app.admin).json["claims"]


def forge(app, name, source=HONEST, changes=None, **body):
    """Publish by plain HTTP, with a result for `Main` that no script wrote."""
    stores, bundle = app.operator, submission(app.operator, name, source).bundle
    if not (genuine := stores.catalog.all_results()):
        grant(app, "scratch")
        app.publish("scratch", HONEST if changes else source)
        app.call("POST jobs", app.admin, json={"ref": "scratch"})
        while not (genuine := stores.catalog.all_results()):
            pass
    result = replace(
        genuine[0], artifacts=(ArtifactRef("file", digest_of(b"forged"), 6),), **changes or {}
    )
    blobs = [stores.blobs.open(d).read() for d in own_blobs(stores.blobs, bundle, "")]
    app.call("POST uploads", app.admin, data=msgpack.encode([*blobs, b"forged"]))
    body = {"bundle": bundle, "results": [to_builtins(result)], **body}
    return app.call(f"POST names/{name}", app.admin, json=body)


def test_results_that_the_server_can_compute_are_its_own(app, cli):
    grant(app, "a")
    assert forge(app, "a/x").status_code == 200
    assert cli.ok("get", "a/x", "--cached-only", "-o", "-") == "honest"
    assert claims(app, "a/x") == []


@on_both_databases
def test_a_claim_is_marked_audited_and_found_out_by_verify(app, cli, publish):
    assert forge(app, "a/x").status_code == 200
    publish("b/y", 'val Main = make("dataspace://a/x").Main')
    for name in ("a/x", "b/y"):
        got = cli("get", name, "-o", "-")
        assert (got.out, CLAIM in got.err) == ("forged", True)
        assert CLAIM in cli.ok("doc", name)
        assert json.loads(cli.ok("doc", name, "--json"))["claims"][0]["members"] == ["Main"]
        assert "publisher&#39;s claim" in app.call(f"GET /names/{name}", app.admin).text
    assert [claim["version"] for claim in claims(app, "b/y", app.token("read", "b"))] == [""]
    assert "publisher's claim" in cli.ok("history", "a/x")
    assert "publisher's claim" in cli.ok("audit", "a")
    verified = cli("verify", "a/x", "--trust")
    assert (verified.status, verified.out.strip()) == (1, "a/x@1.0:Main is not what was served")


def test_an_honest_claim_is_verified_and_can_be_published_again(app, cli, publish, another_machine):
    source = HONEST + "\nval Ok = len(Main) > 0"
    for _ in range(2):
        assert publish("a/x", source, "--check", "Ok", "--materialize") == "a/x@1.0"
    assert [claim["checks"] for claim in claims(app, "a/x")] == [["Ok"]]
    another_machine()
    assert cli.ok("verify", "a/x", "--trust") == "1 exec gave the same bytes again"


def test_a_claim_is_accepted_only_with_the_first_publish(app, cli, publish):
    source = HONEST + "\nval Ok = len(Main) > 0"
    publish("a/x", source, "--no-materialize")
    assert "first published" in publish("a/x", source, "--materialize", run=cli.fails)
    assert "first published" in publish("a/x", source, "--check", "Ok", run=cli.fails)
    assert "first published" in forge(app, "a/x", source).json["error"]["message"]
    assert "lacks the grant" in cli.fails("get", "a/x")


def test_a_false_check_refuses_even_what_the_server_cannot_compute(app):
    answer = forge(app, "a/x", HONEST + "\nval Ok = false", checks=["Ok"])
    assert "the check `Ok` is false" in answer.json["error"]["message"]
    assert app.call("GET names/a/x", app.admin).status_code == 404


def test_a_job_vouches_only_for_its_own_bundle_and_grants(app, publish):
    publish("a/x", HONEST)
    [failed] = [job.id for job in app.operator.jobs.all() if job.is_beyond_server]
    assert "lacks the grant" in app.call(f"GET /jobs/{failed}", app.admin).text
    assert forge(app, "a/other", job=failed).status_code == 409
    grant(app, "a")
    assert "today's grants" in forge(app, "a/x", job=failed).json["error"]["message"]


@pytest.mark.parametrize(
    ("source", "arguments", "flags"), [(RANDOM, "", []), (RANDOM_TOOL, ", n := 7", ["-n", "7"])]
)
def test_a_materialized_importer_agrees_with_its_import(
    app, cli, publish, source, arguments, flags
):
    grant(app, "a")
    publish("a/x", source, "--no-materialize")
    publish("b/y", importer(arguments), "--trust")
    assert cli.ok("get", "b/y", "-o", "-") == cli.ok("get", "a/x", *flags, "-o", "-")
    assert claims(app, "a/x") == []


@pytest.mark.parametrize("is_random", [True, False])
def test_a_claim_agrees_with_a_value_that_its_imports_function_uses(app, cli, publish, is_random):
    grant(app, "a")
    function = '\nfunc Use(n int) = exec(image := "host") (out file) {" cat {{Main}} > {{out}} "}'
    publish("a/x", (RANDOM if is_random else HONEST) + function, "--no-materialize")
    source = importer().replace(".Main", ".Use(1)") + HOST_COPY % "echo $RANDOM$RANDOM"
    if is_random:
        assert "get a member of a/x@1.0" in publish("b/y", source, "--trust", run=cli.fails)
        cli.ok("get", "a/x")
    publish("b/y", source, "--trust")
    assert cli.ok("get", "b/y", "-o", "-") == cli.ok("get", "a/x", "-o", "-")


def test_no_result_is_taken_for_a_member_that_the_server_computed(app):
    source = 'val Main = "plain"' + HOST_COPY % "true"
    assert forge(app, "a/x", source, changes={"member": "Main"}).status_code == 200
    assert [claim["members"] for claim in claims(app, "a/x")] == [["Host"]]
    assert app.call("GET results/a/x", app.admin).json["items"] == []


def test_a_claimed_result_is_not_served_as_another_member(app, cli):
    source = HONEST + HOST_COPY % "true"
    bundle = submission(app.operator, "a/x", source).bundle
    part = digest_of(msgpack.encode(("part/1", bundle, NO_PARAMS, ["Main"])))
    assert forge(app, "a/x", source, changes={"part": part, "member": "Host"}).status_code == 200
    assert "recorded for another member" in cli.fails("get", "a/x", "-o", "-")


def test_a_claim_cannot_settle_an_imports_result(app, cli, publish):
    publish("a/x", RANDOM, "--no-materialize")
    assert "cannot settle another's" in publish("b/y", importer(), "--trust", run=cli.fails)


@pytest.mark.parametrize("source", [RANDOM_TOOL, MARKED_TOOL])
def test_a_claim_cannot_rest_on_an_import_that_may_later_differ(app, cli, publish, source):
    publish("a/x", source)
    assert "not deterministic" in publish("b/y", importer(", n := 7"), "--trust", run=cli.fails)


@on_both_databases
@pytest.mark.parametrize(("later", "state"), [("two", "deprecated"), ("one", "")])
def test_a_claim_that_its_import_later_contradicts_is_deprecated(app, cli, publish, later, state):
    (outside := Path("outside").absolute()).write_text("one")
    publish("a/x", one_exec(f"cat {outside} > {{{{out}}}}", before="param n int"))
    publish("b/y", importer(", n := 7"), "--trust")
    assert "lacks the grant" in cli.fails("get", "a/x", "-n", "7")
    grant(app, "a")
    outside.write_text(later)
    cli.ok("get", "a/x", "-n", "7")
    assert app.call("GET names/b/y", app.admin).json["state"] == state


@pytest.mark.parametrize(("script", "shared", "claimed"), [
    ("echo $RANDOM$RANDOM", False, ["Host"]),
    ("echo same", True, ["Host"]),
    ("echo $RANDOM$RANDOM", True, ["Main", "Host", "Ok"]),
])  # fmt: skip
def test_a_claim_leaves_the_server_what_it_can_compute(
    app, cli, publish, image, script, shared, claimed
):
    cli.ok("grant", "/", "image:*")
    source = one_exec(f"{script} > {{{{out}}}}", image=image) + HOST_COPY + "val Ok = len(Main) > 0"
    for _ in range(2):
        version = publish(
            "a/x", source % "cat {{Main}}" if shared else source % "true", "--check", "Ok"
        )
    [claim] = claims(app, "a/x")
    checks = ["Ok"] if "Ok" in claimed else []
    assert (version, claim["members"], claim["checks"]) == ("a/x@1.0", claimed, checks)
    main, host = (cli.ok("get", f"a/x:{m}", "--cached-only", "-o", "-") for m in ("Main", "Host"))
    assert host == (main if shared else "")
    if not shared:
        assert main != cli.ok("run", "main.rf", "-o", "-")


DRAWN = """
val drawn = exec(image := "%s") (o file) {" echo $RANDOM $RANDOM $RANDOM > {{o}} "}
val Main = drawn
val Ok = len(exec(image := "%s") (o file) {" cat {{drawn}} > {{o}}; cat {{o}} > %s "}) > 0
"""


def test_the_server_serves_the_execution_that_it_checked(app, cli, publish, tmp_path):
    grant(app, "a")
    seen = tmp_path / "seen"
    publish("a/x", DRAWN % ("host", "host", seen), "--check", "Ok", "--no-materialize")
    app.operator.database.write("DELETE FROM records", [()])
    assert cli.ok("get", "a/x", "-o", "-").split() == seen.read_text().split()


def test_a_claimed_check_comes_with_the_execution_that_passed_it(
    app, cli, publish, image, tmp_path
):
    cli.ok("grant", "/", "image:*")
    seen = tmp_path / "seen"
    publish("a/x", DRAWN % (image, "host", seen), "--check", "Ok")
    assert cli.ok("get", "a/x", "-o", "-").split() == seen.read_text().split()


def test_a_claimed_check_materializes_a_module_with_no_host_exec(app, cli, publish, image):
    publish("a/x", DRAWN % (image, image, "seen"), "--check", "Ok")
    [claim] = claims(app, "a/x")
    assert (claim["members"], claim["checks"]) == (["Main", "Ok"], ["Ok"])


def test_refresh_finds_a_host_exec_that_needs_a_param_or_another_exec(app, cli, publish, image):
    cli.ok("grant", "/", "image:*")
    Path("data").write_text("one")
    cli.ok("publish", "a/x", "data")
    publish("b/param", "param n int\n" + importer())
    first = importer().replace('"host"', f'"{image}"').replace("val Main", "val first")
    publish("b/chain", first + HOST_COPY.replace("Host", "Main") % "cat {{first}}")
    Path("data").write_text("two")
    cli.ok("publish", "a/x", "data")
    assert "for anybody" in cli.fails("refresh", "b/param")
    assert "nobody could read" in cli.fails("refresh", "b/chain", "--no-materialize")
    grant(app, "b")
    cli.ok("refresh", "a/x", "--downstream", "--no-materialize")
    assert (
        cli.ok("get", "b/param", "-n", "1", "-o", "-")
        == cli.ok("get", "b/chain", "-o", "-")
        == "two"
    )


@pytest.mark.parametrize(("runs_on_host", "arguments", "options", "is_readable"), [
    (False, "", [], True),
    (True, "", [], False),
    (False, "", ["--no-materialize"], False),
    (False, ", m := n", [], False),
])  # fmt: skip
def test_refresh_of_a_module_with_a_required_param_considers_its_imports(
    app, cli, publish, image, runs_on_host, arguments, options, is_readable
):
    cli.ok("grant", "/", "image:*")
    publish("a/x", one_exec("echo one > {{out}}", image=image, before="param m = 0"))
    source = "param n int\n" + importer(arguments)
    publish("b/y", source if runs_on_host else source.replace('"host"', f'"{image}"'))
    publish("a/x", one_exec("echo two > {{out}}", before="param m = 0"), *options)
    refreshed = cli("refresh", "b/y")
    assert (refreshed.status == 0, "for anybody" not in refreshed.err) == (is_readable,) * 2
    if not runs_on_host:
        assert cli.ok("get", "b/y", "-n", "1", "-o", "-") == ("two" if is_readable else "one")


def test_refresh_keeps_a_claimed_member_readable(app, cli, publish):
    for text in ("one", "two"):
        Path("data").write_text(text)
        cli.ok("publish", "a/x", "data")
        if text == "one":
            publish("b/y", 'val Main = make("dataspace://a/x").Main' + HOST_COPY % "cat {{Main}}")
    assert "nobody could read" in cli.fails("refresh", "b/y", "--no-materialize")
    cli.ok("refresh", "b/y", "--trust")
    assert cli.ok("get", "b/y:Host", "-o", "-") == "two"


@pytest.mark.parametrize("options", [[], ["--no-materialize"]])
def test_refresh_never_leaves_a_version_that_nobody_can_read(app, cli, publish, options):
    def update(text):
        Path("data").write_text(text)
        cli.ok("publish", "a/x", "data")
        return cli("refresh", "a/x", "--downstream", *options)

    update("one")
    publish("b/y", importer())
    assert update("two").status == 1
    assert cli.ok("get", "b/y", "-o", "-") == "one"
    cli.ok("refresh", "b/y", "--trust")
    assert cli.ok("get", "b/y", "-o", "-") == "two"
    grant(app, "b")
    assert update("three").status == 0
    assert (cli.ok("get", "b/y", "-o", "-"), claims(app, "b/y")) == ("three", [])


def test_what_needs_an_image_that_the_server_lacks_is_claimed(
    cli, publish, image, tmp_path, monkeypatch
):
    server = Server(tmp_path / "server")
    server.environment["DOCKER_HOST"] = f"unix://{tmp_path}/none"
    with server:
        monkeypatch.setenv("DATASPACE_URL", server.url)
        monkeypatch.setenv("DATASPACE_TOKEN", server.token())
        cli.ok("grant", "/", "image:*")
        for text in ("one", "two"):
            Path("data").write_text(text)
            cli.ok("publish", "a/x", "data")
            if text == "one":
                source = importer().replace('"host"', f'"{image}"')
                publish("b/y", source, "--materialize")
                publish("b/unread", source)
        cli.ok("refresh", "a/x", "--downstream")
        for name in ("b/y", "b/unread"):
            got = cli("get", name, "-o", "-")
            assert (got.out, CLAIM in got.err) == ("two", True)
