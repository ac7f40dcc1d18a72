"""Parsing and formatting of the language's ints and floats."""

import math
import re
from decimal import Decimal

PRINTED_DIGITS = 10
"""The significant digits of a float in a value's printed form. Reflow prints as many."""
MAX_INT_BITS = 1 << 20
INT_TOO_LARGE = f"an int may have at most {MAX_INT_BITS:,} bits"

_FLOAT = re.compile(
    r"(?P<sign>[+-]?)(?:(?P<inf>[Ii]nf)|(?P<base>0[xXoObB])?"
    r"(?=\.?[0-9a-fA-F])(?P<whole>(?(base)[0-9a-fA-F]|[0-9])*)"
    r"(?:\.(?P<fraction>(?(base)[0-9a-fA-F]|[0-9])*))?"
    r"(?:[eE][+-]?[0-9]+|[pP](?P<twos>[+-]?[0-9]{1,9}))?)"
)


def parse_digits(text: str) -> int:
    """Parse a decimal int. Raise OverflowError if it is too large for the language.

    Unlike `int`, this is not bound by the interpreter-wide cap of 4,300 digits.
    """
    if len(text) > MAX_INT_BITS * math.log10(2):
        raise OverflowError(INT_TOO_LARGE)
    return int(text) if len(text) < 600 else int(Decimal(text))


def format_int(number: int) -> str:
    """Format an int in decimal, even if it has more digits than `str` allows."""
    return str(number) if number.bit_length() < 1900 else str(Decimal(number))


def parse_float(text: str, *, prefixes: bool = False) -> float:
    """Parse a float, or raise ValueError. If `prefixes` is set, `0x`, `0o` and `0b` are allowed."""
    match = _FLOAT.fullmatch(text)
    if not match or (match["base"] and not prefixes):
        raise ValueError(text)
    if not match["base"] and not match["twos"]:
        return float(text)
    base = {"x": 16, "o": 8, "b": 2}[match["base"][1].lower()] if match["base"] else 10
    fraction = match["fraction"] or ""
    try:
        mantissa = int(match["whole"] + fraction, base) / base ** len(fraction)
        magnitude = math.ldexp(mantissa, int(match["twos"] or 0))
    except OverflowError:
        magnitude = math.inf
    return -magnitude if match["sign"] == "-" else magnitude


def format_exactly(number: float) -> str:
    """Return the fewest digits that give the same float when read. `2.0` is written as `2`."""
    return format_float(number) if math.isinf(number) else repr(number).removesuffix(".0")


def format_float(number: float, precision: int = PRINTED_DIGITS) -> str:
    """Format a float as C's `%g` does.

    A negative precision gives the fewest digits that identify the number.
    """
    if math.isinf(number):
        return "+Inf" if number > 0 else "-Inf"
    if precision >= 0:
        return f"{number:.{min(precision, 1100)}g}"
    shortest = Decimal(repr(number)).normalize()
    if -4 <= shortest.adjusted() < 6:
        return f"{shortest:f}"
    digits, _, exponent = f"{shortest:e}".partition("e")
    return f"{digits}e{int(exponent):+03d}"
