"""Forcing a value, which evaluates its members as well as its head."""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat

from ...model.artifacts import Dir, File, files_of
from ..types.model import (
    TOP,
    Basic,
    FileType,
    FuncType,
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    TupleType,
    Type,
)
from .delayed import Pending, when
from .effects import Identify
from .values import Site, Value, Variant, members_of


def typed_members(value: Value, type: Type) -> tuple[Sequence[Value], Iterator[Type]]:
    """Return the members of a value that its static type makes visible, and their types."""
    match type:
        case RecordType() | ModuleType():
            return [value[name] for name in type.fields], iter(type.fields.values())
        case ListType():
            return value, repeat(type.element)
        case MapType():
            return members_of(value), repeat(type.value)
        case TupleType():
            return value, iter(type.members)
        case SumType():
            return members_of(value), repeat(type.tags[value.tag] or TOP)
    return members_of(value), repeat(TOP)


def map_members(head: Value, type: Type, change: Callable[[Value, Value, Type], Value]) -> Value:
    """Return a copy of the value with each member replaced by `change(key, member, type)`.

    The key is the member's index, field name, map key or tag.
    """
    match type:
        case ListType():
            return [change(index, member, type.element) for index, member in enumerate(head)]
        case TupleType():
            return tuple(map(change, range(len(head)), head, type.members))
        case RecordType() | ModuleType():
            return {name: change(name, head[name], field) for name, field in type.fields.items()}
        case MapType():
            return {key: change(key, member, type.value) for key, member in head.items()}
        case SumType() if payload := type.tags[head.tag]:
            return Variant(head.tag, change(head.tag, head.value, payload))
    return head


def deep(site: Site, value: Value, type: Type = TOP) -> Value:
    """Return the value with no pending member and no hidden field, or a pending value for that."""
    if type is not TOP and isinstance(type, Basic | FileType | FuncType):
        return value
    if isinstance(value, Pending):
        return when(site, (value,), lambda head: deep(site, head, type))
    members, types = typed_members(value, type)
    if not members:
        return value

    def rebuild(*known: Value) -> Value:
        if isinstance(value, dict):
            keys = type.fields if isinstance(type, RecordType | ModuleType) else value
            return dict(zip(keys, known, strict=True))
        if isinstance(value, Variant):
            return Variant(value.tag, *known)
        return list(known) if isinstance(value, list) else known

    return when(site, [deep(site, m, t) for m, t in zip(members, types, strict=False)], rebuild)


def files_in(value: Value) -> Iterator[File]:
    """Yield the files in a fully forced value.

    Map keys are left out, since a file is identified before it becomes a key.
    """
    if isinstance(value, File | Dir):
        yield from files_of(value)
    for member in members_of(value):
        yield from files_in(member)


def with_digests(site: Site, values: Sequence[Value], function: Callable[[], Value]) -> Value:
    """Call the function once each local file in these fully forced values has a digest."""
    # Testing for places instead of digests keeps timing from deciding what is delayed.
    files = [f for value in values for f in files_in(value) if f.places and not f.remote]
    return once_read(site, files, function)


def once_read(site: Site, files: list[File], function: Callable[[], Value]) -> Value:
    """Call the function once these files have digests, or at once if the list is empty."""
    if not files:
        return function()
    return when(site, (Identify(site, files),), lambda _: function())


def complete(site: Site, value: Value, type: Type) -> Value:
    """Force the value fully and hash its local files, so that it can be printed or stored."""
    forced = deep(site, value, type)
    return when(site, (forced,), lambda known: with_digests(site, (known,), lambda: known))
