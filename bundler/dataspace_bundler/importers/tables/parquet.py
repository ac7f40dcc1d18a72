"""Imports Parquet files, which come with types of their own."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from msgspec.structs import replace

from dataspace_evaluator.core.errors import ContentError
from dataspace_evaluator.formats.arrow_types import arrow_type, decoded, scalar_type, widened
from dataspace_evaluator.formats.errors import quoted
from dataspace_evaluator.formats.pandas_metadata import UNNAMED_INDEX, without_dtypes
from dataspace_evaluator.formats.parquet import ParquetTable
from dataspace_evaluator.model.refinements import (
    MAX_COLUMNS,
    Column,
    ColumnType,
    Refinement,
    is_within,
)

from .context import ImportContext

_CONVERTIBLE = {
    ("int", "float"),
    ("float", "int"),
    ("date", "timestamp"),
    ("timestamp", "date"),
    ("int", "decimal"),
}


def conform(path: str, context: ImportContext) -> tuple[str, list[Column], int]:
    """Return the file to publish, all of its columns, and the number of its rows.

    The file is rewritten if a column can take its expected type with no value changed, or if its
    index is only in its metadata.
    """
    expects_index = UNNAMED_INDEX in context.expected
    source = ParquetTable(path, Refinement("parquet"), keeps_row_numbers=expects_index)
    names = source.schema.names
    if len(set(names)) < len(names) or len(names) > MAX_COLUMNS:
        cause = f"a table may have {MAX_COLUMNS:,} columns, and each must have a name of its own"
        raise ContentError(cause, "rename or drop some")
    columns = {column.name: column for column in source.columns(context.expected)}
    changes = _possible_changes(source, _wanted_changes(source, columns, context))
    for name, type in changes.items():
        if not pyarrow.types.is_null(source.schema.field(name).type):
            context.notes.append(f"{quoted(name)}: written as {type}, with the same values")
        columns[name] = replace(context.expected.get(name, columns[name]), type=type)
    if source.index_name:
        context.notes.append(f"{quoted(source.index_name)}: the index is written as a column")
    if changes or source.index_name:
        path = _rewritten(source, changes, context.new_path())
        source = ParquetTable(path, Refinement("parquet"))
    # A column that may be null anywhere, and has no `uint64`, can hold whatever is there.
    loosest = {column.name: column for column in source.columns({})}
    to_verify = [
        field.name
        for field in source.schema
        if columns[field.name] != loosest[field.name] or "uint64" in str(field.type)
    ]
    for batch in source.batches(to_verify) if to_verify else ():
        for name in to_verify:
            columns[name] = widened(columns[name], batch[name])
    return path, list(columns.values()), source.file.metadata.num_rows


def _wanted_changes(
    source: ParquetTable, columns: dict[str, Column], context: ImportContext
) -> dict[str, ColumnType]:
    """Return the type to give each column that has none, or that differs from the expected one."""
    wanted: dict[str, ColumnType] = {}
    for field in source.schema:
        found, expected = columns[field.name], context.expected.get(field.name)
        if pyarrow.types.is_null(field.type):
            wanted[field.name] = found.type
        elif expected and not is_within(found, expected):
            wanted[field.name] = expected.type
    return wanted


def _possible_changes(source: ParquetTable, wanted: dict[str, ColumnType]) -> dict[str, ColumnType]:
    """Return those of the wanted changes that alter no value."""
    changes = dict(wanted)
    for batch in source.batches(list(wanted)) if wanted else ():
        changes = {
            name: t for name, t in changes.items() if _cast_exactly(batch[name], t) is not None
        }
        if not changes:
            break
    return changes


def _cast_exactly(values: pyarrow.Array, type: ColumnType) -> pyarrow.Array | None:
    """Return the values in another type, or None if that would change one."""
    found = scalar_type(values.type)
    values = decoded(values)
    if found == "float" and type != "float":
        # pandas holds a column of ints that has a gap as floats, with NaN in the gap.
        values = values.cast(pyarrow.float64())
        values = pyarrow.compute.if_else(pyarrow.compute.is_nan(values), None, values)
    if values.null_count == len(values):
        return pyarrow.nulls(len(values), arrow_type(type))
    if (found, type) in _CONVERTIBLE:
        with suppress(pyarrow.ArrowException):
            converted = values.cast(arrow_type(type))
            if converted.cast(values.type).equals(values):
                return converted
    return None


def _rewritten(source: ParquetTable, changes: dict[str, ColumnType], path: str) -> str:
    """Write the table to `path` with those columns in their new types, and return `path`."""

    def columns(batch: pyarrow.RecordBatch) -> Iterator[pyarrow.Array]:
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            yield _cast_exactly(values, changes[name]) if name in changes else values

    def changed(field: pyarrow.Field) -> pyarrow.Field:
        # The metadata of a column that had no type still tells what it was in pandas.
        metadata = field.metadata if pyarrow.types.is_null(field.type) else None
        return pyarrow.field(field.name, arrow_type(changes[field.name]), metadata=metadata)

    fields = (changed(f) if f.name in changes else f for f in source.exact_schema())
    schema = pyarrow.schema(fields, without_dtypes(source.metadata, changes) or None)
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for batch in source.batches():
            writer.write_batch(pyarrow.record_batch(list(columns(batch)), schema=schema))
    return path
