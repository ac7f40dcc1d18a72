"""Resolves what one column cannot show alone: its decimal mark, date order and null markers."""

import datetime
import re

from msgspec.structs import replace

from dataspace_evaluator.core.errors import ContentError
from dataspace_evaluator.formats.errors import quoted

from ...options import TableOptions
from ..layout import Layout
from .cell_patterns import CellPattern
from .columns import ColumnInference
from .parsers import (
    CERTAIN_NULL_MARKERS,
    COMMON_NULL_MARKERS,
    EARLIEST_YEAR,
    SHORT_DATE,
    Parser,
    parsers_for,
)
from .scan import FullScan, Hypothesis

_NOT_A_LIST = re.compile(r",0[0-9]|\.[0-9]{3},|^-0,|,[0-9]+[eE]")
"""A list of whole numbers would not be written so."""
_SHORT_DATE = re.compile(rf"(?:{SHORT_DATE})\b")
_YEAR_FIRST = r"\s*(?:00|3[2-9]|[4-9][0-9])[-/].*"
_DATE_TYPES = ("date", "timestamp")
_YEARS_AHEAD = 5
"""A date that would be further in the future is as likely to be of the last century."""
_CODE_PATTERNS = {"NA": "[A-Z]{2}", "NULL": "[A-Z][A-Z '-]*", "-": "[+]"}
"""A marker among values that all match its pattern is one more code, as `NA` is Namibia's."""
_DECIMAL_REMEDY = "pass `--decimal point` or `--decimal comma`"
_ORDER_REMEDY = "pass `--dates dmy` (day first), `--dates mdy` (month first)"
_TEXT_REMEDY = "`--dates text` to keep it as it is"


def resolve_conventions(
    columns: list[ColumnInference], layout: Layout, scan: FullScan, options: TableOptions
) -> None:
    """Leave each column with at most one candidate, or raise an error that asks for an option."""
    delimiter = layout.dialect.delimiter
    if delimiter != ";" and not options.decimal:
        _tell_lists_from_numbers(columns, layout, scan)
    ambiguities = {column: _find_ambiguity(column, layout, scan, options) for column in columns}
    seen = {
        column.candidates[0].convention
        for column in columns
        if len(column.candidates) == 1 and not ambiguities[column]
    }
    for column, ambiguity in ambiguities.items():
        if not ambiguity:
            continue
        cell, candidates = ambiguity
        evidence = seen & candidates.keys()
        is_date = column.inferred.type in _DATE_TYPES
        chosen = (
            _choose_date_order(cell, evidence)
            if is_date
            else _choose_decimal_mark(cell, evidence, delimiter)
        )
        if chosen:
            column.assume([candidates[chosen]])
        elif "ymd" in candidates:
            raise _year_position_error(layout, column, cell)
        else:
            remedy = f"{_ORDER_REMEDY} or {_TEXT_REMEDY}" if is_date else _DECIMAL_REMEDY
            raise _ambiguity_error(layout, column, cell, "can be read in two ways", remedy)


def require_unambiguous_years(
    columns: list[ColumnInference], layout: Layout, scan: FullScan, options: TableOptions
) -> None:
    """Refuse a date such as `8/20/45`, which may be a birth in 1945 or a deadline in 2045."""
    # No day or month is over 31, so such a number is the year, wherever it stands.
    first = max(datetime.date.today().year + _YEARS_AHEAD + 1, 2032)
    years = "|".join(str(year % 100) for year in range(first, EARLIEST_YEAR + 100))
    if options.dates or options.earliest_year or not years:
        return
    pattern = rf"\s*(?:[0-9]{{1,2}}[-/. ][0-9A-Za-z]+[-/. ])?(?:{years})(?:[^0-9].*)?"
    for column in columns:
        if column.inferred.type not in _DATE_TYPES or not column.stats.values:
            continue
        if cell := scan.first_match(column.index, pattern):
            remedy = "pass the `--earliest-year` that it may have, such as 1930 or 2000"
            how = "has a year of two digits, which may be in this century or the last"
            raise _ambiguity_error(layout, column, cell, how, f"{remedy}, or {_TEXT_REMEDY}")


