"""The types of `$/tables`, which depend on the columns of what they are given."""

import re
from collections.abc import Callable

from ...diagnostics import Span
from ...errors import CheckError
from ...refinements import COLUMN_TYPES, Column, Refinement
from ..syntax.lexer import KEYWORDS
from .model import (
    SCALARS,
    STRING,
    FileType,
    ListType,
    RecordType,
    SumType,
    Type,
    kind_of,
    refinement_of,
)


def field_names(table: Refinement) -> list[str]:
    """Each column's, as a name that a program can write: `Mass (g)` is `Mass_g`."""
    names: dict[str, None] = {}
    exact = {column.name for column in table.columns}
    for column in table.columns:
        name = re.sub(r"\W+", "_", column.name)
        name = name if name == column.name else name.strip("_")
        name = name if re.match(r"[^\W\d_]", name) else f"column_{name}"
        while name in KEYWORDS or name in names or (name in exact and name != column.name):
            name += "_"
        names[name] = None
    return list(names)


def _rows(table: Type, span: Span) -> Type:
    def cell(column: Column) -> Type:
        type = SCALARS.get(column.type, STRING)
        return SumType({"Some": type, "None": None}) if column.is_nullable else type

    refinement = _with_columns(table, span, "the argument of `Rows`")
    names = field_names(refinement)
    return ListType(RecordType(dict(zip(names, map(cell, refinement.columns), strict=True))))


def _from_rows(rows: Type, span: Span) -> Type:
    def column(name: str, type: Type) -> Column:
        is_nullable = isinstance(type, SumType) and not type.tags.get("None")
        if isinstance(type, SumType) and is_nullable and type.tags.keys() <= {"Some", "None"}:
            type = type.tags.get("Some") or type
        for kind in COLUMN_TYPES:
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
    if not ((refinement := refinement_of(type)) and refinement.columns):
        remedy = "say what they are: `val sheet file(csv{id string, reads int}) = ...`"
        raise CheckError(f"{what} must be a file with columns, not {type}", remedy, span)
    return refinement


GENERIC_RULES: dict[str, Callable[[Type, Span], Type]] = {
    "Rows": _rows,
    "FromRows": _from_rows,
    "Concat": _concat,
}
"""The type of a call, given that of its one argument."""
