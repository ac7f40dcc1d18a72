"""Trying readings on every row of a table, and writing it out in the ones that were chosen."""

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
from .outlier_rows import Source, sift
from .parsers import Reading


class StrayRows(Exception):
    """It has empty rows, or its header again, and has to be read line by line after all."""


class Trial(Struct, frozen=True):
    rivals: tuple[Reading, ...]
    """One or two. With none, the column is read as text."""
    habit: CellPattern


class Facts(Struct, frozen=True):
    """About the odd cells of one column."""

    odd: int = 0
    empty: int = 0
    values: int = 0
    markers: list[str] = []
    misfits: list[str | None] = []
    """For each rival, a cell that it cannot read."""
    disputed: str | None = None
    """A cell that two rivals read differently."""


class Choice(Struct, frozen=True):
    """How one column is written out."""

    index: int
    reading: Reading | None
    markers: Sequence[str]
    habit: CellPattern
    has_odd_cells: bool

    @property
    def is_canonical(self) -> bool:
        return self.habit.spelling.is_canonical and not (self.markers or self.has_odd_cells)


class FullScan:
    def __init__(self, source: Source, markers: Sequence[str], new_path: Callable[[], str]) -> None:
        self._source, self._markers, self._new_path = source, markers, new_path
        self._width, self._is_counted = len(source.header), False
        self.rows = 0
        self.is_canonical = False
        """As to its quotes and line ends. Both are known after the first examination."""

    def examine(self, trials: Mapping[int, Trial]) -> dict[int, Facts]:
        habits = {index: trial.habit for index, trial in trials.items()}
        sifted = sift(self._source, habits, self._new_path())
        path = sifted.odd_lines if sifted else self._source.path
        if not self._is_counted:
            self.rows = self._count(path) + (sifted.usual_rows if sifted else 0)
            self.is_canonical, self._is_counted = bool(sifted and sifted.is_canonical), True
        found = dict.fromkeys(trials, Facts())
        if not (sifted and sifted.usual_rows == self.rows):
            for batch in batched(list(trials), COLUMNS_PER_QUERY):
                query = self._examination(path, {index: trials[index] for index in batch})
                with connect(path, self._width) as connection:
                    found |= {i: Facts(*row) for i, *row in connection.execute(query).fetchall()}
        return found

    def all_match(self, index: int, pattern: str) -> bool:
        """Whether the column has values, and each has the pattern."""
        test = matches(_unless_among(_trimmed(f"c{index}"), self._markers), pattern)
        with connect(path := self._source.path, self._width) as connection:
            query = f"SELECT bool_and({test}) FROM {self._scan(path)}"
            return bool(connection.execute(query).fetchall()[0][0])

    def first_match(self, index: int, pattern: str) -> str | None:
        with connect(path := self._source.path, self._width) as connection:
            test = matches(f"c{index}", pattern)
            query = f"SELECT {_trimmed(f'c{index}')} FROM {self._scan(path)} WHERE {test} LIMIT 1"
            return next((str(cell) for (cell,) in connection.execute(query).fetchall()), None)

    def aggregate(
        self, columns: list[Choice], aggregates: list[str], where: str = "true"
    ) -> dict[int, list[Any]]:
        """Compute SQL aggregates over the values `v` of each of those columns."""
        found: dict[int, list[Any]] = {column.index: [None] * len(aggregates) for column in columns}
        for values in self._values(columns) if aggregates else ():
            query = f"SELECT i, {', '.join(aggregates)} FROM ({values}) WHERE {where} GROUP BY i"
            with connect(self._source.path, self._width) as connection:
                found |= {index: row for index, *row in connection.execute(query).fetchall()}
        return found

    def twins(self, columns: list[Choice], key: str, is_rare: str) -> dict[int, list[str]]:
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

    def write(self, choices: list[Choice], names: list[str], path: str) -> None:
        line = "concat({})".format(", ',', ".join(map(_written, choices)))
        if len(choices) == 1:  # Most readers would skip an empty line.
            line = f"""coalesce(nullif({line}, ''), '""')"""
        lines = f"(SELECT {line} AS line FROM {self._scan(self._source.path)})"
        # Quotes and longer spellings may take a row past what can be read back.
        checked = (
            f"CASE WHEN strlen(line) < {MAX_ROW_BYTES - 1} THEN line ELSE error('too long') END"
        )
        with connect(self._source.path, self._width) as connection:
            write_lines(connection, checked, lines, path, csv_line(names))

    def _scan(self, path: str) -> str:
        return read_csv_sql(path, self._source.dialect, self._width)

    def _values(self, columns: list[Choice]) -> Iterator[str]:
        """Give SQL for batches of columns, with a row for each value `v` and its column `i`."""
        for batch in batched(columns, COLUMNS_PER_QUERY):
            indexes = [column.index for column in batch]
            stacked = f"""SELECT unnest([{", ".join(f"c{index}" for index in indexes)}]) AS c,
                unnest({indexes}) AS i FROM {self._scan(self._source.path)}"""
            cell = _trimmed("c") if any(column.has_odd_cells for column in batch) else "c"
            markers = sorted({"", *(marker for column in batch for marker in column.markers)})
            trimmed = f"SELECT i, {cell} AS v FROM ({stacked})"
            yield f"FROM ({trimmed}) WHERE v NOT IN ({literals(markers)})"

    def _count(self, path: str) -> int:
        """Of its rows. The first cell rules out most of them as strays."""
        header, padding = self._source.header, f"[{PADDING}]*"
        is_candidate = matches("coalesce(c0, '')", f"{padding}(?:{re.escape(header[0])})?{padding}")
        joined = f"concat({', '.join(f'c{index}' for index in range(self._width))})"
        squeezed = f"regexp_replace({joined}, '[{PADDING}]', '', 'g')"
        strays = literals(["", re.sub(f"[{PADDING}]", "", "".join(header))])
        is_stray = f"CASE WHEN {is_candidate} THEN {squeezed} IN ({strays}) END"
        query = f"SELECT count(*), bool_or({'false' if self._source.is_in_order else is_stray})"
        with connect(path, self._width) as connection:
            [(rows, has_strays)] = connection.execute(f"{query} FROM {self._scan(path)}").fetchall()
        if has_strays:
            raise StrayRows
        return int(rows)

    def _examination(self, path: str, trials: Mapping[int, Trial]) -> str:
        """The cells of all columns go into one, so that each kind of trial is planned once."""
        kinds = {trial: kind for kind, trial in enumerate(dict.fromkeys(trials.values()))}

        def by_kind(expression: Callable[[Trial], str]) -> str:
            cases = (f"WHEN {kind} THEN {expression(trial)}" for trial, kind in kinds.items())
            return f"CASE kind {' '.join(cases)} END"

        def by_rival(place: int) -> str:
            text = by_kind(lambda t: t.rivals[place].text("v") if t.rivals[place:] else "v")
            return f"CASE WHEN v IS NOT NULL THEN {text} END AS r{place}"

        stacked = f"""SELECT unnest([{", ".join(f"c{index}" for index in trials)}]) AS c,
            unnest({list(trials)}) AS i, unnest({[kinds[t] for t in trials.values()]}) AS kind
            FROM {self._scan(path)}"""
        is_odd = by_kind(lambda trial: trial.habit.is_odd("c"))
        odd = f"SELECT i, kind, {_trimmed('c')} AS t FROM ({stacked}) WHERE {is_odd}"
        values = f"SELECT *, {_unless_among('t', self._markers)} AS v FROM ({odd})"
        read = f"SELECT *, {by_rival(0)}, {by_rival(1)} FROM ({values})"
        return f"""SELECT i, count(*), count(*) - count(t), count(v),
            coalesce(map_keys(histogram(CASE WHEN v IS NULL THEN t END)), []),
            [min(CASE WHEN r0 IS NULL THEN v END), min(CASE WHEN r1 IS NULL THEN v END)],
            min(CASE WHEN r0 <> r1 THEN v END) FROM ({read}) GROUP BY i"""


