"""Patterns for the commonest ways to write each type, which are strict enough to prove it.

They are for speed: a cell that matches one needs no test by its parser, and converts cheaply.
"""

import re
import string
from collections.abc import Callable, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.formats.sql import literals

from ..layout import PADDING

SqlTemplate = Callable[[str], str]
"""A function from the SQL for a cell to SQL that converts that cell."""

EXACT_INTEGER = "(?:0|[1-9][0-9]{0,14})"
"""A longer integer would lose digits as a float."""
EXPONENT = r"(?:[eE](?:-[0-9]+|\+?0*(?:[12]?[0-9]{1,2}|30[0-7])))"
"""A greater one would make it infinite."""

_INT = "(?:0|-?[1-9][0-9]{0,17})"
_YEAR = "[1-9][0-9]{3}"
_LEAP_YEAR = "(?:[1-9][0-9](?:0[48]|[2468][048]|[13579][26])|2000)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"


class FastPattern(Struct, frozen=True):
    """One way to write the values of a type, and its conversion to canonical CSV."""

    pattern: str
    """The pattern of the cells that hold no comma. No cell holds a quote."""
    convert: SqlTemplate = str
    comma_pattern: str = ""
    """The pattern of the cells that hold a comma."""
    is_canonical: bool = False
    """Set if the cells need no conversion."""
    is_lossless: bool = True
    """Set if the type holds each such cell exactly, and no two cells may be different codes."""

    @property
    def full_pattern(self) -> str:
        """Return the pattern that matches every such cell, with or without a comma."""
        return "|".join(filter(None, (self.pattern, self.comma_pattern)))

    def matches(self, cell: str) -> bool:
        return bool(re.fullmatch(self.full_pattern, cell))


def iso(moment: str) -> str:
    """Return SQL that writes a timestamp in ISO 8601."""
    return f"replace({moment}::VARCHAR, ' ', 'T')"


BOOLS = (
    FastPattern("true|false", is_canonical=True),
    FastPattern("[Tt]rue|TRUE|[Ff]alse|FALSE", "lower({})".format),
)
INTS = (FastPattern(_INT, is_canonical=True),)
INTS_WITH_ZEROS = (FastPattern(rf"{_INT}(?:\.0)?", "replace({}, '.0', '')".format),)


def _shortest_floats() -> FastPattern:
    """Describe floats as Python and R print them: 17 digits at most, and no zeros to fill them."""
    fractions = ""
    for whole in range(13, 0, -1):
        longer = f"|[0-9](?:{fractions})?" if fractions else ""
        fractions = rf"\.(?:0|[0-9]{{0,{16 - whole}}}[1-9]){longer}"
    small = r"0(?:\.(?:0|0{0,20}[1-9](?:[0-9]{0,15}[1-9])?))?"
    exponent = r"[1-9](?:\.[0-9]{1,14})?[eE][-+][12]?[0-9]{1,2}|[1-9]\.[0-9]{15,16}e-[0-9]{2}"
    return FastPattern(f"-?(?:[1-9](?:{fractions})?|{small}|{exponent})", is_canonical=True)


def _fixed_floats(places: int) -> FastPattern:
    """Describe floats that all have that many decimal places, as prices do."""
    whole = f"(?:0|[1-9][0-9]{{0,{min(16 - places, 12)}}})"
    return FastPattern(rf"-?{whole}(?:\.[0-9]{{{places}}})?", is_canonical=True)


LONG_PATTERN_LENGTH = 200
"""A line of many patterns of that length has more states than RE2 keeps, and is slow to match."""

FLOATS = {
    "point": (
        _shortest_floats(),
        FastPattern(r"-?(?:0|[1-9][0-9]{0,7})(?:\.(?:0|[0-9]{0,8}[1-9]))?", is_canonical=True),
        *map(_fixed_floats, range(2, 16)),
        FastPattern(
            rf"-?{EXACT_INTEGER}(?:\.[0-9]+)?{EXPONENT}?", is_canonical=True, is_lossless=False
        ),
    ),
    "comma": (
        FastPattern(
            f"-?{EXACT_INTEGER}",
            "replace({}, ',', '.')".format,
            f"-?{EXACT_INTEGER},[0-9]+{EXPONENT}?",
            is_lossless=False,
        ),
    ),
}


def dates(order: str) -> tuple[FastPattern, ...]:
    """Return the patterns of ISO dates, and of dates in an order such as `dmy`."""

    def fast_pattern(pattern: str, format: str) -> FastPattern:
        return FastPattern(pattern, lambda cell: f"try_strptime({cell}, '{format}')::DATE::VARCHAR")

    local = (fast_pattern(*form) for form in _local_days(order))
    return (FastPattern(_calendar_days("{y}-{m}-{d}"), is_canonical=True), *local)


