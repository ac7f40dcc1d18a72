"""Tests candidate parsers on every row of a table, and writes it out with the chosen ones."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from dataspace_evaluator.core.batching import batched
from dataspace_evaluator.formats import cells
from dataspace_evaluator.formats.delimited import COLUMNS_PER_QUERY, read_csv_sql, write_lines
from dataspace_evaluator.formats.dialects import MAX_ROW_BYTES, csv_line
from dataspace_evaluator.formats.sql import connect, literal, literals, matches

from ..layout import PADDING
from .cell_patterns import CellPattern
from .outlier_rows import DelimitedFile, extract_outlier_rows
from .parsers import Parser


class StrayRowsError(Exception):
    """The file has empty rows or a repeated header, and has to be normalized first."""


class Hypothesis(Struct, frozen=True):
    """The parsers to test on a column, and the pattern of the cells that need no test."""

    candidates: tuple[Parser, ...]
    """One parser, or two with different conventions. With none, the column is read as text."""
    cell_pattern: CellPattern


class ColumnStats(Struct, frozen=True):
    """Statistics of one column's outlier cells."""

    outliers: int = 0
    empty: int = 0
    values: int = 0
    """The number of outliers that are neither empty nor a null marker."""
    null_markers: list[str] = []
    counterexamples: list[str | None] = []
    """For each candidate, a cell that it rejects."""
    ambiguous: str | None = None
    """A cell that two candidates read differently."""


class ColumnConversion(Struct, frozen=True):
    """The way in which one column is written as canonical CSV."""

    index: int
    parser: Parser | None
    null_markers: Sequence[str]
    cell_pattern: CellPattern
    has_outliers: bool

    @property
    def is_canonical(self) -> bool:
        """Tell whether the column's cells need no change."""
        return self.cell_pattern.value_pattern.is_canonical and not (
            self.null_markers or self.has_outliers
        )