def respelled(reading: Reading, texts: Sequence[str]) -> tuple[str, str] | None:
    """The first of these that the reading changes, and what to."""
    pairs = f"SELECT t, {reading.text('t')} AS v FROM (SELECT unnest([{literals(texts)}]) AS t)"
    with connect(os.devnull) as connection:
        return connection.execute(f"FROM ({pairs}) WHERE t <> v LIMIT 1").fetchone()


def _trimmed(cell: str) -> str:
    return f"nullif(trim({cell}, {literal(PADDING)}), '')"


def _unless_among(cell: str, markers: Sequence[str]) -> str:
    if not markers:
        return cell
    return f"(CASE WHEN {cell} NOT IN ({literals(markers)}) THEN {cell} END)"


def _written(choice: Choice) -> str:
    cell = f"c{choice.index}"
    usual = choice.habit.spelling.convert(_unless_among(cell, choice.markers))
    if not choice.has_odd_cells:
        return usual
    value = _unless_among(_trimmed(cell), choice.markers)
    if choice.reading:
        tidied = choice.reading.text(value)
    else:
        tidied = cells.for_csv(rf"regexp_replace({value}, '\r+\n', chr(10), 'g')")
    return f"CASE WHEN {choice.habit.is_odd(cell)} THEN {tidied} ELSE {usual} END"
