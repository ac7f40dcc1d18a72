import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from support import read_tree, write

PARAMS = """
// How many.
param n = 1
param on = false
param x = 0.5
param json = "own"
param xs = [1]
val Main = (n, on, x, json)
"""


@pytest.mark.parametrize(("args", "printed"), [
    ("--n=-2 -on -x 0x1.8p1", '(-2, true, 3, "own")'),
    ("-on=F -x -Inf --", '(1, false, -Inf, "own")'),
    ("--json -o", '(1, false, 0.5, "-o")'),
    ("-j4 -runtime host --j 2 -fail-fast -n 3", '(3, false, 0.5, "own")'),
])  # fmt: skip
def test_after_the_target_a_param_wins_over_an_option(cli, args, printed):
    write({"m.rf": PARAMS})
    assert cli.ok("run", "m.rf", *args.split()) == printed


@pytest.mark.parametrize(("args", "status", "message"), [
    ("run m.rf -n", 2, "-n needs a value"),
    ("run m.rf -n 1_0", 2, "-n must be an int"),
    ("run m.rf -x nan", 2, "-x must be a float"),
    ("run m.rf -on=yes", 2, "-on must be a bool"),
    ("run m.rf -xs 1", 2, "which a flag cannot give"),
    ("run m.rf -- extra", 2, "unexpected argument 'extra'"),
    ("run m.rf --runtme host", 2, "did you mean `--runtime`?"),
    ("run m.rf -j 0", 2, "--jobs"),
    ("run -n 2 m.rf", 2, "params come after it"),
    ("run", 2, "error: missing argument 'TARGET'\n  hint: write `dataspace run [OPTIONS] TARGET"),
    ("rnu m.rf", 2, "did you mean `run`"),
    ("get m.rf", 2, "use `run`"),
    ("get a//b", 2, "is not a name"),
    ("get a@1x", 2, "is not a version"),
    ("bundle m.rf -o m.zip", 2, "ends in `.dsb`"),
    ("bundle m.rf:Main -o m.dsb", 2, "whole module"),
    ("publish a m.csv -n 1", 2, "no param or option -n"),
    ("run m.rf -o -", 2, "streams a file"),
    ("get no/such", 1, "nothing is published as `no/such`"),
    ("run n.rf", 1, "did you mean `m.rf`?"),
    ("run m.rf:main", 1, "did you mean `Main`?"),
    ("doc m.rf:Nope", 1, "the exports are Main"),
    ("run m.rf:Main/9", 1, "the choices are 0, 1, 2, 3"),
    ("run m.rf:Main/0 -o .", 1, "is a directory"),
    ("run m.rf:Main/0 -o new/", 1, "is a directory"),
    ("publish a /dev/null", 1, "pipe, socket or device"),
    ("publish a gs://bucket/key", 1, "not supported"),
])  # fmt: skip
def test_mistakes(cli, args, status, message):
    write({"m.rf": PARAMS})
    assert message in cli.fails(*args.split(), status=status)


def test_a_param_that_hides_an_option_says_so(cli):
    write({"m.rf": PARAMS})
    assert "-json sets the param `json`" in cli("run", "m.rf", "--json", "x").err


def test_a_tuple_is_selected_by_position_since_a_minor_may_relabel_it(cli):
    write({"m.rf": "val Main (train, test int) = (80, 20)"})
    assert "by position: `1`" in cli.fails("run", "m.rf:Main/test")


def test_doc_of_a_name(cli):
    write({"m.rf": '// About it.\n\nval Main = file("m.rf")'})
    cli.ok("publish", "m", "m.rf")
    assert cli.ok("doc", "m").startswith("m@1.0\n\nAbout it.\n\nDeclarations\n")
    described = json.loads(cli.ok("doc", "m", "--json"))
    assert (described["version"], described["data"]) == ("m@1.0", ["m.rf"])


def test_all_missing_params_are_named(cli):
    write({"m.rf": "param b, a int\nparam c bool\nval Main = 1"})
    assert "needs a value for `a`, `c`" in cli.fails("run", "m.rf", "-b", "1", status=2)


