"""Evaluation that the conformance cases leave out, or where Reflow is wrong."""

from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataspace_evaluator.language.eval import expressions

NEVER = 'panic(delay("needed"))'


@pytest.mark.parametrize(
    ("expression", "printed"),
    [
        ("(delay(9) - 4, 4 - delay(9))", "(5, -5)"),
        ("(1 << -3, 16 >> -3, -1 >> (1 << 80))", "(8, 2, -1)"),
        ("(1.0 / 0.0, 1.0 / -0.0, 1e400, 0.1 + 0.2 == 0.3)", "(+Inf, -Inf, +Inf, false)"),
        ("(int(1e19), int(float(-1 << 200)) == -1 << 200)", "(10000000000000000000, true)"),
        ("(float(1 << 64), float(-1 << 2000))", "(1.844674407e+19, -Inf)"),
        ("([2.0] == [float(2)], [2.0: 1][float(2)], [0.0: 1][-0.0])", "(true, 1, 1)"),
        ("[1: 1, 1: 2]", "[1: 2]"),
        ('(["y": 1, "w": 2], [true: 1, false: 2])', '(["w": 2, "y": 1], [false: 2, true: 1])'),
        ("[k | (k, _) <- [3: 0, -1: 0, 10: 0]]", "[-1, 3, 10]"),
        (r'"\x7f\u00a0\u200b\U000e0001 é"', r'"\x7f\u00a0\u200b\U000e0001 é"'),
        ("(#Pair((4, 5)), func(n int) => n)", "(#Pair((4, 5)), func(n int) int)"),
        ("{ val (a, a) = (1, 2); a }", "2"),
        ('len("a", panic("ignored"))', "1"),
        ("{ len := func(n int) => n; len(3) }", "3"),
        ("{ val r {a int} = {a: 1, b: 2}; r == {a: 1} }", "true"),
        ("switch [#B] { case [#B, _, ...]: 1; case [_]: 2; case _: 3 }", "2"),
        (f"(len([{NEVER}]), len([1: {NEVER}]), len([{NEVER} | _ <- [1]]))", "(1, 1, 1)"),
        (f"(len(zip([{NEVER}], [1])), len(flatten([[{NEVER}]])))", "(1, 1)"),
        (f"([1, {NEVER}] == [1], [1: {NEVER}] == [2: 1])", "(false, false)"),
        (f"(delay(false) && [{NEVER}, true][0], len(map([(1, {NEVER})])))", "(false, 1)"),
        (f"switch ([1], [{NEVER}, #A][0]) {{ case ([], #A): 1; case _: 2 }}", "2"),
        ('{ f := delay(func(n int) => n); unused := f(panic("early")); 1 }', "1"),
        ('{ unused := [delay(1): panic("early")]; 1 }', "1"),
    ],
)
def test_value(language, expression, printed):
    assert language.prints(f"Main := {expression}") == printed


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / 0", "division by zero"),
        ("1 % delay(0)", "division by zero"),
        ("0.0 / 0.0", "not a number"),
        ("1e400 - 1e400", "not a number"),
        ("0.0 * 1e400", "not a number"),
        ("1e400 / 1e400", "not a number"),
        ("int(-1.0 / 0.0)", "an infinity cannot be an int"),
        ("[1][1 << 64]", "index 18446744073709551616 is out of range"),
        ("fold(func(a {n int}, x int) => {n: x, m: 1}, range(0, 0), {n: 0})", "the list is empty"),
        ("reduce(func(a, b int) => a, [])", "not empty"),
        ('error(7, "no")', "module error code 7: no"),
        (f"{{ @requires(cpu := 1) r := (1, {NEVER}); val (a, _) = r; a }}", "panic: needed"),
    ],
)
def test_run_errors(language, expression, cause):
    error = language.fails(f"Main := {expression}")
    assert cause in error.cause
    assert error.span


