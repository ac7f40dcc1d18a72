"""The commonest spellings of each type, which a pattern alone proves right.

They are for speed: a cell that has one needs no trial by its reading, and converts cheaply.
"""

import re
import string
from collections.abc import Callable, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.formats.sql import literals

from ..layout import PADDING

Sql = Callable[[str], str]

EXACT = "(?:0|[1-9][0-9]{0,14})"
"""A longer integer would lose digits as a float."""
EXPONENT = r"(?:[eE](?:-[0-9]+|\+?0*(?:[12]?[0-9]{1,2}|30[0-7])))"
"""A greater one would make it infinite."""

_INT = "(?:0|-?[1-9][0-9]{0,17})"
_YEAR = "[1-9][0-9]{3}"
_LEAP_YEAR = "(?:[1-9][0-9](?:0[48]|[2468][048]|[13579][26])|2000)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"


class Spelling(Struct, frozen=True):
    pattern: str
    """Of its cells that hold no comma. None holds a quote."""
    convert: Sql = str
    """To a cell of canonical CSV."""
    with_commas: str = ""
    """The pattern of its other cells."""
    is_canonical: bool = False
    is_lossless: bool = True
    """Whether its type holds each such cell exactly, and no two of them may be different codes."""

    @property
    def either(self) -> str:
        return "|".join(filter(None, (self.pattern, self.with_commas)))

    def has(self, cell: str) -> bool:
        return bool(re.fullmatch(self.either, cell))


def iso(moment: str) -> str:
    return f"replace({moment}::VARCHAR, ' ', 'T')"


BOOLS = (
    Spelling("true|false", is_canonical=True),
    Spelling("[Tt]rue|TRUE|[Ff]alse|FALSE", "lower({})".format),
)
INTS = (Spelling(_INT, is_canonical=True),)
INTS_WITH_ZEROS = (Spelling(rf"{_INT}(?:\.0)?", "replace({}, '.0', '')".format),)


def _shortest_floats() -> Spelling:
    """Describe floats as Python and R print them: 17 digits at most, and no zeros to fill them."""
    fractions = ""
    for whole in range(13, 0, -1):
        longer = f"|[0-9](?:{fractions})?" if fractions else ""
        fractions = rf"\.(?:0|[0-9]{{0,{16 - whole}}}[1-9]){longer}"
    small = r"0(?:\.(?:0|0{0,20}[1-9](?:[0-9]{0,15}[1-9])?))?"
    exponent = r"[1-9](?:\.[0-9]{1,14})?[eE][-+][12]?[0-9]{1,2}|[1-9]\.[0-9]{15,16}e-[0-9]{2}"
    return Spelling(f"-?(?:[1-9](?:{fractions})?|{small}|{exponent})", is_canonical=True)


def _fixed_floats(places: int) -> Spelling:
    """Describe floats that all have that many decimal places, as prices do."""
    whole = f"(?:0|[1-9][0-9]{{0,{min(16 - places, 12)}}})"
    return Spelling(rf"-?{whole}(?:\.[0-9]{{{places}}})?", is_canonical=True)


LONG_PATTERN = 200
"""A line of many patterns of that length has more states than RE2 keeps, and is slow to match."""

FLOATS = {
    "point": (
        _shortest_floats(),
        Spelling(r"-?(?:0|[1-9][0-9]{0,7})(?:\.(?:0|[0-9]{0,8}[1-9]))?", is_canonical=True),
        *map(_fixed_floats, range(2, 16)),
        Spelling(rf"-?{EXACT}(?:\.[0-9]+)?{EXPONENT}?", is_canonical=True, is_lossless=False),
    ),
    "comma": (
        Spelling(
            f"-?{EXACT}",
            "replace({}, ',', '.')".format,
            f"-?{EXACT},[0-9]+{EXPONENT}?",
            is_lossless=False,
        ),
    ),
}


def dates(order: str) -> tuple[Spelling, ...]:
    def spelling(pattern: str, format: str) -> Spelling:
        return Spelling(pattern, lambda cell: f"try_strptime({cell}, '{format}')::DATE::VARCHAR")

    local = (spelling(*form) for form in _local_days(order))
    return (Spelling(_days("{y}-{m}-{d}"), is_canonical=True), *local)


