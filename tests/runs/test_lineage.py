"""Lineage, reasons and labels, where several execs or samples give the same bytes."""

from hashlib import sha256

import pytest

from support import write
from support.engine import as_json
from support.store import sql

STEPS = """
func hits(reads file) = exec(image := "host") (o file) {" grep -c bad {{reads}} > {{o}} || true "}
func count(found file) = exec(image := "host") (o file) {" wc -l < {{found}} > {{o}} "}
func report(name string, n file) = exec(image := "host") (o file) {"
    echo {{name}} $(< {{n}}) > {{o}}
"}
func sample(name string) = report(name, count(hits(file(name + ".txt"))))
"""
COHORT = f"""{STEPS}
val found = [hits(f) | (_, f) <- dir("reads")]
val Main = exec(image := "host") (o file) {{" cat {{{{found}}}} > {{{{o}}}} "}}
"""


def lineage(cli, content):
    return cli.ok("lineage", f"sha256:{sha256(content.encode()).hexdigest()}")


def files_in(text):
    return sorted({name for name in "AB" if f"{name}.txt" in text})


@pytest.mark.parametrize("second", ["other", "same"])
@pytest.mark.parametrize("runs", [["[sample(n) | n <- names]"], ['sample("A")', 'sample("B")']])
def test_a_result_is_traced_to_its_own_sample(cli, runs, second):
    write({"A.txt": "same", "B.txt": second})
    for main in runs:
        write({"main.rf": f'{STEPS}val names = ["A", "B"]\nval Main = {main}'})
        cli.ok("run", "main.rf")
    assert [files_in(lineage(cli, f"{name} 1\n")) for name in "AB"] == [["A"], ["B"]]
    assert files_in(lineage(cli, "1\n")) == ["A", "B"]


def test_a_served_input_is_traced_to_the_version_that_served_it(cli):
    for name in "AB":
        write({f"{name}.txt": name, "m.rf": f'{STEPS}val Main = hits(file("{name}.txt"))'})
        cli.ok("publish", name.lower(), "m.rf", "--materialize")
    write({"user.rf": f'{STEPS}val Main = report("x", make("dataspace://b").Main)'})
    cli.ok("run", "user.rf")
    assert files_in(lineage(cli, "x 0\n")) == ["B"]


def test_a_dir_that_a_program_put_together_is_traced_to_its_parts(cli):
    both = 'make("$/dirs").Make(["made": hits(file("B.txt")), "given": file("note")])'
    last = f'exec(image := "host") (o file) {{" ls {{{{{both}}}}} > {{{{o}}}} "}}'
    source = f'{STEPS}val Other = hits(file("A.txt"))\nval Main = {last}'
    write({"A.txt": "a", "B.txt": "b", "note": "", "main.rf": source})
    cli.ok("run", "main.rf:Other")
    cli.ok("run", "main.rf")
    traced = lineage(cli, "given\nmade\n")
    assert (files_in(traced), "note (" in traced) == (["B"], True)


def test_with_only_attempts_every_possible_maker_is_shown_as_such(cli, home):
    write({"A.txt": "a", "B.txt": "b", "main.rf": STEPS + 'val Main = [sample("A"), sample("B")]'})
    cli.ok("run", "main.rf")
    sql(home, "DELETE FROM calls")
    assert lineage(cli, "B 1\n").count("perhaps main.hits") == 2


@pytest.mark.parametrize(
    ("change", "step", "gathered"),
    [
        ({"reads/a": "bad"}, "reads/a changed", "for reads/a changed"),
        ({"reads/b": "bad"}, "reads/b changed", "for reads/b changed"),
        ({"reads/aa": "new"}, "it is new", "for reads/aa was added to {{found}}"),
    ],
)
def test_why_names_the_sample_that_changed(cli, change, step, gathered):
    write({"main.rf": COHORT, "reads/a": "same", "reads/b": "same", "reads/c": "other"})
    cli.ok("run", "main.rf")
    write(change)
    cli.ok("run", "main.rf")
    reasons = [each["reasons"] for each in as_json(cli, "why")]
    assert reasons == [[step], [f"main.hits's output o {gathered}"]]


SIBLINGS = """
func f(a, b string) = exec(image := "host") (o file) {" echo {{a}} {{b}} | tee {{o}} "}
func g(x file, b string) = exec(image := "host") (o file) {" echo $(< {{x}}) {{b}} | tee {{o}} "}
func e(v string) = exec(image := "host", env := ["V": v]) (o file) {" echo $V | tee {{o}} "}
val long = "a-long-name-that-goes-on-for-a-while"
"""
PROGRAMS = {
    "nested": (
        '[f(a, b) | a <- ["A", "B"], b <- ["1", "2"]]',
        ["f (A, 1)", "f (A, 2)", "f (B, 1)", "f (B, 2)"],
    ),
    "fan-out": (
        '[g(f(a, "x"), b) | a <- ["A", "B"], b <- ["1", "2"]]',
        ["f (A)", "f (B)", "g (A, 1)", "g (A, 2)", "g (B, 1)", "g (B, 2)"],
    ),
    "in-turn": ('f("A", "x") ~> f("B", "x")', ["f (A)", "f (B)"]),
    "variables": ('[e("A"), e("B")]', ["e (A)", "e (B)"]),
    "long": ('[f(long + n + long, "x") | n <- ["1", "2", "3"]]', None),
    "chain": ('g(g(g(f("A", "x"), "y"), "y"), "y")', None),
    "one-declaration": (
        '(exec(image := "host") (o file) {" echo 1 | tee {{o}} "}, exec(image := "host") (o file) {" echo 2 | tee {{o}} "})',
        None,
    ),
}


@pytest.mark.parametrize(("main", "expected"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_printed_label_selects_its_exec_alone(cli, main, expected):
    write({"m.rf": f"{SIBLINGS}val Main = {main}"})
    cli.ok("run", "m.rf")
    rows = [row.split() for row in cli.ok("runs", 1).splitlines()[1:]]
    titles = {row[0]: "m." + " ".join(row).partition(" m.")[2] for row in rows}
    assert len(set(titles.values())) == len(titles) > 1
    if expected:
        assert sorted(titles.values()) == [f"m.{title}" for title in expected]
    for id, title in titles.items():
        assert cli.ok("logs", title) == cli.ok("logs", id)
        assert [each["id"] for each in as_json(cli, "why", title)] == [id]
    cli.ok("shell", title, "-c", "true")
    assert cli("forget", title).err == f"forgot {title}\n"
    cli.ok("run", "m.rf")
    assert [each["id"] for each in as_json(cli, "why")] == [id]


@pytest.mark.parametrize("second", ["other", "same"])
def test_text_that_the_program_read_is_traced_to_its_own_sample(cli, second):
    write({"A.txt": "same", "B.txt": second, "main.rf": STEPS + """
val files = make("$/files")
func quote(text string) = exec(image := "host") (o file) {" echo found {{text}} > {{o}} "}
val Main = [report(n, quote(files.Read(hits(file(n + ".txt"))))) | n <- ["A", "B"]]
"""})  # fmt: skip
    cli.ok("run", "main.rf")
    for name in "AB":
        shown = lineage(cli, f"{name} found 0\n")
        assert (files_in(shown), shown.count("text from main.hits")) == ([name], 1)