def timestamps(order: str) -> tuple[FastPattern, ...]:
    """Return the patterns of times with no zone, in ISO 8601 or in an order such as `dmy`."""

    def fast_pattern(day: str, format: str) -> FastPattern:
        formats = literals([f"{format} %H:%M:%S", f"{format} %H:%M"])
        pattern = f"{day} (?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9])?"
        return FastPattern(pattern, lambda cell: iso(f"try_strptime({cell}, [{formats}])"))

    local = (fast_pattern(*form) for form in _local_days(order))
    return (*_iso_times(6), *_iso_times(9), *local)


def utc_timestamps() -> tuple[FastPattern, ...]:
    """Return the patterns of ISO times in UTC."""

    def convert(cell: str) -> str:
        local = f"nullif(rtrim(split_part({cell}, '+', 1), 'Z'), '')"
        return f"{_canonical_time(local)} || 'Z'"

    found = []
    for canonical, loose in (_iso_times(6), _iso_times(9)):
        found.append(replace(canonical, pattern=f"{canonical.pattern}Z"))
        found.append(replace(loose, pattern=rf"{loose.pattern}(?:Z|\+00|\+00:00)", convert=convert))
    return tuple(found)


def _iso_times(places: int) -> tuple[FastPattern, FastPattern]:
    """Return the canonical and the loose pattern of times with up to that many decimal places."""
    day = _calendar_days("{y}-{m}-{d}")
    is_lossless = places <= 6
    canonical = rf"{day}T{_CLOCK}(?:\.[0-9]{{0,{places - 1}}}[1-9])?"
    loose = rf"{day}[T ]{_CLOCK}(?:\.[0-9]{{1,{places}}})?"
    return (
        FastPattern(canonical, is_canonical=True, is_lossless=is_lossless),
        FastPattern(loose, _canonical_time, is_lossless=is_lossless),
    )


@cache
def text(markers: Sequence[str], delimiter: str) -> FastPattern:
    """Return the pattern of text that is on one line, has no padding, and is no null marker.

    RE2 cannot look ahead, so the pattern lists every way to differ from the markers.
    """
    banned = re.escape(f'"\r\n{delimiter.strip(",")}')
    inner, edge = f"[^{banned}]", f"[^{banned}{PADDING}]"
    prefixes = {marker[:end] for marker in markers for end in range(1, len(marker) + 1)}
    prefixes = {prefix for prefix in prefixes if not re.search(f"[,{banned}{PADDING}]", prefix)}
    firsts = re.escape("".join(sorted({marker[0] for marker in markers})))
    non_markers = [f"[^,{banned}{PADDING}{firsts}]"]
    for prefix in sorted(prefixes):
        taken = {marker[len(prefix) :][:1] for marker in markers if marker.startswith(prefix)}
        free = sorted(set(string.ascii_letters + string.digits + "_-") - taken - {delimiter})
        non_markers.append(f"{re.escape(prefix)}[{re.escape(''.join(free))}]")
    rest = f"(?:[^,{banned}]*[^,{banned}{PADDING}])?"
    proper_prefixes = map(re.escape, sorted(prefixes - set(markers)))
    return FastPattern(
        "|".join([f"(?:{'|'.join(non_markers)}){rest}", *proper_prefixes]),
        lambda c: f"""CASE WHEN contains({c}, ',') THEN '"' || {c} || '"' ELSE {c} END""",
        f"(?:{edge}{inner}*)?,(?:{inner}*{edge})?",
        is_canonical=True,
    )


def _canonical_time(cell: str) -> str:
    with_t = f"replace({cell}, ' ', 'T')"
    return f"CASE WHEN strlen({cell}) > 19 THEN rtrim(rtrim({with_t}, '0'), '.') ELSE {with_t} END"


def _calendar_days(template: str, zero: str = "0") -> str:
    """Return a pattern for the days that exist, with `{y}`, `{m}` and `{d}` as in the template."""
    spans = [
        (_YEAR, f"(?:{zero}[1-9]|1[0-2])", f"(?:{zero}[1-9]|1[0-9]|2[0-8])"),
        (_YEAR, f"(?:{zero}[13-9]|1[0-2])", "(?:29|30)"),
        (_YEAR, f"(?:{zero}[13578]|1[02])", "31"),
        (_LEAP_YEAR, f"{zero}2", "29"),
    ]
    return f"(?:{'|'.join(template.format(y=y, m=m, d=d) for y, m, d in spans)})"


def _local_days(order: str) -> list[tuple[str, str]]:
    """Return the patterns of dates in that order, each with its format for `strptime`."""
    if order not in ("dmy", "mdy"):
        return []
    fields = [f"{{{part}}}" for part in order]
    codes = [f"%{part}" for part in order.replace("y", "Y")]
    return [(_calendar_days(f"[{mark}]".join(fields), "0?"), mark.join(codes)) for mark in "/.-"]
