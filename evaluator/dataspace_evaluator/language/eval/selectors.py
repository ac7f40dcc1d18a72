"""Selectors, which are paths such as `Bams/S17` that pick a part of a value and force only that."""

from collections.abc import Sequence

from ...core.diagnostics import choose_from
from ...core.errors import NotFoundError
from ...model.artifacts import Dir
from ..numbers import format_int
from ..syntax.lexer import decode_text, encode_text
from ..types.model import (
    DIR,
    FILE,
    ListType,
    MapType,
    ModuleType,
    RecordType,
    TupleType,
    Type,
    kind_of,
)
from .delayed import when
from .forcing import complete
from .printing import show_scalar
from .values import Site, Value


def select(value: Value, type: Type, path: Sequence[str]) -> Value:
    """Return a pair of the selected part, fully forced, and its type. The pair may be pending.

    The type is returned because only a dir's contents tell whether a path is a file or a dir.
    """
    if not path:
        return when(Site(), (complete(Site(), value, type),), lambda known: (known, type))
    return when(Site(), (value,), lambda head: select(*_step(head, type, path)))


def key_text(key: Value) -> str:
    """Return a map's key as it is written in a selector, or as a file name."""
    return decode_text(key) if isinstance(key, bytes) else show_scalar(key)


def named_members(head: Value, type: Type) -> dict[str, tuple[Value, Type]] | None:
    """Return a collection's members and their types by selector, or None for any other value."""
    match type:
        case RecordType() | ModuleType():
            return {name: (head[name], member) for name, member in type.fields.items()}
        case ListType():
            return {format_int(i): (member, type.element) for i, member in enumerate(head)}
        case MapType():
            name = repr if kind_of(type.key) == "float" else key_text
            return {name(key): (member, type.value) for key, member in head.items()}
        case TupleType():
            # Members are selected by position, since a minor version may change their labels.
            return {str(i): pair for i, pair in enumerate(zip(head, type.members, strict=True))}
    return None


def _step(head: Value, type: Type, path: Sequence[str]) -> tuple[Value, Type, Sequence[str]]:
    """Select one member, and return it with its type and the rest of the path."""
    if kind_of(type) == "dir":
        return (*_in_dir(head, "/".join(path)), ())
    members = named_members(head, type)
    if members is None:
        raise NotFoundError(f"cannot select `{path[0]}`: {type} has no parts")
    # A key may hold slashes, as those of `map(dir)` do.
    for length in range(len(path), 0, -1):
        name = "/".join(path[:length])
        if name in members:
            return (*members[name], path[length:])
    remedy = choose_from(path[0], members, "choices")
    if isinstance(type, TupleType) and path[0] in type.names:
        remedy = f"a tuple's members are selected by position: `{type.names.index(path[0])}`"
    raise NotFoundError(f"there is no `{path[0]}` in this {kind_of(type)}", remedy)


def _in_dir(head: Dir, path: str) -> tuple[Value, Type]:
    wanted = encode_text(path)
    if wanted in head.files:
        return head.file_at(wanted), FILE
    inner = head.moved(wanted + b"/", b"")
    if inner.files or inner.empty or wanted in head.empty:
        return inner, DIR
    remedy = choose_from(path, map(decode_text, head.files), "paths")
    raise NotFoundError(f"there is no `{path}` in this dir", remedy)
