"""The parsers of numbers, dates and booleans as people write them, and the default null markers.

A pattern means the same to Python, which tries it on a sample, and to DuckDB, which sees all rows.
"""

import re
from functools import cache

from msgspec import Struct

from dataspace_evaluator.formats import cells
from dataspace_evaluator.formats.sql import literals, matches
from dataspace_evaluator.model.refinements import ColumnType

from ...options import DEFAULTS, TableOptions
from . import fast_patterns
from .fast_patterns import EXACT_INTEGER, EXPONENT, FastPattern, SqlTemplate, iso

CERTAIN_NULL_MARKERS = ("#N/A", "\\N", "<NA>", "NULL")
"""Programs write these for a missing value, and people do not write them among ordinary text."""
COMMON_NULL_MARKERS = (*CERTAIN_NULL_MARKERS, "N/A", "n/a", "null", "NaN", "nan", "NaT")
"""A column that has nothing but these is empty."""
NULL_MARKERS = (
    *COMMON_NULL_MARKERS,
    "NA",
    "None",
    "none",
    "na",
    "n.a.",
    "NAN",
    "Null",
    "missing",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "?",
)
"""These mean a missing value among numbers and dates. Among text, most may mean themselves."""

_MINUS = "\u2212"
_WHOLE = "(?:0|[1-9][0-9]*)"
_GROUP_MARKS = " '\xa0\u202f\u2019"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_CLOCK = "[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?"
_TIME = r"(?:T|,? +)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?(?: ?[AaPp][Mm])?"
_UNAMBIGUOUS_DATE_FORMS = {
    r"[0-9]{4}(?:[-/][0-9]{1,2}[-/][0-9]{1,2}|\.[0-9]{2}\.[0-9]{2})": ["%Y %m %d"],
    rf"[0-9]{{1,2}}[-./ ]+{_MONTH}[-./, ]+[0-9]{{4}}": ["%d %b %Y", "%d %B %Y"],
    rf"[0-9]{{1,2}}[-/ ]{_MONTH}[-/ ][0-9]{{2}}": ["%d %b %y", "%d %B %y"],
    rf"{_MONTH}[-./ ]+[0-9]{{1,2}}[-./, ]+[0-9]{{4}}": ["%b %d %Y", "%B %d %Y"],
}
_YEAR_LAST = {
    "dmy": "[0-9]{1,2}[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]{4}",
    "mdy": "(?:0?[1-9]|1[0-2])[-/.][0-9]{1,2}[-/.][0-9]{4}",
}
UNAMBIGUOUS_DATE = "(?:[0-9]{1,2}[-/.])?(?:1[3-9]|[23][0-9])[-/.](?:[0-9]{1,2}[-/.])?[0-9]{4}.*"
"""A date whose day is over 12, and so shows the order of its parts."""
SHORT_DATE = r"[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{2}[-.][0-9]{2}[-.][0-9]{2}"
EARLIEST_YEAR = 1969
"""`strptime` takes a year of two digits to be in the hundred years that start with this one."""
_BOOL_WORDS = {"true": "true", "false": "false"}
_LOOSE_BOOL_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "true"),
    **dict.fromkeys(("false", "f", "no", "n", "0"), "false"),
}


class Parser(Struct, frozen=True, eq=False):
    """One way to read the cells of a column as a type."""

    type: ColumnType
    pattern: re.Pattern[str]
    convert: SqlTemplate
    """The SQL from a trimmed cell that matches to its canonical text, or NULL for 30 February."""
    fast_patterns: tuple[FastPattern, ...] = ()
    convention: str = ""
    """The decimal mark or date order. Two conventions may both fit a column, and yet disagree."""

    def to_canonical(self, cell: str) -> str:
        """Return SQL for a trimmed cell's canonical text, or for NULL if the parser rejects it."""
        return f"CASE WHEN {matches(cell, self.pattern.pattern)} THEN {self.convert(cell)} END"


