"""Lists and searches names a page at a time, however many there are."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, bindparam, column, func, select, table

from ..protocol import Version
from .rows import VERSIONS, Rows, under, under_any
from .tables import names, versions

MAX_WORDS = 16
_RECENT_COUNT = 12

_NEWEST = VERSIONS.join(names)
_TRIGRAMS = table("names_text", column("rowid"), column("words"))


def newest(rows: Rows, prefix: str, after: str, limit: int | None) -> list[Version]:
    conditions = under(names.c.name, prefix), names.c.name > after, rows.visible(names.c.name)
    return rows.versions(_NEWEST.where(*conditions).order_by(names.c.name).limit(limit))


def search(rows: Rows, text: str, offset: int, limit: int | None) -> list[Version]:
    """Return the names that have every word. Matches in the name rank first, then in the
    summary.
    """
    if not (words := list(dict.fromkeys(text.casefold().split()))[:MAX_WORDS]):
        return []
    # SQLite's trigram index cannot find a word of fewer than three characters.
    is_indexed = tuple(len(word) >= 3 and rows.is_sqlite for word in words)
    phrases = ('"{}"'.format(word.replace('"', '""')) for word in compress(words, is_indexed))
    patterns = {f"word{n}": re.sub("[/%_]", r"/\g<0>", word) for n, word in enumerate(words)}
    query = _search_statement(is_indexed, rows.principal.prefixes, offset, limit)
    return rows.versions(query, phrases=" ".join(phrases), **patterns)


@lru_cache(256)
def _search_statement(
    is_indexed: tuple[bool, ...], prefixes: tuple[str, ...], offset: int, limit: int | None
) -> Select[Any]:
    """Return the statement for a kind of search. Building it takes longer than running it."""

    def has(text: ColumnElement[str], numbers: Iterable[int]) -> ColumnElement[bool]:
        return and_(True, *(text.contains(bindparam(f"word{n}"), escape="/") for n in numbers))

    every = range(len(is_indexed))
    query = _NEWEST.where(has(names.c.words, (n for n in every if not is_indexed[n])))
    if any(is_indexed):
        matching = select(_TRIGRAMS.c.rowid).where(_TRIGRAMS.c.words.match(bindparam("phrases")))
        query = query.where(names.c.newest.in_(matching))
    ranks = (has(text, every).desc() for text in (names.c.name, func.lower(versions.c.summary)))
    query = query.where(under_any(names.c.name, prefixes)).order_by(*ranks, names.c.name)
    return query.offset(offset).limit(limit)


def namespaces(rows: Rows) -> dict[str, int]:
    """Count the names under each first segment. A name of one segment counts under ""."""
    query = select(names.c.space, func.count()).where(rows.visible(names.c.name))
    return dict(rows.execute(query.group_by(names.c.space)).all())


def recent(rows: Rows) -> list[Version]:
    query = _NEWEST.where(rows.visible(names.c.name)).order_by(names.c.newest.desc())
    return rows.versions(query.limit(_RECENT_COUNT))