def test_help_after_the_target_lists_its_params(cli):
    write({"m.rf": '// Who.\nparam who string\nparam on bool\nparam (n = 2; s = ""; m = n)\n'})
    assert cli.ok("run", "m.rf", "-help").splitlines() == [
        "Usage:",
        "  -m value",
        "  -n value",
        "    (default 2)",
        "  -on",
        "  -s value",
        "  -who value",
        "    Who. (required)",
    ]


def test_doc_layout(cli):
    source = (
        f"// Who.\nparam who string\nparam n = 1 + 1\n// {'word ' * 20}\nval A = n\ntype T [int]"
    )
    write({"m.rf": source})
    assert cli.ok("doc", "m.rf").split("\n") == [
        *("Parameters", "", "val who string (required)", "    Who.", "val n int = 1 + 1", ""),
        *("Declarations", "", "type T [int]", ""),
        *("val A int", "   " + " word" * 15, "   " + " word" * 5, ""),
    ]


def test_warnings_come_from_check_and_bundle_alone(cli):
    write({"m.rf": 'val Main = make("./lib.rf").A', "lib.rf": "val spare = 1\nval A = 2"})
    warning = "lib.rf:1:5: warning: spare declared and not used"
    commands = ("check", "check -w", "bundle -o m.dsb", "run", "doc")
    outcomes = [cli(*command.split(), "m.rf") for command in commands]
    assert [(o.status, warning in o.err) for o in outcomes] == [
        (0, True), (1, True), (0, True), (0, False), (0, False),
    ]  # fmt: skip


def test_check_reports_every_file_and_makes_no_store(cli, home):
    write({"a.rf": "val A = b", "b.rf": "val B = 1", "c.rf": "val C = ("})
    error = cli.fails("check", "a.rf", "b.rf", "c.rf")
    assert [line[:6] for line in error.splitlines() if "error" in line] == ["a.rf:1", "c.rf:1"]
    assert not home.exists()


VALUES = """
val new = make("$/files").Create
val Main = {
    text: "no newline",
    numbers: [7, 8],
    keyed: ["a/b": new("1"), "c": new("2")],
    pair: (make("$/dirs").Make(["x/y": new("3")]), #Some(1.0 / 0.0)),
    ints: [2: true],
}
val Lazy = ["good": 1, "bad": [0][delay(1)]]
val Escaping = ["../up": 1]
val Clashing = ["a": new(""), "a/b": new("")]
"""


def test_a_collection_is_written_as_a_tree(cli):
    write({"m.rf": VALUES, "out/text": "old", "out/mine": "kept"})
    assert cli.ok("run", "m.rf", "-o", "out") == ""
    assert read_tree("out") == {
        "mine": "kept",
        "text": "no newline",
        "numbers/0": "7\n",
        "numbers/1": "8\n",
        "keyed/a/b": "1",
        "keyed/c": "2",
        "pair/0/x/y": "3",
        "pair/1": "#Some(+Inf)\n",
        "ints/2": "true\n",
    }


@pytest.mark.parametrize("member", ["Escaping", "Clashing"])
def test_keys_that_cannot_be_paths_write_nothing(cli, member):
    write({"m.rf": VALUES})
    assert "path" in cli.fails("run", f"m.rf:{member}", "-o", "out")
    assert os.listdir() == ["m.rf"]


@pytest.mark.parametrize(("selection", "printed"), [
    ("Main/numbers/1", "8"),
    ("Main/keyed/a/b", "6b86b273"),
    ("Main/pair/0/x", 'dir("y": 4e074085)'),
    ("Main/pair/0/x/y", "4e074085"),
    ("Main/ints/2", "true"),
    ("Lazy/good", "1"),
])  # fmt: skip
def test_selectors(cli, selection, printed):
    write({"m.rf": VALUES})
    assert cli.ok("run", f"m.rf:{selection}") == printed


