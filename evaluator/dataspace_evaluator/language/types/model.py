"""Types as immutable data, and how they print. They serialise as they are, tagged by `kind`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Literal, TypeVar, assert_never

from msgspec import Struct

from ...model.refinements import Refinement


class _Type(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    label: str = ""
    """As in `(bam file)`. Labels, like the order of fields, matter only for printing."""

    def __str__(self) -> str:
        return show_type(self)  # type: ignore[arg-type]


class Basic(_Type, frozen=True, tag="basic"):
    name: Literal["int", "float", "string", "bool", "dir", "unit", "fileset", "top", "bottom"]


class FileType(_Type, frozen=True, tag="file"):
    refinement: Refinement | None = None


class ListType(_Type, frozen=True, tag="list"):
    element: Type


class MapType(_Type, frozen=True, tag="map"):
    key: Type
    value: Type


class TupleType(_Type, frozen=True, tag="tuple"):
    members: tuple[Type, ...]
    names: tuple[str, ...] = ()


class RecordType(_Type, frozen=True, tag="record"):
    fields: dict[str, Type]


class ModuleType(_Type, frozen=True, tag="module"):
    fields: dict[str, Type]
    aliases: dict[str, Type] = {}


class FuncType(_Type, frozen=True, tag="func"):
    params: tuple[Type, ...]
    result: Type
    names: tuple[str, ...] = ()
    generic: str = ""
    """The rule in `generics` that gives its type at each call, if it has no one type."""


class SumType(_Type, frozen=True, tag="sum"):
    tags: dict[str, Type | None]


Type = (
    Basic | FileType | ListType | MapType | TupleType | RecordType | ModuleType | FuncType | SumType
)

INT = Basic("int")
FLOAT = Basic("float")
STRING = Basic("string")
BOOL = Basic("bool")
FILE = FileType()
DIR = Basic("dir")
UNIT = Basic("unit")
FILESET = Basic("fileset")
TOP = Basic("top")
BOTTOM = Basic("bottom")

SCALARS: dict[str, Type] = {
    "int": INT, "float": FLOAT, "string": STRING, "bool": BOOL, "file": FILE, "dir": DIR,
}  # fmt: skip
KEY_KINDS = ("string", "int", "float", "bool", "file")

_MAX_REMEMBERED = 256

R = TypeVar("R")


def remembered(function: Callable[[Type, Type], R]) -> Callable[[Type, Type], R]:
    """Cache by identity. Types share their parts, so a small program can have huge ones."""
    results: dict[tuple[int, int], tuple[R, Type, Type]] = {}

    @wraps(function)
    def look_up(a: Type, b: Type) -> R:
        if not (entry := results.get((id(a), id(b)))):
            if len(results) > _MAX_REMEMBERED:
                results.clear()
            # The entry holds the types, so that their ids are not reused.
            entry = results[id(a), id(b)] = function(a, b), a, b
        return entry[0]

    return look_up


def kind_of(type: Type) -> str:
    """`int`, `file`, `list`, `record` and so on."""
    return type.name if isinstance(type, Basic) else str(type.__struct_config__.tag)


def func(result: Type, /, **params: Type) -> FuncType:
    return FuncType(tuple(params.values()), result, tuple(params))


def parts_of(type: Type) -> Iterable[Type]:
    match type:
        case Basic() | FileType():
            return ()
        case ListType():
            return (type.element,)
        case MapType():
            return type.key, type.value
        case TupleType():
            return type.members
        case RecordType():
            return type.fields.values()
        case ModuleType():
            return (*type.fields.values(), *type.aliases.values())
        case FuncType():
            return (*type.params, type.result)
        case SumType():
            return [payload for payload in type.tags.values() if payload]
        case _:
            assert_never(type)


def refinement_of(type: Type) -> Refinement | None:
    return type.refinement if isinstance(type, FileType) else None


def show_type(type: Type) -> str:
    return f"({type.label} {_unlabelled(type)})" if type.label else _unlabelled(type)


def _unlabelled(type: Type) -> str:
    match type:
        case Basic():
            return type.name
        case FileType():
            return f"file({type.refinement})" if type.refinement else "file"
        case ListType():
            return f"[{type.element}]"
        case MapType():
            return f"[{type.key}:{type.value}]"
        case TupleType():
            return f"({', '.join(_slots(type.names, type.members))})"
        case RecordType():
            return f"{{{', '.join(_slots(type.fields, type.fields.values()))}}}"
        case ModuleType():
            aliases = [f"type {name} {alias}" for name, alias in type.aliases.items()]
            return f"module{{{', '.join(_slots(type.fields, type.fields.values()) + aliases)}}}"
        case FuncType():
            return f"func({', '.join(_slots(type.names, type.params))}) {type.result}"
        case SumType():
            return " | ".join(f"#{tag}({t})" if t else f"#{tag}" for tag, t in type.tags.items())
        case _:
            assert_never(type)


def _slots(names: Iterable[str], types: Iterable[Type]) -> list[str]:
    """Neighbours of one type share it: `a, b int`."""
    from .subtyping import is_same

    labels, members = list(names), list(types)
    if not labels:
        return [str(member) for member in members]
    return [
        label if following and is_same(member, following) else f"{label} {member}"
        for label, member, following in zip(labels, members, [*members[1:], None], strict=True)
    ]
