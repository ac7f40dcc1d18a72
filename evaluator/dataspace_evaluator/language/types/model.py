"""The language's types, as immutable data. They serialise as they are, tagged by `kind`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Literal, TypeVar, assert_never

from msgspec import Struct

from ...model.refinements import Refinement


class _Type(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    label: str = ""
    """The name in `(bam file)`. Labels, like the order of fields, do not affect subtyping."""

    def __str__(self) -> str:
        from .printing import show_type  # Printing is built on this module and on subtyping.

        return show_type(self)  # type: ignore[arg-type]


class Basic(_Type, frozen=True, tag="basic"):
    """A type with no parts. Every type is a subtype of `top`, and a supertype of `bottom`."""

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
    """For a generic function, the name of the rule in `generics` that types each call."""


class SumType(_Type, frozen=True, tag="sum"):
    tags: dict[str, Type | None]
    """The type of each tag's payload, or None for a tag that holds no value."""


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

_MAX_CACHED_PAIRS = 256

R = TypeVar("R")


def cached_by_identity(function: Callable[[Type, Type], R]) -> Callable[[Type, Type], R]:
    """Cache a function of two types by their identities.

    Types share their parts, so a small program can have types that are huge when walked as trees.
    """
    results: dict[tuple[int, int], tuple[R, Type, Type]] = {}

    @wraps(function)
    def look_up(a: Type, b: Type) -> R:
        if not (entry := results.get((id(a), id(b)))):
            if len(results) > _MAX_CACHED_PAIRS:
                results.clear()
            # The entry holds the types, so that their ids are not reused.
            entry = results[id(a), id(b)] = function(a, b), a, b
        return entry[0]

    return look_up


def kind_of(type: Type) -> str:
    """Return the name of a type's constructor, such as `int`, `file`, `list` or `record`."""
    return type.name if isinstance(type, Basic) else str(type.__struct_config__.tag)


def func(result: Type, /, **params: Type) -> FuncType:
    """Return the type of a function with this result and these named parameters."""
    return FuncType(tuple(params.values()), result, tuple(params))


def parts_of(type: Type) -> Iterable[Type]:
    """Return the types that are directly inside this one."""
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
