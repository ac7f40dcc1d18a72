"""The type of each column: guessed from a sample, and tried on every row until a guess holds."""

import os
import re
from collections import defaultdict

from msgspec import Struct

from dataspace_evaluator.diagnostics import first_few
from dataspace_evaluator.errors import ContentError
from dataspace_evaluator.formats.delimited import wrong_cell
from dataspace_evaluator.formats.lines import Row
from dataspace_evaluator.formats.problems import quoted
from dataspace_evaluator.refinements import Column

from .layout import Layout
from .readings import MARKERS, PLAIN_MARKERS, SHORT_DATE, Reading, looks_typed, readings
from .survey import Choice, Facts, Survey
from .work import Work

_QUICK_TO_SEARCH = 16 << 20
_NUMBER = re.compile(r"[-+]?[0-9]+")
_RIVALS = ({"point", "comma"}, {"dmy", "mdy"})
_ADVICE = {
    "point": "`--decimal point`",
    "comma": "`--decimal comma`",
    "dmy": "`--dates dmy` (day first)",
    "mdy": "`--dates mdy` (month first)",
}


class StrayRows(Exception):
    """The table has to be read line by line after all."""


class Guess(Struct, eq=False):
    index: int
    name: str
    expected: Column | None
    cells: dict[str, None]
    """Values from its sample, and those that have refuted a reading since."""
    refuted: dict[Reading, str] = {}
    rivals: list[Reading] = []
    facts: Facts = Facts([], None, [], 0, 0, is_canonical=True)
    markers: list[str] = []
    """Those that mean a missing value here."""

    @property
    def reading(self) -> Reading | None:
        return self.rivals[0] if self.rivals else None


