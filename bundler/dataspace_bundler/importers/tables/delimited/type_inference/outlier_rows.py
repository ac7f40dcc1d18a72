"""Picking out the lines of a table that have an odd cell, with one pattern for a whole line."""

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
_MAX_PATTERN = 200_000
"""RE2 is only quick while the states of a pattern fit in its cache."""


class Source(Struct, frozen=True):
    """UTF-8 text whose first line is not a row."""

    path: str
    dialect: Dialect
    header: list[str]
    may_be_canonical: bool = False
    """Whether it starts as canonical CSV would."""
    is_in_order: bool = False
    """Whether it is known to have no stray rows."""


class Sifted(Struct, frozen=True):
    odd_lines: str
    """The path of a file like the source, with those alone."""
    usual_rows: int
    is_canonical: bool
    """As to its quotes and line ends."""


def sift(source: Source, habits: Mapping[int, CellPattern], path: str) -> Sifted | None:
    """None if lines cannot be told from rows that way, as when a cell has several."""
    dialect, width = source.dialect, len(source.header)
    delimiter = re.escape(dialect.delimiter)
    any_cell = f'(?:[^"{delimiter}]*|"(?:[^"]|"")*")' if dialect.has_quotes else f"[^{delimiter}]*"
    in_line = {
        habit: habit.in_line(dialect, spare_quotes=not source.may_be_canonical)
        for habit in set(habits.values())
    }
    usual = delimiter.join(in_line[habits[i]] if i in habits else any_cell for i in range(width))
    if len(usual) > _MAX_PATTERN or dialect.delimiter not in DELIMITERS:
        return None
    is_odd = f"CASE WHEN {_may_be_stray(source)} THEN true ELSE NOT {matches('c0', usual)} END"
    is_row = matches("c0", f"{any_cell}(?:{delimiter}{any_cell})*")
    lines = read_csv_sql(source.path, _LINES, 1)
    with connect(source.path) as connection:
        try:
            header = dialect.delimiter.join("c" * width)
            odd = write_lines(connection, "c0", f"{lines} WHERE {is_odd}", path, header)
        except duckdb.InvalidInputException:  # Its lines do not all end alike.
            return None
        if connection.execute(
            f"FROM {read_csv_sql(path, _LINES, 1)} WHERE NOT {is_row} LIMIT 1"
        ).fetchall():
            return None
        totals = f"SELECT count(c0), coalesce(sum(strlen(c0) + 1), 0) FROM {lines}"
        [(rows, size)] = connection.execute(totals).fetchall()
    with open(source.path, "rb") as stream:
        is_compact = len(stream.readline()) + size == os.path.getsize(source.path)
    return Sifted(path, rows - odd, source.may_be_canonical and is_compact and not odd)


def _may_be_stray(source: Source) -> str:
    """A row that is empty, or the header again, may well have only usual cells."""
    delimiter, first = re.escape(source.dialect.delimiter), re.escape(source.header[0])
    longest = sum(len(name.encode()) + 3 for name in source.header)
    pattern = f'[{delimiter}"]*|"?{first}"?{delimiter}.*'
    return f"CASE WHEN strlen(c0) <= {longest} THEN {matches('c0', pattern)} END"
