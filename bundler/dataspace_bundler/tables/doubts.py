"""What a column cannot settle alone: its decimal mark, its order of dates, and its markers."""

import re

from dataspace_evaluator.errors import ContentError
from dataspace_evaluator.formats.problems import quoted

from .guesses import Guess
from .layout import Layout
from .options import TableOptions
from .readings import PLAIN_MARKERS, SHORT_DATE
from .survey import Survey

_NO_LIST = re.compile(r",0[0-9]|\.[0-9]{3},|^-0,|,[0-9]+[eE]")
"""A list of whole numbers would not be written so."""
_SHORT_DATE = re.compile(rf"(?:{SHORT_DATE})\b")
_DECIMALS = "pass `--decimal point` or `--decimal comma`"
_ORDERS = "pass `--dates dmy` (day first), `--dates mdy` (month first)"
_AS_TEXT = "`--dates text` to keep it as it is"


def settle_conventions(
    guesses: list[Guess], layout: Layout, survey: Survey, options: TableOptions
) -> None:
    """Leaves each guess with one reading at most, or asks for an option."""
    delimiter = layout.dialect.delimiter
    if delimiter != ";" and not options.decimal:
        _tell_lists_from_numbers(guesses, layout, survey)
    seen = {guess.rivals[0].convention for guess in guesses if len(guess.rivals) == 1}
    for guess in guesses:
        rivals = {reading.convention: reading for reading in guess.rivals}
        if len(rivals) == 2 and (cell := guess.facts.disputed):
            called_for = seen & rivals.keys()
            is_date = "dmy" in rivals
            chosen = _order(cell, called_for) if is_date else _mark(cell, called_for, delimiter)
            if not chosen:
                remedy = f"{_ORDERS} or {_AS_TEXT}" if is_date else _DECIMALS
                raise _ambiguous(layout, guess, cell, "can be read in two ways", remedy)
            guess.read_as([rivals[chosen]])
        if guess.column.type in ("date", "timestamp") and not options.dates:
            for cell in filter(_SHORT_DATE.match, guess.cells):
                how = "has a year of two digits, which may come first or last"
                remedy = f"{_ORDERS}, `--dates ymd` or {_AS_TEXT}"
                raise _ambiguous(layout, guess, cell, how, remedy)


def settle_markers(guesses: list[Guess], survey: Survey) -> list[tuple[Guess, str]]:
    """In a column of text, `NA` may be Namibia or North America, and `-` a strand. Gives those."""
    used = {marker for guess in guesses if guess.reading for marker in guess.markers}
    likes = {"NA": "[A-Z]{2}" if "NA" in used else "[A-Z]{2,5}", "-": "[+]"}
    codes = []
    for guess in (guess for guess in guesses if not guess.reading):
        meant = set() if guess.is_required else {*used, *PLAIN_MARKERS}
        guess.markers = [marker for marker in guess.markers if marker in meant]
        for marker, like in likes.items():
            may_be_code = marker in guess.markers and all(
                re.fullmatch(like, c) for c in guess.cells
            )
            if may_be_code and survey.all_match(guess.index, like):
                guess.markers.remove(marker)
                codes.append((guess, marker))
    return codes


def _tell_lists_from_numbers(guesses: list[Guess], layout: Layout, survey: Survey) -> None:
    """Where no semicolons vouch for decimal commas, `10,5` may be two depths."""

    def only(convention: str) -> list[Guess]:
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
    return "dmy" if re.match(r"[0-9]+\.", cell) else None  # Nobody puts the month first with dots.


def _mark(cell: str, called_for: set[str], delimiter: str) -> str | None:
    if called_for == {"comma"}:
        return "comma" if "," in cell or delimiter == ";" else None
    if called_for:
        return "point" if called_for == {"point"} else None
    if "," in cell:
        return {",": "point", ";": "comma"}.get(delimiter)
    return None if delimiter == ";" else "point"


def _ambiguous(layout: Layout, guess: Guess, cell: str, how: str, remedy: str) -> ContentError:
    line = layout.line_of(guess.index, {cell})
    where = f"line {line:,}, column {guess.index + 1:,} ({quoted(guess.name)})"
    return ContentError(f"{where}: {quoted(cell)} {how}", remedy)