def timestamps(order: str) -> tuple[Spelling, ...]:
    def spelling(day: str, format: str) -> Spelling:
        formats = literals([f"{format} %H:%M:%S", f"{format} %H:%M"])
        pattern = f"{day} (?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9])?"
        return Spelling(pattern, lambda cell: iso(f"try_strptime({cell}, [{formats}])"))

    local = (spelling(*form) for form in _local_days(order))
    return (*_iso_times(6), *_iso_times(9), *local)


def utc_timestamps() -> tuple[Spelling, ...]:
    def convert(cell: str) -> str:
        local = f"nullif(rtrim(split_part({cell}, '+', 1), 'Z'), '')"
        return f"{_tidy_time(local)} || 'Z'"

    found = []
    for canonical, loose in (_iso_times(6), _iso_times(9)):
        found.append(replace(canonical, pattern=f"{canonical.pattern}Z"))
        found.append(replace(loose, pattern=rf"{loose.pattern}(?:Z|\+00|\+00:00)", convert=convert))
    return tuple(found)


def _iso_times(places: int) -> tuple[Spelling, Spelling]:
    """Give the canonical and the loose spelling of times with up to that many decimal places."""
    day, is_lossless = _days("{y}-{m}-{d}"), places <= 6
    canonical = rf"{day}T{_CLOCK}(?:\.[0-9]{{0,{places - 1}}}[1-9])?"
    loose = rf"{day}[T ]{_CLOCK}(?:\.[0-9]{{1,{places}}})?"
    return (
        Spelling(canonical, is_canonical=True, is_lossless=is_lossless),
        Spelling(loose, _tidy_time, is_lossless=is_lossless),
    )


@cache
def text(markers: Sequence[str], delimiter: str) -> Spelling:
    """On one line, with no padding. RE2 cannot look ahead, so "no marker" is spelled out."""
    banned = re.escape(f'"\r\n{delimiter.strip(",")}')
    inner, edge = f"[^{banned}]", f"[^{banned}{PADDING}]"
    starts = {marker[:end] for marker in markers for end in range(1, len(marker) + 1)}
    starts = {start for start in starts if not re.search(f"[,{banned}{PADDING}]", start)}
    firsts = re.escape("".join(sorted({marker[0] for marker in markers})))
    departures = [f"[^,{banned}{PADDING}{firsts}]"]
    for start in sorted(starts):
        taken = {marker[len(start) :][:1] for marker in markers if marker.startswith(start)}
        free = sorted(set(string.ascii_letters + string.digits + "_-") - taken - {delimiter})
        departures.append(f"{re.escape(start)}[{re.escape(''.join(free))}]")
    rest = f"(?:[^,{banned}]*[^,{banned}{PADDING}])?"
    unfinished = map(re.escape, sorted(starts - set(markers)))
    return Spelling(
        "|".join([f"(?:{'|'.join(departures)}){rest}", *unfinished]),
        lambda c: f"""CASE WHEN contains({c}, ',') THEN '"' || {c} || '"' ELSE {c} END""",
        f"(?:{edge}{inner}*)?,(?:{inner}*{edge})?",
        is_canonical=True,
    )


def _tidy_time(cell: str) -> str:
    with_t = f"replace({cell}, ' ', 'T')"
    return f"CASE WHEN strlen({cell}) > 19 THEN rtrim(rtrim({with_t}, '0'), '.') ELSE {with_t} END"


def _days(template: str, zero: str = "0") -> str:
    """Those that the calendar has."""
    spans = [
        (_YEAR, f"(?:{zero}[1-9]|1[0-2])", f"(?:{zero}[1-9]|1[0-9]|2[0-8])"),
        (_YEAR, f"(?:{zero}[13-9]|1[0-2])", "(?:29|30)"),
        (_YEAR, f"(?:{zero}[13578]|1[02])", "31"),
        (_LEAP_YEAR, f"{zero}2", "29"),
    ]
    return f"(?:{'|'.join(template.format(y=y, m=m, d=d) for y, m, d in spans)})"


def _local_days(order: str) -> list[tuple[str, str]]:
    """Each pattern, with its format for `strptime`."""
    if order not in ("dmy", "mdy"):
        return []
    fields = [f"{{{part}}}" for part in order]
    codes = [f"%{part}" for part in order.replace("y", "Y")]
    return [(_days(f"[{mark}]".join(fields), "0?"), mark.join(codes)) for mark in "/.-"]
