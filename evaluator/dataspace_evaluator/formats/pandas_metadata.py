"""Reads and edits the metadata that pandas writes in a Parquet file.

pandas stores an evenly spaced index as three numbers there, and not as a column. No other program
reads those, so Dataspace makes a column of them.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal

import msgspec
import pyarrow
from msgspec import Struct

KEY = b"pandas"
ATTRS_KEY = b"PANDAS_ATTRS"
UNNAMED_INDEX = "__index_level_0__"
"""The name that pandas gives the column of an index that has no name."""

Metadata = dict[bytes, bytes]
RowNumbers = Literal["always", "unless default", "never"]
"""The choices of when an unnamed index of integers becomes a column."""


class RangeIndex(Struct, frozen=True):
    """An index that is only in the metadata."""

    name: Any
    start: int
    stop: int
    step: int

    @property
    def labels(self) -> range:
        return range(self.start, self.stop, self.step)

    @property
    def is_default(self) -> bool:
        """Tell whether the index only numbers the rows from 0, and so holds no data."""
        return self.name is None and self.labels == range(len(self.labels))

    def column_name(self, taken: Collection[str]) -> str:
        """Return the name that pandas would have given its column."""
        name = UNNAMED_INDEX if self.name is None or str(self.name) in taken else str(self.name)
        while name in taken:
            name += "_"
        return name

    def values(self, first_row: int, count: int) -> pyarrow.Array:
        return pyarrow.array(self.labels[first_row : first_row + count], pyarrow.int64())


def range_index(metadata: Metadata, rows: int | None = None) -> RangeIndex | None:
    """Return the index, unless there is none or the rows have changed since it was noted."""
    with suppress(ValueError, LookupError, TypeError, OverflowError, msgspec.ValidationError):
        [described] = _parsed(metadata)["index_columns"]
        index = msgspec.convert(described, RangeIndex)
        if rows in (None, len(index.labels)) and max(abs(index.start), abs(index.stop)) < 1 << 63:
            return index
    return None


def with_index_column(metadata: Metadata, column: str, index_name: Any) -> Metadata:
    """Return metadata by which pandas reads a column of integers as the index."""
    noted = _parsed(metadata)
    described = {"name": index_name, "field_name": column, "metadata": None}
    described |= {"pandas_type": "int64", "numpy_type": "int64"}
    noted |= {"index_columns": [column], "columns": [*noted["columns"], described]}
    return metadata | {KEY: json.dumps(noted).encode()}


def without_dtypes(metadata: Metadata, retyped: Collection[str]) -> Metadata:
    """Return metadata by which pandas does not give these columns their former types."""
    if KEY not in metadata:
        return metadata
    noted = _parsed(metadata)
    for described in noted["columns"]:
        if described.get("field_name") in retyped:
            described |= {"pandas_type": "object", "numpy_type": "object", "metadata": None}
    return metadata | {KEY: json.dumps(noted).encode()}


class _Shape(Struct):
    columns: list[dict[str, Any]]


def _parsed(metadata: Metadata) -> dict[str, Any]:
    with suppress(ValueError, KeyError, RecursionError, msgspec.ValidationError):
        noted: dict[str, Any] = json.loads(metadata[KEY])
        msgspec.convert(noted, _Shape)
        return noted
    return {"index_columns": [], "column_indexes": [], "columns": []}
