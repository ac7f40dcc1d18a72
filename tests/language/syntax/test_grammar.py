"""What the lexer and parser accept, beyond the conformance cases."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataspace_evaluator.core.errors import CheckError
from dataspace_evaluator.language.eval.printing import show_scalar

EXEC = 'Main := exec(image := "i") (out file) '


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("\ufeffMain := [\r\n  1,\r\n]\r\n", "[1]"),
        ("Main := (4., .25, 6e2, 1E-2, 017)", "(4, 0.25, 600, 0.01, 17)"),
        ("Main := `a\r\nb\rc`", r'"a\nbc"'),
        (r'Main := "\377\xfe\u00e9\U0001F9EC"', r'"\xff\xfeé🧬"'),
        ("Main := 1 // \0 \udcff", "1"),
        ("Main := 1 /* never closed", "1"),
        ("// a\x0cb\rc\u2028d\n\nMain := 1", "1"),
        ("Main := {a: 1}..a", "1"),
        ('keyspace "k" param n = 1;;; Main := n', "1"),
        ("Main := [, 1]", "[1]"),
        ("Main := [0, ...[1] ...[2],]", "[0, 1, 2]"),
        ("Main := 1 + if true { 1 } else { 2 } * 3", "4"),
        ("Main := -2 * -3 < 7 == !false || false ~> 5", "5"),
        ("Main := if true { {n: 1} } else { {n: 2} }", "{n: 1}"),
        ("func f(a, b int,) {n int,} = {n: a + b,}\nval {n,} = f(1, 2,)\nMain := n", "3"),
        ("val ([a,], b,) ([int], int,) = ([1], 2,)\nMain := a + b", "3"),
        ("@requires(cpu := 1,)\nMain := 1", "1"),
        ("Main := switch range(0, 0) { case []: 0; case [_, ...]: 1 }", "0"),
    ],
)
def test_accepted(language, text, printed):
    assert language.prints(text) == printed


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("Main := 6e", 9, "`6e` is not a number"),
        ("Main := 4.x", 11, "found `x`"),
        ("Main := 1 ^ 2", 11, "unexpected character `^`"),
        ("Main :=\xa01", 8, "U+00A0 (no-break space)"),
        (r'Main := "\400"', 9, "not a valid escape"),
        (r'Main := "\ud800"', 9, "not a valid escape"),
        (r'Main := "\U00110000"', 9, "not a valid escape"),
        (r'Main := "\é"', 9, r"`\é` is not a valid escape"),
        ('Main := "a\nb"', 9, "not closed"),
        ("Main := 1".encode("utf-16").decode(errors="surrogateescape"), 1, "not UTF-8"),
        ("Main := {type: 1}", 10, "expected a name"),
        ("Main := { type T int; 1 }", 11, "expected a declaration"),
        ("type T (a int, string)", 16, "either every member or none"),
        ("param a, b = 1", 10, "cannot share a default"),
        (EXEC + '{""}', 39, 'no closing `"}`'),
        (EXEC + '{" {{}} "}', 44, "expected an expression"),
        (EXEC + '{" {{{out}}} "}', 48, "found `}}`"),
        (EXEC + '{" {{out "}', 42, "no closing `}}`"),
        (EXEC + '{" {{"x"}} "}', 42, "no closing `}}`"),
    ],
)
def test_rejected(language, text, column, cause):
    [error] = language.rejects(text)
    assert cause in error.cause
    assert error.span.column == column


@pytest.mark.parametrize(
    ("script", "parts"),
    [
        ("${V:-{{out}}}", [b"${V:-", "out", b"}"]),
        ("a}} {{out}} }}", [b"a}} ", "out", b" }}"]),
        ('{{ "{{" }}', [b"", '"{{"', b""]),
        ("{{ 1\n+ 2 }}", [b"", "1\n+ 2", b""]),
        ("a\r\nb", [b"a\nb"]),
    ],
)
def test_how_a_script_is_split(language, script, parts):
    [main] = language.check(f'{EXEC}{{"{script}"}}').syntax.declarations
    assert [p if isinstance(p, bytes) else p.span.text for p in main.value.template] == parts


@pytest.mark.parametrize(
    ("text", "doc"),
    [
        ("//  One. \n/* Two. */\nMain := 1", "One.\nTwo."),
        ("// Gone.\n\n// One.\n//\n// Two.\nval Main = 1", "One.\n\nTwo."),
        ("// Gone.\n\nMain := 1", ""),
        ("/* Here. */ func Main(n int) = n", "Here."),
        ("// Above.\n@requires(cpu := 1)\n// Below.\nMain := 1", "Above."),
        ("A := 1 // Of A.\n// Of Main.\nMain := 1", "Of Main."),
        ("// Both.\nval (A, Main) = (1, 2)", "Both."),
    ],
)
def test_doc_comments(language, text, doc):
    assert language.check(text).interface.value_docs["Main"] == doc


def test_docs_of_a_module_its_params_and_its_aliases(language):
    interface = language.check(
        "// The module.\n\n// Shared.\nparam a, /* Own. */ b, c int\n"
        "param (\n  // Of d.\n  d = 1 // Trailing.\n  e int\n)\n// Of T.\ntype T int"
    ).interface
    docs = [param.doc for param in interface.params.values()]
    assert docs == ["Shared.", "Own.", "Shared.", "Of d.", ""]
    assert (interface.doc, interface.alias_docs) == ("The module.", {"T": "Of T."})


@given(st.binary() | st.text().map(str.encode))
def test_a_printed_string_parses_back(language, data):
    assert language.evaluate(f"Main := {show_scalar(data)}")[0] == data


SEED = """// A module.

param (
    // Doc.
    n, k int
    name = "a\\n"
)
val s = make("$/strings")
type Row {id string, pair (a, b [int:float]), tag #A | #B(func(int) bool)}
@requires(cpu := 1.5)
func f(row Row, xs [file]) (out file) = exec(image := name) (out file) {" cat {{xs}} > {{out}} "}
Main := {
    val (a, [b, ...c], {d}) = (1, [2, ...range(n, k)], {d: ["k": 1, ...[:]]})
    e := [s.FromInt(x) | x <- c, if !(x == -d["k"])] /* note */
    switch (#B(e), a) {
    case (#B([]), _): if a < b { 1 } else { 2 }
    case _: fold(func(t int, y string) => t + len(y), e, 0)
    }
}
"""
PIECES = re.findall(r'\w+|\s+|:=|=>|<-|\.\.\.|\{"|"\}|\{\{|\}\}|.', SEED)
EDITS = st.tuples(
    st.integers(0, len(PIECES) - 1),
    st.integers(0, 3),
    st.sampled_from(sorted(set(PIECES))) | st.text(max_size=2),
)


def test_the_seed_of_the_mutants_checks(language):
    assert str(language.type(SEED)) == "int"


@settings(max_examples=500)
@given(st.lists(EDITS, min_size=1, max_size=3))
def test_a_mutant_checks_or_is_refused_with_a_position(language, edits):
    pieces = list(PIECES)
    for start, length, inserted in edits:
        pieces[start : start + length] = [inserted]
    try:
        diagnostics = language.check("".join(pieces)).warnings
    except CheckError as error:
        diagnostics = error.diagnostics
    assert all(re.match(r"m\.rf:\d+:\d+: ", str(diagnostic)) for diagnostic in diagnostics)
