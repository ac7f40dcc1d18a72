"""Large programs work, and those past a limit are refused. A lapse here shows as a hang."""

import pytest

from dataspace_evaluator.core.errors import RunError


def repeated(template, count, separator=""):
    return separator.join(template.format(i=i, next=i + 1) for i in range(count))


def doubled(times):
    return "t0 := (1, 1)\n" + repeated("t{next} := (t{i}, t{i})\n", times)


LARGE = {
    "list": (f"Main := len([{'1,' * 30_000}])", "30000"),
    "chain": ("Main := delay(0)" + " + 1" * 10_000, "10000"),
    "declarations": (f"x0 := 0\n{repeated('x{next} := x{i}; ', 10_000)}Main := x10000", "0"),
    "fold": ("Main := fold(func(n, i int) => delay(n + 1), range(0, 50000), 0)", "50000"),
    "shared-type": (f"{doubled(14)}func f(n int) = [{'t14, ' * 2000}] == []\nMain := 1", "1"),
    "switch": (
        f"val t {repeated('#T{i}', 5000, '|')} = delay(#T4999)\n"
        f"Main := switch t {{ {repeated('case #T{i}: {i};', 5000)} }}",
        "4999",
    ),
    "pattern": (
        f"Main := switch range(0, 30000) {{ case [{'a,' * 30_000}]: a; case _: 0 }}",
        "29999",
    ),
    "rest": (
        "xs := range(0, 30000)\nMain := len([switch xs { case [a, ...]: a; case _: 0 } | _ <- xs])",
        "30000",
    ),
    "int": (f"Main := {'9' * 5000} + 1", "1" + "0" * 5000),
}
NESTINGS = [
    ("Main := {}", "({})", "1"),
    ("Main := {}", "[{}]", "delay(1)"),
    ("Main := {}", "-{}", "1"),
    ("Main := {}", "{{a: {}}}", "1"),
    ("Main := {}", "#A({})", "1"),
    ("Main := {}", "{{ a := {}; a }}", "1"),
    ("Main := {}", "func(a int) => {}", "1"),
    ("Main := {}", "if false {{ 0 }} else {}", "{ 1 }"),
    ("Main := {}", "switch 1 {{ case _: {} }}", "1"),
    ("Main := {}", "true || true && 1 == 1 + 1 * len([{}])", "true"),
    ("Main := [1 | {}]", "_ <- [1], {}", "if true"),
    ("val Main {} = []", "[{}]", "int"),
]


def nested(outer, wrapper, inner, depth):
    before, after = wrapper.format("\0").split("\0")
    return outer.format(before * depth + inner + after * depth)


@pytest.mark.slow
@pytest.mark.parametrize(("text", "printed"), LARGE.values(), ids=LARGE)
def test_large_programs(language, text, printed):
    assert language.prints(text) == printed


@pytest.mark.parametrize("nesting", NESTINGS, ids=lambda nesting: nesting[1])
def test_nesting_is_limited_for_every_construct(language, nesting):
    assert language.prints(nested(*nesting, 90))
    [error] = language.rejects(nested(*nesting, 400))
    assert "nested more than 300 levels" in error.cause


@pytest.mark.parametrize(
    "text",
    [
        doubled(60),
        f"{doubled(14)}Main := ({'t14, ' * 2000}) + 1",
        nested("func F(x {}) = 1", "{{a, b {}}}", "int", 60),
        nested("param x {}", "(a, b {})", "int", 60),
        "t0 := 1\n" + repeated("t{next} := [t{i}]\n", 400),
    ],
    ids=["values", "unnamed", "fields", "slots", "depth"],
)
def test_a_type_that_keeps_growing_is_refused(language, text):
    assert language.rejects(text)[0].cause == "the type of this is too large"


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 << (1 << 100)", "at most 1,048,576 bits"),
        ("fold(func(n, i int) => n * n, range(0, 99), 1 << 999)", "at most 1,048,576 bits"),
        ("range(0, 1 << 100)", "limit of 20,000,000"),
    ],
)
def test_a_value_past_its_limit_is_refused(language, expression, cause):
    assert cause in language.fails(f"Main := {expression}").cause


def test_a_literal_past_the_limit_is_refused(language):
    assert "at most 1,048,576 bits" in language.rejects(f"Main := {'9' * 400_000}")[0].cause


def test_composed_closures(language):
    text = (
        "func then(f func(int) int, i int) = func(x int) => f(x) + 1\n"
        "Main := fold(then, range(0, {}), func(x int) => x)(0)"
    )
    assert language.prints(text.format(2000)) == "2000"
    with pytest.raises(RunError, match="too deeply"):
        language.prints(text.format(30_000))
