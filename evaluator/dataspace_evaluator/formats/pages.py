"""Reads a few rows from anywhere in a table as text, and little more of the file than those."""

import csv
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from msgspec import Struct

from ..core.errors import UsageError
from ..model.refinements import Refinement
from .dialects import MAX_ROW_BYTES, dialect_of

MAX_CELL_LENGTH = 300
_MAX_PAGE_BYTES = 4 << 20


class Page(Struct, frozen=True):
    """Some consecutive rows of a table."""

    names: list[str]
    rows: list[list[str | None]]
    width: int
    """The number of the table's columns, of which the page may have only the first."""
    following: int | None
    """The start of the next page, as a row of Parquet or a byte of text, or None at the end."""


def read_page(
    stream: BinaryIO, refinement: Refinement, start: int, rows: int, columns: int
) -> Page:
    """Read up to that many rows and columns from `start`, which is 0 or a page's `following`."""
    if refinement.format == "parquet":
        return _read_parquet_page(stream, refinement, start, rows, columns)

    def lines() -> Iterator[str]:
        while line := stream.readline(MAX_ROW_BYTES):
            yield line.decode("utf-8-sig", "replace")

    reader = dialect_of(refinement).reader(lines())
    found = []
    try:
        names = next(reader, [])
        start = stream.seek(start) if start else stream.tell()
        for row in islice((row for row in reader if row or len(names) == 1), rows):
            found.append(
                [_shortened(cell or None) for cell in (row or [""])[: min(columns, len(names))]]
            )
            if stream.tell() - start > _MAX_PAGE_BYTES:
                break
    except csv.Error:
        raise UsageError(f"no row of this table starts at byte {start:,}") from None
    end = stream.tell()
    return Page(names[:columns], found, len(names), end if stream.read(1) else None)


def _read_parquet_page(
    stream: BinaryIO, refinement: Refinement, start: int, rows: int, columns: int
) -> Page:
    from .arrow_values import display_values
    from .parquet import ParquetTable

    table = ParquetTable(stream, refinement)
    names = table.schema.names
    metadata = table.file.metadata
    to_skip = start
    first = 0
    while first < metadata.num_row_groups and to_skip >= metadata.row_group(first).num_rows:
        to_skip -= metadata.row_group(first).num_rows
        first += 1
    shown = list(dict.fromkeys(names))[:columns]
    # Row groups are read one at a time, so that no later one is looked at.
    groups = (range(group, group + 1) for group in range(first, metadata.num_row_groups))
    most = rows if to_skip < 1000 else None
    found: list[list[str | None]] = []
    for batch in (batch for group in groups for batch in table.batches(shown, group, most)):
        wanted = batch.slice(min(to_skip, len(batch)), rows - len(found))
        to_skip = max(to_skip - len(batch), 0)
        cells = zip(*map(display_values, wanted.columns), strict=True)
        found += ([_shortened(cell) for cell in row] for row in cells)
        if len(found) == rows:
            break
    end = start + len(found)
    return Page(shown, found, len(names), end if end < metadata.num_rows else None)


def _shortened(value: str | None) -> str | None:
    if value is None or len(value) <= MAX_CELL_LENGTH:
        return value
    return f"{value[:MAX_CELL_LENGTH]}..."
