"""`purge` follows a table between its forms, and text that a program took from data."""

import os
from pathlib import Path

import pytest

import dataspace
from support import write
from support.engine import as_json, one_exec, run_counted

PATIENTS = "id,name\np1,ZELDA\np2,YORICK\n"
ROWS = 'make("$/tables").Rows(make("dataspace://pts").Main)'
HOST = 'exec(image := "host") (out file)'
GATHER = HOST + ' {" cat {{all}} > {{out}} "}'
UNRELATED = f'val Other = {HOST} {{" echo {{{{1 + 1}}}} unrelated | tee {{{{out}}}} "}}\n'


def has_cell(home, cell=b"zelda"):
    return any(cell in path.read_bytes().lower() for path in home.rglob("*") if path.is_file())


def each_row(body, options=""):
    return f'[exec(image := "host"{options}) (out file) {{" {body} "}} | r <- {ROWS}]'


@pytest.fixture(autouse=True)
def patients(cli):
    write({"p.csv": PATIENTS})
    cli.ok("publish", "pts", "p.csv", "--schema", "id string, name string")


ROUTES = {
    "script": each_row("echo {{r.name}} | tee {{out}}"),
    "log alone": each_row("echo {{r.name}}; touch {{out}}"),
    "env": each_row("echo $N > {{out}}", ', env := ["N": r.name]'),
    "changed": each_row('echo {{make("$/strings").Split(r.name + "x", ",")}} > {{out}}'),
    "created file": each_row('cat {{make("$/files").Create(r.name)}} | tee {{out}}'),
    "file's name": each_row('ls {{make("$/files").Named(file("x"), r.name)}} > {{out}}'),
    "dir's path": each_row('ls {{make("$/dirs").Make([r.name: file("x")])}} > {{out}}'),
    "path": each_row('wc -c < {{file("by/" + r.name)}} > {{out}}'),
    "table of rows": f'{HOST} {{" cat {{{{make("$/tables").FromRows({ROWS})}}}} > {{{{out}}}} "}}',
    "read": f'{HOST} {{" echo {{{{make("$/files").Read(make("dataspace://pts").Raw)}}}} > {{{{out}}}} "}}',
    "downstream": f"{{ all := {each_row('echo {{r.name}} > {{out}}')}; {GATHER} }}",
    "tool's file": f'[make("dataspace://tool", who := r.name).Main | r <- {ROWS}]',
    "tool's string": f'[make("dataspace://tool", who := r.name).Text | r <- {ROWS}]',
    "served string": f'[{HOST} {{" echo {{{{n}}}} > {{{{out}}}} "}} | n <- make("dataspace://names").Main]',
    "saved paths": f'make("$/dirs").Make(map([(r.name, file("x")) | r <- {ROWS}]))',
}


@pytest.fixture
def imports(cli):
    tool = one_exec("echo dear {{who}} > {{out}}", before='param who = "all"')
    tool += '\nval Text = make("$/files").Read(Main)'
    write({"tool.rf": tool, "names.rf": f"{UNRELATED}val Main = [r.name | r <- {ROWS}]"})
    write({"x": "innocent", "by/ZELDA": "first", "by/YORICK": "second one"})
    cli.ok("publish", "tool", "tool.rf")
    cli.ok("publish", "names", "names.rf", "--materialize")


@pytest.mark.slow
@pytest.mark.usefixtures("imports")
@pytest.mark.parametrize("route", ROUTES)
def test_no_cell_is_left_and_other_work_stays(cli, home, route):
    write({"m.rf": f"{UNRELATED}val Rows = {ROUTES[route]}\nval Main = {{Rows, Other}}"})
    cli.ok("run", "m.rf", "-o", "got")
    kept = cli.ok("get", "tool", "-who", "me")
    assert "tool@" not in cli.ok("purge", "pts", "--yes")
    assert not has_cell(home)
    write({"other.rf": UNRELATED})
    assert run_counted(cli, "other.rf:Other") == (0, 1, 0)
    assert cli.ok("get", "tool", "-who", "me", "--cached-only") == kept
    cli.ok("fsck")


@pytest.mark.parametrize("what", ["pts:Raw", "pts:Main", "--file saved.csv"])
def test_either_form_of_a_table_leads_to_the_other(cli, home, what):
    write({"saved.csv": PATIENTS.replace(",", ";").replace("\n", "\r\n")})
    cli.ok("publish", "pts", "saved.csv")
    cli.ok("retire", "pts@1.0")
    cli.ok("gc")
    forms = '{{make("dataspace://pts").Main}} {{make("dataspace://pts").Raw}}'.split()
    for form in forms:
        write({"m.rf": one_exec(f"tr A-Z a-z < {form} > {{{{out}}}}")})
        cli.ok("run", "m.rf")
    cli.ok("purge", *what.split(), "--yes")
    assert not has_cell(home)


