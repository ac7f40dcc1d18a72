"""The operator `==`, which forces members pair by pair and stops at the first difference."""

from collections.abc import Iterator
from typing import NamedTuple

from ...model.artifacts import Dir, File, files_of
from ..types.model import MapType, Type
from .delayed import Pending, when
from .forcing import once_read, typed_members
from .values import Site, Value, Variant


class _Pair(NamedTuple):
    """A linked list of the pairs left to compare, so that suspending the work copies nothing."""

    left: Value
    right: Value
    type: Type
    rest: "_Pair | None"


def equal(site: Site, left: Value, right: Value, type: Type) -> Value:
    """Return whether two values of this type are equal, or a pending value for that."""
    if isinstance(left, int | bytes | float) and not isinstance(right, Pending):
        return left == right
    return _compare(site, _Pair(left, right, type, None))


def _compare(site: Site, work: _Pair | None) -> Value:
    while work:
        left, right, type, rest = work
        if isinstance(left, Pending) or isinstance(right, Pending):
            return _compare_later(site, work)
        if not _have_equal_heads(left, right, type):
            return False
        if isinstance(left, File | Dir):
            if unread := [f for pair in _by_content(left, right) for f in pair if f.places]:
                return _compare_once_read(site, work, unread)
            if not _have_equal_content(left, right):
                return False
        if isinstance(type, MapType):
            left, right = ({key: side[key] for key in sorted(left)} for side in (left, right))
        left_members, types = typed_members(left, type)
        right_members, _ = typed_members(right, type)
        members = list(zip(left_members, right_members, types, strict=False))
        work = rest
        for left, right, type in reversed(members):
            work = _Pair(left, right, type, work)
    return True


def _compare_later(site: Site, work: _Pair) -> Value:
    def resume(left: Value, right: Value) -> Value:
        return _compare(site, _Pair(left, right, work.type, work.rest))

    return when(site, work[:2], resume, operation="" if work.rest else "==")


def _compare_once_read(site: Site, work: _Pair, unread: list[File]) -> Value:
    return once_read(
        site, unread, lambda: _have_equal_content(*work[:2]) and _compare(site, work.rest)
    )


def _have_equal_heads(left: Value, right: Value, type: Type) -> bool:
    match left:
        case list() | tuple():
            return len(left) == len(right)
        case dict():
            return not isinstance(type, MapType) or left.keys() == right.keys()
        case Variant():
            return bool(left.tag == right.tag)
        case File():
            return bool(left.size == right.size)
        case Dir():
            return bool(left.files.keys() == right.files.keys())
    return bool(left == right)


def _have_equal_content(left: File | Dir, right: File | Dir) -> bool:
    """Compare files by content. As in Reflow, two remote files must be the same object."""
    pairs = zip(files_of(left), files_of(right), strict=True)
    return all(a == b if a.remote and b.remote else a.has_bytes_of(b) for a, b in pairs)


def _by_content(left: File | Dir, right: File | Dir) -> Iterator[tuple[File, File]]:
    """Yield the pairs of files that have to be compared by their bytes."""
    pairs = zip(files_of(left), files_of(right), strict=True)
    return ((a, b) for a, b in pairs if not (a.remote and b.remote))
