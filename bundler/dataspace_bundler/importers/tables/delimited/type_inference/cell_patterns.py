"""Describes how a column's cells are usually written, going by a sample.

Any other cell is an outlier, which the column's parser has to test.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from dataspace_evaluator.formats.dialects import Dialect
from dataspace_evaluator.formats.sql import matches

from .fast_patterns import FastPattern

_MATCHES_NOTHING = FastPattern(r"[^\s\S]", is_canonical=True)


class CellPattern(Struct, frozen=True):
    """The cells of one column that are known to be valid without being parsed."""

    value_pattern: FastPattern = _MATCHES_NOTHING
    null_cells: tuple[str, ...] = ()
    """The null markers that the column is known to have, and the empty cell if that is allowed."""

    def is_outlier(self, cell: str) -> str:
        """Return SQL for whether a cell falls outside this pattern."""
        usual = "|".join([self.value_pattern.full_pattern, *map(re.escape, self.null_cells)])
        return "NOT " + matches(f"coalesce({cell}, '')", usual)

    def line_pattern(self, dialect: Dialect, *, allow_needless_quotes: bool) -> str:
        """Return a regular expression for these cells as a line has them, perhaps in quotes."""
        values = self.value_pattern
        delimiter = dialect.delimiter
        nulls = [re.escape(c) for c in self.null_cells if '"' not in c and delimiter not in c]
        bare = values.pattern if delimiter == "," else values.full_pattern
        quoted = [values.full_pattern, *nulls] if allow_needless_quotes else [values.comma_pattern]
        forms = [bare, *nulls]
        if dialect.has_quotes and any(quoted):
            forms.append(f'"(?:{"|".join(quoted)})"')
        return f"(?:{'|'.join(forms)})"


def choose_fast_pattern(
    patterns: Sequence[FastPattern], cells: Collection[str], unseen_markers: Collection[str]
) -> FastPattern:
    """Return the first pattern that matches all the cells, or else the one that matches most.

    A pattern that matches a null marker, such as `-999`, is never chosen unless the column is known
    to have that marker. Otherwise the marker would pass for a value.
    """
    safe = _matching_none_of(tuple(patterns), frozenset(unseen_markers)) if cells else []
    if len(safe) == 1:
        return safe[0]
    for pattern in safe:
        if all(map(re.compile(pattern.full_pattern).fullmatch, cells)):
            return pattern
    some = list(islice(cells, 100))
    return max(safe, key=lambda each: sum(map(each.matches, some)), default=_MATCHES_NOTHING)


@lru_cache(maxsize=256)
def _matching_none_of(
    patterns: tuple[FastPattern, ...], markers: frozenset[str]
) -> list[FastPattern]:
    return [pattern for pattern in patterns if not any(map(pattern.matches, markers))]
