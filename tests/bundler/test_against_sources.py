"""A bundle gives what its sources give, whatever params a caller passes. Programs are random."""

import random
import re
from itertools import count

import pytest

import dataspace
from dataspace import Variant
from support import write

FILES = 60
HEADER = """
param n = 1
param b = false
param ns = [1]
param v #A | #B(int) = #A
type Choice #A | #B(int)
val strings = make("$/strings")
val made = exec(image := "host") (o file) {" echo > {{o}} "}
val s = "f0"
val big = len(made) > n
"""
# By type. `<type>` is an expression of that type, and `<path>` names a file not yet named.
LEAVES = {
    "int": ["0", "2", "n", "delay(n)", "len(made)", "len(file(<path>))"],
    "bool": [
        "b",
        "false",
        "(n > 1)",
        "!b",
        "(n == 2)",
        "(2 >= n)",
        "big",
        "(b && len(made) > 0)",
        "(!b || len(made) > 1)",
    ],
    "string": ["<path>", "s"],
    "file": ["file(<path>)"],
    "[int]": ["[0, 2]", "ns"],
    "[string]": ["[<path>, <path>]"],
    "[file]": ["[file(<path>)]"],
    "{f file}": ["({f: file(<path>)})"],
    "Choice": ["v", "#A", "#B(1)"],
}
FORMS = {
    "int": ["len(<file>)", "len(<[file]>)", "(<int> + <int>)", "(10 / <int>)"],
    "bool": [
        "(<int> > <int>)",
        "(<bool> && <bool>)",
        "(<bool> || <bool>)",
        "(<[file]> == <[file]>)",
    ],
    "string": [
        '((if <bool> { "f1" } else { "f2" }) + ["0", "1"][<int> % 2])',
        'strings.Join([<string>], "")',
        "(<[string]> + [<path>])[0]",
    ],
    "file": [
        "file(<string>)",
        "<{f file}>.f",
        "<[file]>[0]",
        '["k": <file>, <string>: <file>]["k"]',
    ],
    "[int]": ["[<int> | n <- <[int]>, if <bool>]", "range(0, <int> % 3)", "[<int>, ...<[int]>]"],
    "[string]": ["[s | s <- <[string]>, if <bool>]", "[<string> | n <- <[int]>]"],
    "[file]": [
        "[file(s) | s <- <[string]>]",
        "[<file> | n <- <[int]>, if <bool>, s <- <[string]>]",
        "flatten([<[file]>, <[file]>])",
    ],
    "{f file}": ["(func(r {f file}) => r)({f: <file>, hidden: <file>})"],
    "Choice": ["#B(<int>)"],
}
FORMS_OF_ANY_TYPE = [
    "(if <bool> { <T> } else { <T> })",
    '(if <bool> { panic("no") } else { <T> })',
    "(func(n int, s string) => <T>)(<int>, <string>)",
    "({ val c Choice = <Choice>; switch c { case #A: <T> case #B(n): <T> } })",
    "(switch <[file]> { case [f]: len(f) ~> <T> case _: <T> })",
    "delay(<T>)",
    "(<[file]> ~> <T>)",
    "[<T>, <T>][<int> % 2]",
    "fold(func(t TYPE, n int) TYPE => <T>, <[int]>, <T>)",
]


def program(rng):
    paths = count(1)

    def expression(type, depth):
        if type == "path":
            return f'"f{next(paths) % FILES}"'
        forms = rng.choice([FORMS[type], FORMS_OF_ANY_TYPE]) if depth > 0 else LEAVES[type]
        form = rng.choice(forms).replace("<T>", f"<{type}>").replace("TYPE", type)
        return re.sub(r"<([^-<>][^<>]*)>", lambda hole: expression(hole[1], depth - 1), form)

    return f"{HEADER}val Main = {expression(rng.choice(['int', 'file', '[file]']), 3)}"


def outcome(evaluate, target, params):
    try:
        return evaluate(target, **params)
    except dataspace.RunError:
        return "fails"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_bundle_with_no_open_input_agrees_with_its_source(cli, seed):
    write({f"f{number}": "x" * number for number in range(FILES)})
    rng, compared = random.Random(seed), 0
    for _ in range(50):
        write({"m.rf": (source := program(rng))})
        published = cli("publish", "m", "m.rf", "--breaking")
        assert "error" not in published.err or outcome(dataspace.run, "m.rf", {}) == "fails"
        if published.status or "open input" in published.err:
            continue
        for _ in range(6):
            params = {
                "n": rng.randrange(4),
                "b": rng.random() < 0.5,
                "ns": rng.choices(range(4), k=rng.randrange(3)),
                "v": rng.choice([Variant("A"), Variant("B", 2)]),
            }
            expected = outcome(dataspace.run, "m.rf", params)
            assert outcome(dataspace.get, "m", params) == expected, (source, params)
            compared += expected != "fails"
    assert compared > 100
