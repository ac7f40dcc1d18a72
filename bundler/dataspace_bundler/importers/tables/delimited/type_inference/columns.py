"""Each column's reading: guessed from a sample, and tried on every row until a guess holds."""

import re
from collections.abc import Iterable

from msgspec import Struct

from dataspace_evaluator.model.refinements import Column

from ...context import ImportContext
from . import fast_patterns
from .cell_patterns import CellPattern, commonest
from .outlier_rows import Source
from .parsers import TELLING_DATE, Reading, markers_for, readings
from .scan import Choice, Facts, FullScan, Trial

_DIGIT_COMMA = re.compile("[0-9],[0-9]")
_RIVALS = ({"point", "comma"}, {"dmy", "mdy"})
_WIDE = 32


class Loss(Struct, frozen=True):
    """Why a column that looks typed is kept as text."""

    cell: str
    reason: str
    """A phrase whose subject is the cell."""


class ColumnInference:
    def __init__(
        self, index: int, name: str, sample: Iterable[str], source: Source, work: ImportContext
    ) -> None:
        self.index, self.name, self.expected = index, name, work.expected.get(name)
        self.is_stated = work.states(name)
        self._work, self._delimiter = work, source.dialect.delimiter
        self._is_wide = len(source.header) > _WIDE
        seen, markers = dict.fromkeys(filter(None, sample)), markers_for(work.options)
        self.cells = [cell for cell in seen if cell not in markers]
        """Values from its sample, and those that have refuted a reading since."""
        self.markers = sorted(seen.keys() & markers)
        """Those that mean a missing value here."""
        self.refuted: dict[Reading, str] = {}
        self.rivals: list[Reading] = []
        self.facts, self._habit = Facts(), CellPattern()
        self.loss: Loss | None = None

    @property
    def reading(self) -> Reading | None:
        return self.rivals[0] if self.rivals else None

    @property
    def keeps_its_type(self) -> bool:
        """Whether it is read as the type that is expected of it."""
        return bool(self.expected and self.expected.type == self.column.type)

    @property
    def is_required(self) -> bool:
        return bool(self.expected and not self.expected.is_nullable)

    @property
    def column(self) -> Column:
        is_nullable = not self.is_required or bool(self.markers or self.facts.empty)
        return Column(self.name, self.reading.type if self.reading else "string", is_nullable)

    @property
    def choice(self) -> Choice:
        return Choice(self.index, self.reading, self.markers, self._habit, bool(self.facts.odd))

    def read_as(self, rivals: list[Reading]) -> Trial:
        self.rivals, markers = rivals, markers_for(self._work.options)
        if not rivals:
            choices: tuple[fast_patterns.Spelling, ...] = (
                fast_patterns.text(markers, self._delimiter),
            )
        else:  # Between rivals, any cell may be the one that decides.
            choices = rivals[0].spellings if len(rivals) == 1 else ()
        if self._is_wide and rivals and rivals[0].type == "float":
            choices = tuple(
                each for each in choices if len(each.pattern) < fast_patterns.LONG_PATTERN
            )
        spelling = commonest(choices, self.cells, set(markers) - set(self.markers))
        self._habit = CellPattern(spelling, (*self.markers, *[""] * (not self.is_required)))
        return Trial(tuple(rivals), self._habit)

    def candidates(self) -> list[Reading]:
        """The first reading that fits what is known, and its rival under another convention."""
        wanted, options = self.expected.type if self.expected else None, self._work.options
        if wanted == "string" or self.loss or (not wanted and _are_codes(self.cells)):
            return []
        choices = readings(options, wanted, self.is_stated) if wanted else ()
        if not self.is_stated:
            choices += readings(options)
        found: list[Reading] = []
        for reading in (each for each in choices if each not in self.refuted):
            is_rival = not found or {found[0].convention, reading.convention} in _RIVALS
            if is_rival and all(map(reading.pattern.fullmatch, self.cells)):
                found.append(reading)
                if len(found) == 2 or not reading.convention:
                    break
        return found

    def survives(self, facts: Facts) -> bool:
        self.facts, self.markers = facts, sorted({*self.markers, *facts.markers})
        misfits = {r: cell for r, cell in zip(self.rivals, facts.misfits, strict=False) if cell}
        self.refuted |= misfits
        self.cells += misfits.values()
        if not (self.cells or facts.values or self.expected):
            self.rivals = []  # A column with nothing in it is text.
        return not misfits


def try_until_they_hold(guesses: list[ColumnInference], survey: FullScan, delimiter: str) -> None:
    """Rivals are slow to try, so most are ruled out first."""
    has_commas = delimiter == ";" or any(_DIGIT_COMMA.search("\n".join(g.cells)) for g in guesses)

    def trial(guess: ColumnInference) -> Trial:
        rivals = guess.candidates()
        conventions = {reading.convention for reading in rivals}
        has_points = not has_commas and any("." in cell for cell in guess.cells)
        if conventions == {"point", "comma"} and has_points:
            rivals = [reading for reading in rivals if reading.convention == "point"]
        elif conventions == {"dmy", "mdy"} and (
            day := survey.first_match(guess.index, TELLING_DATE)
        ):
            guess.cells.append(day)
            rivals = guess.candidates()
        return guess.read_as(rivals)

    while guesses:
        found = survey.examine({guess.index: trial(guess) for guess in guesses})
        guesses = [guess for guess in guesses if not guess.survives(found[guess.index])]


def _are_codes(cells: list[str]) -> bool:
    """Telephone numbers and addresses are grouped as thousands are, but are all of one length."""
    is_grouped = all(re.fullmatch(r"[0-9]{3}(?:[ .][0-9]{3}){2,}", cell) for cell in cells)
    return bool(cells) and is_grouped and len(set(map(len, cells))) == 1