class FullScan:
    """Runs DuckDB queries over every row of a file."""

    def __init__(
        self, source: DelimitedFile, markers: Sequence[str], new_path: Callable[[], str]
    ) -> None:
        self._source = source
        self._markers = markers
        self._new_path = new_path
        self._width = len(source.header)
        self._is_counted = False
        self.rows = 0
        """The number of rows, which the first call of `column_stats` sets."""
        self.is_canonical = False
        """Set by the same call if the quotes and line ends are those of canonical CSV."""

    def column_stats(self, hypotheses: Mapping[int, Hypothesis]) -> dict[int, ColumnStats]:
        """Test a hypothesis on each of some columns, and return their statistics by index."""
        cell_patterns = {index: hypothesis.cell_pattern for index, hypothesis in hypotheses.items()}
        outliers = extract_outlier_rows(self._source, cell_patterns, self._new_path())
        path = outliers.path if outliers else self._source.path
        if not self._is_counted:
            self.rows = self._count_rows(path) + (outliers.other_rows if outliers else 0)
            self.is_canonical = bool(outliers and outliers.is_canonical)
            self._is_counted = True
        found = dict.fromkeys(hypotheses, ColumnStats())
        if not (outliers and outliers.other_rows == self.rows):
            for batch in batched(list(hypotheses), COLUMNS_PER_QUERY):
                query = self._stats_query(path, {index: hypotheses[index] for index in batch})
                with connect(path, self._width) as connection:
                    found |= {
                        i: ColumnStats(*row) for i, *row in connection.execute(query).fetchall()
                    }
        return found

    def all_match(self, index: int, pattern: str) -> bool:
        """Tell whether the column has values, and each matches the pattern."""
        test = matches(_null_if_marker(_trimmed(f"c{index}"), self._markers), pattern)
        query = f"SELECT bool_and({test}) FROM {self._read_sql(self._source.path)}"
        with connect(self._source.path, self._width) as connection:
            return bool(connection.execute(query).fetchall()[0][0])

    def first_match(self, index: int, pattern: str) -> str | None:
        """Return the column's first cell that matches the pattern, trimmed."""
        cell = f"c{index}"
        rows = self._read_sql(self._source.path)
        query = f"SELECT {_trimmed(cell)} FROM {rows} WHERE {matches(cell, pattern)} LIMIT 1"
        with connect(self._source.path, self._width) as connection:
            found = connection.execute(query).fetchall()
        return str(found[0][0]) if found else None

    def aggregate(
        self, columns: list[ColumnConversion], aggregates: list[str], where: str = "true"
    ) -> dict[int, list[Any]]:
        """Compute SQL aggregates over the values `v` of each of those columns."""
        found: dict[int, list[Any]] = {column.index: [None] * len(aggregates) for column in columns}
        for values in self._values(columns) if aggregates else ():
            query = f"SELECT i, {', '.join(aggregates)} FROM ({values}) WHERE {where} GROUP BY i"
            with connect(self._source.path, self._width) as connection:
                found |= {index: row for index, *row in connection.execute(query).fetchall()}
        return found

    def find_collisions(
        self, columns: list[ColumnConversion], key: str, is_rare: str
    ) -> dict[int, list[str]]:
        """Find two different values with one key in each column that has such a pair.

        `key` and `is_rare` are SQL about a value `v`. One of a pair is rare, and only the rare
        values are held in memory.
        """
        found: dict[int, list[str]] = {}
        for values in self._values(columns):
            rare = f"SELECT i, {key} AS k, max(v) AS r FROM ({values}) WHERE {is_rare} GROUP BY ALL"
            query = f"""SELECT i, min([r, v]) FROM (SELECT *, {key} AS k FROM ({values}))
                JOIN ({rare}) USING (i, k) WHERE v <> r GROUP BY i"""
            with connect(self._source.path, self._width) as connection:
                found |= dict(connection.execute(query).fetchall())
        return found

    def write(self, conversions: list[ColumnConversion], names: list[str], path: str) -> None:
        """Write those columns to `path` as canonical CSV, under those names."""
        line = "concat({})".format(", ',', ".join(map(_canonical_cell, conversions)))
        if len(conversions) == 1:  # Most readers would skip an empty line.
            line = f"""coalesce(nullif({line}, ''), '""')"""
        lines = f"(SELECT {line} AS line FROM {self._read_sql(self._source.path)})"
        # Quotes and longer canonical forms may take a row past what can be read back.
        checked = (
            f"CASE WHEN strlen(line) < {MAX_ROW_BYTES - 1} THEN line ELSE error('too long') END"
        )
        with connect(self._source.path, self._width) as connection:
            write_lines(connection, checked, lines, path, csv_line(names))

    def _read_sql(self, path: str) -> str:
        return read_csv_sql(path, self._source.dialect, self._width)

    def _values(self, columns: list[ColumnConversion]) -> Iterator[str]:
        """Yield SQL for batches of columns, with a row for each value `v` and its column `i`."""
        for batch in batched(columns, COLUMNS_PER_QUERY):
            indexes = [column.index for column in batch]
            stacked = f"""SELECT unnest([{", ".join(f"c{index}" for index in indexes)}]) AS c,
                unnest({indexes}) AS i FROM {self._read_sql(self._source.path)}"""
            cell = _trimmed("c") if any(column.has_outliers for column in batch) else "c"
            markers = sorted({"", *(marker for column in batch for marker in column.null_markers)})
            trimmed = f"SELECT i, {cell} AS v FROM ({stacked})"
            yield f"FROM ({trimmed}) WHERE v NOT IN ({literals(markers)})"

    def _count_rows(self, path: str) -> int:
        """Count the rows, or raise `StrayRowsError`. Most rows are cleared by their first cell."""
        header, padding = self._source.header, f"[{PADDING}]*"
        may_be_stray = matches("coalesce(c0, '')", f"{padding}(?:{re.escape(header[0])})?{padding}")
        joined = f"concat({', '.join(f'c{index}' for index in range(self._width))})"
        squeezed = f"regexp_replace({joined}, '[{PADDING}]', '', 'g')"
        strays = literals(["", re.sub(f"[{PADDING}]", "", "".join(header))])
        is_stray = f"CASE WHEN {may_be_stray} THEN {squeezed} IN ({strays}) END"
        query = f"SELECT count(*), bool_or({'false' if self._source.is_normalized else is_stray})"
        with connect(path, self._width) as connection:
            [(rows, has_strays)] = connection.execute(
                f"{query} FROM {self._read_sql(path)}"
            ).fetchall()
        if has_strays:
            raise StrayRowsError
        return int(rows)

    def _stats_query(self, path: str, hypotheses: Mapping[int, Hypothesis]) -> str:
        """Return SQL with a row for each column: its index, and the fields of `ColumnStats`.

        The cells of all the columns are stacked into one, so that equal hypotheses are planned
        once.
        """
        kinds = {
            hypothesis: kind for kind, hypothesis in enumerate(dict.fromkeys(hypotheses.values()))
        }

        def by_kind(expression: Callable[[Hypothesis], str]) -> str:
            cases = (
                f"WHEN {kind} THEN {expression(hypothesis)}" for hypothesis, kind in kinds.items()
            )
            return f"CASE kind {' '.join(cases)} END"

        def by_candidate(place: int) -> str:
            text = by_kind(
                lambda h: h.candidates[place].to_canonical("v") if h.candidates[place:] else "v"
            )
            return f"CASE WHEN v IS NOT NULL THEN {text} END AS r{place}"

        column_kinds = [kinds[hypothesis] for hypothesis in hypotheses.values()]
        stacked = f"""SELECT unnest([{", ".join(f"c{index}" for index in hypotheses)}]) AS c,
            unnest({list(hypotheses)}) AS i, unnest({column_kinds}) AS kind
            FROM {self._read_sql(path)}"""
        is_outlier = by_kind(lambda hypothesis: hypothesis.cell_pattern.is_outlier("c"))
        outliers = f"SELECT i, kind, {_trimmed('c')} AS t FROM ({stacked}) WHERE {is_outlier}"
        values = f"SELECT *, {_null_if_marker('t', self._markers)} AS v FROM ({outliers})"
        read = f"SELECT *, {by_candidate(0)}, {by_candidate(1)} FROM ({values})"
        return f"""SELECT i, count(*), count(*) - count(t), count(v),
            coalesce(map_keys(histogram(CASE WHEN v IS NULL THEN t END)), []),
            [min(CASE WHEN r0 IS NULL THEN v END), min(CASE WHEN r1 IS NULL THEN v END)],
            min(CASE WHEN r0 <> r1 THEN v END) FROM ({read}) GROUP BY i"""


