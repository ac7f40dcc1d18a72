"""Needing more of a value than its head."""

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
    """The members that the static type makes visible, and their types."""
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
    """`change` takes a member's step, the member and its type."""
    match type:
        case ListType():
            return [change(index, member, type.element) for index, member in enumerate(head)]
        case TupleType():
            return tuple(map(change, range(len(head)), head, type.members))
        case RecordType() | ModuleType():
            return {name: change(name, head[name], field) for name, field in type.fields.items()}
        case MapType():
            return {key: change(key, member, type.value) for key, member in head.items()}
        case SumType() if held := type.tags[head.tag]:
            return Variant(head.tag, change(head.tag, head.value, held))
    return head


def deep(site: Site, value: Value, type: Type = TOP) -> Value:
    """The value with no pending member and no hidden field; pending itself until then."""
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
    """Of a value that is known deep. Map keys are left out, as they are always citable."""
    if isinstance(value, File | Dir):
        yield from files_of(value)
    for member in members_of(value):
        yield from files_in(member)


def with_digests(site: Site, values: Sequence[Value], function: Callable[[], Value]) -> Value:
    """`function()`, once each file in these deeply known values has a digest, or is a reference."""
    # Going by places rather than by digests keeps timing from deciding what is delayed.
    files = [f for value in values for f in files_in(value) if f.places and not f.remote]
    return once_read(site, files, function)


def once_read(site: Site, files: list[File], function: Callable[[], Value]) -> Value:
    if not files:
        return function()
    return when(site, (Identify(site, files),), lambda _: function())


def complete(site: Site, value: Value, type: Type) -> Value:
    """The value, deep and with every file citable, as printing and storing it need."""
    forced = deep(site, value, type)
    return when(site, (forced,), lambda known: with_digests(site, (known,), lambda: known))
