"""Typing rules that the conformance cases leave out, and those that depart from Reflow."""

import pytest

EXEC = 'exec(image := "i"{}) {} {{" {} "}}'


def exec_of(args="", outputs="(out file)", script=""):
    return "Main := " + EXEC.format(args, outputs, script)


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("Main := [{a: 1, b: 2.0, c: 3}, {b: 1.0, a: 2}]", "[{b float, a int}]"),
        ("val p (lo, hi int) = (1, 2)\nMain := ([p], [p, p])", "([(lo, hi int)], [(int, int)])"),
        ("val n (count int) = 1\nMain := [n, 2]", "[(count int)]"),
        ("Main := [func(a int) => #A, func(b int) => #B]", "[func(a int) #A | #B]"),
        ("Main := ([:], [[:], [1: []]])", "([top:bottom], [[int:[bottom]]])"),
        ('Main := if true { panic("m") } else { 1 }', "int"),
        ("Main := func(n int) func(int) int => n", "func(int) int"),
        ("Main := func(n int) int => n", "func(n int) int"),
        ("Main := 1\nMain := true", "bool"),
        ("type K string\nval Main [K:int] = [:]", "[string:int]"),
        ("type N int\nval Main (n N) = 1", "(n int)"),
        ("Main := (range(0, 1) == [], #On == #Off)", "(bool, bool)"),
        ('Main := len("a", 1, 2)', "int"),
        ("Main := fold(func(a {n int}, x int) => {n: x, m: 1}, [1], {n: 0})", "{n, m int}"),
        ("type Out (bam file, logs dir)\n" + exec_of(outputs="Out"), "(bam file, logs dir)"),
        (exec_of(', image := delay("j"), cpu := 0.1, env := [:]'), "(out file)"),
        (exec_of(script='{{true}} {{ ["a"] }}'), "(out file)"),
        ("@requires(cpu := delay(1))\nMain := 1", "int"),
    ],
)
def test_type_of_main(language, text, type):
    assert str(language.type(text)) == type


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("param a int\nparam a int", "declared twice"),
        ("param a T\ntype T int", "no type `T`"),
        ("Main := {a: 1, a: 2}", "appears twice"),
        ("type T #A | #A", "appears twice"),
        ("val (a) = 1", "no tuple of one"),
        ("Main := [:] == [:]", "cannot be compared"),
        ("Main := [{a: 1}] == [{a: 1, b: 2}]", "cannot compare"),
        ('Main := if panic("m") { 1 } else { 2 }', "must be bool, not bottom"),
        ("Main := flatten([])", "must be list, not bottom"),
        ("Main := map([(1.0, 1)])", "must be int or string"),
        ("Main := zip([1])", "takes 2 arguments"),
        ("Main := reduce(func(a, b int) => a, [1], 0)", "takes 2 arguments"),
        ('Main := len("a", x)', "`x` is not defined"),
        ('f := make("$/filesets").Dir(dir("d"))\nMain := [f, f]', "no type in common"),
        (f"func F({', '.join(f'p{i}' for i in range(129))} int) = 1", "at most 128"),
        (exec_of(outputs="(a file, a dir)"), "appears twice"),
        (exec_of(", val (cpu, mem) = (1, 2)"), "cannot be patterns"),
        (exec_of(", cpufeatures := []"), "cannot be `[]`"),
        (exec_of(", cpu := 1, mem := cpu"), "`cpu` is not defined"),
        (exec_of(script="{{ [] }}"), "cannot be written into a script"),
        (exec_of(script="{{ [1] }}"), "cannot be written into a script"),
        ("func F(r {a #X | #Y}) = switch r { case {a: #X, a: _}: 1 }", "no case for `{a: #Y}`"),
        ("func F(r {a #X | #Y}) = switch r { case {a: #X, a: #Y}: 1 }", "matched twice"),
    ],
)
def test_static_errors(language, text, cause):
    [error] = language.rejects(text)
    assert cause in error.cause