def test_json(cli):
    write({"m.rf": VALUES})
    value = json.loads(cli.ok("run", "m.rf", "--json"))
    three = {
        "digest": "sha256:4e07408562bedb8b60ce05c1decfe3ad16b72230967de01f640b7e4729b49fce",
        "size": 1,
    }
    assert value["pair"] == [{"x/y": three}, {"tag": "Some", "value": "+Inf"}]
    assert (value["ints"], value["numbers"], value["text"]) == ([[2, True]], [7, 8], "no newline")


def test_output_follows_a_link_and_leaves_a_pipe_a_pipe(cli):
    write({"m.rf": 'val Main = "new"', "target": "old"})
    os.symlink("target", "link")
    cli.ok("run", "m.rf", "-o", "link")
    assert (os.path.islink("link"), Path("target").read_text()) == (True, "new")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        cli.ok("run", "m.rf", "-o", "pipe")
        assert (reader.read(), stat.S_ISFIFO(os.stat("pipe").st_mode)) == ("new", True)


def test_get_refuses_a_copy_that_run_performs(cli):
    files = 'make("$/files")'
    write({"m.rf": f'val Main = {files}.Copy({files}.Create("x"), "localfile://copied")'})
    cli.ok("publish", "m", "m.rf")
    assert "use `run`" in cli.fails("get", "m")
    assert not os.path.exists("copied")
    assert (cli.ok("run", "m"), Path("copied").read_text()) == ("()", "x")


def test_a_reader_that_stops_early_causes_no_message():
    write({"m.rf": "val Main = range(0, 200000)"})
    done = subprocess.run("dataspace run m.rf | head -c 2", shell=True, capture_output=True)
    assert (done.stdout, done.stderr) == (b"[0", b"")


def test_a_cached_fetch_imports_nothing_heavy(cli):
    write({"m.rf": 'val Main = exec(image := "host") (o file) {" echo hi > {{o}} "}'})
    cli.ok("publish", "m", "m.rf")
    cli.ok("get", "m")
    command = [sys.executable, "-X", "importtime", "-m", "dataspace", "get", "m", "-o", "-"]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.stdout, "click" in imported) == ("hi\n", True)
    assert imported.isdisjoint({"alembic", "docker", "networkx", "sqlalchemy", "subprocess"})


def test_fetching_plain_data_imports_neither_the_engine_nor_the_python_interface(cli):
    write({"rain": "12"})
    cli.ok("publish", "rain", "rain")
    command = [sys.executable, "-v", "-m", "dataspace", "get", "rain", "-o", "-"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, "import 'dataspace.stores'" in done.stderr) == ("12", True)
    assert "import 'dataspace_evaluator.engine.engine'" not in done.stderr
    assert "import 'dataspace.client'" not in done.stderr


@pytest.mark.parametrize("path", ["M.RF", "at 12:30/m.rf", "a@b/m.rf"])
def test_a_module_is_known_by_its_suffix(cli, path):
    write({path: 'val Main = ["x.rf": 1]'})
    assert cli.ok("run", f"{path}:Main/x.rf") == "1"
    cli.ok("publish", "m", path)
    assert cli.ok("get", "m:Main/x.rf") == "1"


def test_a_description_outlasts_an_update_that_has_none(cli):
    for text, message in (("1", ["-m", "Daily rainfall"]), ("2", []), ("3", [])):
        write({"rain": text})
        cli.ok("publish", "weather/rain", "rain", *message)
    assert "Daily rainfall" in cli.ok("search", "rainfall")


def test_a_near_miss_of_a_target_is_explained(cli):
    write({"m.rf": "val Total = 1"})
    cli.ok("publish", "weather/rain", "m.rf")
    assert "did you mean `weather/rain`?" in cli.fails("get", "rain")
    assert "name one, as in `weather/rain@1.0:Total`" in cli.fails("get", "weather/rain")
    assert "set DATASPACE_URL" in cli.fails("get", "http://127.0.0.1:1/names/a", status=2)
