"""Text from outside stays marked through everything that makes a string."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.language.eval.strings import UntrustedText, cut, join, runs

PRELUDE = """param p string
strings := make("$/strings"); path := make("$/path"); regexp := make("$/regexp")
dirs := make("$/dirs"); tree := dirs.Make(["k/v": make("$/files").Create("")])
"""


def marked(text):
    return "".join(
        f"<{r.decode()}>" if isinstance(r, UntrustedText) else r.decode() for r in runs(text)
    )


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('["x" + p + "y" + delay(p)]', "x<a b/c.d>y<a b/c.d>"),
        ('[strings.Join(["x", p], "-"), strings.Join(["x", "y"], p)]', "x-<a b/c.d>|x<a b/c.d>y"),
        ("[strings.Join([p], p)]", "<a b/c.d>"),
        ('strings.Split("x" + p + "y z", " ")', "x<a>|<b/c.d>y|z"),
        ('strings.Split("x" + path.Ext(p), "")', "x|<.>|<d>"),
        ('strings.Chunk("xy" + p + "z", 5)', "xy<a b>|</c.d>z"),
        ('strings.Sort(["z", p])', "<a b/c.d>|z"),
        ("[strings.Shell(p), strings.FromInt(len(p))]", "a b/c.d|7"),
        ('[path.Base(p + "x"), path.Dir("x" + p), path.Ext(p + "x")]', "<c.d>x|x<a b>|<.d>x"),
        ('[path.Join(["x", "", p])]', "x/<a b/c.d>"),
        ('regexp.Groups("x" + p, "(.*) (.)(q)?")', "x<a>|<b>|"),
        ('[regexp.Replace(p, "(b)/", "[$1]")]', "<a >[<b>]<c.d>"),
        ('[regexp.Replace("xyz", "y", p)]', "x<a b/c.d>z"),
        ('[regexp.Replace(p, ".*", "")]', "<>"),
        ("[k | (k, _) <- [p: 1] + map([(p + p, 2)])]", "<a b/c.d>|<a b/c.d><a b/c.d>"),
        ("[k | (k, _) <- list(tree) + list(map(tree))]", "<k/v>|<k/v>"),
        ('[k | (k, _) <- dirs.Groups(tree, "(.)/")]', "<k>"),
        ('[k | (_, k) <- [dirs.Pick(tree, "*/*")]]', "<k/v>"),
    ],
)
def test_marks_survive(language, expression, expected):
    texts, _ = language.evaluate(f"{PRELUDE}Main := {expression}", p=UntrustedText(b"a b/c.d"))
    assert "|".join(map(marked, texts)) == expected


PIECES = st.lists(
    st.integers(0, 3).flatmap(lambda n: st.sampled_from([b"c" * n, UntrustedText(b"o" * n)]))
)


@given(PIECES, st.integers(0, 12), st.integers(0, 12))
def test_each_byte_keeps_its_mark_through_join_and_cut(pieces, start, length):
    text = join(pieces)
    start = min(start, len(text))
    part = join([cut(text, start, min(start + length, len(text))), text])
    assert b"".join(runs(part)) == text[start : start + length] + text
    for run in runs(part):
        assert set(run) <= set(b"o" if isinstance(run, UntrustedText) else b"c")
