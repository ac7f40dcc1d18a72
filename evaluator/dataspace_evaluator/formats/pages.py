"""A few rows from anywhere in a table, as text. Little more than those is read."""

import csv
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from msgspec import Struct

from ..core.errors import UsageError
from ..model.refinements import Refinement
from .dialects import MAX_ROW_BYTES, dialect_of

MAX_CELL_LENGTH = 300
_MAX_PAGE_SIZE = 4 << 20


class Page(Struct, frozen=True):
    names: list[str]
    rows: list[list[str | None]]
    width: int
    """How many columns the table has, of which these may be only the first."""
    following: int | None
    """Where the next page starts: a row of Parquet, or a byte of text."""


def read_page(
    stream: BinaryIO, refinement: Refinement, start: int, rows: int, columns: int
) -> Page:
    if refinement.format == "parquet":
        return _of_parquet(stream, refinement, start, rows, columns)

    def lines() -> Iterator[str]:
        while line := stream.readline(MAX_ROW_BYTES):
            yield line.decode("utf-8-sig", "replace")

    reader, found = dialect_of(refinement).reader(lines()), []
    try:
        names = next(reader, [])
        start = stream.seek(start) if start else stream.tell()
        for row in islice((row for row in reader if row or len(names) == 1), rows):
            found.append(
                [_text(cell or None) for cell in (row or [""])[: min(columns, len(names))]]
            )
            if stream.tell() - start > _MAX_PAGE_SIZE:
                break
    except csv.Error:
        raise UsageError(f"no row of this table starts at byte {start:,}") from None
    end = stream.tell()
    return Page(names[:columns], found, len(names), end if stream.read(1) else None)


def _of_parquet(
    stream: BinaryIO, refinement: Refinement, start: int, rows: int, columns: int
) -> Page:
    from .arrow_values import display_values
    from .parquet import ParquetTable

    table, found = ParquetTable(stream, refinement), list[list[str | None]]()
    names, metadata, skipped, first = table.schema.names, table.file.metadata, start, 0
    while first < metadata.num_row_groups and skipped >= metadata.row_group(first).num_rows:
        skipped, first = skipped - metadata.row_group(first).num_rows, first + 1
    shown = list(dict.fromkeys(names))[:columns]
    # One row group at a time, so that no later one is looked at.
    groups = (range(group, group + 1) for group in range(first, metadata.num_row_groups))
    most = rows if skipped < 1000 else None
    for batch in (batch for group in groups for batch in table.batches(shown, group, most)):
        wanted, skipped = (
            batch.slice(min(skipped, len(batch)), rows - len(found)),
            max(skipped - len(batch), 0),
        )
        cells = zip(*map(display_values, wanted.columns), strict=True)
        found += ([_text(cell) for cell in row] for row in cells)
        if len(found) == rows:
            break
    end = start + len(found)
    return Page(shown, found, len(names), end if end < metadata.num_rows else None)


def _text(value: str | None) -> str | None:
    if value is None or len(value) <= MAX_CELL_LENGTH:
        return value
    return f"{value[:MAX_CELL_LENGTH]}..."
