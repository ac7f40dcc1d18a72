"""Writes a data frame as Parquet, so that equal frames give equal bytes."""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyarrow import types

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.formats import pandas_metadata
from dataspace_evaluator.formats.arrow_types import (
    converted,
    decoded_type,
    scalar_type,
    with_leaf_types,
)
from dataspace_evaluator.formats.errors import quoted
from dataspace_evaluator.formats.pandas_metadata import UNNAMED_INDEX, RowNumbers

_SAMPLE_ROWS = 1024
_MAX_GROUP_ROWS = 1 << 20
_ROW_GROUP_BYTES = 256 << 20


def write_frame(frame: Any, path: str, row_numbers: RowNumbers = "unless default") -> list[str]:
    """Write a frame of pandas, or anything with the Arrow stream interface, and return notes."""
    pandas = sys.modules.get("pandas")
    notes = []
    is_pandas = pandas is not None and isinstance(frame, pandas.DataFrame | pandas.Series)
    try:
        if is_pandas:
            from .pandas_frames import storable_attrs, to_arrow

            reader = to_arrow(frame, row_numbers).to_reader()
            if UNNAMED_INDEX in reader.schema.names and row_numbers != "always":
                notes.append(
                    f"its index has no name, and is kept as {quoted(UNNAMED_INDEX)}; "
                    "`reset_index(drop=True)` leaves it out"
                )
            if lost := sorted(map(str, frame.attrs.keys() - storable_attrs(frame).keys())):
                notes.append(f"left out the attrs that JSON cannot hold: {', '.join(lost)}")
        else:
            reader = _reader_of(frame)
        _write(reader, path, is_pandas=is_pandas)
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = f"this data frame cannot be written as Parquet: {'; '.join(map(str, error.args))}"
        raise UsageError(cause, "give each column one name of its own, and one type") from None
    return notes


def _reader_of(frame: Any) -> pyarrow.RecordBatchReader:
    if polars := sys.modules.get("polars"):
        frame = frame.to_frame() if isinstance(frame, polars.Series) else frame
        dtypes = frame.schema if isinstance(frame, polars.DataFrame) else {}
        for name, dtype in dtypes.items():
            if dtype == polars.Object:  # Arrow would be given the objects' addresses.
                raise TypeError(f"the column {quoted(name)} holds Python objects")
    return pyarrow.RecordBatchReader.from_stream(frame)


def _write(reader: pyarrow.RecordBatchReader, path: str, *, is_pandas: bool) -> None:
    if not reader.schema.names and any(map(len, reader)):
        raise UsageError("this data frame has rows and no columns", "give it a column")
    metadata = dict(sorted((reader.schema.metadata or {}).items()))
    index = pandas_metadata.range_index(metadata)
    if not is_pandas and (index is None or index.is_default):
        metadata.pop(pandas_metadata.KEY, None)  # It holds no data, and names pandas' version.
    fields = [_stored_field(field, keeps_dictionary=is_pandas) for field in reader.schema]
    schema = pyarrow.schema(fields, metadata or None)

    def canonical(table: pyarrow.Table) -> pyarrow.Table:
        pairs = zip(table.columns, schema.types, strict=True)
        columns = [_canonical(values, type, keeps_dictionary=is_pandas) for values, type in pairs]
        return pyarrow.table(columns, schema)

    rows = _RowBuffer(reader)
    size = _rows_per_group(canonical(rows.peek(_SAMPLE_ROWS)))
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for group in rows.groups(size):
            writer.write_table(canonical(group), size)


class _RowBuffer:
    """A stream of batches, cut at places that do not depend on how it was cut before."""

    def __init__(self, reader: pyarrow.RecordBatchReader) -> None:
        self._reader = reader
        self._held: list[pyarrow.RecordBatch] = []

    def peek(self, count: int) -> pyarrow.Table:
        """Return up to that many of the next rows, without consuming them."""
        held = sum(map(len, self._held))
        while held < count and (batch := next(self._reader, None)) is not None:
            self._held.append(batch)
            held += len(batch)
        table = pyarrow.Table.from_batches(self._held, self._reader.schema)
        return table.slice(0, min(count, held))  # With no columns, a slice has any length.

    def groups(self, size: int) -> Iterator[pyarrow.Table]:
        """Yield the remaining rows in tables of that size, of which the last may be smaller."""
        while (group := self.peek(size)).num_rows:
            yield group
            whole = pyarrow.Table.from_batches(self._held, self._reader.schema)
            self._held = whole.slice(group.num_rows).to_batches()


def _rows_per_group(sample: pyarrow.Table) -> int:
    """Return as many rows as fit in bounded memory, going by the encoded size of the first."""
    if sample.num_rows < _SAMPLE_ROWS:
        return _MAX_GROUP_ROWS
    sink = pyarrow.MockOutputStream()
    pyarrow.parquet.write_table(
        sample, sink, use_dictionary=False, compression="none", store_schema=False
    )
    return int(min(max(_ROW_GROUP_BYTES // sink.size(), 1) * _SAMPLE_ROWS, _MAX_GROUP_ROWS))


def _stored_field(field: pyarrow.Field, *, keeps_dictionary: bool) -> pyarrow.Field:
    type = field.type
    if types.is_dictionary(type) and scalar_type(type) == "string":
        indices = type.index_type if keeps_dictionary or type.ordered else pyarrow.int32()
        return field.with_type(pyarrow.dictionary(indices, decoded_type(type), type.ordered))
    return field.with_type(_stored_type(type))


def _stored_type(type: pyarrow.DataType) -> pyarrow.DataType:
    """Return a type that Parquet can hold, with no dictionary and no name that means nothing."""

    def decoded(leaf: pyarrow.DataType) -> pyarrow.DataType:
        is_encoded = types.is_dictionary(leaf) or types.is_run_end_encoded(leaf)
        return _stored_type(decoded_type(leaf)) if is_encoded else leaf

    return with_leaf_types(type, decoded)


def _canonical(
    values: pyarrow.ChunkedArray, type: pyarrow.DataType, *, keeps_dictionary: bool
) -> pyarrow.ChunkedArray:
    """Return the values in as few chunks as can be, with nothing that their history decided."""
    is_encoded_anew = types.is_dictionary(type) and not (keeps_dictionary or type.ordered)
    wanted = type.value_type if is_encoded_anew else type
    chunks = [
        chunk.cast(wanted) if types.is_dictionary(wanted) else converted(chunk, wanted)
        for chunk in values.chunks
    ]
    whole = pyarrow.table([pyarrow.chunked_array(chunks, wanted)], [""]).combine_chunks()[0]
    if types.is_float32(type) or types.is_float64(type):  # There are many NaNs, with other bits.
        nan = pyarrow.scalar(float("nan"), type)
        whole = pyarrow.compute.if_else(pyarrow.compute.is_nan(whole), nan, whole)
    return whole.dictionary_encode() if is_encoded_anew else whole
