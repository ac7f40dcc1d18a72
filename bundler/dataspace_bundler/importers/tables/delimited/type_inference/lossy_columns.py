"""Finds the columns that look like numbers or times, but would lose something if read as such.

Every row counts. A column whose cells all have one lossless spelling needs no search.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from dataspace_evaluator.formats import cells
from dataspace_evaluator.formats.errors import quoted
from dataspace_evaluator.formats.sql import matches

from ...context import ImportContext
from ..layout import Layout
from .columns import ColumnInference, Loss
from .parsers import Reading
from .scan import FullScan


class Check(Struct, frozen=True):
    """A kind of loss. Its conditions are SQL about a cell `v`."""

    reason: str
    suspect: str
    """It is tried on every cell, so it starts with a cheap test."""
    unless: str | None = None
    """One such cell in the column shows that the suspects are what they seem."""
    only_with: str | None = None
    """The suspects matter only if the column also has such a cell."""
    is_for_new_columns: bool = False
    """Whether the type of the version before is enough to settle the doubt."""


_HAS_E = "contains(v, 'e') OR contains(v, 'E')"
_DIGITS = "trim(regexp_replace({}, '[eE].*|[^0-9]', '', 'g'), '0')".format
"""The significant digits of a number."""


def keep_as_text_what_would_lose(
    guesses: list[ColumnInference], layout: Layout, survey: FullScan, work: ImportContext
) -> None:
    """Read as text each column whose type would merge, round or join its values."""
    groups: dict[tuple[Reading, bool], list[ColumnInference]] = defaultdict(list)
    for guess in guesses:
        is_proven = guess.choice.habit.spelling.is_lossless and not guess.facts.values
        if guess.reading and not (is_proven or guess.is_stated):
            groups[guess.reading, guess.keeps_its_type].append(guess)
    # A workbook's own numbers always have a known decimal mark, which says nothing of its text.
    has_known_marks = bool(work.options.decimal) and not layout.is_workbook
    for (reading, is_inherited), group in groups.items():
        checks = [
            check
            for check in _checks(reading, has_known_marks=has_known_marks)
            if not (is_inherited and check.is_for_new_columns)
        ]
        _resolver(group, reading, checks, survey)
    if losing := [guess for guess in guesses if guess.loss and guess.reading]:
        found = survey.examine({guess.index: guess.read_as([]) for guess in losing})
        for guess in losing:
            guess.survives(found[guess.index])


def _resolver(
    guesses: list[ColumnInference], reading: Reading, checks: list[Check], survey: FullScan
) -> None:
    """Read the columns once for suspects, and again only those that have some."""

    def aggregate(
        among: list[ColumnInference], *conditions: str, where: str = "true"
    ) -> dict[int, list[Any]]:
        examples = [f"min(CASE WHEN {condition} THEN v END)" for condition in conditions]
        return survey.aggregate([guess.choice for guess in among], examples, where)

    mark = "," if reading.convention == "comma" else "."
    conditions = [check.suspect for check in checks]
    if reading.type == "float":
        conditions.append(_is_padded(mark))
    usual = reading.spellings[0]
    is_unusual = f"NOT {matches('v', usual.either)}" if usual.is_lossless else "true"
    found = aggregate(guesses, *conditions, where=is_unusual)
    for place, check in enumerate(checks):
        suspects = [g for g in guesses if found[g.index][place] and not g.loss]
        if check.unless:
            excuses = aggregate(suspects, check.unless)
            suspects = [guess for guess in suspects if not excuses[guess.index][0]]
        if check.only_with:
            others = aggregate(suspects, check.only_with)
            suspects = [guess for guess in suspects if others[guess.index][0]]
        for guess in suspects:
            guess.loss = Loss(found[guess.index][place], check.reason)
    if reading.type == "float":
        _search_for_twins([g for g in guesses if found[g.index][-1] and not g.loss], mark, survey)


def _places(mark: str) -> str:
    """Give SQL for the number of decimal places, which is NULL if there is an exponent."""
    return _all(f"contains(v, '{mark}') AND NOT ({_HAS_E})", f"length(v) - strpos(v, '{mark}')")


def _is_padded(mark: str) -> str:
    return _all("ends_with(v, '0')", f"{_places(mark)} > 1")


def _search_for_twins(guesses: list[ColumnInference], mark: str, survey: FullScan) -> None:
    """Find the columns that tell `1.10` from `1.1`, as versions and section numbers do."""
    places_vary = f"min({_places(mark)}) < max({_places(mark)})"
    found = survey.aggregate([guess.choice for guess in guesses], [places_vary])
    guesses = [guess for guess in guesses if found[guess.index][0]]
    key = f"CASE WHEN {_places(mark)} > 0 THEN rtrim(v, '0') END"
    twins = survey.twins([guess.choice for guess in guesses], key, _is_padded(mark))
    for guess in (guess for guess in guesses if guess.index in twins):
        cell, twin = twins[guess.index]
        guess.loss = Loss(cell, f"is the same number as its {quoted(twin)}")


def _checks(reading: Reading, *, has_known_marks: bool) -> Iterator[Check]:
    if reading.type == "timestamp":
        yield Check(
            "has nanoseconds, which fit only times from 1678 to 2261",
            cells.has_nanoseconds("v"),
            only_with=f"NOT {cells.fits_nanoseconds(reading.text('v'))}",
        )
    if reading.type not in ("int", "float"):
        return
    if reading.convention and not has_known_marks:
        yield from _list_checks(reading.convention)
    yield Check(
        "may be a code, as every value has a plus",
        _when("starts_with(v, '+')", r"\+[0-9]+"),
        unless="NOT " + matches("v", r"\+[0-9]+"),
        is_for_new_columns=True,
    )
    if reading.type == "float":
        yield from _code_checks()
        yield from _precision_checks(reading)


def _list_checks(convention: str) -> Iterator[Check]:
    """`100,200,300` is a number only if some cell is one that no list of whole numbers would be."""
    item, reason = "[1-9][0-9]{2}", "may be a list"
    if convention == "point":
        pair, marks, has_marks = "[, ]", "[, ]", "contains(v, ',') OR contains(v, ' ')"
    else:
        pair, marks, has_marks = " ", "[. ]", "contains(v, '.') OR contains(v, ' ')"
    like_list = f"[0-9]+|{item}(?:{marks}{item})+"
    is_number = "NOT " + matches("v", like_list)
    # Few numbers are made of round groups, as the doses or sizes in `50,100,150` are.
    first, later = "[1-9][0-9]?[05]", f"{marks}[1-9][0-9][05]"
    yield Check(
        reason,
        _when(has_marks, f"{item}(?:{marks}{item}){{2,}}|{first}(?:{later}){{2,}}"),
        unless="NOT " + matches("v", f"{like_list}|{first}(?:{later})+"),
    )
    yield Check(
        reason, _when(has_marks, f"{item}{pair}{item}"), unless=is_number, is_for_new_columns=True
    )


def _code_checks() -> Iterator[Check]:
    """Programs write exponents as `1e+05` or `1.5E7`, and never as `2310009E13` or `12E3`."""
    reason, has_e = "may be a code", f"NOT contains(v, '.') AND ({_HAS_E})"
    yield Check(reason, _when(has_e, "[0-9]{4,}[eE][0-9]+"))
    yield Check(
        reason,
        _when(has_e, "[0-9]+E[0-9]+|[0-9]{2,}e[0-9]+"),
        unless="NOT " + matches("v", "[0-9]+(?:[eE][0-9]+)?"),
        is_for_new_columns=True,
    )
    words = "v IN ('INF', 'Infinity', 'infinity', 'INFINITY')"
    yield Check("may be a word", words, unless=f"NOT {words}", is_for_new_columns=True)


def _precision_checks(reading: Reading) -> Iterator[Check]:
    """A long number is a float if it is how one prints, as `1.000000000000000056e-01` is."""
    value, digits = f"try_cast({reading.convert('v')} AS DOUBLE)", _DIGITS("v")
    if reading.convention == "point":
        value = f"coalesce(try_cast(v AS DOUBLE), {value})"
    printed = f"printf('%.' || least(greatest(strlen({digits}) - 1, 0), 800) || 'e', {value})"
    differs = f"{_DIGITS(printed)} <> {digits}"
    reason = "has more digits than a float holds"
    has_long_start = "strlen(v) > 15 AND strpos(v, '.') NOT BETWEEN 1 AND 13"
    is_great = f"abs({value}) >= 1e13"
    yield Check(reason, _all(has_long_start, is_great, f"strlen({digits}) > 15", differs))
    is_extreme = f"abs({value}) NOT BETWEEN 2.3e-308 AND 1.797e308"
    may_be_extreme = f"strlen(v) > 300 OR {_HAS_E}"
    yield Check("is beyond the range of a float", _all(may_be_extreme, is_extreme, differs))
    # The second test is a quick way past what `numpy.savetxt` writes.
    is_long = ("strlen(v) > 18", f"printf('%.18e', {value}) <> v", f"strlen({digits}) > 17")
    yield Check(reason, _all(*is_long, differs), is_for_new_columns=True)


def _when(guard: str, pattern: str) -> str:
    return _all(guard, matches("v", pattern))


def _all(*conditions: str) -> str:
    """Join conditions so that DuckDB tries them in this order, which `AND` does not promise."""
    first, *rest = conditions
    return f"CASE WHEN {first} THEN {_all(*rest)} END" if rest else first
