"""Telling the publisher what became of each column, and which cell is to blame."""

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
from .parsers import EARLIEST_YEAR, SHORT_DATE, Reading, readings
from .scan import respelled

_QUICK_TO_SEARCH, _MOST_SEARCHES = 16 << 20, 10
_NUMBER = re.compile(r"[-+]?[0-9]+")
_SHORT_YEAR = re.compile(rf"(?:[0-9]+[-/ ][A-Za-z]+[-/ ][0-9]{{2}}|{SHORT_DATE})\b")


class Remarks:
    def __init__(self, layout: Layout, work: ImportContext) -> None:
        self._layout, self._work = layout, work
        self._examples: dict[tuple[ColumnType, str], str] = {}
        self._searches_left = _MOST_SEARCHES * (os.path.getsize(layout.path) <= _QUICK_TO_SEARCH)

    def require_as_stated(self, guess: ColumnInference) -> None:
        if not (expected := guess.expected) or guess.column == expected:
            return
        cell = "" if guess.column.type == expected.type else self._misfit(guess, expected)
        line = self._layout.line_of(guess.index, {cell} if cell else {"", *guess.markers})
        raise invalid_cell_error(line, guess.index, expected, cell)

    def notes(
        self, guesses: list[ColumnInference], codes: list[tuple[ColumnInference, str]]
    ) -> Iterator[str]:
        """One for all the columns of which the same is said."""
        names = defaultdict(list)
        for guess, code in codes:
            names[f"kept {quoted(code)} as text; `--missing` overrides that"].append(guess.name)
        for guess in guesses:
            for remark in self._about(guess):
                names[remark].append(guess.name)
        return (f"{_listed(whose)}: {remark}" for remark, whose in names.items())

    def _about(self, guess: ColumnInference) -> Iterator[str]:
        reading, expected = guess.reading, guess.expected
        if guess.markers:
            yield f"read {_listed(guess.markers)} as missing"
        if loss := guess.loss:
            what = f"no longer {expected.type}" if expected else "kept as text"
            why = f"{self._placed(guess, loss.cell)} {loss.reason}"
            yield f"{what}, as {why}; `--types` overrides that"
        elif expected and expected.type != guess.column.type:
            cell = self._misfit(guess, expected)
            yield f"no longer {expected.type}, for {self._placed(guess, cell)}"
        elif not (reading or expected) and (spoiler := self._spoiler(guess)):
            yield f"kept as text, for {self._placed(guess, spoiler)}"
        elif reading and (example := self._example(guess, reading)):
            yield example
        has_dates = guess.column.type in ("date", "timestamp")
        if has_dates and any(map(_SHORT_YEAR.match, guess.cells)):
            first = self._work.options.earliest_year or EARLIEST_YEAR
            yield f"took its years of two digits to be from {first} to {first + 99}"

    def _example(self, guess: ColumnInference, reading: Reading) -> str | None:
        spelling, kind = guess.choice.habit.spelling, (reading.type, reading.convention)
        is_changed = guess.facts.values or not spelling.is_canonical
        odd = [c for c in guess.cells if not (spelling.is_canonical and spelling.has(c))][:100]
        if not (is_changed and odd and (change := respelled(reading, odd))):
            return None
        example = f"wrote {quoted(change[0])} as {quoted(change[1])}, and so on"
        return self._examples.setdefault(kind, example)

    def _misfit(self, guess: ColumnInference, expected: Column) -> str:
        tried = readings(self._work.options, expected.type, guess.is_stated)
        unread = (c for c in guess.cells if not any(r.pattern.fullmatch(c) for r in tried))
        refuting = (guess.refuted[reading] for reading in tried if reading in guess.refuted)
        return next(unread, None) or next(refuting, None) or next(iter(guess.cells), "")

    def _spoiler(self, guess: ColumnInference) -> str | None:
        """The cell that keeps a column of numbers or dates from being one."""
        if not (cells := guess.cells):
            return None
        patterns = [reading.pattern for reading in readings(self._work.options)]
        words = [cell for cell in cells if not any(each.fullmatch(cell) for each in patterns)]
        if all(map(_NUMBER.fullmatch, cells)):
            return words[0] if words else max(cells, key=len)
        if 2 * len(words) > len(cells) or self._work.options.dates == "text":
            return None
        words += [cell for cell in cells if len(cell) > 15 and _NUMBER.fullmatch(cell)]
        return words[0] if words else next(reversed(guess.refuted.values()), cells[-1])

    def _placed(self, guess: ColumnInference, cell: str) -> str:
        if not self._searches_left:
            return quoted(cell)
        self._searches_left -= 1
        return f"{quoted(cell)} at line {self._layout.line_of(guess.index, {cell}):,}"


def _listed(texts: list[str]) -> str:
    return first_few(list(map(quoted, texts)), 6)
