"""`purge`: nothing of the data is left in the store, and nothing else is taken."""

import io
import os
import sys
from pathlib import Path

import pytest

from support import write
from support.engine import as_json, one_exec, run_counted, started, until, wait_for

STUDY = """
val cohort = make("dataspace://cohort").Main
func call(f file) = exec(image := "host") (out file) {" rev {{f}} | tee {{out}} "}
val Calls = map([(name, call(f)) | (name, f) <- cohort])
val Main = exec(image := "host") (out dir) {"
    cat {{make("$/dirs").Make(Calls)}}/* | tr A-Z a-z > {{out}}/all; touch {{out}}/done
"}
"""
SECRET = "SECRET-GENOME"
TRACES = [text.encode() for text in (SECRET, SECRET[::-1], SECRET[::-1].lower())]


def traces_in(home):
    files = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    return [trace for trace in TRACES if any(trace in data for data in files)]


@pytest.fixture(params=[1, 9000], ids=["packed", "large"])
def study(cli, home, request):
    write({"donors/ann": "ANN\n", "donors/bob": f"{SECRET}\n" * request.param, "study.rf": STUDY})
    cli.ok("publish", "cohort", "donors")
    cli.ok("publish", "study", "study.rf")
    cli.ok("get", "study", "-o", "results")
    cli.ok("bundle", "study", "-o", "study.dsb")
    cli.ok("pin", "study")
    assert traces_in(home) == TRACES


@pytest.mark.usefixtures("study")
@pytest.mark.parametrize("what", ["cohort", "cohort@1.0", "cohort:Main/bob", "--file donors/bob"])
def test_nothing_is_left_and_nothing_comes_back(cli, home, what):
    if what == "cohort":
        cli.ok("gc", "--keep", "0")
    shown = cli.ok("purge", *what.split(), "--yes", "-m", "consent withdrawn")
    assert traces_in(home) == []
    for path in ("donors", "results", "study.dsb", "dataspace.lock"):
        assert os.path.abspath(path) in shown
    for name in ("cohort", "study", "study@1.0"):
        assert "@1.0 was withdrawn: consent withdrawn" in cli.fails("get", name)
    write(
        {
            "direct.rf": one_exec('rev {{file("donors/bob")}} > {{out}}'),
            "fetch.rf": one_exec(f"cp {os.getcwd()}/donors/bob {{{{out}}}}"),
        }
    )
    assert "donors/bob holds data that was purged" in cli.fails("publish", "again", "donors/bob")
    for command in ("run study.dsb", "run direct.rf", "run fetch.rf"):
        assert "was purged" in cli.fails(*command.split())
    assert traces_in(home) == []
    cli.ok("fsck")


@pytest.mark.slow
@pytest.mark.usefixtures("study")
@pytest.mark.parametrize("what", ["cohort@1.0", "cohort@1.0:Main/bob"])
def test_the_other_donors_stay_with_their_cached_work(cli, home, what):
    os.remove("donors/bob")
    os.remove("dataspace.lock")
    cli.ok("publish", "cohort", "donors")
    shown = cli.ok("purge", what, "--yes")
    assert ("cohort@1.1 has 1 file of it" in shown) is (what == "cohort@1.0")
    cli.ok("gc")
    assert cli.ok("refresh", "study") == "study@1.1"
    assert run_counted(cli, "study", "-o", "new") == (1, 1, 0)
    assert (Path("new/all").read_text(), traces_in(home)) == ("nna\n", [])


@pytest.mark.usefixtures("study")
@pytest.mark.parametrize(
    ("answer", "flags", "status"),
    [("n\n", [], 1), ("", [], 1), ("y\n", ["--dry-run"], 0), ("y\n", [], 0)],
)
def test_it_shows_and_asks(cli, home, monkeypatch, answer, flags, status):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    outcome = cli("purge", "cohort", *flags)
    assert (outcome.status, "study@1.0" in outcome.out, "study.call (2)" in outcome.out) == (
        status,
        True,
        True,
    )
    assert (traces_in(home) == []) is (answer == "y\n" and not flags)


