"""Reads CSV and TSV: UTF-8 text whose first line names its columns. An empty cell is missing."""

from __future__ import annotations

import glob
import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress, islice
from typing import TYPE_CHECKING, Any, BinaryIO

import duckdb

from ..core.batching import batched
from ..core.diagnostics import counted, did_you_mean
from ..core.errors import ContentError
from ..model.refinements import MAX_COLUMNS, Column, Refinement
from . import cells
from .dialects import CSV, MAX_ROW_BYTES, Dialect, Row, csv_line, dialect_of, open_text
from .errors import line_error, quoted
from .sql import Connection, connect, literal

if TYPE_CHECKING:
    import pyarrow

log = logging.getLogger(__name__)

COLUMNS_PER_QUERY = 2000
"""The limit bounds memory: DuckDB holds 2,048 rows of each column, several times over."""

_BATCH_CELLS = 1 << 20
_EMPTY = literal("")
_NANOSECONDS = re.compile(cells.NANOSECONDS.encode())
_PUBLISH_REMEDY = (
    "`dataspace publish` turns a table as people save it into one that scripts can rely on"
)


def read_csv_sql(path: str, dialect: Dialect, width: int) -> str:
    """Return SQL for the rows after the first, as text in the columns `c0`, `c1` and so on."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    quote = literal('"' if dialect.has_quotes else "")
    return f"""read_csv({literal(glob.escape(path))}, columns = {{{columns}}}, header = true,
        auto_detect = false, delim = {literal(dialect.delimiter)}, quote = {quote},
        escape = {quote}, allow_quoted_nulls = false, strict_mode = true, compression = 'none',
        hive_partitioning = false, max_line_size = {MAX_ROW_BYTES},
        buffer_size = {2 * MAX_ROW_BYTES})"""


def write_lines(connection: Connection, line: str, rows: str, path: str, header: str = "") -> int:
    """Write the SQL expression `line` for each of `rows` to a file, and return their number.

    The lines are written as they are, since DuckDB's own quoting varies by version.
    """
    name = header.replace('"', '""') or "line"
    [(count,)] = connection.execute(
        f"""COPY (SELECT nullif({line}, '') AS "{name}" FROM {rows}) TO {literal(path)} (FORMAT csv,
        HEADER {bool(header)}, QUOTE '', ESCAPE '', USE_TMP_FILE false, COMPRESSION 'none')"""
    ).fetchall()
    return int(count)


class DelimitedTable:
    """A CSV or TSV file. Any column after those that its type declares is text."""

    def __init__(self, path: str, refinement: Refinement) -> None:
        self._path = path
        self._dialect = dialect_of(refinement)
        self._declared = refinement.columns
        names = self._header()
        others = [Column(name, "string", True) for name in names[len(self._declared) :]]
        self.columns = (*self._declared, *others)
        self._read_sql = read_csv_sql(path, self._dialect, len(names))

    def check(self) -> None:
        """Raise `ContentError` at a cell that lacks its column's type, if there is one."""
        # Every column is read, since DuckDB checks the encoding only of those that are.
        for batch in batched(range(len(self.columns)), COLUMNS_PER_QUERY):
            self._check_columns({i: cells.is_invalid(f"c{i}", self.columns[i]) for i in batch})

    def _check_columns(self, tests: dict[int, str]) -> None:
        with self._connect() as connection:
            counts = ", ".join(f"count(c{i}), bool_or({test})" for i, test in tests.items())
            [found] = connection.execute(f"SELECT {counts} FROM {self._read_sql}").fetchall()
            if not (invalid := list(compress(tests, found[1::2]))[:100]):
                return
            which = " ".join(f"WHEN {tests[i]} THEN [{i}::VARCHAR, c{i}]" for i in invalid)
            rows = (
                f"SELECT row_number() OVER () AS n, CASE {which} END AS cell FROM {self._read_sql}"
            )
            query = f"FROM ({rows}) WHERE cell IS NOT NULL LIMIT 1"
            [(row, (index, text))] = connection.execute(query).fetchall()
        line = next(islice(self._rows(), row, None), (row + 1,))[0]
        raise invalid_cell_error(line, int(index), self.columns[int(index)], text)

    def rows(self, limit: int) -> list[tuple[Any, ...]]:
        """Return the declared columns of the first rows, with each time as ISO text."""
        indexes = range(len(self._declared))
        times = {
            i: cells.as_iso(f"c{i}", self.columns[i]) for i in self._timestamp_indexes(indexes)
        }
        with self._connect() as connection:
            return connection.execute(f"{self._select(indexes, times)} LIMIT {limit}").fetchall()

    def with_nanoseconds(self, indexes: Sequence[int]) -> list[int]:
        """Return those of the columns whose times need nanoseconds, and fit in 64 bits of them."""
        if not (times := self._timestamp_indexes(indexes)) or not _may_have_nanoseconds(self._path):
            return []
        tests = (
            f"bool_or({cells.has_nanoseconds(f'c{i}')})"
            f" AND bool_and({cells.fits_nanoseconds(f'nullif(c{i}, {_EMPTY})')})"
            for i in times
        )
        with self._connect() as connection:
            [found] = connection.execute(
                f"SELECT {', '.join(tests)} FROM {self._read_sql}"
            ).fetchall()
        return list(compress(times, found))

    def batches(
        self, indexes: Sequence[int], with_nanoseconds: Sequence[int] = ()
    ) -> Iterator[pyarrow.RecordBatch]:
        """Yield those columns as Arrow data, with times in microseconds unless listed."""
        times = {i: cells.in_nanoseconds(f"c{i}", self.columns[i]) for i in with_nanoseconds}
        names = [self.columns[index].name for index in indexes]
        with self._connect() as connection:
            connection.execute("SET arrow_large_buffer_size = true")
            size = max(_BATCH_CELLS // len(indexes), 2048)
            for batch in connection.sql(self._select(indexes, times)).to_arrow_reader(size):
                yield batch.rename_columns(names)

    def append_to(self, out: BinaryIO, scratch: str) -> None:
        """Write the declared columns of every row to `out`, by way of the file `scratch`."""
        as_text = cells.for_csv if self._dialect is CSV else "coalesce({}, '')".format
        texts = ", ".join(as_text(f"c{index}") for index in range(len(self._declared)))
        line = f"concat_ws({literal(self._dialect.delimiter)}, {texts})"
        with self._connect() as connection:
            write_lines(connection, line, self._read_sql, scratch)
        with open(scratch, "rb") as rows:
            shutil.copyfileobj(rows, out)
        os.unlink(scratch)

    def _timestamp_indexes(self, indexes: Sequence[int]) -> list[int]:
        return [index for index in indexes if self.columns[index].type == "timestamp"]

    def _select(self, indexes: Sequence[int], overrides: Mapping[int, str]) -> str:
        """Return the query for those columns. `overrides` has other SQL for some of them."""
        values = {
            i: overrides.get(i) or cells.typed_value(f"c{i}", self.columns[i]) for i in indexes
        }
        listed = ", ".join(f"{values[index]} AS v{index}" for index in indexes)
        return f"SELECT {listed} FROM {self._read_sql}"

    def _header(self) -> list[str]:
        line, names = next(self._rows(), (1, []))
        if line > 1 or not names or any("\n" in name or "\r" in name for name in names):
            raise line_error(1, "it has no header, of one line that names the columns")
        if len(names) > MAX_COLUMNS:
            raise line_error(
                1, f"a table may have {MAX_COLUMNS:,} columns, and it has {len(names):,}"
            )
        for place, column in enumerate(self._declared, 1):
            if column.name not in names[place - 1 : place]:
                raise _misnamed_column_error(place, column.name, names)
        return names

    def _rows(self) -> Iterator[Row]:
        """Yield the rows that DuckDB counts. With one column, an empty line is a missing cell."""
        width = 0
        with open_text(self._path) as text:
            for line, row in self._dialect.rows(text):
                width = width or len(row)
                if row or width == 1:
                    yield line, row or [""]

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        """Connect to DuckDB, and replace its errors about the text by ones that give a line."""
        width = len(self.columns)
        try:
            with connect(self._path, width) as connection:
                yield connection
        except duckdb.InvalidInputException:
            log.debug("DuckDB cannot read %s", self._path, exc_info=True)
            for line, row in self._rows():
                if len(row) < width or any(row[width:]):
                    raise ragged_row_error(line, len(row), width) from None
            cause = f"its lines do not all end alike, or a row is over {MAX_ROW_BYTES >> 20} MiB"
            raise ContentError(cause, "end every line with LF, or every line with CRLF") from None


def _may_have_nanoseconds(path: str) -> bool:
    """Search the file's bytes, which is much quicker than parsing them."""
    with open(path, "rb") as stream:
        while lines := stream.read(1 << 20) + stream.readline():
            if _NANOSECONDS.search(lines):
                return True
    return False


def header_line(refinement: Refinement) -> bytes:
    """Return the first line of a table that has just the declared columns."""
    names = [column.name for column in refinement.columns]
    return (csv_line(names) if refinement.format == "csv" else "\t".join(names)).encode() + b"\n"


def ragged_row_error(line: int, found: int, width: int, remedy: str = "") -> ContentError:
    """Return the error for a row that has `found` cells, under a header of `width`."""
    cause = f"it has {counted(found, 'cell')}, and the header has {width:,}"
    return line_error(line, cause, remedy or "give every row a cell for each column")


def invalid_cell_error(line: int, index: int, column: Column, text: str | None) -> ContentError:
    """Return the error for a cell that is empty, or does not have its column's type."""
    where = f"line {line:,}, column {index + 1:,} ({quoted(column.name)})"
    if not text:
        remedy = f"fill it in, or declare the column as `{column.type}?`"
        return ContentError(f"{where}: the cell is empty", remedy)
    article = "an" if column.type == "int" else "a"
    remedy = f"{article} {column.type} is {cells.EXAMPLES[column.type]}; a missing cell is empty"
    return ContentError(f"{where}: {quoted(text)} is not {article} {column.type}", remedy)


def _misnamed_column_error(place: int, wanted: str, names: list[str]) -> ContentError:
    if wanted in names:
        cause = f"{quoted(wanted)} is column {names.index(wanted) + 1}, not column {place}"
        return line_error(1, cause, "a type names the first columns, in their order")
    found = f"is {quoted(names[place - 1])}" if place <= len(names) else "is missing"
    has_other_delimiter = any(mark in name for name in names for mark in ";,\t")
    is_untidy = has_other_delimiter or wanted in map(str.strip, names)
    remedy = (
        _PUBLISH_REMEDY
        if is_untidy
        else did_you_mean(wanted, names, "the first line is the header")
    )
    return line_error(1, f"column {place} {found}, and should be {quoted(wanted)}", remedy)
