"""What purging needs the store to remember: bytes that must stay out, and copies that have left."""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from ...core.digests import Digest, digest_of, pack_digests, unpack_digests
from ...core.errors import RefusedError, UnavailableError
from ..database import Database

TRIVIAL = frozenset(
    digest_of(text + ending)
    for text in [b"", *b"0 1 2 3 4 5 6 7 8 9 true false ok OK done null [] {}".split()]
    for ending in (b"", b"\n")
)
"""Unrelated work gives these files all the time, so no ban stops an exec from writing one."""

_IS_BANNED = "SELECT 1 FROM banned WHERE digest IN ({})"
_PREFIX_BANS = "SELECT digest, prefix FROM prefix_bans WHERE digest IN ({})"
_FRESH_FOR = 0.1
"""Seconds. Asking the database about each blob would slow down a publish of many."""


def purged(digest: Digest, what: str = "") -> RefusedError:
    cause = f"{what or 'this'} holds data that was purged (sha256:{digest[:12]})"
    return RefusedError(cause, f"if that was a mistake, `dataspace purge --allow sha256:{digest}`")


class Bans:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._count = 0
        self._banned: set[Digest] = set()
        self._expires = 0.0
        self.scope: tuple[str, ...] = ()
        """The names or prefixes for which blobs are being stored, if those are known."""

    def refuse(self, digest: Digest, what: str = "") -> None:
        if digest in TRIVIAL:
            return
        if self.scope and all(self.banned_under(name, [digest]) for name in self.scope):
            raise purged(digest, what)
        if time.monotonic() >= self._expires:
            self._banned = self.all() if self._may_have_changed() else self._banned
            self._expires = time.monotonic() + _FRESH_FOR
        # A ban may have been lifted since.
        if digest in self._banned and self._database.select(_IS_BANNED, [digest]):
            raise purged(digest, what)

    def all(self) -> set[Digest]:
        return {digest for (digest,) in self._database.scan("banned", "digest")}

    def add(self, digests: Collection[Digest]) -> None:
        self._database.write(
            "INSERT OR IGNORE INTO banned (digest) VALUES (?)", [(d,) for d in digests]
        )
        self._expires = 0.0

    def lift(self, digests: Collection[Digest]) -> None:
        self._database.write("DELETE FROM banned WHERE digest = ?", [(d,) for d in digests])

    def has_any_under(self, name: str) -> bool:
        sql = "SELECT 1 FROM prefix_bans WHERE prefix IN ({}) LIMIT 1"
        return bool(self._database.select(sql, _prefixes_of(name)))

    def banned_under(self, name: str, digests: Collection[Digest]) -> set[Digest]:
        """Return those that are banned under a prefix of this name."""
        prefixes = _prefixes_of(name)
        return {
            d for d, prefix in self._database.select(_PREFIX_BANS, digests) if prefix in prefixes
        }

    def add_under(self, bans: Collection[tuple[Digest, str]]) -> None:
        """Ban each digest from the names under the prefix that it is paired with."""
        self._database.write("INSERT OR IGNORE INTO prefix_bans VALUES (?, ?)", bans)

    def lift_under(self, digests: Collection[Digest], prefixes: Collection[str]) -> set[Digest]:
        """Lift their bans at or below these prefixes, and return the digests that had one."""
        rows = self._database.select(_PREFIX_BANS, digests)
        rows = [row for row in rows if not _prefixes_of(row[1]).isdisjoint(prefixes)]
        self._database.write("DELETE FROM prefix_bans WHERE digest = ? AND prefix = ?", rows)
        return {digest for digest, _ in rows}

    def _may_have_changed(self) -> bool:
        [[count]] = self._database.query("SELECT coalesce(max(id), 0) FROM banned")
        has_changed, self._count = count != self._count, count
        return bool(has_changed)


def _prefixes_of(name: str) -> set[str]:
    segments = name.split("/")
    return {"/".join(segments[:length]) for length in range(len(segments) + 1)}


def note_copy(database: Database, path: bytes, digests: Iterable[Digest]) -> None:
    """These bytes are at a user's path. Not worth failing for."""
    with suppress(UnavailableError, OSError), database.transaction(durable=False) as connection:
        row = os.path.abspath(path), pack_digests(digests)
        connection.execute("REPLACE INTO copies VALUES (?, ?)", row)


def forget_copies(database: Database, digests: set[Digest]) -> None:
    """Forget the paths that hold nothing but these, since a path can be made from the data."""
    purged = digests | TRIVIAL
    rows = database.scan("copies", "path, digests")
    gone = [(path,) for path, packed in rows if purged.issuperset(unpack_digests(packed))]
    database.write("DELETE FROM copies WHERE path = ?", gone)


def copies_of(database: Database, digests: set[Digest]) -> list[bytes]:
    rows = database.scan("copies", "path, digests")
    return [path for path, packed in rows if not digests.isdisjoint(unpack_digests(packed))]
