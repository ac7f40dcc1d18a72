"""The system module `$/tables`, which converts between tables and lists of records."""

import math
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from ...core.diagnostics import printable
from ...core.errors import ContentError, RunError
from ...model.artifacts import File, inline_file
from ...model.filenames import suffix_of_format
from ...model.inspections import Cell, Inspection
from ...model.refinements import TEXT_TYPES, Column, ColumnType, ListOf, Refinement, StructOf
from ..eval.delayed import Continuation, when
from ..eval.effects import Inspect
from ..eval.forcing import deep
from ..eval.strings import UntrustedText, text_of
from ..eval.values import Site, Value, Variant
from ..types.generics import field_names
from ..types.model import FILE, TOP, FuncType, ListType, Type, func, refinement_of
from .module_builder import export, system_module

TABLES = system_module("Tables as typed records. The type of each call follows from its columns.")

_Mark = type[UntrustedText]
"""The class that marks a cell's text as untrusted, and as read from a certain file."""

_NONE = Variant("None")
_NEEDS_QUOTES = re.compile(rb'[",\r\n]|\A\Z')


def _generic(name: str, result: Type, **param: Type) -> FuncType:
    return replace(func(result, **param), generic=name)


@export(TABLES, "Rows", _generic("Rows", ListType(TOP), table=FILE))
def _rows(site: Site, table: File, call: FuncType) -> Value:
    """Return a record for each row. A cell that may be missing is `#Some(T) | #None`. Dates, times,
    durations and decimals are text, and a struct is a record.
    """
    refinement = _refinement_of_table(call.params[0])
    fields = dict(zip(field_names(refinement.columns), refinement.columns, strict=True))
    # Other columns can be huge or fail to convert, so each is read only if a cell is needed.
    simple = {name: column for name, column in fields.items() if column.type in TEXT_TYPES}

    def read(*columns: Column) -> Value:
        return Inspect(site, Inspection("rows", (table,), replace(refinement, columns=columns)))

    def record_of(mark: _Mark, number: int, row: tuple[Cell, ...]) -> dict[str, Value]:
        try:
            return _record(mark, simple, row)
        except ContentError:  # A cell such as NaN should fail only if it is needed.
            return {
                name: Continuation(site, (), partial(_cell, mark, column, number, cell))
                for (name, column), cell in zip(simple.items(), row, strict=True)
            }

    def records(rows: list[tuple[Cell, ...]]) -> list[Value]:
        mark = text_of(table.identity)
        found = [record_of(mark, number, row) for number, row in enumerate(rows)]
        for name, column in fields.items():
            if name not in simple:
                cells = read(column)
                for number, record in enumerate(found):
                    record[name] = when(site, (cells,), partial(_cell_at, mark, column, number))
        return found

    return when(site, (read(*simple.values()),), records)


@export(TABLES, "FromRows", _generic("FromRows", FILE, rows=ListType(TOP)))
def _from_rows(site: Site, rows: Value, call: FuncType) -> Value:
    """Return a CSV file with a column for each field."""
    names = [column.name for column in _refinement_of_table(call.result).columns]

    def write(known: list[dict[str, Value]]) -> File:
        lines = (b",".join(_csv_field(name, row[name]) for name in names) for row in known)
        return inline_file(b"\n".join([",".join(names).encode(), *lines, b""]), ".csv")

    return Continuation(site, (), lambda: when(site, (deep(site, rows, call.params[0]),), write))


@export(TABLES, "Concat", _generic("Concat", FILE, tables=ListType(FILE)))
def _concat(site: Site, tables: Value, call: FuncType) -> Value:
    """Return one table of all their rows, in order, with the columns that their type names."""

    def join(*files: File) -> Value:
        refinement = _refinement_of_table(call.result)
        joined = Inspect(site, Inspection("concat", files, refinement))
        suffix = suffix_of_format(refinement.format)
        return when(site, (joined,), lambda table: table.with_suffix(suffix))

    return when(site, tables, join)


def _refinement_of_table(type: Type) -> Refinement:
    refinement = refinement_of(type)
    assert refinement, "the checker requires a table with columns"
    return refinement


def _cell_at(mark: _Mark, column: Column, number: int, rows: list[tuple[Cell, ...]]) -> Value:
    return _cell(mark, column, number, rows[number][0])


def _cell(mark: _Mark, column: Column, number: int, cell: Any) -> Value:
    """Convert a cell to a value. An error names the cell's row and column."""
    try:
        return _value(mark, column, cell)
    except ContentError as error:
        first = error.diagnostics[0]
        where = f"row {number + 1:,}, column `{printable(column.name)}`"
        raise ContentError(f"{where}: {first.cause}", first.remedy) from None


def _record(mark: _Mark, fields: dict[str, Column], cells: Iterable[Any]) -> dict[str, Value]:
    return {
        name: _value(mark, c, cell) for (name, c), cell in zip(fields.items(), cells, strict=True)
    }


def _value(mark: _Mark, column: Column, cell: Any) -> Value:
    """Convert a cell to a value, which is `#Some` or `#None` if the column is nullable."""
    if isinstance(cell, float) and math.isnan(cell):
        if not column.is_nullable:
            raise ContentError("it holds NaN", "declare it as `float?`, and NaN is `#None`")
        return _NONE
    if cell is None:
        return _NONE
    value = _non_null_value(mark, column.type, cell)
    return Variant("Some", value) if column.is_nullable else value


def _non_null_value(mark: _Mark, type: ColumnType, cell: Any) -> Value:
    match type:
        case "decimal":  # It may be stored as an unsigned integer.
            return mark(str(cell).encode())
        case str():
            if isinstance(cell, str):
                return mark(cell.encode())
            return mark(cell) if isinstance(cell, bytes) else cell
        case StructOf(parts):
            fields = dict(zip(field_names(parts), parts, strict=True))
            return _record(mark, fields, (cell[part.name] for part in parts))
        case ListOf():
            [element] = type.parts
            return [_value(mark, element, each) for each in cell]
    keys, values = type.parts
    pairs = [(_value(mark, keys, key), _value(mark, values, value)) for key, value in cell]
    if not isinstance(keys.type, str):
        return pairs
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ContentError("the map has a key twice", "pass the table to an exec")
    return found


def _csv_field(name: str, value: Value) -> bytes:
    """Return a value as one field of a CSV file. `name` is that of its column."""
    match value.value if isinstance(value, Variant) else value:
        case None:
            return b""
        case bool(truth):
            return b"true" if truth else b"false"
        case int(number) if not -(2**63) <= number < 2**63:
            raise RunError(f"a number for the column `{name}` does not fit in 64 bits")
        case bytes(text) if text.decode(errors="ignore").encode() != text:
            raise RunError(f"a string for the column `{name}` is not UTF-8 text")
        case bytes(text):
            return (
                b'"%s"' % text.replace(b'"', b'""') if _NEEDS_QUOTES.search(text) else bytes(text)
            )
        case number:
            return repr(number).encode()
