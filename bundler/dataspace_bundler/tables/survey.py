"""Trying readings on every row of a table, and writing it out in the ones that were chosen."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from dataspace_evaluator.batching import batched
from dataspace_evaluator.formats import cells
from dataspace_evaluator.formats.delimited import scan, write_lines
from dataspace_evaluator.formats.lines import CSV, Dialect, csv_line
from dataspace_evaluator.formats.sql import connect, literal, literals, matches

from .layout import PADDING
from .readings import Reading

_COLUMNS_AT_ONCE = 400
"""Planning a query takes more than twice as long for twice the columns."""


class Facts(Struct, frozen=True):
    """About one column, under some rival readings. With none, it is read as text."""

    misfits: list[str | None]
    """For each reading, a cell that it cannot read."""
    disputed: str | None
    """A cell that the first two read differently."""
    markers: list[str]
    filled: int
    values: int
    """How many cells are not empty, and how many of those are no marker."""
    is_canonical: bool


class Totals(Struct, frozen=True):
    rows: int
    has_stray_rows: bool
    """Empty ones, or what may be the header again."""
    is_compact: bool
    """Whether the file is as long as its cells alone would make it."""


class Choice(Struct, frozen=True):
    """How one column is written out."""

    index: int
    reading: Reading | None
    markers: Sequence[str]
    is_canonical: bool


class Survey:
    def __init__(
        self,
        path: str,
        dialect: Dialect,
        header: list[str],
        markers: Sequence[str],
        *,
        has_quotes: bool,
    ) -> None:
        """`has_quotes` says whether its sample needs any."""
        self._path, self._header, self._markers = path, header, markers
        self._is_csv, self._has_quotes = dialect == CSV, has_quotes
        self._rows = scan(path, dialect, len(header))
        self.totals = Totals(0, has_stray_rows=False, is_compact=False)

    def examine(self, rivals: dict[int, list[Reading]], *, with_totals: bool) -> dict[int, Facts]:
        found, size, strays = {}, len(csv_line(self._header).encode()) + 1, []
        for batch in batched(list(rivals), _COLUMNS_AT_ONCE):
            odd = ", ".join(
                f"c{i}, {_if_odd(f'c{i}', rivals[i], self._markers)} AS o{i}" for i in batch
            )
            trimmed = ", ".join(_trimmed(f"o{i}") + f" AS t{i}" for i in batch)
            inner = f"SELECT *, {trimmed} FROM (SELECT {odd} FROM {self._rows})"
            asked = [part for i in batch for part in self._questions(i, rivals[i])]
            asked += self._totals(batch, rivals) if with_totals else ["0", "0", "0"]
            with connect(self._path, len(self._header)) as connection:
                [row] = connection.execute(f"SELECT {', '.join(asked)} FROM ({inner})").fetchall()
            answers = iter(row)
            for i in batch:
                misfits = [next(answers) for _ in rivals[i]]
                disputed, markers, filled, values, odd_cells = islice(answers, 5)
                found[i] = Facts(
                    misfits, disputed, sorted(markers or ()), filled, values, not odd_cells
                )
            rows, batch_size, has_strays = answers
            size += (batch_size or 0) + rows * len(batch)
            strays.append(bool(has_strays))
        if with_totals:
            is_compact = self._is_csv and size == os.path.getsize(self._path)
            self.totals = Totals(rows, all(strays), is_compact)
        return found

    def all_match(self, patterns: list[tuple[int, str]]) -> list[bool]:
        """For each column and pattern, whether every cell but the markers has it."""
        tests = (
            f"bool_and({matches(self._value(_trimmed(f'c{i}')), pattern)})"
            for i, pattern in patterns
        )
        with connect(self._path, len(self._header)) as connection:
            [row] = connection.execute(f"SELECT {', '.join(tests)} FROM {self._rows}").fetchall()
        return list(map(bool, row))

    def respelled(self, reading: Reading, texts: list[str]) -> tuple[str, str] | None:
        """The first of these that the reading changes, and what to."""
        pairs = f"SELECT t, {reading.text('t')} AS v FROM (SELECT unnest([{literals(texts)}]) AS t)"
        with connect(os.devnull) as connection:
            return connection.execute(f"FROM ({pairs}) WHERE t <> v LIMIT 1").fetchone()

    def write(self, choices: list[Choice], names: list[str], path: str) -> None:
        line = f"concat_ws(',', {', '.join(map(_written, choices))})"
        if len(choices) == 1:  # Most readers would skip an empty line.
            line = f"""coalesce(nullif({line}, ''), '""')"""
        with connect(self._path, len(self._header)) as connection:
            write_lines(connection, line, self._rows, path, csv_line(names))

    def _value(self, cell: str) -> str:
        return _unless_marker(cell, self._markers)

    def _questions(self, i: int, rivals: list[Reading]) -> Iterator[str]:
        value, is_marker = self._value(f"t{i}"), _is_among(f"t{i}", self._markers)
        texts = [reading.text(f"t{i}") for reading in rivals]
        for text in texts:
            yield f"min(CASE WHEN {value} IS NULL THEN NULL WHEN {text} IS NULL THEN t{i} END)"
        yield f"min(CASE WHEN {texts[0]} <> {texts[1]} THEN t{i} END)" if texts[1:] else "NULL"
        yield f"map_keys(histogram(CASE WHEN {is_marker} THEN t{i} END))"
        yield f"count(c{i}) - count(o{i}) + count(t{i})"
        yield f"count(c{i}) - count(o{i}) + count({value})"
        yield f"count(o{i})"

    def _totals(self, batch: Sequence[int], rivals: dict[int, list[Reading]]) -> list[str]:
        def size(i: int) -> str:
            written = cells.for_csv(f"c{i}") if self._has_quotes and not rivals[i] else f"c{i}"
            return f"coalesce(strlen({written}), 0)"

        is_empty = " AND ".join(
            f"(c{i} IS NULL OR (o{i} IS NOT NULL AND t{i} IS NULL))" for i in batch
        )
        is_header = f"trim(c{batch[-1]}) = {literal(self._header[batch[-1]])}"
        return [
            "count(*)",
            " + ".join(f"coalesce(sum({size(i)}), 0)" for i in batch),
            f"bool_or(CASE WHEN {is_empty} THEN true ELSE {is_header} END)",
        ]


def _trimmed(cell: str) -> str:
    return f"nullif(trim({cell}, {literal(PADDING)}), '')"


def _is_among(cell: str, markers: Sequence[str]) -> str:
    if not markers:
        return "false"
    longest = max(len(marker.encode()) for marker in markers)
    return f"(strlen({cell}) <= {longest} AND list_contains([{literals(markers)}], {cell}))"


def _unless_marker(cell: str, markers: Sequence[str]) -> str:
    return f"(CASE WHEN NOT {_is_among(cell, markers)} THEN {cell} END)"


def _if_odd(cell: str, rivals: list[Reading], markers: Sequence[str]) -> str:
    """NULL for the cells that need no second look, which in most tables is all of them."""
    is_tidy = matches(cell, f"[^{PADDING}\\r](?:[^\\r]*[^{PADDING}\\r])?")
    tests = [reading.is_canonical(cell) for reading in rivals] or [is_tidy]
    if not rivals or any(re.search("[0-9]|true|false", marker) for marker in markers):
        tests.append(f"NOT {_is_among(cell, markers)}")
    return f"CASE WHEN {' AND '.join(tests)} THEN NULL ELSE {cell} END"


def _written(choice: Choice) -> str:
    cell, reading = f"c{choice.index}", choice.reading
    if choice.is_canonical:
        return f"coalesce({cell}, '')" if reading else cells.for_csv(cell)
    odd = _if_odd(cell, [reading] if reading else [], choice.markers)
    value = _unless_marker(_trimmed(cell), choice.markers)
    tidied = reading.text(value) if reading else rf"regexp_replace({value}, '\r+\n', chr(10), 'g')"
    text = f"(CASE WHEN {odd} IS NULL THEN {cell} ELSE {tidied} END)"
    return f"coalesce({text}, '')" if reading else cells.for_csv(text)