class Inference:
    def __init__(self, layout: Layout, survey: Survey, work: Work) -> None:
        self._layout, self._survey, self._work = layout, survey, work
        self._options = work.options
        self._notes: dict[str, list[str]] = defaultdict(list)
        """The columns that each is about."""
        self._examples: dict[tuple[str, str], str] = {}

    def columns(
        self, indexes: list[int], names: list[str], sample: list[Row], *, is_tidied: bool
    ) -> tuple[list[Column], list[Choice]]:
        markers = set(markers_for(self._work))
        guesses = []
        for index, name in zip(indexes, names, strict=True):
            cells = (row[index] for _, row in sample if row[index] and row[index] not in markers)
            guesses.append(Guess(index, name, self._work.expected.get(name), dict.fromkeys(cells)))
        self._try(guesses, is_tidied=is_tidied)
        self._settle_conventions(guesses)
        self._settle_markers(guesses)
        columns = list(map(self._column, guesses))
        for note, whose in self._notes.items():
            self._work.notes.append(f"{first_few(list(map(quoted, whose)), 6)}: {note}")
        return columns, [
            Choice(g.index, g.reading, g.markers, g.facts.is_canonical) for g in guesses
        ]

    # Trying readings

    def _try(self, guesses: list[Guess], *, is_tidied: bool) -> None:
        waiting, is_first = guesses, True
        while waiting:
            for guess in waiting:
                guess.rivals = self._candidates(guess)
            found = self._survey.examine({g.index: g.rivals for g in waiting}, with_totals=is_first)
            if is_first and self._survey.totals.has_stray_rows and not is_tidied:
                raise StrayRows
            waiting, is_first = [g for g in waiting if not self._holds(g, found[g.index])], False

    def _candidates(self, guess: Guess) -> list[Reading]:
        """The first reading that fits what is known, and its rival under another convention."""
        wanted = guess.expected.type if guess.expected else None
        if wanted == "string":
            return []
        choices = readings(self._options, wanted) if wanted else ()
        if not (wanted and self._work.is_stated):
            choices += readings(self._options)
        found: list[Reading] = []
        for reading in (each for each in choices if each not in guess.refuted):
            is_rival = not found or {found[0].convention, reading.convention} in _RIVALS
            if is_rival and all(map(reading.pattern.fullmatch, guess.cells)):
                found.append(reading)
                if len(found) == 2 or not reading.convention:
                    break
        return [] if not wanted and _are_codes(list(guess.cells)) else found

    def _holds(self, guess: Guess, facts: Facts) -> bool:
        guess.facts, tried = facts, guess.rivals
        for reading, misfit in zip(tried, facts.misfits, strict=True):
            if misfit is not None:
                guess.refuted[reading] = misfit
                guess.cells[misfit] = None
        guess.rivals = [reading for reading in tried if reading not in guess.refuted]
        if tried and not facts.values and not guess.expected:
            guess.rivals = []  # A column with nothing in it is text.
            return True
        return guess.rivals == tried

    # What one column says about the others

    def _settle_conventions(self, guesses: list[Guess]) -> None:
        seen = {g.rivals[0].convention for g in guesses if len(g.rivals) == 1}
        delimiter = self._layout.dialect.delimiter
        for guess in guesses:
            disputed, conventions = guess.facts.disputed, [r.convention for r in guess.rivals]
            example = disputed or next((cell for cell in guess.cells if "," in cell), "")
            if conventions == ["comma"] and delimiter != ";" and not self._options.decimal:
                if "point" in seen and not guess.expected:  # It is a list, such as `1,2`.
                    self._reread_as_text(guess)
                elif delimiter == "," and not guess.expected:
                    raise self._ambiguous(
                        guess, example, "may be a number or a list", ["comma", "point"]
                    )
            elif disputed is not None and len(conventions) == 2:
                chosen = self._convention(disputed, set(conventions) & seen, conventions)
                if not chosen:
                    raise self._ambiguous(guess, disputed, "can be read in two ways", conventions)
                guess.rivals = [guess.rivals[conventions.index(chosen)]]
            if (
                guess.reading
                and guess.reading.type in ("date", "timestamp")
                and not self._options.dates
            ):
                for cell in (
                    cell for cell in guess.cells if re.match(f"(?:{SHORT_DATE})\\b", cell)
                ):
                    how = "has a year of two digits, which may come first or last"
                    raise self._ambiguous(guess, cell, how, ["dmy", "mdy", "ymd"])

    def _convention(self, cell: str, seen: set[str], conventions: list[str]) -> str | None:
        """For a cell that both can read. `seen` are those that other columns call for."""
        delimiter = self._layout.dialect.delimiter
        if "dmy" in conventions:
            is_dotted = re.match(r"[0-9]+\.", cell)  # Nobody puts the month first with those.
            return seen.pop() if len(seen) == 1 else "dmy" if is_dotted else None
        if seen == {"comma"}:
            return "comma" if "," in cell or delimiter == ";" else None
        if seen:
            return "point" if len(seen) == 1 else None
        if "," in cell:
            return {",": "point", ";": "comma"}.get(delimiter)
        return None if delimiter == ";" else "point"

    def _reread_as_text(self, guess: Guess) -> None:
        guess.rivals = []
        guess.facts = self._survey.examine({guess.index: []}, with_totals=False)[guess.index]

    def _settle_markers(self, guesses: list[Guess]) -> None:
        """In a column of text, `NA` may be Namibia or North America, and `-` a strand."""
        for guess in guesses:
            guess.markers = guess.facts.markers
        if self._options.missing is not None:
            return
        used = {marker for g in guesses if g.reading for marker in g.markers}
        doubts: list[tuple[Guess, str, str]] = []
        for guess in (guess for guess in guesses if not guess.reading):
            is_required = guess.expected and not guess.expected.is_nullable
            guess.markers = [
                m for m in guess.markers if m in (*used, *PLAIN_MARKERS) and not is_required
            ]
            for marker in guess.markers:
                if marker == "NA":
                    doubts.append((guess, marker, "[A-Z]{2}" if marker in used else "[A-Z]{2,5}"))
                elif marker == "-":
                    doubts.append((guess, marker, "[+]"))
        verdicts = (
            self._survey.all_match([(g.index, like) for g, _, like in doubts]) if doubts else []
        )
        for (guess, marker, _), is_code in zip(doubts, verdicts, strict=True):
            if is_code:
                guess.markers.remove(marker)
                note = f"kept {quoted(marker)} as a code; `--missing` overrides that"
                self._notes[note].append(guess.name)

    # The outcome

    def _column(self, guess: Guess) -> Column:
        expected, reading = guess.expected, guess.reading
        has_gaps = bool(guess.markers) or guess.facts.filled < self._survey.totals.rows
        is_nullable = has_gaps or not expected or expected.is_nullable
        found = Column(guess.name, reading.type if reading else "string", is_nullable)
        if expected and self._work.is_stated and found != expected:
            is_gap = found.type == expected.type
            texts = {"", *guess.markers} if is_gap else {self._misfit(guess, expected)}
            line = self._layout.line_of(guess.index, texts)
            raise wrong_cell(line, guess.index, expected, "" if is_gap else texts.pop())
        for note in self._remarks(guess, found):
            self._notes[note].append(guess.name)
        return found

    def _remarks(self, guess: Guess, found: Column) -> list[str]:
        notes, reading, expected = [], guess.reading, guess.expected
        if guess.markers:
            notes.append(f"read {first_few(list(map(quoted, guess.markers)), 6)} as missing")
        if expected and expected.type != found.type:
            notes.append(
                f"no longer {expected.type}, for {self._at(guess, self._misfit(guess, expected))}"
            )
        elif not (reading or expected) and (cell := self._spoiler(guess)):
            notes.append(f"kept as text, for {self._at(guess, cell)}")
        elif reading and guess.cells and not guess.facts.is_canonical:
            kind = reading.type, reading.convention
            if change := self._survey.respelled(reading, list(guess.cells)[:100]):
                example = f"wrote {quoted(change[0])} as {quoted(change[1])}, and so on"
                notes.append(self._examples.setdefault(kind, example))
        return notes

    def _misfit(self, guess: Guess, expected: Column) -> str:
        tried = readings(self._options, expected.type)
        unread = (c for c in guess.cells if not any(r.pattern.fullmatch(c) for r in tried))
        refuting = (guess.refuted[reading] for reading in tried if reading in guess.refuted)
        return next(unread, None) or next(refuting, None) or next(iter(guess.cells), "")

    def _spoiler(self, guess: Guess) -> str | None:
        """The cell that keeps a column of numbers or dates from being one."""
        cells = list(guess.cells)
        others = [cell for cell in cells if not looks_typed(cell)]
        if guess.facts.values and cells and all(map(_NUMBER.fullmatch, cells)):
            return others[0] if others else max(cells, key=len)
        if 2 * len(others) > len(cells) or self._options.dates == "text":
            return None
        return (
            others[0]
            if others
            else next(reversed(guess.refuted.values()), None) or next(reversed(cells), None)
        )

    def _at(self, guess: Guess, cell: str) -> str:
        if os.path.getsize(self._layout.path) > _QUICK_TO_SEARCH:
            return quoted(cell)
        return f"{quoted(cell)} at line {self._layout.line_of(guess.index, {cell}):,}"

    def _ambiguous(self, guess: Guess, cell: str, how: str, choices: list[str]) -> ContentError:
        line = self._layout.line_of(guess.index, {cell})
        where = f"line {line:,}, column {guess.index + 1:,} ({quoted(guess.name)})"
        options = [_ADVICE.get(choice, f"`--dates {choice}`") for choice in choices]
        options += ["`--dates text` to keep it as it is"] * ("dmy" in choices)
        return ContentError(
            f"{where}: {quoted(cell)} {how}", f"pass {', '.join(options[:-1])} or {options[-1]}"
        )


def markers_for(work: Work) -> tuple[str, ...]:
    given = work.options.missing
    return MARKERS if given is None else tuple(filter(None, map(str.strip, given)))


def _are_codes(cells: list[str]) -> bool:
    """Telephone numbers and addresses are grouped as thousands are, but are all of one length."""
    is_grouped = all(re.fullmatch(r"[0-9]{3}(?:[ .][0-9]{3}){2,}", cell) for cell in cells)
    return bool(cells) and is_grouped and len(set(map(len, cells))) == 1