@cache
def parsers_for(
    options: TableOptions, wanted: ColumnType | None = None, is_declared: bool = False
) -> tuple[Parser, ...]:
    """Return the parsers of the wanted type, or of all types, in order of preference.

    A wanted type is also read in forms from which it would not be inferred.
    """
    marks = [options.decimal] if options.decimal else ["point", "comma"]
    found = [
        _bool(_LOOSE_BOOL_WORDS if wanted else _BOOL_WORDS),
        _int(any_digits=is_declared),
        *(_grouped_int(mark, has_zeros=bool(wanted)) for mark in marks),
        *(_float(mark, is_wanted=bool(wanted), any_digits=is_declared) for mark in marks),
    ]
    if options.dates != "text":
        orders = [options.dates] if options.dates else ["", "dmy", "mdy", "ymd"]
        forms = {
            order: _date_forms(order, is_wanted=bool(wanted), is_given=bool(options.dates))
            for order in orders
        }
        year = options.earliest_year
        found += [_date(forms[order], order, year, at_midnight=bool(wanted)) for order in orders]
        found += [*(_timestamp(forms[order], order, year) for order in orders), _zoned_timestamp()]
    return tuple(parser for parser in found if wanted in (None, parser.type))


def null_markers_for(options: TableOptions) -> tuple[str, ...]:
    """Return the null markers that `--missing` lists, or else the default ones."""
    given = options.missing
    return NULL_MARKERS if given is None else tuple(filter(None, map(str.strip, given)))


def looks_typed(cell: str) -> bool:
    """Tell whether the cell looks like a number, a date or a boolean."""
    return any(parser.pattern.fullmatch(cell) for parser in parsers_for(DEFAULTS))


def _bool(words: dict[str, str]) -> Parser:
    cases = " ".join(f"WHEN '{word}' THEN '{truth}'" for word, truth in words.items())
    pattern = re.compile(f"(?i:{'|'.join(words)})", re.ASCII)
    return Parser("bool", pattern, lambda c: f"CASE lower({c}) {cases} END", fast_patterns.BOOLS)


def _as_int(cell: str) -> str:
    return f"try_cast(replace({cell}, '{_MINUS}', '-') AS BIGINT)::VARCHAR"


def _int(*, any_digits: bool) -> Parser:
    """Return the parser of plain integers.

    Unless `any_digits` is set, it rejects codes, which have a leading zero, and telephone numbers,
    which have a plus and many digits.
    """
    pattern = rf"[-{_MINUS}]?{_WHOLE}|\+(?:0|[1-9][0-9]{{0,5}})"
    pattern = f"[-+{_MINUS}]?[0-9]+" if any_digits else pattern
    return Parser("int", re.compile(pattern), _as_int, fast_patterns.INTS)


def _number_marks(convention: str) -> tuple[str, str, str]:
    """Return patterns for the decimal mark, a mark between thousands, and grouped digits."""
    decimal, other = (r"\.", ",") if convention == "point" else (",", ".")
    groups = "|".join(f"(?:[{marks}][0-9]{{3}})+" for marks in (other, _GROUP_MARKS))
    return decimal, f"[{other}{_GROUP_MARKS}]", f"[1-9][0-9]{{0,2}}(?:{groups})"


def _remove(cell: str, pattern: str) -> str:
    return f"regexp_replace({cell}, {literals([pattern])}, '', 'g')"


def _grouped_int(convention: str, *, has_zeros: bool) -> Parser:
    """Return the parser of integers whose thousands may be grouped.

    `has_zeros` allows `3.0`, which is how pandas writes the ints of a column with a gap.
    """
    decimal, group, grouped = _number_marks(convention)
    pattern = f"[-{_MINUS}]?(?:{_WHOLE}|{grouped})"
    if has_zeros:
        pattern += f"(?:{decimal}0*)?"

    def convert(cell: str) -> str:
        return _as_int(_remove(cell, f"{group}|{decimal}0*"))

    usual = (
        fast_patterns.INTS_WITH_ZEROS if has_zeros and convention == "point" else fast_patterns.INTS
    )
    return Parser("int", re.compile(pattern), convert, usual, convention)


def _float(convention: str, *, is_wanted: bool, any_digits: bool) -> Parser:
    decimal, group, grouped = _number_marks(convention)
    whole = "[0-9]+" if any_digits else _WHOLE
    fraction = f"(?:{whole}|{grouped}){decimal}[0-9]*|{decimal}[0-9]+"
    integer = whole if is_wanted else EXACT_INTEGER
    unsigned = f"(?:{fraction}){EXPONENT}?|{whole}{EXPONENT}|{grouped}|(?i:inf(?:inity)?)"
    pattern = rf"[-+{_MINUS}]?(?:{unsigned})|[-{_MINUS}]?{integer}|\+(?:0|[1-9][0-9]{{0,5}})"

    def convert(cell: str) -> str:
        bare = f"translate({_remove(cell, f'^[+]|{group}')}, ',{_MINUS}', '.-')"
        return f"regexp_replace({bare}, '(?i)inf.*', 'inf')"

    return Parser(
        "float",
        re.compile(pattern, re.ASCII),
        convert,
        fast_patterns.FLOATS[convention],
        convention,
    )


