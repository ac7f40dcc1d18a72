import pytest

from dataspace_evaluator.core.diagnostics import did_you_mean
from support import write


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        (
            "reads := 1\nMain := {\n\tn := raeds\n\tn\n}",
            "m.rf:3:7: error: `raeds` is not defined\n"
            "  3 |     n := raeds\n"
            "    |          ^^^^^\n"
            "  hint: did you mean `reads`?",
        ),
        (
            'Main := ("é\x1b", 1 + 1.5)',
            "m.rf:1:16: error: `+` does not apply to int and float\n"
            '  1 | Main := ("é\ufffd", 1 + 1.5)\n'
            "    |                ^^^^^^^\n"
            "  hint: nothing converts by itself; see `float`, `int` and `strings.FromInt`",
        ),
        (
            "Main := [\n  1\n]",
            "m.rf:2:4: error: expected `,` or `]`, found the end of the line\n"
            "  2 |   1\n"
            "    |    ^\n"
            "  hint: end the line with a comma, or close it with `]`",
        ),
    ],
)
def test_rendering(language, text, rendered):
    assert "\n".join(map(str, language.rejects(text))) == rendered


@pytest.mark.parametrize(
    ("text", "marked", "remedy"),
    [
        ("Main := 2GiB", "2GiB", "`2 * GiB`"),
        ("Main := 1_000", "1_000", "no `_`"),
        ("Main := n<-1", "<-", "`< -`"),
        ("Main := True", "True", "`true`"),
        ("Main := 'a'", "'", "double quotes"),
        ("Main := [x for x in xs]", "for", "x <- xs"),
        ("Main := switch 1 { default: 1 }", "default", "`case _:`"),
        ("Main := { x := 1 }", "}", "ends with its value"),
        ("Main := 1\n+ 2", "+", "end the line before with the operator"),
        ('Main := if true {"y"} else { "n" }', '{"y"}', '`{ "`'),
        ("import strings", "import", "make("),
        ("func f(x: int) = x", ":", "`x int`"),
        ("func f(x int) int { x }", "{", "= body"),
        ("func f(n int) int = f(n)", "f", "only after its declaration"),
        ('Main := strings.Join([], "")', "strings", 'make("$/strings")'),
        ('Main := make("$/string")', '"$/string"', "`$/strings`"),
        ('Main := make("$/path").base', "base", "`Base`"),
        ('val {Base} = make("$/path")', "{Base}", "`m.Name`"),
        ("Main := (1, 2)[0]", "(1, 2)[0]", "val (a, b)"),
        ("val x strng = 1", "strng", "`string`"),
        ("val x #Single | #Paired = #Pared", "#Pared", "`#Paired`"),
        ("val x [{id string}] = [{id: 1}]", "[{id: 1}]", "`[].id` is int, and must be string"),
        ('val x file = "a.txt"', '"a.txt"', "`file(...)`"),
        ('Main := exec(image := "i", memory := 1) (o file) {" "}', "memory", "`mem`"),
        ('Main := exec(image := "i") (out file) {" {{otu}} "}', "otu", "`out`"),
        ("""Main := exec(image := "i") (o file) {" awk '{print "a"}' "}""", '"}', '`" }`'),
    ],
)
def test_what_is_marked_and_what_is_advised(language, text, marked, remedy):
    [error] = language.rejects(text)
    assert error.span.text == marked
    assert remedy in error.remedy


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("a := (1\nb := 2\nc := ]\nd := 4", [1, 3]),
        ("a := x\nb := a + 1\nc := b.f\nd := y", [1, 4]),
        ("param p T\ntype U V\nfunc f(u U) = p\nMain := f(1 + true)", [1, 2]),
        ("x := y\n" * 100, list(range(1, 21))),
    ],
)
def test_several_errors_in_a_pass_and_none_that_follow_from_others(language, text, lines):
    assert [error.span.line for error in language.rejects(text)] == lines


def test_a_huge_line_and_type_make_a_short_message(language):
    [error] = language.rejects(f"Main := ({'1, ' * 5000}) + 1")
    assert len(str(error)) < 1400


def test_the_nearest_of_very_many_names():
    names = [f"run/sample_{number}_R1.fastq" for number in range(20_000)]
    assert did_you_mean("run/sample_777_R2.fastq", names) == f"did you mean `{names[777]}`?"


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        ("a := 1\nMain := { b := 1; C := { d := 1; 2 }; 3 }\ne := 1", ["d", "b", "C", "a", "e"]),
        ("Main := [switch y { case (a, b): b } | (x, y) <- [(1, (2, 3))]]", ["a", "x"]),
        ("param p = 1\ntype t int\nfunc F(n int) = 1", []),
        ("a := 1\nb := 1\nA := a\na := 2", ["b", "a"]),
        ('out := 1\nMain := exec(image := "i") (out file) {" {{out}} "}', ["out"]),
        ('image := "i"\nMain := exec(image) (out file) {" "}', []),
    ],
)
def test_warnings_and_their_order(language, text, unused):
    causes = [warning.cause for warning in language.check(text).warnings]
    assert causes == [f"{name} declared and not used" for name in unused]


def test_check_prints_warnings_and_run_does_not(cli):
    write({"m.rf": "a := 1\nMain := 2"})
    checked = cli("check", "m.rf")
    assert checked.status == 0
    assert checked.err.startswith("m.rf:1:1: warning: a declared and not used\n")
    assert cli("check", "-w", "m.rf").status == 1
    assert cli("run", "m.rf").err == ""
