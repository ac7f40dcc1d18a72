"""The ways in which people spell numbers, dates and truth, and the canonical form of each.

A pattern means the same to Python, which tries it on a sample, and to DuckDB, which sees all rows.
"""

import re
from functools import cache

from msgspec import Struct

from dataspace_evaluator.formats import cells
from dataspace_evaluator.formats.sql import literals, matches
from dataspace_evaluator.model.refinements import ColumnType

from ...options import DEFAULTS, TableOptions
from . import fast_patterns as spellings
from .fast_patterns import EXACT, EXPONENT, Spelling, Sql, iso

SURE_MARKERS = ("#N/A", "\\N", "<NA>", "NULL")
"""Programs write these for a missing value, and people do not write them among ordinary text."""
PLAIN_MARKERS = (*SURE_MARKERS, "N/A", "n/a", "null", "NaN", "nan", "NaT")
"""A column that has nothing but these is empty."""
MARKERS = (
    *PLAIN_MARKERS,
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
_CLEAR_DATES = {
    r"[0-9]{4}(?:[-/][0-9]{1,2}[-/][0-9]{1,2}|\.[0-9]{2}\.[0-9]{2})": ["%Y %m %d"],
    rf"[0-9]{{1,2}}[-./ ]+{_MONTH}[-./, ]+[0-9]{{4}}": ["%d %b %Y", "%d %B %Y"],
    rf"[0-9]{{1,2}}[-/ ]{_MONTH}[-/ ][0-9]{{2}}": ["%d %b %y", "%d %B %y"],
    rf"{_MONTH}[-./ ]+[0-9]{{1,2}}[-./, ]+[0-9]{{4}}": ["%b %d %Y", "%B %d %Y"],
}
_YEAR_LAST = {
    "dmy": "[0-9]{1,2}[-/.](?:0?[1-9]|1[0-2])[-/.][0-9]{4}",
    "mdy": "(?:0?[1-9]|1[0-2])[-/.][0-9]{1,2}[-/.][0-9]{4}",
}
TELLING_DATE = "(?:[0-9]{1,2}[-/.])?(?:1[3-9]|[23][0-9])[-/.](?:[0-9]{1,2}[-/.])?[0-9]{4}.*"
"""Its day can be no month."""
SHORT_DATE = r"[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{2}[-.][0-9]{2}[-.][0-9]{2}"
EARLIEST_YEAR = 1969
"""`strptime` takes a year of two digits to be in the hundred years that start with this one."""
_TRUTHS = {"true": "true", "false": "false"}
_LOOSE_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), "true"),
    **dict.fromkeys(("false", "f", "no", "n", "0"), "false"),
}


class Reading(Struct, frozen=True, eq=False):
    type: ColumnType
    pattern: re.Pattern[str]
    convert: Sql
    """From a trimmed cell that has the pattern to its canonical text. NULL for 30 February."""
    spellings: tuple[Spelling, ...] = ()
    convention: str = ""
    """Readings of different conventions may both fit a column, and yet disagree."""

    def text(self, cell: str) -> str:
        return f"CASE WHEN {matches(cell, self.pattern.pattern)} THEN {self.convert(cell)} END"


@cache
def readings(
    options: TableOptions, wanted: ColumnType | None = None, is_stated: bool = False
) -> tuple[Reading, ...]:
    """In order of preference. A type that is wanted is also read where it would not be guessed."""
    marks = [options.decimal] if options.decimal else ["point", "comma"]
    found = [
        _bool(_LOOSE_TRUTHS if wanted else _TRUTHS),
        _int(any_digits=is_stated),
        *(_grouped_int(mark, has_zeros=bool(wanted)) for mark in marks),
        *(_float(mark, is_wanted=bool(wanted), any_digits=is_stated) for mark in marks),
    ]
    if options.dates != "text":
        orders = [options.dates] if options.dates else ["", "dmy", "mdy", "ymd"]
        forms = {
            order: _date_forms(order, is_wanted=bool(wanted), is_given=bool(options.dates))
            for order in orders
        }
        year = options.earliest_year
        found += [_date(forms[order], order, year, at_midnight=bool(wanted)) for order in orders]
        found += [*(_timestamp(forms[order], order, year) for order in orders), _zoned()]
    return tuple(reading for reading in found if wanted in (None, reading.type))


def markers_for(options: TableOptions) -> tuple[str, ...]:
    given = options.missing
    return MARKERS if given is None else tuple(filter(None, map(str.strip, given)))


def looks_typed(cell: str) -> bool:
    return any(reading.pattern.fullmatch(cell) for reading in readings(DEFAULTS))


def _bool(truths: dict[str, str]) -> Reading:
    cases = " ".join(f"WHEN '{word}' THEN '{truth}'" for word, truth in truths.items())
    pattern = re.compile(f"(?i:{'|'.join(truths)})", re.ASCII)
    return Reading("bool", pattern, lambda c: f"CASE lower({c}) {cases} END", spellings.BOOLS)


def _as_int(cell: str) -> str:
    return f"try_cast(replace({cell}, '{_MINUS}', '-') AS BIGINT)::VARCHAR"