def test_a_table_made_from_another_file_keeps_the_same_main(cli):
    write({"saved.csv": PATIENTS.replace(",", ";")})
    cli.ok("publish", "copy", "saved.csv")
    assert "pts@1.0 has 1 file of it" in cli.ok("purge", "copy:Raw", "--yes")
    assert cli.ok("get", "pts", "-o", "-") == PATIENTS.strip()


@pytest.mark.parametrize("what", ["pts@1.0", "pts@1.0:Raw"])
def test_a_version_without_the_row_keeps_its_results(cli, home, what):
    write({"letters.rf": f"val Main = {ROUTES['script']}"})
    cli.ok("publish", "letters", "letters.rf", "--materialize")
    write({"p.csv": PATIENTS.replace("p1,ZELDA\n", "")})
    cli.ok("publish", "pts", "p.csv")
    cli.ok("refresh", "letters", "--materialize")
    cli.ok("purge", what, "--yes")
    assert not has_cell(home)
    assert cli.ok("get", "letters:Main/0", "-o", "-", "--cached-only") == "YORICK"


@pytest.mark.parametrize("what", ["cohort", "cohort:Main/QUILL.txt"])
def test_paths_are_followed_and_those_of_other_files_stay(cli, home, what):
    write({"d/QUILL.txt": "first donor", "d/ann.txt": "second donor"})
    cli.ok("publish", "cohort", "d")
    script = f'{HOST} {{" echo {{{{name}}}} | tee {{{{out}}}} "}}'
    source = f'val Main = map([(name, {script}) | (name, _) <- make("dataspace://cohort").Main])'
    write({"m.rf": source})
    cli.ok("run", "m.rf", "-o", "got")
    cli.ok("purge", what, "--yes")
    assert (has_cell(home, b"quill"), has_cell(home, b"ann.txt")) == (False, what != "cohort")
    os.remove("d/QUILL.txt")
    write({"d/ann.txt": "another"})
    cli.ok("publish", "cohort", "d")
    cli.ok("run", "m.rf", "-o", "got")
    assert os.listdir("got") == ["ann.txt"]


def test_an_error_that_quotes_a_cell_goes(cli, home):
    write({"m.rf": f"{UNRELATED}val Main = Other ~> [file(r.name) | r <- {ROWS}]"})
    assert "ZELDA" in cli.fails("run", "m.rf")
    cli.ok("purge", "pts", "--yes")
    assert (has_cell(home), len(as_json(cli, "runs"))) == (False, 1)


def test_text_from_a_file_that_a_version_fetched_withdraws_it(cli, home):
    write({"remote": "QUILL"})
    fetch = one_exec(f"cp {Path('remote').absolute()} {{{{out}}}}").replace("Main", "fetched")
    write({"m.rf": f'{fetch}\nval Main = make("$/files").Read(fetched)'})
    cli.ok("publish", "m", "m.rf", "--materialize")
    assert "m@1.0" in cli.ok("purge", "--file", "remote", "--yes")
    assert not has_cell(home, b"quill")


@pytest.mark.slow
@pytest.mark.usefixtures("imports")
@pytest.mark.parametrize("route", ["script", "changed", "created file", "tool's string"])
def test_the_data_is_searched_where_reads_were_not_recorded(cli, home, monkeypatch, route):
    """Records of release 0.1 are like those of a program that read too many files to list."""
    monkeypatch.setattr("dataspace_evaluator.language.eval.read_sets.MAX_READS", 0)
    write({"other.csv": "word\nharmless\n"})
    rows = 'make("$/tables").Rows(make("dataspace://other").Main)'
    cli.ok("publish", "other", "other.csv", "--schema", "word string")
    harmless = f'val Main = [{HOST} {{" echo {{{{r.word}}}} > {{{{out}}}} "}} | r <- {rows}]'
    write({"m.rf": f"val Main = {ROUTES[route]}", "other.rf": harmless})
    for module in ("m.rf", "other.rf"):
        cli.ok("run", module)
    cli.ok("purge", "pts", "--yes")
    assert (has_cell(home), run_counted(cli, "other.rf")) == (False, (0, 1, 0))


def test_a_name_with_the_same_bytes_stays_until_it_is_purged_too(cli, home):
    cli.ok("publish", "twin", "p.csv", "--schema", "id string, name string")
    write({"m.rf": 'val Main = len(make("dataspace://twin").Main)'})
    cli.ok("publish", "size", "m.rf")
    shown = cli.ok("purge", "pts", "--yes")
    assert "twin@1.0 has" in shown
    assert cli.ok("get", "size") == str(len(PATIENTS))
    assert cli.ok("publish", "third", "p.csv", "--raw") == "third@1.0"
    cli.ok("purge", "twin", "third", "--yes")
    assert not has_cell(home)


