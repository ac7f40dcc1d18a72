"""Parquet files, whose columns are known by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyarrow import types

from ..activity import advance
from ..diagnostics import choose_from
from ..errors import ContentError
from ..refinements import Column, ColumnType, Refinement
from .problems import quoted

ARROW_TYPES: dict[ColumnType, pyarrow.DataType] = {
    "int": pyarrow.int64(),
    "float": pyarrow.float64(),
    "string": pyarrow.large_string(),
    "bool": pyarrow.bool_(),
    "date": pyarrow.date32(),
    "timestamp": pyarrow.timestamp("us"),
}

_BATCH_CELLS = 1 << 19
_KINDS: dict[ColumnType, tuple[Any, ...]] = {
    "int": (types.is_integer,),
    "float": (types.is_floating,),
    "string": (types.is_string, types.is_large_string, types.is_string_view),
    "bool": (types.is_boolean,),
    "date": (types.is_date,),
    "timestamp": (types.is_timestamp,),
}


def column_type(type: pyarrow.DataType) -> ColumnType | None:
    """None for a list, a decimal and whatever else no type can name."""
    type = type.value_type if types.is_dictionary(type) else type
    return next((name for name, tests in _KINDS.items() if any(t(type) for t in tests)), None)


def overflows(values: pyarrow.Array) -> bool:
    """Whether some are unsigned integers that no `int` can hold."""
    return types.is_uint64(values.type) and (pyarrow.compute.max(values).as_py() or 0) >= 1 << 63


def schema_of(columns: Sequence[Column]) -> pyarrow.Schema:
    return pyarrow.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = f"it is not a whole Parquet file ({str(error).splitlines()[0][:200]})"
        raise ContentError(cause, "write or copy it again") from None


class Parquet:
    def __init__(self, source: str | BinaryIO, refinement: Refinement) -> None:
        self._declared = refinement.columns
        with reading():
            self.file = pyarrow.parquet.ParquetFile(
                source, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
            )
            self.schema: pyarrow.Schema = self.file.schema_arrow.remove_metadata()

    def check(self) -> None:
        names = self.schema.names
        for column in self._declared:
            if (count := names.count(column.name)) != 1:
                cause = f"it has {'more than one' if count else 'no'} column {quoted(column.name)}"
                raise ContentError(
                    cause, "" if count else choose_from(column.name, names, "columns")
                )
            type = self.schema.field(column.name).type
            if (found := column_type(type)) != column.type:
                raise ContentError(
                    f"the column {quoted(column.name)} is {found or type}, not {column.type}"
                )
        before = 0
        for batch in self.batches():
            with reading():
                batch.validate(full=True)
            for column in self._declared:
                if overflows(values := batch[column.name]):
                    raise _too_great(column.name)
                if not column.is_nullable and values.null_count:
                    row = before + pyarrow.compute.index(values.is_null(), True).as_py() + 1
                    cause = f"row {row:,}, column {quoted(column.name)}: the cell is null"
                    raise ContentError(cause, f"fill it in, or declare it as `{column.type}?`")
            before += batch.num_rows

    def batches(
        self,
        names: Sequence[str] | None = None,
        groups: Sequence[int] | None = None,
        most: int | None = None,
    ) -> Iterator[pyarrow.RecordBatch]:
        with reading():
            size = max(_BATCH_CELLS // max(len(names or self.schema), 1), 100)
            for batch in self.file.iter_batches(min(size, most or 1 << 16), groups, names):
                advance(0)
                yield (batch.select(names) if names else batch).replace_schema_metadata()

    def declared(self) -> Iterator[pyarrow.RecordBatch]:
        """The declared columns, each in the one Arrow type that stands for its own."""
        schema = schema_of(self._declared)
        for batch in self.batches(schema.names):
            pairs = zip(batch.columns, schema, strict=True)
            yield pyarrow.record_batch([_widened(*pair) for pair in pairs], schema=schema)

    def rows(self, limit: int) -> list[tuple[Any, ...]]:
        found: list[tuple[Any, ...]] = []
        for batch in self.declared():
            found += self.as_rows(batch)
            if len(found) >= limit:
                break
        return found[:limit]

    @staticmethod
    def as_rows(batch: pyarrow.RecordBatch) -> Iterator[tuple[Any, ...]]:
        return zip(*map(python_values, batch.columns), strict=True)


def python_values(values: pyarrow.Array) -> list[Any]:
    """Python's own times stop at microseconds, and at the year 9999."""
    if types.is_timestamp(values.type):
        values = _widened(values, pyarrow.field("", ARROW_TYPES["timestamp"]))
    try:
        return list(values.to_pylist())
    except (OverflowError, ValueError):
        return list(values.cast(pyarrow.string()).to_pylist())


def _widened(values: pyarrow.Array, field: pyarrow.Field) -> pyarrow.Array:
    try:
        options = pyarrow.compute.CastOptions(field.type, allow_time_truncate=True)
        return values.cast(options=options)
    except pyarrow.ArrowInvalid:
        raise _too_great(field.name) from None


def _too_great(name: str) -> ContentError:
    return ContentError(f"a value of {quoted(name)} does not fit in 64 bits")
