"""Reads and concatenates tables of any format, once they have been checked."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ..core.diagnostics import choose_from
from ..core.errors import RunError, UsageError
from ..model.inspections import MAX_CELLS, Cell
from ..model.refinements import Refinement
from .dialects import dialect_of
from .errors import quoted

if TYPE_CHECKING:
    import pyarrow

    from .delimited import DelimitedTable
    from .parquet import ParquetTable

Opener = Callable[[], AbstractContextManager[str]]
"""A function whose context gives the path of a table."""
Batches = tuple["pyarrow.Schema", Iterator["pyarrow.RecordBatch"]]

_SMALL_FILE_BYTES = 16 << 20


def open_table(path: str, refinement: Refinement) -> DelimitedTable | ParquetTable:
    """Return the reader for a table's format."""
    if refinement.format == "parquet":
        from .parquet import ParquetTable

        return ParquetTable(path, refinement)
    from .delimited import DelimitedTable

    return DelimitedTable(path, refinement)


def read_rows(path: str, refinement: Refinement) -> list[tuple[Cell, ...]]:
    """Return the declared columns of every row, or raise `RunError` if there are too many cells."""
    columns = refinement.columns
    most = MAX_CELLS // max(len(columns), 1)
    limit = MAX_CELLS if refinement.format == "parquet" else most + 1
    found = open_table(path, refinement).rows(limit)
    if found is None or len(found) > most:
        cause = f"`Rows` takes at most {MAX_CELLS:,} cells"
        if len(columns) == 1:
            cause += f", and the column {quoted(columns[0].name)} holds more"
        raise RunError(cause, "pass the table to an exec")

    def cell(value: Any) -> Cell:
        return value.isoformat() if isinstance(value, datetime.date) else value

    return [tuple(map(cell, row)) for row in found]


def read_batches(
    source: str | BinaryIO, refinement: Refinement, names: Sequence[str] | None
) -> Batches:
    """Read the named columns, or all, as Arrow data. Only Parquet can be read from a stream."""
    import pyarrow

    from .parquet import ParquetTable, schema_of

    if refinement.format == "parquet":
        file = ParquetTable(source, refinement)
        schema = select_columns(file.exact_schema(names), names)[1]
        return schema.with_metadata(file.metadata), file.batches(names)
    from .delimited import DelimitedTable

    assert isinstance(source, str)
    table = DelimitedTable(source, refinement)
    indexes, schema = select_columns(schema_of(table.columns), names)
    with_nanoseconds = table.with_nanoseconds(indexes)
    for place, index in enumerate(indexes):
        if index in with_nanoseconds:
            schema = schema.set(place, schema.field(place).with_type(pyarrow.timestamp("ns")))
    return schema, table.batches(indexes, with_nanoseconds)


def select_columns(
    schema: pyarrow.Schema, names: Sequence[str] | None
) -> tuple[list[int], pyarrow.Schema]:
    """Return the indexes and schema of the named columns, or of all. Refuse an unknown name."""
    import pyarrow

    places = {name: index for index, name in reversed(list(enumerate(schema.names)))}
    if names is not None and not names:
        raise UsageError("`columns` is empty", "leave it out to get them all")
    if unknown := [str(name) for name in names or () if name not in places]:
        remedy = choose_from(unknown[0], places, "columns")
        raise UsageError(f"the table has no column {quoted(unknown[0])}", remedy)
    indexes = [places[name] for name in names] if names else list(range(len(schema)))
    return indexes, pyarrow.schema([schema.field(index) for index in indexes])


def concat(tables: Iterable[Opener], refinement: Refinement, path: str, scratch: str) -> None:
    """Write the declared columns of all the tables to `path`. `scratch` is a path to work in."""
    if refinement.format == "parquet":
        _concat_parquet(tables, refinement, path)
        return
    from .delimited import DelimitedTable, header_line

    header = header_line(refinement)
    with open(path, "wb") as out:
        out.write(header)
        for table in tables:
            with table() as source:
                if (lines := _verbatim_rows(source, header, refinement)) is not None:
                    out.write(lines)
                else:
                    DelimitedTable(source, refinement).append_to(out, scratch)


def _verbatim_rows(path: str, header: bytes, refinement: Refinement) -> bytes | None:
    """Return a small table's rows if parsing, which takes milliseconds, would not change them."""
    if os.path.getsize(path) > _SMALL_FILE_BYTES:
        return None
    text = Path(path).read_bytes()
    delimiter = dialect_of(refinement).delimiter.encode()
    is_even = text.count(delimiter) == header.count(delimiter) * text.count(b"\n")
    is_plain = not any(mark in text for mark in (b'"', b"\r", b"\n\n"))
    is_verbatim = is_even and is_plain and text.startswith(header) and text.endswith(b"\n")
    return text[len(header) :] if is_verbatim else None


def _concat_parquet(tables: Iterable[Opener], refinement: Refinement, path: str) -> None:
    from pyarrow.parquet import ParquetWriter

    from .parquet import ParquetTable

    tables = list(tables)
    schema = _joined_schema(tables, refinement)
    with ParquetWriter(path, schema) as writer:
        for table in tables:
            with table() as source:
                for batch in ParquetTable(source, refinement).converted(schema):
                    writer.write_batch(batch)


def _joined_schema(tables: Sequence[Opener], refinement: Refinement) -> pyarrow.Schema:
    """Return a schema that keeps every digit of the tables' decimals and times, and their zones."""
    import pyarrow

    from .arrow_types import arrow_type
    from .parquet import ParquetTable

    sources: dict[str, list[pyarrow.DataType]] = {column.name: [] for column in refinement.columns}
    units = dict.fromkeys(sources, "us")
    for table in tables:
        with table() as source:
            file = ParquetTable(source, refinement)
            for name, types in sources.items():
                if (type := file.schema.field(name).type) not in types:
                    types.append(type)
                if units[name] == "us" and file.has_nanoseconds(name):
                    units[name] = "ns"
    return pyarrow.schema(
        (c.name, arrow_type(c.type, sources[c.name], units[c.name])) for c in refinement.columns
    )
