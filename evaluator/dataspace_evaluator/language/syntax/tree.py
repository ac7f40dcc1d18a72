"""The syntax tree. Nodes are immutable and compare by identity, so they can key tables."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ...core.diagnostics import SourceText, Span
from ...model.refinements import Refinement


class Node(Struct, frozen=True, eq=False):
    span: Span


class Name(Node, frozen=True):
    """An identifier: a variable in an expression or pattern, otherwise a label."""

    text: str


# Types, as written


class Field(Node, frozen=True):
    """A name and its type. In a tuple or function type the name may be empty."""

    name: str
    type: TypeExpr


class BasicType(Node, frozen=True):
    keyword: str


class RefinedType(Node, frozen=True):
    refinement: Refinement


class AliasType(Node, frozen=True):
    path: tuple[Name, ...]


class ListType(Node, frozen=True):
    element: TypeExpr


class MapType(Node, frozen=True):
    key: TypeExpr
    value: TypeExpr


class TupleType(Node, frozen=True):
    """With one member, this is that member's type and label."""

    members: tuple[Field, ...]


class RecordType(Node, frozen=True):
    fields: tuple[Field, ...]
    is_module: bool


class FuncType(Node, frozen=True):
    params: tuple[Field, ...]
    result: TypeExpr


class SumType(Node, frozen=True):
    tags: tuple[tuple[Name, TypeExpr | None], ...]


TypeExpr = (
    BasicType
    | RefinedType
    | AliasType
    | ListType
    | MapType
    | TupleType
    | RecordType
    | FuncType
    | SumType
)


# Patterns


class Wildcard(Node, frozen=True):
    pass


class TuplePattern(Node, frozen=True):
    members: tuple[Pattern, ...]


class ListPattern(Node, frozen=True):
    members: tuple[Pattern, ...]
    rest: Pattern | None


class RecordPattern(Node, frozen=True):
    fields: tuple[tuple[Name, Pattern], ...]


class VariantPattern(Node, frozen=True):
    tag: str
    payload: Pattern | None


Pattern = Name | Wildcard | TuplePattern | ListPattern | RecordPattern | VariantPattern


def subpatterns(pattern: Pattern) -> tuple[Pattern, ...]:
    match pattern:
        case TuplePattern():
            return pattern.members
        case ListPattern():
            return (*pattern.members, pattern.rest) if pattern.rest else pattern.members
        case RecordPattern():
            return tuple(member for _, member in pattern.fields)
        case VariantPattern() if pattern.payload:
            return (pattern.payload,)
    return ()


def bound_names(pattern: Pattern) -> Iterator[Name]:
    """From left to right, repeats included."""
    if isinstance(pattern, Name):
        yield pattern
    for member in subpatterns(pattern):
        yield from bound_names(member)


# Expressions


class Literal(Node, frozen=True):
    value: bool | int | float | bytes


class Unary(Node, frozen=True):
    operator: str
    operand: Expr


class Step(Node, frozen=True):
    """One binary operator and its right operand. The span starts where the chain does."""

    operator: str
    operand: Expr


class Chain(Node, frozen=True):
    """Binary operators, applied from left to right. Flat, so that length is not depth."""

    first: Expr
    steps: tuple[Step, ...]


class Select(Node, frozen=True):
    target: Expr
    field: Name


class Index(Node, frozen=True):
    target: Expr
    index: Expr


class Call(Node, frozen=True):
    callee: Expr
    args: tuple[Expr, ...]


class Tuple(Node, frozen=True):
    members: tuple[Expr, ...]


class Record(Node, frozen=True):
    fields: tuple[tuple[Name, Expr], ...]


class List(Node, frozen=True):
    elements: tuple[Expr, ...]
    spreads: tuple[Expr, ...]


class Map(Node, frozen=True):
    entries: tuple[tuple[Expr, Expr], ...]
    spreads: tuple[Expr, ...]


class Generator(Node, frozen=True):
    pattern: Pattern
    source: Expr


class Comprehension(Node, frozen=True):
    element: Expr
    clauses: tuple[Generator | Expr, ...]


class Variant(Node, frozen=True):
    tag: str
    payload: Expr | None


class Block(Node, frozen=True):
    declarations: tuple[Val, ...]
    result: Expr


class If(Node, frozen=True):
    condition: Expr
    then: Expr
    otherwise: Expr


class Switch(Node, frozen=True):
    subject: Expr
    cases: tuple[tuple[Pattern, Expr], ...]


class Function(Node, frozen=True):
    params: tuple[Field, ...]
    result: TypeExpr | None
    body: Expr
    is_literal: bool


class Exec(Node, frozen=True):
    args: tuple[Val, ...]
    result: TypeExpr
    template: tuple[bytes | Expr, ...]


class Make(Node, frozen=True):
    path: str
    path_span: Span
    args: tuple[Val, ...]


Expr = (
    Literal | Name | Unary | Chain | Select | Index | Call | Tuple | Record | List | Map
    | Comprehension | Variant | Block | If | Switch | Function | Exec | Make
)  # fmt: skip


# Declarations


class Val(Node, frozen=True):
    """Any of `val p = e`, `x := e` and `func f(...) = e`."""

    pattern: Pattern
    type: TypeExpr | None
    value: Expr
    requires: tuple[Val, ...] | None = None
    doc: str = ""


class Alias(Node, frozen=True):
    name: str
    type: TypeExpr
    doc: str


class Param(Node, frozen=True):
    name: str
    type: TypeExpr | None
    default: Expr | None
    doc: str


class Module(Struct, frozen=True, eq=False):
    source: SourceText
    doc: str
    params: tuple[Param, ...]
    declarations: tuple[Val | Alias, ...]


def is_exported(name: str) -> bool:
    return name[0].isupper()
