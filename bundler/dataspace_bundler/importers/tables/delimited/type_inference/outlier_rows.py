"""Extracts the rows that have an outlier cell, by matching one pattern against each whole line."""

import os
import re
from collections.abc import Mapping

import duckdb
from msgspec import Struct

from dataspace_evaluator.formats.delimited import read_csv_sql, write_lines
from dataspace_evaluator.formats.dialects import Dialect
from dataspace_evaluator.formats.sql import connect, matches

from ..layout import DELIMITERS
from .cell_patterns import CellPattern

_LINES = Dialect("\n", has_quotes=False)
_MAX_PATTERN_LENGTH = 200_000
"""RE2 is only quick while the states of a pattern fit in its cache."""


class DelimitedFile(Struct, frozen=True):
    """UTF-8 text whose first line is not a row."""

    path: str
    dialect: Dialect
    header: list[str]
    may_be_canonical: bool = False
    """Set if the file starts as canonical CSV would."""
    is_normalized: bool = False
    """Set if the file is known to have no empty rows and no repeated header."""


class OutlierRows(Struct, frozen=True):
    """The rows of a file that its columns' patterns do not prove valid."""

    path: str
    """A file in the source's dialect that has only these rows."""
    other_rows: int
    """The number of rows that were left out."""
    is_canonical: bool
    """Set if the source's quotes and line ends are those of canonical CSV."""


def extract_outlier_rows(
    source: DelimitedFile, cell_patterns: Mapping[int, CellPattern], path: str
) -> OutlierRows | None:
    """Write the outlier rows to `path`, or return None if the rows cannot be matched as lines."""
    dialect = source.dialect
    width = len(source.header)
    delimiter = re.escape(dialect.delimiter)
    any_cell = f'(?:[^"{delimiter}]*|"(?:[^"]|"")*")' if dialect.has_quotes else f"[^{delimiter}]*"
    line_patterns = {
        pattern: pattern.line_pattern(dialect, allow_needless_quotes=not source.may_be_canonical)
        for pattern in set(cell_patterns.values())
    }
    usual = delimiter.join(
        line_patterns[cell_patterns[i]] if i in cell_patterns else any_cell for i in range(width)
    )
    if len(usual) > _MAX_PATTERN_LENGTH or dialect.delimiter not in DELIMITERS:
        return None
    is_outlier = f"CASE WHEN {_may_be_stray(source)} THEN true ELSE NOT {matches('c0', usual)} END"
    is_row = matches("c0", f"{any_cell}(?:{delimiter}{any_cell})*")
    lines = read_csv_sql(source.path, _LINES, 1)
    with connect(source.path) as connection:
        try:
            header = dialect.delimiter.join("c" * width)
            outlier_count = write_lines(
                connection, "c0", f"{lines} WHERE {is_outlier}", path, header
            )
        except duckdb.InvalidInputException:  # The lines do not all end alike.
            return None
        partial_rows = f"FROM {read_csv_sql(path, _LINES, 1)} WHERE NOT {is_row} LIMIT 1"
        if connection.execute(partial_rows).fetchall():  # A cell has several lines.
            return None
        totals = f"SELECT count(c0), coalesce(sum(strlen(c0) + 1), 0) FROM {lines}"
        [(rows, size)] = connection.execute(totals).fetchall()
    with open(source.path, "rb") as stream:
        is_compact = len(stream.readline()) + size == os.path.getsize(source.path)
    is_canonical = source.may_be_canonical and is_compact and not outlier_count
    return OutlierRows(path, rows - outlier_count, is_canonical)


def _may_be_stray(source: DelimitedFile) -> str:
    """Return SQL for whether a line may be empty or a repeated header, even with no outlier."""
    delimiter, first = re.escape(source.dialect.delimiter), re.escape(source.header[0])
    longest = sum(len(name.encode()) + 3 for name in source.header)
    pattern = f'[{delimiter}"]*|"?{first}"?{delimiter}.*'
    return f"CASE WHEN strlen(c0) <= {longest} THEN {matches('c0', pattern)} END"