def _int(*, any_digits: bool) -> Reading:
    """With a leading zero it is a code, and with a plus and many digits a telephone number."""
    pattern = rf"[-{_MINUS}]?{_WHOLE}|\+(?:0|[1-9][0-9]{{0,5}})"
    pattern = f"[-+{_MINUS}]?[0-9]+" if any_digits else pattern
    return Reading("int", re.compile(pattern), _as_int, spellings.INTS)


def _marks(convention: str) -> tuple[str, str, str]:
    """Patterns for the decimal mark, a mark between thousands, and digits that are so grouped."""
    decimal, other = (r"\.", ",") if convention == "point" else (",", ".")
    groups = "|".join(f"(?:[{marks}][0-9]{{3}})+" for marks in (other, _GROUP_MARKS))
    return decimal, f"[{other}{_GROUP_MARKS}]", f"[1-9][0-9]{{0,2}}(?:{groups})"


def _without(cell: str, pattern: str) -> str:
    return f"regexp_replace({cell}, {literals([pattern])}, '', 'g')"


def _grouped_int(convention: str, *, has_zeros: bool) -> Reading:
    """`has_zeros` allows `3.0`, which is how pandas writes the ints of a column with a gap."""
    decimal, group, grouped = _marks(convention)
    pattern = f"[-{_MINUS}]?(?:{_WHOLE}|{grouped})" + f"(?:{decimal}0*)?" * has_zeros

    def convert(cell: str) -> str:
        return _as_int(_without(cell, f"{group}|{decimal}0*"))

    usual = spellings.INTS_WITH_ZEROS if has_zeros and convention == "point" else spellings.INTS
    return Reading("int", re.compile(pattern), convert, usual, convention)


def _float(convention: str, *, is_wanted: bool, any_digits: bool) -> Reading:
    decimal, group, grouped = _marks(convention)
    whole = "[0-9]+" if any_digits else _WHOLE
    fraction = f"(?:{whole}|{grouped}){decimal}[0-9]*|{decimal}[0-9]+"
    integer = whole if is_wanted else EXACT
    unsigned = f"(?:{fraction}){EXPONENT}?|{whole}{EXPONENT}|{grouped}|(?i:inf(?:inity)?)"
    pattern = rf"[-+{_MINUS}]?(?:{unsigned})|[-{_MINUS}]?{integer}|\+(?:0|[1-9][0-9]{{0,5}})"

    def convert(cell: str) -> str:
        bare = f"translate({_without(cell, f'^[+]|{group}')}, ',{_MINUS}', '.-')"
        return f"regexp_replace({bare}, '(?i)inf.*', 'inf')"

    return Reading(
        "float", re.compile(pattern, re.ASCII), convert, spellings.FLOATS[convention], convention
    )


def _date_forms(order: str, *, is_wanted: bool, is_given: bool) -> dict[str, list[str]]:
    """Each pattern, with what `strptime` makes of it once its separators are spaces."""
    forms, short = dict(_CLEAR_DATES), " ".join(f"%{part}" for part in order)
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
    day = _without(cell, f"{_TIME}$")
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
) -> Reading:
    def convert(cell: str) -> str:
        return _day(cell, forms, earliest_year)

    pattern = f"(?:{'|'.join(forms)})" + r"(?:[T ]00:00(?::00(?:\.0+)?)?)?" * at_midnight
    return Reading("date", re.compile(pattern, re.ASCII), convert, spellings.dates(order), order)


def _fraction(cell: str) -> str:
    """Of a second, with all its digits. DuckDB's own times would keep six."""
    return rf"regexp_extract({cell}, ':[0-9]{{2}}:[0-9]{{2}}(\.[0-9]*[1-9])', 1)"


def _timestamp(forms: dict[str, list[str]], order: str, earliest_year: int | None) -> Reading:
    def convert(cell: str) -> str:
        clock = f"regexp_extract({cell}, '{_CLOCK}') || regexp_extract({cell}, '(?i)[ap]m$')"
        formats = literals(["%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p"])
        time = f"strftime(try_strptime(coalesce(nullif({clock}, ''), '0:00'), [{formats}]), 'T%X')"
        return f"{_day(cell, forms, earliest_year)} || {time} || {_fraction(cell)}"

    pattern = re.compile(f"(?:{'|'.join(forms)})(?:{_TIME})?", re.ASCII)
    return Reading("timestamp", pattern, convert, spellings.timestamps(order), order)


def _zoned() -> Reading:
    def convert(cell: str) -> str:
        bare = f"regexp_replace(replace({cell}, ' UTC', 'Z'), ' ([+-])', '\\1')"
        utc = iso(cells.in_utc(_without(bare, r"\.[0-9]+")))
        in_range = f"nullif(regexp_extract({utc}, '^{cells.DATE}T[0-9:]+$'), '')"
        return f"{in_range} || {_fraction(cell)} || 'Z'"

    zone = f"(?:{cells.ZONE}| UTC| [+-][0-9]{{4}})"
    pattern = f"[1-9][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}[T ]{cells.TIME}{zone}"
    return Reading("timestamp", re.compile(pattern), convert, spellings.utc_timestamps())
