"""Types as text, in the syntax that modules use."""

from collections.abc import Iterable
from typing import assert_never

from .model import (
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
from .subtyping import is_same


def show_type(type: Type) -> str:
    """Return the text of a type, with its label if it has one."""
    return f"({type.label} {_unlabelled(type)})" if type.label else _unlabelled(type)


def _unlabelled(type: Type) -> str:
    match type:
        case Basic():
            return type.name
        case FileType():
            return f"file({type.refinement})" if type.refinement else "file"
        case ListType():
            return f"[{show_type(type.element)}]"
        case MapType():
            return f"[{show_type(type.key)}:{show_type(type.value)}]"
        case TupleType():
            return f"({', '.join(_members(type.names, type.members))})"
        case RecordType():
            return f"{{{', '.join(_members(type.fields, type.fields.values()))}}}"
        case ModuleType():
            aliases = [f"type {name} {show_type(alias)}" for name, alias in type.aliases.items()]
            return f"module{{{', '.join(_members(type.fields, type.fields.values()) + aliases)}}}"
        case FuncType():
            return f"func({', '.join(_members(type.names, type.params))}) {show_type(type.result)}"
        case SumType():
            return " | ".join(
                f"#{tag}({show_type(payload)})" if payload else f"#{tag}"
                for tag, payload in type.tags.items()
            )
        case _:
            assert_never(type)


def _members(names: Iterable[str], types: Iterable[Type]) -> list[str]:
    """Return the text of each member. Neighbours of one type share it, as in `a, b int`."""
    labels = list(names)
    members = list(types)
    if not labels:
        return [show_type(member) for member in members]
    return [
        label if following and is_same(member, following) else f"{label} {show_type(member)}"
        for label, member, following in zip(labels, members, [*members[1:], None], strict=True)
    ]
