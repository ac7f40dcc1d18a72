"""The typing rules of `$/tables`, whose result types depend on their arguments' columns."""

import re
from collections.abc import Callable, Sequence

from ...core.diagnostics import Span
from ...core.errors import CheckError
from ...model.refinements import TEXT_TYPES, Column, ListOf, MapOf, Refinement, StructOf
from ..syntax.lexer import KEYWORDS
from .model import (
    SCALARS,
    STRING,
    FileType,
    ListType,
    MapType,
    RecordType,
    SumType,
    TupleType,
    Type,
    kind_of,
    refinement_of,
)


def field_names(columns: Sequence[Column]) -> list[str]:
    """Return a distinct, valid field name for each column. `Mass (g)` becomes `Mass_g`."""
    names: dict[str, None] = {}
    exact = {column.name for column in columns}
    for column in columns:
        name = re.sub(r"\W+", "_", column.name)
        if name != column.name:
            name = name.strip("_")
        if not re.match(r"[^\W\d_]", name):
            name = f"column_{name}"
        while name in KEYWORDS or name in names or (name in exact and name != column.name):
            name += "_"
        names[name] = None
    return list(names)


def _rows(table: Type, span: Span) -> Type:
    return ListType(_record(_with_columns(table, span, "the argument of `Rows`").columns))


def _record(columns: Sequence[Column]) -> RecordType:
    return RecordType(dict(zip(field_names(columns), map(_cell, columns), strict=True)))


def _cell(column: Column) -> Type:
    """Return the type that a program sees for one cell of this column."""
    type: Type
    match column.type:
        case StructOf(fields):
            type = _record(fields)
        case ListOf():
            type = ListType(_cell(column.type.parts[0]))
        case MapOf():
            key, value = map(_cell, column.type.parts)
            is_keyed = isinstance(column.type.key, str)
            type = MapType(key, value) if is_keyed else ListType(TupleType((key, value)))
        case scalar:
            type = SCALARS.get(scalar, STRING)
    return SumType({"Some": type, "None": None}) if column.is_nullable else type


def _from_rows(rows: Type, span: Span) -> Type:
    def column(name: str, type: Type) -> Column:
        is_nullable = isinstance(type, SumType) and not type.tags.get("None")
        if isinstance(type, SumType) and is_nullable and type.tags.keys() <= {"Some", "None"}:
            type = type.tags.get("Some") or type
        for kind in TEXT_TYPES:
            if kind == kind_of(type):
                return Column(name, kind, is_nullable)
        remedy = "a cell is an int, float, string or bool, or `#Some` of one, or `#None`"
        raise CheckError(f"the field `{name}` is {type}, which no column can hold", remedy, span)

    if not (isinstance(rows, ListType) and isinstance(rows.element, RecordType)):
        raise CheckError(f"`FromRows` takes a list of records, not {rows}", span=span)
    columns = tuple(column(*field) for field in rows.element.fields.items())
    return FileType(Refinement("csv", columns))


def _concat(tables: Type, span: Span) -> Type:
    if not isinstance(tables, ListType):
        raise CheckError(f"`Concat` takes a list of tables, not {tables}", span=span)
    return FileType(_with_columns(tables.element, span, "each table for `Concat`"))


def _with_columns(type: Type, span: Span, what: str) -> Refinement:
    """Return the refinement of a table's type, or raise CheckError if it names no columns."""
    if not ((refinement := refinement_of(type)) and refinement.columns):
        remedy = "say what they are: `val sheet file(csv{id string, reads int}) = ...`"
        raise CheckError(f"{what} must be a file with columns, not {type}", remedy, span)
    return refinement


GENERIC_RULES: dict[str, Callable[[Type, Span], Type]] = {
    "Rows": _rows,
    "FromRows": _from_rows,
    "Concat": _concat,
}
"""The rules that give the result type of a call from the type of its one argument."""