def first_change(parser: Parser, texts: Sequence[str]) -> tuple[str, str] | None:
    """Return the first of the texts that the parser changes, and what it becomes."""
    pairs = (
        f"SELECT t, {parser.to_canonical('t')} AS v FROM (SELECT unnest([{literals(texts)}]) AS t)"
    )
    with connect(os.devnull) as connection:
        return connection.execute(f"FROM ({pairs}) WHERE t <> v LIMIT 1").fetchone()


def _trimmed(cell: str) -> str:
    return f"nullif(trim({cell}, {literal(PADDING)}), '')"


def _null_if_marker(cell: str, markers: Sequence[str]) -> str:
    if not markers:
        return cell
    return f"(CASE WHEN {cell} NOT IN ({literals(markers)}) THEN {cell} END)"


def _canonical_cell(conversion: ColumnConversion) -> str:
    cell = f"c{conversion.index}"
    usual = conversion.cell_pattern.value_pattern.convert(
        _null_if_marker(cell, conversion.null_markers)
    )
    if not conversion.has_outliers:
        return usual
    value = _null_if_marker(_trimmed(cell), conversion.null_markers)
    if conversion.parser:
        parsed = conversion.parser.to_canonical(value)
    else:
        parsed = cells.for_csv(rf"regexp_replace({value}, '\r+\n', chr(10), 'g')")
    return f"CASE WHEN {conversion.cell_pattern.is_outlier(cell)} THEN {parsed} ELSE {usual} END"
