"""Picking a part of a value by a path such as `Bams/S17`, needing no more than that part."""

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
    """A pair of the part, complete, and its type. Only a dir can tell which type that is."""
    if not path:
        return when(Site(), (complete(Site(), value, type),), lambda known: (known, type))
    return when(Site(), (value,), lambda head: select(*_step(head, type, path)))


def key_text(key: Value) -> str:
    """How a map's key is written in a selector, or as a file name."""
    return decode_text(key) if isinstance(key, bytes) else show_scalar(key)


def named_members(head: Value, type: Type) -> dict[str, tuple[Value, Type]] | None:
    """A collection's members under their selectors; None for any other value."""
    match type:
        case RecordType() | ModuleType():
            return {name: (head[name], member) for name, member in type.fields.items()}
        case ListType():
            return {format_int(i): (member, type.element) for i, member in enumerate(head)}
        case MapType():
            name = repr if kind_of(type.key) == "float" else key_text
            return {name(key): (member, type.value) for key, member in head.items()}
        case TupleType():
            # By position: labels are no part of a type, so a minor version may change them.
            return {str(i): pair for i, pair in enumerate(zip(head, type.members, strict=True))}
    return None


def _step(head: Value, type: Type, path: Sequence[str]) -> tuple[Value, Type, Sequence[str]]:
    if kind_of(type) == "dir":
        return (*_in_dir(head, "/".join(path)), ())
    members = named_members(head, type)
    if members is None:
        raise NotFoundError(f"cannot select `{path[0]}`: {type} has no parts")
    # A key may hold slashes, as those of `map(dir)` do.
    for length in range(len(path), 0, -1):
        if (name := "/".join(path[:length])) in members:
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
