"""The syntax tree. Nodes are immutable and compare by identity, so they can be keys of dicts."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ...core.diagnostics import SourceText, Span
from ...model.refinements import Refinement


class Node(Struct, frozen=True, eq=False):
    span: Span


class Name(Node, frozen=True):
    """An identifier. It is a variable in an expression or a pattern, and a label elsewhere."""

    text: str


# Types, as written


class Field(Node, frozen=True):
    """A name and its type. In a tuple or function type the name may be empty."""

    name: str
    type: TypeExpr


class BasicType(Node, frozen=True):
    keyword: str


class RefinedType(Node, frozen=True):
    """A file type that says what the file holds, such as `file(csv{id string})`."""

    refinement: Refinement


class AliasType(Node, frozen=True):
    """The name of a type, such as `Sample` or `lib.Sample`."""

    path: tuple[Name, ...]


class ListType(Node, frozen=True):
    element: TypeExpr


class MapType(Node, frozen=True):
    key: TypeExpr
    value: TypeExpr


class TupleType(Node, frozen=True):
    """Types in parentheses. With one member, this stands for that member's type and label."""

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
    """The pattern `_`."""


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
    """Return the patterns that are directly inside this one."""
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
    """Yield the names that a pattern binds, from left to right, including repeats."""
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
    """Binary operators that apply from left to right.

    A chain is flat, so that a long sum does not count as deep nesting.
    """

    first: Expr
    steps: tuple[Step, ...]


class Select(Node, frozen=True):
    """The selection of a field or an export, as in `sample.id`."""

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
    """The clause `pattern <- source` of a comprehension."""

    pattern: Pattern
    source: Expr


class Comprehension(Node, frozen=True):
    element: Expr
    clauses: tuple[Generator | Expr, ...]
    """Generators, and the conditions of `if` clauses."""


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
    """True for `func(x T) => body`, and False for `func name(x T) = body`."""


class Exec(Node, frozen=True):
    args: tuple[Val, ...]
    result: TypeExpr
    template: tuple[bytes | Expr, ...]
    """The script, as literal text alternating with the expressions in `{{...}}`."""


class Make(Node, frozen=True):
    """The instantiation of a module, as in `make("./align.rf", threads := 4)`."""

    path: str
    path_span: Span
    args: tuple[Val, ...]


Expr = (
    Literal | Name | Unary | Chain | Select | Index | Call | Tuple | Record | List | Map
    | Comprehension | Variant | Block | If | Switch | Function | Exec | Make
)  # fmt: skip


# Declarations


class Val(Node, frozen=True):
    """A declaration of the form `val p = e`, `x := e` or `func f(...) = e`."""

    pattern: Pattern
    type: TypeExpr | None
    value: Expr
    requires: tuple[Val, ...] | None = None
    """The arguments of its `@requires`, if it has one."""
    doc: str = ""


class Alias(Node, frozen=True):
    """The declaration `type Name T`."""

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
