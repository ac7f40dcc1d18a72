"""Writes a workbook's number as the date, time, duration or code that its format makes of it."""

import datetime
import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from openpyxl.styles.numbers import is_date_format

Kind = Literal["number", "code", "date", "time", "timestamp", "duration"]

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|(?i:general)|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[0-9]+\.?[0-9]*)\]")
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<>": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_ELAPSED = re.compile(r"\[(?:h+|m+|s+)\]", re.IGNORECASE)
_PLACEHOLDERS = ("0", "#", "?")
_DAY_MICROSECONDS = 86_400_000_000
_FIRST_TRUE_DAY = 61
"""Excel counts a 29 February 1900, which never was, as day 60."""


@lru_cache(maxsize=1024)
def kind_of(format: str) -> Kind:
    """Tell what a format makes of a positive number."""
    sections = _sections(format)
    if any(map(_ELAPSED.fullmatch, sections[0])):
        return "duration"
    if is_date_format(format):
        letters = {token.lower() for token in sections[0]}
        if not letters & {"h", "s"}:
            return "date"
        return "timestamp" if letters & {"d", "y"} else "time"
    return "code" if any(map(_is_code, sections)) else "number"


def as_number(stored: str) -> str:
    """Return the shortest exact form of a stored number."""
    if stored.removeprefix("-").isdigit():
        return str(int(stored))
    value = float(stored)
    return str(int(value)) if abs(value) < 1e15 and value.is_integer() else repr(value)


def as_code(stored: str, format: str) -> str | None:
    """Write a number with the zeros and the marks of its format, but never round it."""
    value = float(stored)
    if not (0 <= value < math.inf and _is_code(tokens := _section_for(value, format))):
        return None
    whole, _, fraction = f"{Decimal(as_number(stored)):f}".partition(".")
    if tokens.count(".") == 1:
        point = tokens.index(".")
        fraction = fraction.ljust(tokens[point:].count("0"), "0")
        tokens, after = tokens[:point], tokens[point + 1 :]
    else:
        after = []
    digits = list(whole)
    shown = []
    places = [index for index, token in enumerate(tokens) if token in _PLACEHOLDERS]
    for index, token in reversed(list(enumerate(tokens))):
        if token not in _PLACEHOLDERS:
            shown.append(_literal(token))
        elif not digits:
            shown.append("0" if token == "0" else "")
        else:
            shown.append("".join(digits) if index == places[0] else digits.pop())
    suffix = "".join(_literal(token) for token in after if token not in _PLACEHOLDERS)
    return ("".join(reversed(shown)) + (f".{fraction}" if fraction else "") + suffix).strip()


def as_time(stored: str, kind: Kind, *, is_1904: bool, is_calculated: bool) -> str | None:
    """Write a count of days in ISO 8601, or return None if the calendar has no such day."""
    if not abs(value := float(stored)) < 1e8:
        return None
    days, rest = divmod(_microseconds(stored, is_calculated=is_calculated), _DAY_MICROSECONDS)
    if kind == "duration" or (kind == "time" and value < _FIRST_TRUE_DAY and days):
        return _duration(days * _DAY_MICROSECONDS + rest)
    time = datetime.timedelta(microseconds=rest)
    if days == 0 and not (is_1904 and kind != "time"):
        return (datetime.datetime.min + time).time().isoformat()
    if is_1904:
        epoch = datetime.datetime(1904, 1, 1)
    elif days == _FIRST_TRUE_DAY - 1:
        return None
    else:
        epoch = datetime.datetime(1899, 12, 31 if 0 < days < _FIRST_TRUE_DAY else 30)
    try:
        moment = epoch + datetime.timedelta(days) + time
    except OverflowError:
        return None
    return moment.date().isoformat() if kind == "date" and not rest else moment.isoformat()


def _microseconds(stored: str, *, is_calculated: bool) -> int:
    """Round to seconds or milliseconds where the rest is only the error of a stored fraction."""
    number = Decimal(stored)
    exact = number * _DAY_MICROSECONDS
    digits = len(number.as_tuple().digits)

    def error(digits: int) -> float:
        return (
            10.0 ** (number.adjusted() + 1 - digits) / 2 + math.ulp(float(number))
        ) * _DAY_MICROSECONDS

    if abs(exact - round(exact, -6)) <= min(error(digits), 500):
        return int(round(exact, -6))
    # Programs store 15 to 17 digits, less any zeros at the end. A formula adds errors of its own.
    if is_calculated or abs(exact - round(exact, -3)) <= error(max(digits, 15)):
        return int(round(exact, -3))
    return round(exact)


def _duration(microseconds: int) -> str:
    """Write a duration as Excel shows it, and not as `1 day, 6:00:00`."""
    hours, rest = divmod(abs(microseconds), _DAY_MICROSECONDS // 24)
    minutes = str(datetime.timedelta(microseconds=rest)).removeprefix("0")
    return f"{'-' if microseconds < 0 else ''}{hours}{minutes}"


@lru_cache(maxsize=1024)
def _sections(format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _section_for(value: float, format: str) -> list[str]:
    """Choose among a format's sections, for a number that is not negative."""
    for section in _sections(format):
        condition = next(filter(None, map(_CONDITION.fullmatch, section)), None)
        if not condition or _COMPARISONS[condition[1]](value, float(condition[2])):
            return section
    return []


def _is_code(tokens: list[str]) -> bool:
    """Tell whether a section shows leading zeros, and is not that of an amount."""
    if {"%", ",", "/", "E", "e"}.intersection(tokens) or not {*_PLACEHOLDERS}.intersection(tokens):
        return False
    whole = tokens[: tokens.index(".")] if tokens.count(".") == 1 else tokens
    places = [token for token in whole if token in _PLACEHOLDERS]
    first = next(index for index, token in enumerate(tokens) if token in _PLACEHOLDERS)
    prefix = "".join(map(_literal, tokens[:first]))
    return bool(places) and ("0" in places[:-1] or bool(re.search("[0-9]", prefix)))


def _literal(token: str) -> str:
    """Return the text that a token shows. Colours, conditions and alignment show none."""
    if token[0] in "[_*":
        return ""
    return token[1:-1] if token[0] == '"' else token[-1]
