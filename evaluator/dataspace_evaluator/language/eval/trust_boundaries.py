"""The marking of strings that enter a module, as params or from another published name."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from ..types.model import FuncType, MapType, Type, kind_of, parts_of
from .delayed import Delayed, Pending, Unknown, once_settled
from .forcing import map_members
from .strings import UntrustedText, UntrustedWords, as_words, runs
from .values import Function, Site, Value, Variant, members_of

log = logging.getLogger(__name__)


def has_kind(type: Type, *kinds: str) -> bool:
    """Return whether the type, or any part of it, is of one of these kinds."""
    seen = set()
    unvisited = [type]
    while unvisited:
        part = unvisited.pop()
        if kind_of(part) in kinds:
            return True
        if id(part) not in seen:
            seen.add(id(part))
            unvisited += parts_of(part)
    return False


def from_other_name(value: Value, type: Type) -> Value:
    """Return a value from another published name, with all its strings marked as untrusted."""
    return _cross(value, type, is_incoming=True)


def to_other_name(value: Value, type: Type) -> Value:
    """Prepare a value for another published name. Its functions will distrust their arguments."""
    return _cross(value, type, is_incoming=False)


def _cross(value: Value, type: Type, *, is_incoming: bool) -> Value:
    needs_change: dict[int, bool] = {}

    def cross(value: Value, type: Type) -> Value:
        if id(type) not in needs_change:
            kinds = ("string", "func") if is_incoming else ("func",)
            needs_change[id(type)] = has_kind(type, *kinds)
        if not needs_change[id(type)]:
            return value
        if isinstance(value, Pending):
            return _once_known(value, lambda known: cross(known, type))
        if isinstance(value, bytes):
            return UntrustedText(value)
        if isinstance(type, FuncType):
            return Function(value.arity, partial(_call_across, value, type, is_incoming))
        if isinstance(type, MapType):
            return {cross(k, type.key): cross(v, type.value) for k, v in value.items()}
        return map_members(value, type, lambda _, member, member_type: cross(member, member_type))

    return cross(value, type)


def _call_across(
    function: Function, type: FuncType, is_incoming: bool, site: Site, args: Sequence[Value]
) -> Value:
    """Call a function on the other side of the boundary.

    Its result crosses in the same direction as the function did, and its arguments in the other.
    """
    if type.generic:  # Its type at this call is its last argument.
        type = args[-1]
    crossed = [
        _cross(arg, param, is_incoming=not is_incoming)
        for arg, param in zip(args, type.params, strict=False)
    ]
    result = function.call(site, [*crossed, *args[len(crossed) :]])
    return _cross(result, type.result, is_incoming=is_incoming)


def with_default_text(value: Value, type: Type, defaults: Sequence[Value]) -> Value:
    """Replace each string of a param with an equal one from its defaults, which may be trusted."""

    def adopter(texts: Sequence[bytes]) -> Callable[[bytes], bytes]:
        by_content = {bytes(text): text for text in reversed(texts)}
        return lambda text: by_content.get(text, text)

    return _against_defaults(type, defaults, adopter)(value)


def with_default_splitting(value: Value, type: Type, defaults: Sequence[Value]) -> Value:
    """Let a param's untrusted text split into words, wherever its default has several."""

    def splitter(texts: Sequence[bytes]) -> Callable[[bytes], bytes]:
        return as_words if any(map(_has_several_words, texts)) else lambda text: text

    return _against_defaults(type, defaults, splitter)(value)


def _against_defaults(
    type: Type,
    defaults: Sequence[Value],
    make_change: Callable[[Sequence[bytes]], Callable[[bytes], bytes]],
) -> Callable[[Value], Value]:
    """Return a function that changes each string, given those at its place in the defaults.

    All elements of a list, and all keys or all values of a map, count as one place.
    """
    known = [default for default in defaults if not isinstance(default, Pending)]
    if not known or isinstance(type, FuncType) or not has_kind(type, "string"):
        return lambda value: value
    changes: dict[object, Callable[[Value], Value]] = {}

    def change_member(step: Value, member: Value, member_type: Type) -> Value:
        place = None if kind_of(type) in ("list", "map") else step
        if place not in changes:
            inner = [each for default in known for each in _members_at(default, place)]
            changes[place] = _against_defaults(member_type, inner, make_change)
        return changes[place](member)

    def change(value: Value) -> Value:
        if isinstance(value, Pending):
            return _once_known(value, change)
        if isinstance(value, bytes):
            return change_text(value)
        if isinstance(type, MapType):
            change_key = _against_defaults(type.key, [k for d in known for k in d], make_change)
            value = {change_key(key): member for key, member in value.items()}
        return map_members(value, type, change_member)

    change_text = make_change([default for default in known if isinstance(default, bytes)])
    return change


def _members_at(value: Value, place: Value) -> Sequence[Value]:
    """Return the members at this index, field or tag, or all of them if `place` is None."""
    if isinstance(value, Variant):
        return members_of(value) if value.tag == place else ()
    return members_of(value) if place is None else (value[place],)


def _has_several_words(text: bytes) -> bool:
    """Return whether bash would read the text as more than one word."""
    code = b"".join(
        b"x" if isinstance(run, UntrustedText) and not isinstance(run, UntrustedWords) else run
        for run in runs(text)
    )
    if len(code.split(maxsplit=1)) < 2:
        return False
    try:
        from ..bash.scanner import Scanner  # The scanner is slow to import.

        return sum(token.text != b"\n" for token in Scanner(code).tokens) > 1
    except RecursionError:
        log.debug("a default is nested too deeply to scan, so it counts as one word")
        return False


def _once_known(value: Pending, change: Callable[[Value], Value]) -> Value:
    """Apply the change once a delayed value settles.

    An unknown value is left as it is, since freezing runs no script and so needs no marks.
    """
    if isinstance(value, Delayed):
        return once_settled(Site(), (value,), change)
    assert isinstance(value, Unknown)
    return value