def _date_forms(order: str, *, is_wanted: bool, is_given: bool) -> dict[str, list[str]]:
    """Return patterns of dates, each with its `strptime` formats once its separators are spaces."""
    forms = dict(_UNAMBIGUOUS_DATE_FORMS)
    short = " ".join(f"%{part}" for part in order)
    if order in _YEAR_LAST:
        forms[_YEAR_LAST[order]] = [short.replace("y", "Y")]
    if order:
        # Versions have dots too, so those are guessed only in the order that is usual with dots.
        marks = "-." if is_given or order == "dmy" else "-"
        first = "[0-9]{2}" if order == "ymd" else "[0-9]{1,2}"
        slashed = f"{first}/[0-9]{{1,2}}/[0-9]{{2}}"
        forms[f"{slashed}|[0-9]{{2}}[{marks}][0-9]{{2}}[{marks}][0-9]{{2}}"] = [short]
    return forms | ({"[0-9]{8}": ["%Y%m%d"]} if is_wanted else {})


def _day(cell: str, forms: dict[str, list[str]], earliest_year: int | None) -> str:
    """Return SQL for the ISO date that a cell starts with, or NULL if there is no such day."""
    day = _remove(cell, f"{_TIME}$")
    spaced = f"regexp_replace({day}, '[-/., ]+', ' ', 'g')"
    spaced = f"regexp_replace({spaced}, '(?i)sept ', 'Sep ')"
    cases = []
    for pattern, formats in forms.items():
        moment = f"try_strptime({spaced}, [{literals(formats)}])"
        if earliest_year and "%y" in formats[0]:
            year = f"{earliest_year} + (year({moment}) + {10_000 - earliest_year}) % 100"
            moment = f"try_cast(({year})::VARCHAR || strftime({moment}, '-%m-%d') AS TIMESTAMP)"
        cases.append(f"WHEN {matches(day, pattern)} THEN {moment}")
    text = f"(CASE {' '.join(cases)} END)::DATE::VARCHAR"
    return f"nullif(regexp_extract({text}, '^{cells.DATE}$'), '')"  # Year 0 prints as 1 BC.


def _date(
    forms: dict[str, list[str]], order: str, earliest_year: int | None, *, at_midnight: bool
) -> Parser:
    def convert(cell: str) -> str:
        return _day(cell, forms, earliest_year)

    pattern = f"(?:{'|'.join(forms)})"
    if at_midnight:
        pattern += r"(?:[T ]00:00(?::00(?:\.0+)?)?)?"
    return Parser("date", re.compile(pattern, re.ASCII), convert, fast_patterns.dates(order), order)


def _fraction(cell: str) -> str:
    """Return SQL for a fraction of a second with all its digits, of which DuckDB would keep six."""
    return rf"regexp_extract({cell}, ':[0-9]{{2}}:[0-9]{{2}}(\.[0-9]*[1-9])', 1)"


def _timestamp(forms: dict[str, list[str]], order: str, earliest_year: int | None) -> Parser:
    def convert(cell: str) -> str:
        clock = f"regexp_extract({cell}, '{_CLOCK}') || regexp_extract({cell}, '(?i)[ap]m$')"
        formats = literals(["%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p"])
        time = f"strftime(try_strptime(coalesce(nullif({clock}, ''), '0:00'), [{formats}]), 'T%X')"
        return f"{_day(cell, forms, earliest_year)} || {time} || {_fraction(cell)}"

    pattern = re.compile(f"(?:{'|'.join(forms)})(?:{_TIME})?", re.ASCII)
    return Parser("timestamp", pattern, convert, fast_patterns.timestamps(order), order)


def _zoned_timestamp() -> Parser:
    def convert(cell: str) -> str:
        bare = f"regexp_replace(replace({cell}, ' UTC', 'Z'), ' ([+-])', '\\1')"
        utc = iso(cells.in_utc(_remove(bare, r"\.[0-9]+")))
        in_range = f"nullif(regexp_extract({utc}, '^{cells.DATE}T[0-9:]+$'), '')"
        return f"{in_range} || {_fraction(cell)} || 'Z'"

    zone = f"(?:{cells.ZONE}| UTC| [+-][0-9]{{4}})"
    pattern = f"[1-9][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}[T ]{cells.TIME}{zone}"
    return Parser("timestamp", re.compile(pattern), convert, fast_patterns.utc_timestamps())
