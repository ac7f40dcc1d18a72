"""Tells the publisher what became of each column, and which cell was the cause."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from dataspace_evaluator.core.diagnostics import first_few
from dataspace_evaluator.formats.delimited import invalid_cell_error
from dataspace_evaluator.formats.errors import quoted
from dataspace_evaluator.model.refinements import Column, ColumnType

from ...context import ImportContext
from ..layout import Layout
from .columns import ColumnInference
from .parsers import EARLIEST_YEAR, SHORT_DATE, Parser, parsers_for
from .scan import first_change

_MAX_SEARCHED_BYTES = 16 << 20
_MAX_SEARCHES = 10
"""Finding a cell's line is slow, so it is done only this often, and only in a small file."""
_NUMBER = re.compile(r"[-+]?[0-9]+")
_SHORT_YEAR = re.compile(rf"(?:[0-9]+[-/ ][A-Za-z]+[-/ ][0-9]{{2}}|{SHORT_DATE})\b")


class InferenceReport:
    """Writes the notes and errors about a table's inferred columns."""

    def __init__(self, layout: Layout, context: ImportContext) -> None:
        self._layout = layout
        self._context = context
        self._examples: dict[tuple[ColumnType, str], str] = {}
        is_small = os.path.getsize(layout.path) <= _MAX_SEARCHED_BYTES
        self._searches_left = _MAX_SEARCHES if is_small else 0

    def require_declared_type(self, column: ColumnInference) -> None:
        """Raise `ContentError` at a cell that lacks the column's declared type, if there is one."""
        if not (expected := column.expected) or column.inferred == expected:
            return
        cell = (
            "" if column.inferred.type == expected.type else self._counterexample(column, expected)
        )
        line = self._layout.line_of(column.index, {cell} if cell else {"", *column.null_markers})
        raise invalid_cell_error(line, column.index, expected, cell)

    def notes(
        self, columns: list[ColumnInference], codes: list[tuple[ColumnInference, str]]
    ) -> Iterator[str]:
        """Return the notes, each of which names all the columns that it applies to.

        `codes` are the null markers that were kept as text.
        """
        names = defaultdict(list)
        for column, code in codes:
            names[f"kept {quoted(code)} as text; `--missing` overrides that"].append(column.name)
        for column in columns:
            for note in self._notes_on(column):
                names[note].append(column.name)
        return (f"{_listed(subjects)}: {note}" for note, subjects in names.items())

    def _notes_on(self, column: ColumnInference) -> Iterator[str]:
        parser, expected = column.parser, column.expected
        if column.null_markers:
            yield f"read {_listed(column.null_markers)} as missing"
        if cause := column.text_reason:
            what = f"no longer {expected.type}" if expected else "kept as text"
            why = f"{self._with_line(column, cause.cell)} {cause.reason}"
            yield f"{what}, as {why}; `--types` overrides that"
        elif expected and expected.type != column.inferred.type:
            cell = self._counterexample(column, expected)
            yield f"no longer {expected.type}, for {self._with_line(column, cell)}"
        elif not (parser or expected) and (blocker := self._blocking_cell(column)):
            yield f"kept as text, for {self._with_line(column, blocker)}"
        elif parser and (example := self._example(column, parser)):
            yield example
        has_dates = column.inferred.type in ("date", "timestamp")
        if has_dates and any(map(_SHORT_YEAR.match, column.cells)):
            first = self._context.options.earliest_year or EARLIEST_YEAR
            yield f"took its years of two digits to be from {first} to {first + 99}"

    def _example(self, column: ColumnInference, parser: Parser) -> str | None:
        """Return a note that shows how the parser rewrote a cell, if it rewrote any."""
        usual = column.conversion.cell_pattern.value_pattern
        if usual.is_canonical and not column.stats.values:
            return None
        others = [c for c in column.cells if not (usual.is_canonical and usual.matches(c))][:100]
        if not (others and (change := first_change(parser, others))):
            return None
        example = f"wrote {quoted(change[0])} as {quoted(change[1])}, and so on"
        return self._examples.setdefault((parser.type, parser.convention), example)

    def _counterexample(self, column: ColumnInference, expected: Column) -> str:
        """Return a cell that does not have the expected type."""
        tried = parsers_for(self._context.options, expected.type, column.is_declared)
        unread = (
            c for c in column.cells if not any(parser.pattern.fullmatch(c) for parser in tried)
        )
        rejected = (column.rejected[parser] for parser in tried if parser in column.rejected)
        return next(unread, None) or next(rejected, None) or next(iter(column.cells), "")

    def _blocking_cell(self, column: ColumnInference) -> str | None:
        """Return the cell that keeps a column from being numbers or dates, if it nearly is."""
        if not (cells := column.cells):
            return None
        patterns = [parser.pattern for parser in parsers_for(self._context.options)]
        words = [cell for cell in cells if not any(each.fullmatch(cell) for each in patterns)]
        if all(map(_NUMBER.fullmatch, cells)):
            return words[0] if words else max(cells, key=len)
        if 2 * len(words) > len(cells) or self._context.options.dates == "text":
            return None
        words += [cell for cell in cells if len(cell) > 15 and _NUMBER.fullmatch(cell)]
        return words[0] if words else next(reversed(column.rejected.values()), cells[-1])

    def _with_line(self, column: ColumnInference, cell: str) -> str:
        if not self._searches_left:
            return quoted(cell)
        self._searches_left -= 1
        return f"{quoted(cell)} at line {self._layout.line_of(column.index, {cell}):,}"


def _listed(texts: list[str]) -> str:
    return first_few(list(map(quoted, texts)), 6)