@pytest.mark.parametrize("what", ["d", "d:Main", "zero"])
def test_trivial_files_stay_usable(cli, what):
    write({"d/errors": "0\n", "d/empty": "", "d/data": "private", "e/errors": "0\n"})
    cli.ok("publish", "d", "d")
    cli.ok("publish", "zero", "d/errors")
    cli.ok("purge", what, "--yes")
    write({"m.rf": one_exec("echo 0 > {{out}}")})
    assert cli.ok("run", "m.rf", "-o", "-") == "0"
    cli.ok("publish", "e", "e")
    cli.ok("publish", "other", "e/errors")
    assert ("purged" in cli("publish", "zero", "e/errors").err) is (what == "zero")


def test_an_exec_that_stays_loses_the_name_that_it_inherited(cli, home):
    write({"d/QUILL": "first donor", "d/ann": "2"})
    write(
        {
            "m.rf": f"""
            func size(f file) = {HOST} {{" grep -c 2 {{{{f}}}} > {{{{out}}}} || true "}}
            func twice(f file) = {HOST} {{" cat {{{{f}}}} {{{{f}}}} > {{{{out}}}} "}}
            val Main = [twice(size(f)) | (_, f) <- make("dataspace://cohort").Main]
            """
        }
    )
    cli.ok("publish", "cohort", "d")
    cli.ok("run", "m.rf")
    cli.ok("purge", "cohort:Main/QUILL", "--yes")
    assert not has_cell(home, b"quill")


X = '{{make("dataspace://x").Main}}'
SOURCES = {
    "value": 'val Main = ["ZELDA"]',
    "hole": one_exec(f"echo {{{{n}}}}; rev {X} > {{{{out}}}}", before='val n = "ZELDA"'),
    "script": one_exec(f"grep -c ZELDA {X} > {{{{out}}}} || true"),
    "import's param": 'val Main = len(make("dataspace://tool", who := "ZELDA").Main)',
    "default and docs": '// About ZELDA.\n\nparam who = "ZELDA"\nval Main = who',
}


@pytest.mark.slow
@pytest.mark.parametrize("route", SOURCES)
def test_text_in_a_purged_source_is_followed(cli, home, route):
    source = SOURCES[route].replace("ZELDA", "QUILL")
    tool = one_exec("echo dear {{who}} > {{out}}", before='param who = "all"')
    user = f'val Main = [{HOST} {{" echo {{{{n}}}} > {{{{out}}}} "}} | n <- make("dataspace://m").Main]'
    write({"x": "innocent", "m.rf": source, "tool.rf": tool, "user.rf": user, "o.rf": UNRELATED})
    cli.ok("run", "o.rf:Other")
    for name, path in ("x", "x"), ("tool", "tool.rf"), ("m", "m.rf"):
        cli.ok("publish", name, path)
    kept = cli.ok("get", "tool", "-who", "me")
    cli.ok("run", "user.rf" if route == "value" else "m.rf")
    cli.ok("get", "m")
    cli.ok("purge", "m", "--yes")
    assert not has_cell(home, b"quill")
    assert cli.ok("get", "tool", "-who", "me", "--cached-only") == kept
    assert run_counted(cli, "o.rf:Other") == (0, 1, 0)


def test_a_script_that_another_module_ran_on_other_data_stays_cached(cli):
    source = one_exec(f"rev {X} > {{{{out}}}}")
    write({"x": "innocent", "other.rf": source})
    write({"m.rf": source.replace("Main =", "reversed =") + "\nval Main = len(reversed)"})
    cli.ok("publish", "x", "x")
    cli.ok("run", "other.rf")
    cli.ok("publish", "m", "m.rf", "--materialize")
    cli.ok("purge", "m", "--yes")
    assert run_counted(cli, "other.rf") == (0, 1, 0)


def test_a_column_name_goes_once_no_update_is_compared_with_it(cli, home):
    write({"wide.csv": "gene,QUILL,ann\na,1,2\n", "narrow.csv": "gene,ann\na,2\n"})
    cli.ok("publish", "wide", "wide.csv")
    cli.ok("purge", "wide", "--yes")
    assert "would break" in cli.fails("publish", "wide", "narrow.csv")
    cli.ok("publish", "wide", "narrow.csv", "--breaking")
    cli.ok("purge", "wide@1", "--yes")
    assert not has_cell(home, b"quill")


def test_pythons_copies_and_the_paths_that_were_saved_to_go(cli, home):
    write({"d/QUILL": "first donor", "x": "innocent"})
    for name in "dx":
        cli.ok("publish", name, name)
    paths = [os.fspath(dataspace.get(name)) for name in "dx"]
    cli.ok("get", "d", "-o", "got/QUILL")
    cli.ok("purge", "d", "--yes")
    assert (has_cell(home, b"quill"), list(map(os.path.exists, paths))) == (False, [False, True])
    write({"e/other": "other"})
    cli.ok("publish", "d", "e")
    cli.ok("gc")
    cli.ok("get", "d", "-o", "got/QUILL")
    assert os.listdir("got/QUILL") == ["other"]
