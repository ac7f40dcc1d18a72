"""Checks and reads Parquet files, whose columns are found by name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyarrow import types

from ..core.activity import advance
from ..core.diagnostics import choose_from
from ..core.errors import ContentError
from ..model.refinements import Column, Refinement, is_within
from . import pandas_metadata
from .arrow_types import (
    arrow_type,
    child_types,
    column_of,
    converted,
    leaves,
    types_within,
    widened,
)
from .arrow_values import python_values, ticks
from .errors import quoted

_BATCH_CELLS = 1 << 19
_LAST_MICROSECOND = (1 << 63) // 1000 - 1
"""The last microsecond, in the year 2262, whose count of nanoseconds fits in 64 bits."""


def schema_of(columns: Sequence[Column]) -> pyarrow.Schema:
    return pyarrow.schema([(column.name, arrow_type(column.type)) for column in columns])


@contextmanager
def _explain_damage() -> Iterator[None]:
    """Replace Arrow's errors about a file's content by `ContentError`."""
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = f"it is not a whole Parquet file ({str(error).splitlines()[0][:200]})"
        raise ContentError(cause, "write or copy it again") from None


class ParquetTable:
    """An open Parquet file. An index that pandas noted only in the metadata is its last column."""

    def __init__(
        self, source: str | BinaryIO, refinement: Refinement, *, keeps_row_numbers: bool = False
    ) -> None:
        """Open the file. `keeps_row_numbers` makes a column even of pandas' default index."""
        self._source = source
        self._declared = refinement.columns
        with _explain_damage():
            self.file = self._open()
            stored = self.file.schema_arrow
        self.schema: pyarrow.Schema = stored.remove_metadata()
        self.metadata: pandas_metadata.Metadata = dict(stored.metadata or {})
        self.index_name: str | None = None
        """The name of the column that is made of an index in the metadata, if there is one."""
        index = pandas_metadata.range_index(self.metadata, self.file.metadata.num_rows)
        self._index = index
        if index and (keeps_row_numbers or not index.is_default):
            self.index_name = name = index.column_name(stored.names)
            self.schema = self.schema.append(pyarrow.field(name, pyarrow.int64()))
            self.metadata = pandas_metadata.with_index_column(self.metadata, name, index.name)
        self._is_distant: dict[tuple[str, tuple[int, ...]], bool] = {}

    def columns(self, expected: Mapping[str, Column]) -> list[Column]:
        """Return every column, as far as the schema tells: see `column_of`."""
        return [column_of(f.name, f.type, expected.get(f.name)) for f in self.schema]

    def check(self) -> None:
        """Raise unless the file is whole, and has the declared columns."""
        found = [self._stored_column(column) for column in self._declared]
        before = 0
        for batch in self.batches():
            with _explain_damage():
                batch.validate(full=True)
            for declared, column in zip(self._declared, found, strict=True):
                values = batch[column.name]
                if not declared.is_nullable and values.null_count:
                    row = before + pyarrow.compute.index(values.is_null(), True).as_py() + 1
                    cause = f"row {row:,}, column {quoted(column.name)}: the cell is null"
                    raise ContentError(cause, f"fill it in, or declare it as `{declared.type}?`")
                if not _fits(column, values, declared):
                    raise _invalid_value_error(column, values, declared, before)
            before += batch.num_rows

    def _stored_column(self, declared: Column) -> Column:
        name = declared.name
        if name == self.index_name:
            cause = f"{quoted(name)} is an index that only pandas can read, and not a column"
            raise ContentError(cause, "call `reset_index()` before `to_parquet()`")
        if len(places := self.schema.get_all_field_indices(name)) != 1:
            cause = f"it has {'more than one' if places else 'no'} column {quoted(name)}"
            remedy = "" if places else choose_from(name, self.schema.names, "columns")
            raise ContentError(cause, remedy)
        found = column_of(name, self.schema.field(places[0]).type, declared)
        if not is_within(found, declared):
            raise ContentError(f"the column {quoted(name)} is {found.type}, not {declared.type}")
        return found

    def exact_schema(self, names: Sequence[str] | None = None) -> pyarrow.Schema:
        """Return `schema`, with the units that `batches` gives these columns' INT96 times."""
        schema = self.schema
        for name in self._distant_among(names or schema.names, range(self.file.num_row_groups)):
            field = self._in_microseconds.schema_arrow.field(name)
            schema = schema.set(schema.get_field_index(name), field)
        return schema

    def batches(
        self,
        names: Sequence[str] | None = None,
        groups: range | None = None,
        max_rows: int | None = None,
    ) -> Iterator[pyarrow.RecordBatch]:
        """Yield these columns of these row groups, or all, in batches of up to `max_rows`."""
        groups = range(self.file.num_row_groups) if groups is None else groups
        size = min(max(_BATCH_CELLS // max(len(names or self.schema), 1), 100), max_rows or 1 << 16)
        stored = names and [name for name in names if name != self.index_name]
        row = sum(self.file.metadata.row_group(group).num_rows for group in range(groups.start))
        with _explain_damage():
            for batch in self._stored_batches(stored, groups, size):
                advance(0)
                if self._index and self.index_name in (names or self.schema.names):
                    batch = batch.append_column(
                        self.index_name, self._index.values(row, len(batch))
                    )
                row += len(batch)
                yield (batch.select(names) if names else batch).replace_schema_metadata()

    def _stored_batches(
        self, names: Sequence[str] | None, groups: range, size: int
    ) -> Iterator[pyarrow.RecordBatch]:
        distant = self._distant_among(self.schema.names if names is None else names, groups)
        if not (distant or self._has_nested_dictionary):
            if groups:
                yield from self.file.iter_batches(size, groups, names)
            return
        # Arrow cannot join nested dictionaries of two row groups in one batch.
        for group in groups:
            times = self._in_microseconds.read_row_group(group, distant) if distant else None
            start = 0
            for batch in self.file.iter_batches(size, [group], names):
                for name in distant:
                    assert times is not None
                    values = times[name].slice(start, len(batch)).combine_chunks()
                    place = batch.schema.get_field_index(name)
                    batch = batch.set_column(place, times.field(name), values)
                start += len(batch)
                yield batch

    def _distant_among(self, names: Sequence[str], groups: range) -> list[str]:
        """Return the columns of INT96 times that nanoseconds cannot hold, as of the year 9999."""
        found = [name for name in dict.fromkeys(names) if name in self._int96_names]
        for name in found:
            if (key := (name, tuple(groups))) not in self._is_distant:
                with _explain_damage():
                    self._is_distant[key] = self._has_distant_times(name, groups)
        return [name for name in found if self._is_distant[name, tuple(groups)]]

    def _has_distant_times(self, name: str, groups: range) -> bool:
        compute = pyarrow.compute
        is_distant = has_nanoseconds = False
        for group in groups:
            advance(0)
            coarse, fine = (
                leaves(file.read_row_group(group, [name])[name].combine_chunks())
                for file in (self._in_microseconds, self.file)
            )
            for micro, nano in zip(coarse, fine, strict=True):
                if micro.type != nano.type:
                    greatest = compute.max(compute.abs(ticks(micro))).as_py() or 0
                    is_distant |= greatest > _LAST_MICROSECOND
                    # Both wrap around in the same way, so they differ only if digits were cut.
                    has_nanoseconds |= not compute.multiply(ticks(micro), 1000).equals(ticks(nano))
        if is_distant and has_nanoseconds:
            cause = (
                f"the column {quoted(name)} has both nanoseconds and times outside the years "
                "1677 to 2262, which no Arrow type can hold together"
            )
            raise ContentError(cause, "round its times to microseconds")
        return is_distant

    @cached_property
    def _int96_names(self) -> set[str]:
        paths = enumerate(self.file.reader.column_paths)
        return {path[0] for n, path in paths if self.file.schema.column(n).physical_type == "INT96"}

    @cached_property
    def _has_nested_dictionary(self) -> bool:
        nested = (child for field in self.schema for child in child_types(field.type))
        return any(types.is_dictionary(type) for child in nested for type in types_within(child))

    @cached_property
    def _in_microseconds(self) -> pyarrow.parquet.ParquetFile:
        return self._open(metadata=self.file.metadata, coerce_int96_timestamp_unit="us")

    def _open(self, **options: Any) -> pyarrow.parquet.ParquetFile:
        options |= {"pre_buffer": False, "buffer_size": 1 << 20}
        return pyarrow.parquet.ParquetFile(self._source, page_checksum_verification=True, **options)

    def has_nanoseconds(self, name: str) -> bool:
        """Tell whether the column has a time or a duration that microseconds cannot hold."""
        within = types_within(self.schema.field(name).type)
        if not any(getattr(type, "unit", None) == "ns" for type in within):
            return False
        compute = pyarrow.compute
        for leaf in (leaf for batch in self.batches([name]) for leaf in leaves(batch[name])):
            if getattr(leaf.type, "unit", None) == "ns":
                rounded = compute.multiply(compute.divide(ticks(leaf), 1000), 1000)
                if not rounded.equals(ticks(leaf)):
                    return True
        return False

    def converted(self, schema: pyarrow.Schema) -> Iterator[pyarrow.RecordBatch]:
        """Yield the columns of that schema, in its types."""
        for batch in self.batches(schema.names):
            pairs = zip(batch.columns, schema, strict=True)
            yield pyarrow.record_batch([_converted(*pair) for pair in pairs], schema=schema)

    def rows(self, max_cells: int) -> list[tuple[Any, ...]] | None:
        """Return the declared columns' `python_values`, or None if there are too many cells."""
        count = self.file.metadata.num_rows
        names = [column.name for column in self._declared]
        if count * max(len(names), 1) > max_cells:
            return None
        if not names:
            return [()] * count
        found: list[tuple[Any, ...]] = []
        for batch in self.batches(names):
            max_cells -= sum(len(leaf) for values in batch.columns for leaf in leaves(values))
            if max_cells < 0:
                return None
            found += zip(*map(python_values, batch.columns), strict=True)
        return found


def _fits(column: Column, values: pyarrow.Array, declared: Column) -> bool:
    return is_within(widened(column, values), declared)


def _invalid_value_error(
    column: Column, values: pyarrow.Array, declared: Column, before: int
) -> ContentError:
    """Return the error for the first of these values that lacks the declared type."""
    while len(values) > 1:
        half = values.slice(0, len(values) // 2)
        if _fits(column, half, declared):
            values, before = values.slice(len(half)), before + len(half)
        else:
            values = half
    needed = widened(column, values).type
    is_large = str(needed).replace("?", "") != str(column.type).replace("?", "")
    problem = "a number does not fit in 64 bits" if is_large else "something in the cell is null"
    cause = f"row {before + 1:,}, column {quoted(column.name)}: {problem}"
    return ContentError(cause, f"declare it as `{needed}`")


def _converted(values: pyarrow.Array, field: pyarrow.Field) -> pyarrow.Array:
    try:
        return converted(values, field.type)
    except pyarrow.ArrowInvalid:
        cause = f"a value of {quoted(field.name)} does not fit in {field.type}"
        raise ContentError(cause, "give the column the same precision in every table") from None