def test_trace_names_its_place_and_writes_only_when_needed(language, capsys):
    language.evaluate(
        "func f(n int) = { inner := trace([n]); inner }\n"
        "unused := trace(delay(0))\nMain := { counts := f(delay(1)); trace(2) ~> counts }"
    )
    assert capsys.readouterr().out == "m.rf:3:34(m.Main): 2\nm.rf:1:28(m.f.inner): [1]\n"


# For each type, ways to make it. A capital in angle brackets is an expression of that type, and
# `n` is an int in scope.
FORMS = {
    "I": [
        "n", "1", "-7", "(<I> - <I>)", "(<I> * <I>)", "len(<L>)", "len(<M>)", "<R>.a", "<F>(<I>)",
        "(<L> + [<I>])[0]", "(<M> + [0: <I>])[0]", "(<R> ~> <I>)", "{ val (n, _) = <P>; <I> }",
        "if <B> { <I> } else { <I> }", "fold(func(t, n int) => t - <I>, <L>, <I>)",
        "reduce(func(t, n int) => t + <I>, [<I>, ...<L>])",
        "switch (<V>, <L>) { case (#A(n), [_, ...]): <I>; case (_, [n]): <I>; case _: <I> }",
    ],
    "B": [
        "true", "false", "(<I> < <I>)", "(<B> && <B>)", "(<B> || !<B>)", "(<L> == <L>)",
        "(<M> != <M>)", "(<R> == <R>)", "(<V> == <V>)",
    ],
    "L": [
        "[n]", "range(0, 0)", "[<I>, <I>]", "flatten([<L>, <L>])", "[<I> | n <- <L>, if <B>]",
        "[k + n | (k, n) <- <M>]", "{ val (_, b) = unzip([<P>, <P>]); b }", "<R>.b",
    ],
    "M": ["[1: n]", "[<I>: <I>, <I>: <I>, ...<M>]", "map([<P>, ...list(<M>)])"],
    "P": ["(n, 2)", "(<I>, <I>)", "zip([<I>], [<I>])[0]"],
    "R": ["{a: n, b: [2]}", "{a: <I>, b: <L>}"],
    "V": ["[#B, #A(0)][0]", "if <B> { #A(<I>) } else { #B }"],
    "F": ["(func(x int) => x + n)", "(func(n int) => <I>)"],
}  # fmt: skip


def expression_of(kind, random, depth):
    """The same expression twice, the second time with some parts delayed."""
    plain = delayed = random.choice([f for f in FORMS[kind] if ("<" in f) == (depth > 0)])
    for hole in FORMS:
        for _ in range(plain.count(f"<{hole}>")):
            inner = expression_of(hole, random, depth - random.randint(1, 2))
            plain = plain.replace(f"<{hole}>", inner[0], 1)
            delayed = delayed.replace(f"<{hole}>", inner[1], 1)
    return plain, f"delay({delayed})" if random.random() < 0.3 else delayed


@settings(max_examples=200)
@given(st.sampled_from("IBLMPRV"), st.randoms(use_true_random=True))
def test_delaying_parts_never_changes_the_value(language, kind, random):
    plain, delayed = (f"n := 3\nMain := {text}" for text in expression_of(kind, random, 4))
    assert language.prints(delayed) == language.prints(plain)


def test_a_list_that_each_step_of_a_loop_waits_for_is_gone_through_once(language, monkeypatch):
    monkeypatch.setattr(expressions, "deep", deep := Mock(wraps=expressions.deep))
    text = "all := [delay(1), delay(2)]\nMain := [all ~> n | n <- [3, 4, 5]]"
    assert (language.prints(text), deep.call_count) == ("[3, 4, 5]", 1)


def test_each_step_of_a_loop_waits_for_its_own_list(language):
    text = f"Main := [each ~> 0 | each <- [[delay(1)], [{NEVER}]]]"
    assert "needed" in language.fails(text).cause
