"""Finds the columns that look like numbers or times, but would lose something if read as such.

Every row counts. A column whose cells all match one lossless fast pattern needs no search.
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
from .columns import ColumnInference, TextReason
from .parsers import Parser, looks_typed
from .scan import FullScan


class LossCheck(Struct, frozen=True):
    """A test for one kind of loss. Its conditions are SQL about a cell `v`."""

    reason: str
    suspect: str
    """The condition for a cell that may be damaged. Every cell is tested, so it starts cheaply."""
    unless: str | None = None
    """One such cell in the column shows that the suspects are what they seem."""
    only_with: str | None = None
    """The suspects matter only if the column also has such a cell."""
    is_for_new_columns: bool = False
    """Set if the test is skipped for a column that had this type in the version before."""


_HAS_E = "contains(v, 'e') OR contains(v, 'E')"
_DIGITS = "trim(regexp_replace({}, '[eE].*|[^0-9]', '', 'g'), '0')".format
"""A function that returns SQL for the significant digits of a number."""


def keep_text_cells(
    columns: list[ColumnInference], header_line: int, context: ImportContext
) -> None:
    """Keep as text a workbook's columns of text that only looks like numbers or dates.

    A type from an option or from the version before overrides that. Some programs write every cell
    as text, so in a sheet with no numbers, only a cell's format or a trailing zero shows intent.
    """
    has_numbers = any(each.last_number > header_line for each in context.sheet_columns.values())
    for column in columns:
        stored = context.sheet_columns.get(column.index)
        if not stored or column.expected or not all(map(looks_typed, column.cells)):
            continue
        is_all_text = max(stored.last_number, stored.last_time) <= header_line
        signs = [stored.formatted] if is_all_text else []
        if stored.last_quantity <= header_line:
            signs.append(stored.digits if is_all_text and has_numbers else stored.padded)
        if cell := next((text for row, text in signs if row > header_line), None):
            column.text_reason = TextReason(cell, "is text in the workbook")


def keep_lossy_columns_as_text(
    columns: list[ColumnInference], layout: Layout, scan: FullScan, context: ImportContext
) -> None:
    """Read as text each column whose type would merge, round or join its values."""
    groups: dict[tuple[Parser, bool], list[ColumnInference]] = defaultdict(list)
    for column in columns:
        is_proven = (
            column.conversion.cell_pattern.value_pattern.is_lossless and not column.stats.values
        )
        if column.parser and not (is_proven or column.is_declared):
            groups[column.parser, column.has_expected_type].append(column)
    # A workbook's own numbers always have a known decimal mark, which says nothing of its text.
    has_known_marks = bool(context.options.decimal) and not layout.is_workbook
    for (parser, is_inherited), group in groups.items():
        checks = [
            check
            for check in _checks(parser, has_known_marks=has_known_marks)
            if not (is_inherited and check.is_for_new_columns)
        ]
        _run_checks(group, parser, checks, scan)
    if lossy := [column for column in columns if column.text_reason and column.parser]:
        found = scan.column_stats({column.index: column.assume([]) for column in lossy})
        for column in lossy:
            column.apply_stats(found[column.index])


def _run_checks(
    columns: list[ColumnInference], parser: Parser, checks: list[LossCheck], scan: FullScan
) -> None:
    """Read the columns once for suspects, and again only those that have some."""

    def aggregate(
        among: list[ColumnInference], *conditions: str, where: str = "true"
    ) -> dict[int, list[Any]]:
        examples = [f"min(CASE WHEN {condition} THEN v END)" for condition in conditions]
        return scan.aggregate([column.conversion for column in among], examples, where)

    mark = "," if parser.convention == "comma" else "."
    conditions = [check.suspect for check in checks]
    if parser.type == "float":
        conditions.append(_is_padded(mark))
    usual = parser.fast_patterns[0]
    is_unusual = f"NOT {matches('v', usual.full_pattern)}" if usual.is_lossless else "true"
    found = aggregate(columns, *conditions, where=is_unusual)
    for place, check in enumerate(checks):
        suspects = [
            column for column in columns if found[column.index][place] and not column.text_reason
        ]
        if check.unless:
            disproofs = aggregate(suspects, check.unless)
            suspects = [column for column in suspects if not disproofs[column.index][0]]
        if check.only_with:
            others = aggregate(suspects, check.only_with)
            suspects = [column for column in suspects if others[column.index][0]]
        for column in suspects:
            column.text_reason = TextReason(found[column.index][place], check.reason)
    if parser.type == "float":
        _check_trailing_zeros(
            [column for column in columns if found[column.index][-1] and not column.text_reason],
            mark,
            scan,
        )


def _decimal_places(mark: str) -> str:
    """Return SQL for the number of decimal places, which is NULL if there is an exponent."""
    return _in_order(
        f"contains(v, '{mark}') AND NOT ({_HAS_E})", f"length(v) - strpos(v, '{mark}')"
    )


def _is_padded(mark: str) -> str:
    return _in_order("ends_with(v, '0')", f"{_decimal_places(mark)} > 1")


def _check_trailing_zeros(columns: list[ColumnInference], mark: str, scan: FullScan) -> None:
    """Find the columns that tell `1.10` from `1.1`, as versions and section numbers do."""
    places_vary = f"min({_decimal_places(mark)}) < max({_decimal_places(mark)})"
    found = scan.aggregate([column.conversion for column in columns], [places_vary])
    columns = [column for column in columns if found[column.index][0]]
    key = f"CASE WHEN {_decimal_places(mark)} > 0 THEN rtrim(v, '0') END"
    collisions = scan.find_collisions(
        [column.conversion for column in columns], key, _is_padded(mark)
    )
    for column in columns:
        if column.index in collisions:
            cell, other = collisions[column.index]
            column.text_reason = TextReason(cell, f"is the same number as its {quoted(other)}")


def _checks(parser: Parser, *, has_known_marks: bool) -> Iterator[LossCheck]:
    if parser.type == "timestamp":
        yield LossCheck(
            "has nanoseconds, which fit only times from 1678 to 2261",
            cells.has_nanoseconds("v"),
            only_with=f"NOT {cells.fits_nanoseconds(parser.to_canonical('v'))}",
        )
    if parser.type not in ("int", "float"):
        return
    if parser.convention and not has_known_marks:
        yield from _list_checks(parser.convention)
    yield LossCheck(
        "may be a code, as every value has a plus",
        _guarded_match("starts_with(v, '+')", r"\+[0-9]+"),
        unless="NOT " + matches("v", r"\+[0-9]+"),
        is_for_new_columns=True,
    )
    if parser.type == "float":
        yield from _code_checks()
        yield from _precision_checks(parser)


def _list_checks(convention: str) -> Iterator[LossCheck]:
    """Yield the checks for lists of whole numbers.

    `100,200,300` is a number only if the column has a cell that no such list would be.
    """
    item = "[1-9][0-9]{2}"
    reason = "may be a list"
    if convention == "point":
        pair = marks = "[, ]"
        has_marks = "contains(v, ',') OR contains(v, ' ')"
    else:
        pair = " "
        marks = "[. ]"
        has_marks = "contains(v, '.') OR contains(v, ' ')"
    like_list = f"[0-9]+|{item}(?:{marks}{item})+"
    is_number = "NOT " + matches("v", like_list)
    # Few numbers are made of round groups, as the doses or sizes in `50,100,150` are.
    first, later = "[1-9][0-9]?[05]", f"{marks}[1-9][0-9][05]"
    yield LossCheck(
        reason,
        _guarded_match(has_marks, f"{item}(?:{marks}{item}){{2,}}|{first}(?:{later}){{2,}}"),
        unless="NOT " + matches("v", f"{like_list}|{first}(?:{later})+"),
    )
    yield LossCheck(
        reason,
        _guarded_match(has_marks, f"{item}{pair}{item}"),
        unless=is_number,
        is_for_new_columns=True,
    )


def _code_checks() -> Iterator[LossCheck]:
    """Yield the checks for codes and words that parse as floats.

    Programs write exponents as `1e+05` or `1.5E7`, and never as `2310009E13` or `12E3`.
    """
    reason = "may be a code"
    has_e = f"NOT contains(v, '.') AND ({_HAS_E})"
    yield LossCheck(reason, _guarded_match(has_e, "[0-9]{4,}[eE][0-9]+"))
    yield LossCheck(
        reason,
        _guarded_match(has_e, "[0-9]+E[0-9]+|[0-9]{2,}e[0-9]+"),
        unless="NOT " + matches("v", "[0-9]+(?:[eE][0-9]+)?"),
        is_for_new_columns=True,
    )
    words = "v IN ('INF', 'Infinity', 'infinity', 'INFINITY')"
    yield LossCheck("may be a word", words, unless=f"NOT {words}", is_for_new_columns=True)


def _precision_checks(parser: Parser) -> Iterator[LossCheck]:
    """Yield the checks for numbers that a float would round.

    A long number is a float if it is how one prints, as `1.000000000000000056e-01` is.
    """
    value = f"try_cast({parser.convert('v')} AS DOUBLE)"
    digits = _DIGITS("v")
    if parser.convention == "point":
        value = f"coalesce(try_cast(v AS DOUBLE), {value})"
    printed = f"printf('%.' || least(greatest(strlen({digits}) - 1, 0), 800) || 'e', {value})"
    differs = f"{_DIGITS(printed)} <> {digits}"
    reason = "has more digits than a float holds"
    has_long_start = "strlen(v) > 15 AND strpos(v, '.') NOT BETWEEN 1 AND 13"
    is_large = f"abs({value}) >= 1e13"
    yield LossCheck(reason, _in_order(has_long_start, is_large, f"strlen({digits}) > 15", differs))
    is_extreme = f"abs({value}) NOT BETWEEN 2.3e-308 AND 1.797e308"
    may_be_extreme = f"strlen(v) > 300 OR {_HAS_E}"
    yield LossCheck(
        "is beyond the range of a float", _in_order(may_be_extreme, is_extreme, differs)
    )
    # The second test is a quick way past what `numpy.savetxt` writes.
    is_long = ("strlen(v) > 18", f"printf('%.18e', {value}) <> v", f"strlen({digits}) > 17")
    yield LossCheck(reason, _in_order(*is_long, differs), is_for_new_columns=True)


def _guarded_match(guard: str, pattern: str) -> str:
    return _in_order(guard, matches("v", pattern))


def _in_order(*conditions: str) -> str:
    """Join conditions so that DuckDB tries them in this order, which `AND` does not promise."""
    first, *rest = conditions
    return f"CASE WHEN {first} THEN {_in_order(*rest)} END" if rest else first
