"""What a column cannot settle alone: its decimal mark, its order of dates, and its markers."""

import datetime
import re

from msgspec.structs import replace

from dataspace_evaluator.core.errors import ContentError
from dataspace_evaluator.formats.errors import quoted

from ...options import TableOptions
from ..layout import Layout
from .cell_patterns import CellPattern
from .columns import ColumnInference
from .parsers import EARLIEST_YEAR, PLAIN_MARKERS, SHORT_DATE, SURE_MARKERS, Reading, readings
from .scan import FullScan, Trial

_NO_LIST = re.compile(r",0[0-9]|\.[0-9]{3},|^-0,|,[0-9]+[eE]")
"""A list of whole numbers would not be written so."""
_SHORT_DATE = re.compile(rf"(?:{SHORT_DATE})\b")
_YEAR_FIRST = r"\s*(?:00|3[2-9]|[4-9][0-9])[-/].*"
_DATES = ("date", "timestamp")
_YEARS_AHEAD = 5
"""A date that would be further in the future is as likely to be of the last century."""
_CODES = {"NA": "[A-Z]{2}", "NULL": "[A-Z][A-Z '-]*", "-": "[+]"}
"""Among values that all have its pattern, a marker is one more code or name, such as Namibia's."""
_DECIMALS = "pass `--decimal point` or `--decimal comma`"
_ORDERS = "pass `--dates dmy` (day first), `--dates mdy` (month first)"
_AS_TEXT = "`--dates text` to keep it as it is"


def settle_conventions(
    guesses: list[ColumnInference], layout: Layout, survey: FullScan, options: TableOptions
) -> None:
    """Leaves each guess with one reading at most, or asks for an option."""
    delimiter = layout.dialect.delimiter
    if delimiter != ";" and not options.decimal:
        _tell_lists_from_numbers(guesses, layout, survey)
    disputes = {guess: _dispute(guess, layout, survey, options) for guess in guesses}
    seen = {g.rivals[0].convention for g in guesses if len(g.rivals) == 1 and not disputes[g]}
    for guess, dispute in disputes.items():
        if not dispute:
            continue
        cell, rivals = dispute
        called_for = seen & rivals.keys()
        is_date = guess.column.type in _DATES
        chosen = _order(cell, called_for) if is_date else _mark(cell, called_for, delimiter)
        if chosen:
            guess.read_as([rivals[chosen]])
        elif "ymd" in rivals:
            raise _year_in_doubt(layout, guess, cell)
        else:
            remedy = f"{_ORDERS} or {_AS_TEXT}" if is_date else _DECIMALS
            raise _ambiguous(layout, guess, cell, "can be read in two ways", remedy)


def require_plain_centuries(
    guesses: list[ColumnInference], layout: Layout, survey: FullScan, options: TableOptions
) -> None:
    """Refuse a date such as `8/20/45`, which may be a birth in 1945 or a deadline in 2045."""
    # No day or month is over 31, so such a number is the year, wherever it stands.
    first = max(datetime.date.today().year + _YEARS_AHEAD + 1, 2032)
    years = "|".join(str(year % 100) for year in range(first, EARLIEST_YEAR + 100))
    if options.dates or options.earliest_year or not years:
        return
    pattern = rf"\s*(?:[0-9]{{1,2}}[-/. ][0-9A-Za-z]+[-/. ])?(?:{years})(?:[^0-9].*)?"
    for guess in (guess for guess in guesses if guess.column.type in _DATES and guess.facts.values):
        if cell := survey.first_match(guess.index, pattern):
            remedy = "pass the `--earliest-year` that it may have, such as 1930 or 2000"
            how = "has a year of two digits, which may be in this century or the last"
            raise _ambiguous(layout, guess, cell, how, f"{remedy}, or {_AS_TEXT}")


