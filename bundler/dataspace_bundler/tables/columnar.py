"""Parquet files and data frames, which come with types of their own."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from dataspace_evaluator.errors import ContentError, UsageError
from dataspace_evaluator.formats.parquet import ARROW_TYPES, Parquet, column_type, overflows
from dataspace_evaluator.formats.problems import quoted
from dataspace_evaluator.refinements import MAX_COLUMNS, Column, ColumnType, Refinement

from .work import Work

_CONVERTIBLE = {("int", "float"), ("float", "int"), ("date", "timestamp"), ("timestamp", "date")}


def write_frame(frame: Any, path: str) -> None:
    """pandas, or anything with the Arrow stream interface."""
    try:
        is_pandas = type(frame).__module__.partition(".")[0] == "pandas"
        reader = pyarrow.RecordBatchReader.from_stream(_from_pandas(frame) if is_pandas else frame)
        # pandas would note its own version there, and the same data would be another file.
        schema = pyarrow.schema(map(_writable, reader.schema))
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            for batch in reader:
                writer.write_batch(batch.cast(schema))
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = f"this data frame cannot be written as Parquet: {'; '.join(map(str, error.args))}"
        raise UsageError(cause, "give each column one name of its own, and one type") from None


def _writable(field: pyarrow.Field) -> pyarrow.Field:
    """Parquet's writer cannot take the categories of Polars as they are."""
    type = field.type
    if pyarrow.types.is_dictionary(type) and pyarrow.types.is_string_view(type.value_type):
        type = pyarrow.dictionary(type.index_type, pyarrow.large_string())
    return pyarrow.field(field.name, type, field.nullable)


def _from_pandas(frame: Any) -> pyarrow.Table:
    """An index is data, unless it only numbers the rows."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    is_count = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=is_count)
    names = ["_".join(filter(None, map(str, c))) if isinstance(c, tuple) else str(c) for c in frame]
    return pyarrow.Table.from_pandas(frame.set_axis(names, axis=1), preserve_index=False)


def conform(path: str, work: Work) -> tuple[str, list[Column], int]:
    """The file, written anew if a column can take its expected type with no value changed."""
    source = Parquet(path, Refinement("parquet"))
    schema, names = source.schema, source.schema.names
    if len(set(names)) < len(names) or len(names) > MAX_COLUMNS:
        cause = f"a table may have {MAX_COLUMNS:,} columns, and each must have a name of its own"
        raise ContentError(cause, "rename or drop some")
    types = {field.name: column_type(field.type) for field in schema}
    unsigned = [field.name for field in schema if field.type == pyarrow.uint64()]
    for batch in source.batches(unsigned) if unsigned else ():
        types |= {name: None for name in unsigned if overflows(batch[name])}
    expected = {name: column for name, column in work.expected.items() if name in types}
    changes = {name: c.type for name, c in expected.items() if c.type != types[name]}
    changes |= {
        f.name: "string" for f in schema if f.type == pyarrow.null() and f.name not in changes
    }
    required = {name for name, column in expected.items() if not column.is_nullable}
    changes, gaps = _try_changes(source, changes, required)
    columns = []
    for name, found in types.items():
        if type := changes.get(name, found):
            columns.append(Column(name, type, name in gaps or name not in required))
        else:
            arrow = schema.field(name).type
            work.notes.append(f"{quoted(name)}: kept, but not in the type, which has no {arrow}")
        if name in changes and found:
            work.notes.append(f"{quoted(name)}: written as {type}, with the same values")
    rows = source.file.metadata.num_rows
    return _rewritten(source, changes, work.new_path()) if changes else path, columns, rows


def _try_changes(
    source: Parquet, wanted: dict[str, ColumnType], required: set[str]
) -> tuple[dict[str, ColumnType], set[str]]:
    """Those that alter no value, and the columns that then have nulls."""
    changes, gaps, names = dict(wanted), set(), list({*wanted, *required})
    for batch in source.batches(names) if names else ():
        for name, values in zip(names, batch.columns, strict=True):
            if name in changes and (changed := _as(values, changes[name])) is not None:
                values = changed
            else:
                changes.pop(name, None)
            if values.null_count:
                gaps.add(name)
    return changes, gaps


def _as(values: pyarrow.Array, type: ColumnType) -> pyarrow.Array | None:
    """None if that would change a value. A gap makes pandas hold ints as floats, with NaN."""
    found = column_type(values.type)
    if found == "float" and type != "float":
        values = pyarrow.compute.if_else(pyarrow.compute.is_nan(values), None, values)
    if values.null_count == len(values):
        return pyarrow.nulls(len(values), ARROW_TYPES[type])
    if (found, type) in _CONVERTIBLE:
        with suppress(pyarrow.ArrowException):
            if (converted := values.cast(ARROW_TYPES[type])).cast(values.type).equals(values):
                return converted
    return None


def _rewritten(source: Parquet, changes: dict[str, ColumnType], path: str) -> str:
    def columns(batch: pyarrow.RecordBatch) -> Iterator[pyarrow.Array]:
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            yield _as(values, changes[name]) if name in changes else values

    fields = (
        pyarrow.field(f.name, ARROW_TYPES[changes[f.name]]) if f.name in changes else f
        for f in source.schema
    )
    with pyarrow.parquet.ParquetWriter(path, schema := pyarrow.schema(fields)) as writer:
        for batch in source.batches():
            writer.write_batch(pyarrow.record_batch(list(columns(batch)), schema=schema))
    return path
