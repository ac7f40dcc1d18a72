"""`$/tables`."""

import re

from msgspec.structs import replace

from ...errors import RunError
from ...filenames import suffix_of_format
from ...inspections import Cell, Inspection
from ...refinements import Column, Refinement
from ...tokens import File, inline_file
from ..eval.delayed import Continuation, when
from ..eval.effects import Inspect
from ..eval.forcing import deep
from ..eval.strings import Outside
from ..eval.values import Site, Value, Variant
from ..types.generics import field_names
from ..types.model import FILE, TOP, FuncType, ListType, Type, func, refinement_of
from .natives import export, system_module

TABLES = system_module("Tables as typed records. The type of each call follows from its columns.")

_NONE = Variant("None")
_NEEDS_QUOTES = re.compile(rb'[",\r\n]|\A\Z')


def _generic(name: str, result: Type, **param: Type) -> FuncType:
    return replace(func(result, **param), generic=name)


@export(TABLES, "Rows", _generic("Rows", ListType(TOP), table=FILE))
def _rows(site: Site, table: File, call: FuncType) -> Value:
    """A record for each row. A cell that may be missing is `#Some(T) | #None`, and a date or a time
    is its ISO text."""
    refinement = _table(call.params[0])
    fields = list(zip(field_names(refinement), refinement.columns, strict=True))

    def records(rows: list[tuple[Cell, ...]]) -> list[Value]:
        return [{n: _value(c, cell) for (n, c), cell in zip(fields, r, strict=True)} for r in rows]

    return when(site, (Inspect(site, Inspection("rows", (table,), refinement)),), records)


@export(TABLES, "FromRows", _generic("FromRows", FILE, rows=ListType(TOP)))
def _from_rows(site: Site, rows: Value, call: FuncType) -> Value:
    """A CSV file with a column for each field."""
    names = [column.name for column in _table(call.result).columns]

    def write(known: list[dict[str, Value]]) -> File:
        lines = (b",".join(_text(name, row[name]) for name in names) for row in known)
        return inline_file(b"\n".join([",".join(names).encode(), *lines, b""]), ".csv")

    return Continuation(site, (), lambda: when(site, (deep(site, rows, call.params[0]),), write))


@export(TABLES, "Concat", _generic("Concat", FILE, tables=ListType(FILE)))
def _concat(site: Site, tables: Value, call: FuncType) -> Value:
    """One table of all their rows, in order, with the columns that their type names."""

    def join(*files: File) -> Value:
        refinement = _table(call.result)
        joined = Inspect(site, Inspection("concat", files, refinement))
        suffix = suffix_of_format(refinement.format)
        return when(site, (joined,), lambda table: table.with_suffix(suffix))

    return when(site, tables, join)


def _table(type: Type) -> Refinement:
    refinement = refinement_of(type)
    assert refinement, "the checker has seen to it"
    return refinement


def _value(column: Column, cell: Cell) -> Value:
    value = Outside(cell.encode()) if isinstance(cell, str) else cell
    return value if not column.is_nullable else _NONE if cell is None else Variant("Some", value)


def _text(name: str, value: Value) -> bytes:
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
