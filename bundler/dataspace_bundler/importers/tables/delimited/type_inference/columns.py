"""Infers each column's parser from a sample, and then tests it on every row."""

import re
from collections.abc import Iterable

from msgspec import Struct

from dataspace_evaluator.model.refinements import Column

from ...context import ImportContext
from . import fast_patterns
from .cell_patterns import CellPattern, choose_fast_pattern
from .outlier_rows import DelimitedFile
from .parsers import UNAMBIGUOUS_DATE, Parser, null_markers_for, parsers_for
from .scan import ColumnConversion, ColumnStats, FullScan, Hypothesis

_DIGIT_COMMA = re.compile("[0-9],[0-9]")
_COMPETING_CONVENTIONS = ({"point", "comma"}, {"dmy", "mdy"})
_WIDE_TABLE_COLUMNS = 32


class TextReason(Struct, frozen=True):
    """The reason why a column that looks typed is kept as text."""

    cell: str
    reason: str
    """A phrase whose subject is the cell."""


class ColumnInference:
    """The current guess at one column's type, and the evidence for it."""

    def __init__(
        self,
        index: int,
        name: str,
        sample: Iterable[str],
        source: DelimitedFile,
        context: ImportContext,
    ) -> None:
        self.index = index
        self.name = name
        self.expected = context.expected.get(name)
        self.is_declared = context.is_declared(name)
        self._context = context
        self._delimiter = source.dialect.delimiter
        self._is_wide = len(source.header) > _WIDE_TABLE_COLUMNS
        seen = dict.fromkeys(filter(None, sample))
        markers = null_markers_for(context.options)
        self.cells = [cell for cell in seen if cell not in markers]
        """The values in the sample, and those that a parser has rejected since."""
        self.null_markers = sorted(seen.keys() & markers)
        """The texts that mean a missing value in this column."""
        self.rejected: dict[Parser, str] = {}
        """The parsers that have been ruled out, each with a cell that it rejects."""
        self.candidates: list[Parser] = []
        self.stats = ColumnStats()
        self._cell_pattern = CellPattern()
        self.text_reason: TextReason | None = None

    @property
    def parser(self) -> Parser | None:
        """Return the preferred candidate, or None if the column is read as text."""
        return self.candidates[0] if self.candidates else None

    @property
    def has_expected_type(self) -> bool:
        """Tell whether the column is read as the type that is expected of it."""
        return bool(self.expected and self.expected.type == self.inferred.type)

    @property
    def is_required(self) -> bool:
        return bool(self.expected and not self.expected.is_nullable)

    @property
    def inferred(self) -> Column:
        """Return the column's name and type, as they are inferred so far."""
        is_nullable = not self.is_required or bool(self.null_markers or self.stats.empty)
        return Column(self.name, self.parser.type if self.parser else "string", is_nullable)

    @property
    def conversion(self) -> ColumnConversion:
        return ColumnConversion(
            index=self.index,
            parser=self.parser,
            null_markers=self.null_markers,
            cell_pattern=self._cell_pattern,
            has_outliers=bool(self.stats.outliers),
        )

    def assume(self, candidates: list[Parser]) -> Hypothesis:
        """Make these the column's candidates, and return the hypothesis for a scan to test."""
        self.candidates = candidates
        markers = null_markers_for(self._context.options)
        patterns: tuple[fast_patterns.FastPattern, ...]
        if not candidates:
            patterns = (fast_patterns.text(markers, self._delimiter),)
        elif len(candidates) == 1:
            patterns = candidates[0].fast_patterns
        else:
            patterns = ()  # Any cell may be the one that decides between two candidates.
        if self._is_wide and candidates and candidates[0].type == "float":
            limit = fast_patterns.LONG_PATTERN_LENGTH
            patterns = tuple(each for each in patterns if len(each.pattern) < limit)
        unseen_markers = set(markers) - set(self.null_markers)
        value_pattern = choose_fast_pattern(patterns, self.cells, unseen_markers)
        null_cells = self.null_markers if self.is_required else [*self.null_markers, ""]
        self._cell_pattern = CellPattern(value_pattern, tuple(null_cells))
        return Hypothesis(tuple(candidates), self._cell_pattern)

    def find_candidates(self) -> list[Parser]:
        """Return the first parser that fits the known cells, and any of a competing convention."""
        wanted = self.expected.type if self.expected else None
        options = self._context.options
        if wanted == "string" or self.text_reason or (not wanted and _are_codes(self.cells)):
            return []
        parsers = parsers_for(options, wanted, self.is_declared) if wanted else ()
        if not self.is_declared:
            parsers += parsers_for(options)
        found: list[Parser] = []
        for parser in (each for each in parsers if each not in self.rejected):
            is_eligible = (
                not found or {found[0].convention, parser.convention} in _COMPETING_CONVENTIONS
            )
            if is_eligible and all(map(parser.pattern.fullmatch, self.cells)):
                found.append(parser)
                if len(found) == 2 or not parser.convention:
                    break
        return found

    def apply_stats(self, stats: ColumnStats) -> bool:
        """Record what a scan found, and tell whether every candidate accepted every cell."""
        self.stats = stats
        self.null_markers = sorted({*self.null_markers, *stats.null_markers})
        counterexamples = {
            parser: cell
            for parser, cell in zip(self.candidates, stats.counterexamples, strict=False)
            if cell
        }
        self.rejected |= counterexamples
        self.cells += counterexamples.values()
        if not (self.cells or stats.values or self.expected):
            self.candidates = []  # A column with nothing in it is text.
        return not counterexamples


def infer_types(columns: list[ColumnInference], scan: FullScan, delimiter: str) -> None:
    """Scan until each column has candidates that accept all its cells, or is read as text.

    Two candidates are slow to test, so the second is ruled out beforehand wherever it can be.
    """
    has_commas = delimiter == ";" or any(
        _DIGIT_COMMA.search("\n".join(column.cells)) for column in columns
    )

    def hypothesis(column: ColumnInference) -> Hypothesis:
        candidates = column.find_candidates()
        conventions = {parser.convention for parser in candidates}
        has_points = not has_commas and any("." in cell for cell in column.cells)
        if conventions == {"point", "comma"} and has_points:
            candidates = [parser for parser in candidates if parser.convention == "point"]
        elif conventions == {"dmy", "mdy"}:
            day = scan.first_match(column.index, UNAMBIGUOUS_DATE)
            if day:
                column.cells.append(day)
                candidates = column.find_candidates()
        return column.assume(candidates)

    while columns:
        found = scan.column_stats({column.index: hypothesis(column) for column in columns})
        columns = [column for column in columns if not column.apply_stats(found[column.index])]


def _are_codes(cells: list[str]) -> bool:
    """Tell whether cells are grouped like thousands but all of one length, as phone numbers are."""
    is_grouped = all(re.fullmatch(r"[0-9]{3}(?:[ .][0-9]{3}){2,}", cell) for cell in cells)
    return bool(cells) and is_grouped and len(set(map(len, cells))) == 1
