"""A few rows from anywhere in a table, as text. Little more than those is read."""

import csv
import datetime
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from msgspec import Struct

from ..errors import UsageError
from ..refinements import Refinement
from .lines import MAX_ROW_SIZE, dialect_of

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
        while line := stream.readline(MAX_ROW_SIZE):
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
    from .parquet import Parquet

    table, found = Parquet(stream, refinement), list[list[str | None]]()
    names, metadata, skipped, first = table.schema.names, table.file.metadata, start, 0
    while first < metadata.num_row_groups and skipped >= metadata.row_group(first).num_rows:
        skipped, first = skipped - metadata.row_group(first).num_rows, first + 1
    shown, groups = list(dict.fromkeys(names))[:columns], range(first, metadata.num_row_groups)
    for batch in (
        table.batches(shown, groups, most=rows if skipped < 1000 else None) if groups else ()
    ):
        wanted, skipped = (
            batch.slice(min(skipped, len(batch)), rows - len(found)),
            max(skipped - len(batch), 0),
        )
        found += ([_text(cell) for cell in row] for row in table.as_rows(wanted))
        if len(found) == rows:
            break
    end = start + len(found)
    return Page(shown, found, len(names), end if end < metadata.num_rows else None)


def _text(value: object) -> str | None:
    if isinstance(value, datetime.date):
        return value.isoformat()
    if value is None or isinstance(value, bool):
        return None if value is None else str(value).lower()
    return (text := str(value))[:MAX_CELL_LENGTH] + "..." * (len(text) > MAX_CELL_LENGTH)
