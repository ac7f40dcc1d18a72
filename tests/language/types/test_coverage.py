"""The coverage check, against trying every value."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from dataspace_evaluator.core.errors import CheckError

BITS = ["#O", "#I"]
LISTS = [list(bits) for length in range(4) for bits in product(BITS, repeat=length)]
VALUES = list(product([None, *BITS], LISTS))
"""Of the subject's type. Patterns tell lists apart up to two elements, so three is enough."""
SUBJECT = "(#None | #Some({b #O | #I}), [#O | #I])"

BIT = st.sampled_from(["_", *BITS])
OPTION = st.sampled_from(["_", "#None", *(f"#Some({{b: {bit}}})" for bit in ["_", *BITS])])
CASES = st.lists(st.tuples(OPTION, st.lists(BIT, max_size=2), st.booleans()), max_size=6)


def written(option, fixed, is_open):
    return f"({option}, {'_' if is_open and not fixed else f'[{_members(fixed, is_open)}]'})"


def _members(fixed, is_open):
    return ", ".join([*fixed, *["..."] * is_open])


def matched(option, fixed, is_open):
    def fits(bit, bits):
        options = ["#Some({b: _})", f"#Some({{b: {bit}}})"] if bit else ["#None"]
        return (
            option in ("_", *options)
            and (len(bits) >= len(fixed) if is_open else len(bits) == len(fixed))
            and all(pattern in ("_", found) for pattern, found in zip(fixed, bits, strict=False))
        )

    return {index for index, value in enumerate(VALUES) if fits(*value)}


def expected_fault(cases):
    covered = set()
    for line, case in enumerate(cases, 2):
        if matched(*case) <= covered:
            return line
        covered |= matched(*case)
    return 1 if len(covered) < len(VALUES) else None


@settings(max_examples=300)
@given(CASES, st.sampled_from([[], [("_", [], True)], [("_", [], False), ("_", ["_"], True)]]))
def test_coverage_agrees_with_enumeration(language, cases, ending):
    lines = "".join(f"case {written(*case)}: 1\n" for case in cases + ending)
    try:
        language.check(f"func F(x {SUBJECT}) = switch x {{\n{lines}}}")
        faulty_line = None
    except CheckError as error:
        faulty_line = error.diagnostics[0].span.line
    assert faulty_line == expected_fault(cases + ending)
