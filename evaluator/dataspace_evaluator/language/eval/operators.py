"""The operators, on operands whose heads are known. The checker ensures that the types agree."""

import math
import operator
from collections.abc import Callable
from typing import TypeVar

from ...core.diagnostics import counted, did_you_mean
from ...core.errors import RunError
from ...model.artifacts import Dir, File
from ..numbers import INT_TOO_LARGE, MAX_INT_BITS, format_int
from ..syntax.lexer import decode_text
from .delayed import MAX_OPTIONS, Unknown, assuming, when
from .forcing import with_digests
from .printing import show_scalar
from .strings import join
from .values import MAX_LIST_LENGTH, MAX_STRING_LENGTH, Site, Value, members_of

Number = TypeVar("Number", int, float)


def require_length(length: int, of: type[list[Value]] | type[bytes]) -> None:
    """Raise RunError if a list or a string of this length would be over the limit."""
    limit, what = (MAX_LIST_LENGTH, "list") if of is list else (MAX_STRING_LENGTH, "string")
    if length > limit:
        raise RunError(f"this {what} would be longer than the limit of {limit:,}")


def _checked(result: Number) -> Number:
    """Return an arithmetic result, or raise RunError if it is too large or is NaN."""
    if isinstance(result, int):
        if result.bit_length() > MAX_INT_BITS:
            raise RunError(INT_TOO_LARGE)
    elif math.isnan(result):
        raise RunError("the result is not a number", "a float may be infinite, but never NaN")
    return result


def add(left: Value, right: Value) -> Value:
    """Apply `+` to numbers, strings, lists, dirs or maps."""
    if isinstance(left, int | float):
        return _checked(left + right)
    if isinstance(left, bytes):
        require_length(len(left) + len(right), bytes)
        return left + right if type(left) is type(right) is bytes else join((left, right))
    if isinstance(left, list):
        require_length(len(left) + len(right), list)
        return left + right
    return Dir.union((left, right)) if isinstance(left, Dir) else left | right


def _remainder(left: int, right: int) -> int:
    if right == 0:
        raise RunError("division by zero")
    return left % abs(right)


def _divide(left: Value, right: Value) -> Value:
    if isinstance(left, int):
        return (left - _remainder(left, right)) // right
    return _checked(left / right if right else left * math.copysign(math.inf, right))


def _shift_left(left: int, count: int) -> int:
    return _checked(left << min(abs(count), MAX_INT_BITS))


BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "+": add,
    "-": lambda left, right: _checked(left - right),
    "*": lambda left, right: _checked(left * right),
    "/": _divide,
    "%": _remainder,
    "<<": _shift_left,
    ">>": lambda left, count: left >> abs(count),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
UNARY: dict[str, Callable[[Value], Value]] = {"!": operator.not_, "-": operator.neg}


def index(site: Site, target: Value, key: Value) -> Value:
    """Return `target[key]`, where either may be pending."""

    def look_up(target: Value, key: Value) -> Value:
        if isinstance(key, File):
            return with_digests(site, (key,), lambda: member_at(target, key))
        return member_at(target, key)

    def any_member(target: Value, key: Value) -> Unknown:
        """Guess the result while freezing, when the target or the key is open."""
        members = target.elements if isinstance(target, Unknown) else target
        if members is None or len(members) > MAX_OPTIONS:
            return Unknown(parts=(target,))
        options = members_of(members)
        if members is target and isinstance(key, Unknown) and (term := key.term):
            keys = target if isinstance(target, dict) else range(len(target))
            options = [
                assuming(term.equals(each), option) if isinstance(each, bytes | int) else option
                for each, option in zip(keys, options, strict=True)
            ]
        return Unknown(options, is_open=False)

    return when(site, (target, key), look_up, any_member, "[]")


def member_at(target: list[Value] | dict[Value, Value], key: Value) -> Value:
    """Return the member of a known list or map, or raise RunError if there is none."""
    if isinstance(target, list):
        if not 0 <= key < len(target):
            size = counted(len(target), "element")
            raise RunError(f"index {format_int(key)} is out of range for a list of {size}")
    elif key not in target:
        known = map(decode_text, target)
        remedy = did_you_mean(decode_text(key), known) if isinstance(key, bytes) else ""
        raise RunError(f"the map has no key {show_scalar(key)}", remedy)
    return target[key]