def resolve_null_markers(
    columns: list[ColumnInference], scan: FullScan
) -> list[tuple[ColumnInference, str]]:
    """Decide which markers mean a missing value in each column of text, and return those kept.

    In text, `NA` may be North America, `Null` a name and `-` a strand. So a marker means a missing
    value only if the file also has it among numbers or dates.
    """
    used = {marker for column in columns if column.parser for marker in column.null_markers}
    codes = []
    for column in columns:
        if column.parser:
            continue
        has_text = bool(column.cells or column.stats.values)
        missing = {*used, *(CERTAIN_NULL_MARKERS if has_text else COMMON_NULL_MARKERS)}
        for marker, pattern in _CODE_PATTERNS.items():
            if (
                marker in missing.intersection(column.null_markers)
                and all(re.fullmatch(pattern, cell) for cell in column.cells)
                and scan.all_match(column.index, pattern)
            ):
                missing.remove(marker)
        kept = [
            marker for marker in column.null_markers if column.is_required or marker not in missing
        ]
        column.null_markers = [marker for marker in column.null_markers if marker not in kept]
        codes += [(column, marker) for marker in kept if marker in ("NA", *COMMON_NULL_MARKERS)]
    return codes


def _find_ambiguity(
    column: ColumnInference, layout: Layout, scan: FullScan, options: TableOptions
) -> tuple[str, dict[str, Parser]] | None:
    """Return a cell that the parsers of a whole column read differently, and those parsers."""
    candidates = {parser.convention: parser for parser in column.candidates}
    cell = column.stats.ambiguous if len(candidates) == 2 else None
    is_guessed = column.inferred.type in _DATE_TYPES and not options.dates
    if is_guessed and (short := next(filter(_SHORT_DATE.match, column.cells), None)):
        if "ymd" in candidates:
            # Otherwise one mistake, such as `31/02/24`, would turn every day into a year.
            if not scan.first_match(column.index, _YEAR_FIRST):
                raise _year_position_error(layout, column, short)
            return None
        wanted = column.inferred.type if column.has_expected_type else None
        given = parsers_for(replace(options, dates="ymd"), wanted)
        year_first = next(parser for parser in given if parser.type == column.inferred.type)
        if all(map(year_first.pattern.fullmatch, column.cells)):
            hypothesis = Hypothesis((year_first, column.candidates[0]), CellPattern())
            stats = scan.column_stats({column.index: hypothesis})[column.index]
            if stats.ambiguous and not any(stats.counterexamples):
                cell = stats.ambiguous
                candidates["ymd"] = year_first
    return (cell, candidates) if cell else None


def _year_position_error(layout: Layout, column: ColumnInference, cell: str) -> ContentError:
    how = "has a year of two digits, which may come first or last"
    return _ambiguity_error(
        layout, column, cell, how, f"{_ORDER_REMEDY}, `--dates ymd` or {_TEXT_REMEDY}"
    )


def _tell_lists_from_numbers(
    columns: list[ColumnInference], layout: Layout, scan: FullScan
) -> None:
    """Read `10,5` as text, or refuse it, unless other cells show that the comma is decimal.

    In a file that is not separated by semicolons, it may be a list of two depths.
    """

    def with_convention(convention: str) -> list[ColumnInference]:
        return [
            column
            for column in columns
            if [parser.convention for parser in column.candidates] == [convention]
        ]

    has_points = bool(with_convention("point"))
    is_sure = any(
        column.expected or any(map(_NOT_A_LIST.search, column.cells))
        for column in with_convention("comma")
    )
    if is_sure and not has_points:
        return
    for column in with_convention("comma"):
        if column.expected:
            continue
        if not has_points and (cell := next((cell for cell in column.cells if "," in cell), None)):
            remedy = "pass `--decimal comma` for a number, or `--decimal point` to keep it as text"
            raise _ambiguity_error(layout, column, cell, "may be a number or a list", remedy)
        column.apply_stats(scan.column_stats({column.index: column.assume([])})[column.index])


def _choose_date_order(cell: str, evidence: set[str]) -> str | None:
    """Return the order that the other columns or the cell's form imply, if any."""
    if len(evidence) == 1:
        return evidence.pop()
    has_dots = re.match(r"[0-9]+\.[0-9]+\.[0-9]{4}", cell)  # Nobody puts the month first with dots.
    return "dmy" if has_dots else None


def _choose_decimal_mark(cell: str, evidence: set[str], delimiter: str) -> str | None:
    """Return the decimal mark that the other columns or the delimiter imply, if any."""
    if evidence == {"comma"}:
        return "comma" if "," in cell or delimiter == ";" else None
    if evidence:
        return "point" if evidence == {"point"} else None
    if "," in cell:
        return {",": "point", ";": "comma"}.get(delimiter)
    return None if delimiter == ";" else "point"


def _ambiguity_error(
    layout: Layout, column: ColumnInference, cell: str, how: str, remedy: str
) -> ContentError:
    line = layout.line_of(column.index, {cell})
    where = f"line {line:,}, column {column.index + 1:,} ({quoted(column.name)})"
    return ContentError(f"{where}: {quoted(cell)} {how}", remedy)