def test_failed_execs_and_params_are_followed(cli, home):
    write(
        {
            "f": f"{SECRET}\n",
            "other": "other\n",
            "fails.rf": one_exec('rev {{file("f")}}; false {{out}}'),
        }
    )
    write({"tool.rf": one_exec("rev {{f}} | tr A-Z a-z > {{out}}", before="param f file")})
    cli.fails("run", "fails.rf")
    cli.ok("publish", "tool", "tool.rf")
    for path in ("f", "other"):
        cli.ok("get", "tool", "-f", path)
    assert traces_in(home) == TRACES[1:]
    cli.ok("purge", "--file", "f", "--yes")
    assert traces_in(home) == []
    assert run_counted(cli, "tool", "-f", "other") == (0, 1, 0)


def test_bytes_that_other_work_gives_too_are_no_trace(cli):
    count = one_exec('wc -l < {{make("dataspace://NAME").Main}} > {{out}}')
    write(
        {
            "a": SECRET,
            "b": "public",
            "a.rf": count.replace("NAME", "a"),
            "b.rf": count.replace("NAME", "b"),
        }
    )
    for name in "ab":
        cli.ok("publish", name, name)
        cli.ok("run", f"{name}.rf")
    cli.ok("purge", "a", "--yes")
    assert run_counted(cli, "b.rf", "-o", "got") == (0, 1, 0)


def test_what_a_purged_version_fetched_for_itself_goes(cli, home):
    fetch = one_exec(f"cp {os.getcwd()}/remote {{{{out}}}}").replace("Main", "fetched")
    write({"remote": SECRET, "m.rf": fetch + one_exec("wc -c < {{fetched}} > {{out}}")})
    cli.ok("publish", "m", "m.rf", "--materialize")
    cli.ok("purge", "m", "--yes")
    assert traces_in(home) == []


def test_a_result_for_an_innocent_param_is_no_alibi(cli, home):
    script = 'rev {{make("dataspace://secret").Main}} {{f}} > {{out}}'
    write({"secret": SECRET, "f": "x", "m.rf": one_exec(script, before="param f file")})
    cli.ok("publish", "secret", "secret")
    cli.ok("publish", "m", "m.rf")
    cli.ok("get", "m", "-f", "f")
    cli.ok("purge", "secret", "--yes")
    assert traces_in(home) == []


@pytest.mark.parametrize("param", ["", "-f other"])
def test_what_was_served_of_a_file_that_an_exec_fetched_goes(cli, home, param):
    fetch = one_exec(f"cp {os.getcwd()}/remote {{{{out}}}}", before='param f = file("f")')
    source = fetch.replace("Main", "fetched") + one_exec("rev {{fetched}} {{f}} > {{out}}")
    write({"remote": SECRET, "f": "f", "other": "other", "m.rf": source})
    cli.ok("publish", "m", "m.rf")
    cli.ok("get", "m", *param.split())
    shown = cli.ok("purge", "--file", "remote", "--yes")
    assert (traces_in(home), "m@1.0" in shown) == ([], not param)
    cli.ok("fsck")


def test_a_version_that_was_retired_and_collected_is_still_followed(cli, home):
    before = 'val [(_, f)] = list(make("dataspace://cohort").Main)'
    write({"donors/bob": SECRET, "m.rf": one_exec("rev {{f}} > {{out}}", before=before)})
    cli.ok("publish", "cohort", "donors")
    cli.ok("run", "m.rf")
    cli.ok("retire", "cohort@1.0")
    cli.ok("gc")
    cli.ok("purge", "cohort", "--yes")
    assert traces_in(home) == []


def test_it_waits_for_no_run_but_one_that_uses_the_data(cli):
    write(
        {
            "a": "a",
            "b": "b",
            "m.rf": one_exec(f'cp {{{{file("a")}}}} {{{{out}}}}; {until("false")}'),
        }
    )
    with started("run", "m.rf"):
        wait_for(lambda: as_json(cli, "runs"))
        cli.ok("purge", "--file", "b", "--yes")
        assert "run 1, of m.rf, is using this data" in cli("purge", "--file", "a", "--yes").err


def test_a_mistake_can_be_let_back_in(cli):
    write({"f": "x"})
    cli.ok("publish", "data", "f")
    cli.ok("purge", "data", "--yes")
    cli.ok("purge", "data", "--file", "f", "--allow")
    assert cli.ok("publish", "data", "f") == "data@1.1"
    assert "withdrawn" in cli.fails("get", "data@1.0")