def settle_markers(
    guesses: list[ColumnInference], survey: FullScan
) -> list[tuple[ColumnInference, str]]:
    """Decide which markers mean a missing value in each column of text.

    There `NA` may be North America, `Null` a name and `-` a strand. So a marker is missing only if
    the file also has it among numbers or dates. Returns the markers that are kept as text.
    """
    used = {marker for guess in guesses if guess.reading for marker in guess.markers}
    codes = []
    for guess in (guess for guess in guesses if not guess.reading):
        has_text = bool(guess.cells or guess.facts.values)
        meant = {*used, *(SURE_MARKERS if has_text else PLAIN_MARKERS)}
        for marker, like in _CODES.items():
            if (
                marker in meant.intersection(guess.markers)
                and all(re.fullmatch(like, cell) for cell in guess.cells)
                and survey.all_match(guess.index, like)
            ):
                meant.remove(marker)
        kept = [marker for marker in guess.markers if guess.is_required or marker not in meant]
        guess.markers = [marker for marker in guess.markers if marker not in kept]
        codes += [(guess, marker) for marker in kept if marker in ("NA", *PLAIN_MARKERS)]
    return codes


def _dispute(
    guess: ColumnInference, layout: Layout, survey: FullScan, options: TableOptions
) -> tuple[str, dict[str, Reading]] | None:
    """Find a cell on which the readings that fit a whole column disagree, and those readings."""
    rivals = {reading.convention: reading for reading in guess.rivals}
    cell = guess.facts.disputed if len(rivals) == 2 else None
    is_guessed = guess.column.type in _DATES and not options.dates
    if is_guessed and (short := next(filter(_SHORT_DATE.match, guess.cells), None)):
        if "ymd" in rivals:
            # Otherwise one mistake, such as `31/02/24`, would turn every day into a year.
            if not survey.first_match(guess.index, _YEAR_FIRST):
                raise _year_in_doubt(layout, guess, short)
            return None
        wanted = guess.column.type if guess.keeps_its_type else None
        given = readings(replace(options, dates="ymd"), wanted)
        year_first = next(reading for reading in given if reading.type == guess.column.type)
        if all(map(year_first.pattern.fullmatch, guess.cells)):
            trial = Trial((year_first, guess.rivals[0]), CellPattern())
            facts = survey.examine({guess.index: trial})[guess.index]
            if facts.disputed and not any(facts.misfits):
                cell, rivals["ymd"] = facts.disputed, year_first
    return (cell, rivals) if cell else None


def _year_in_doubt(layout: Layout, guess: ColumnInference, cell: str) -> ContentError:
    how = "has a year of two digits, which may come first or last"
    return _ambiguous(layout, guess, cell, how, f"{_ORDERS}, `--dates ymd` or {_AS_TEXT}")


def _tell_lists_from_numbers(
    guesses: list[ColumnInference], layout: Layout, survey: FullScan
) -> None:
    """Where no semicolons vouch for decimal commas, `10,5` may be two depths."""

    def only(convention: str) -> list[ColumnInference]:
        return [g for g in guesses if [r.convention for r in g.rivals] == [convention]]

    has_points = bool(only("point"))
    is_sure = any(g.expected or any(map(_NO_LIST.search, g.cells)) for g in only("comma"))
    if is_sure and not has_points:
        return
    for guess in (guess for guess in only("comma") if not guess.expected):
        if not has_points and (cell := next((cell for cell in guess.cells if "," in cell), None)):
            remedy = "pass `--decimal comma` for a number, or `--decimal point` to keep it as text"
            raise _ambiguous(layout, guess, cell, "may be a number or a list", remedy)
        guess.survives(survey.examine({guess.index: guess.read_as([])})[guess.index])


def _order(cell: str, called_for: set[str]) -> str | None:
    if len(called_for) == 1:
        return called_for.pop()
    has_dots = re.match(r"[0-9]+\.[0-9]+\.[0-9]{4}", cell)  # Nobody puts the month first with dots.
    return "dmy" if has_dots else None


def _mark(cell: str, called_for: set[str], delimiter: str) -> str | None:
    if called_for == {"comma"}:
        return "comma" if "," in cell or delimiter == ";" else None
    if called_for:
        return "point" if called_for == {"point"} else None
    if "," in cell:
        return {",": "point", ";": "comma"}.get(delimiter)
    return None if delimiter == ";" else "point"


def _ambiguous(
    layout: Layout, guess: ColumnInference, cell: str, how: str, remedy: str
) -> ContentError:
    line = layout.line_of(guess.index, {cell})
    where = f"line {line:,}, column {guess.index + 1:,} ({quoted(guess.name)})"
    return ContentError(f"{where}: {quoted(cell)} {how}", remedy)
