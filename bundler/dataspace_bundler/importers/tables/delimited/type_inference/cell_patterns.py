"""How a column's cells are usually written, going by its sample. Any other cell is odd."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from dataspace_evaluator.formats.dialects import Dialect
from dataspace_evaluator.formats.sql import matches

from .fast_patterns import Spelling

_NOTHING = Spelling(r"[^\s\S]", is_canonical=True)


class CellPattern(Struct, frozen=True):
    spelling: Spelling = _NOTHING
    blanks: tuple[str, ...] = ()
    """The markers that it is known to have, and the empty cell if that is allowed."""

    def is_odd(self, cell: str) -> str:
        usual = "|".join([self.spelling.either, *map(re.escape, self.blanks)])
        return "NOT " + matches(f"coalesce({cell}, '')", usual)

    def in_line(self, dialect: Dialect, *, spare_quotes: bool) -> str:
        """The pattern of its usual cells as the file has them, which may be in quotes."""
        blanks = [re.escape(b) for b in self.blanks if '"' not in b and dialect.delimiter not in b]
        bare = self.spelling.pattern if dialect.delimiter == "," else self.spelling.either
        quoted = [self.spelling.either, *blanks] if spare_quotes else [self.spelling.with_commas]
        forms = [bare, *blanks]
        if dialect.has_quotes and any(quoted):
            forms.append(f'"(?:{"|".join(quoted)})"')
        return f"(?:{'|'.join(forms)})"


def commonest(
    spellings: Sequence[Spelling], cells: Collection[str], unseen_markers: Collection[str]
) -> Spelling:
    """A marker such as `-999` must not pass for a value."""
    safe = _without(tuple(spellings), frozenset(unseen_markers)) if cells else []
    if len(safe) == 1:
        return safe[0]
    for spelling in safe:
        if all(map(re.compile(spelling.either).fullmatch, cells)):
            return spelling
    some = list(islice(cells, 100))
    return max(safe, key=lambda each: sum(map(each.has, some)), default=_NOTHING)


@lru_cache(maxsize=256)
def _without(spellings: tuple[Spelling, ...], markers: frozenset[str]) -> list[Spelling]:
    return [spelling for spelling in spellings if not any(map(spelling.has, markers))]
