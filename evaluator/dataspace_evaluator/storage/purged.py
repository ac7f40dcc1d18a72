"""What purging needs the store to remember: bytes that must stay out, and copies that have left."""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from ..digests import Digest, pack_digests, unpack_digests
from ..errors import RefusedError, UnavailableError
from .database import Database

_IS_BANNED = "SELECT 1 FROM banned WHERE digest IN ({})"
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

    def refuse(self, digest: Digest, what: str = "") -> None:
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

    def _may_have_changed(self) -> bool:
        [[count]] = self._database.query("SELECT coalesce(max(id), 0) FROM banned")
        has_changed, self._count = count != self._count, count
        return bool(has_changed)


def note_copy(database: Database, path: bytes, digests: Iterable[Digest]) -> None:
    """These bytes are at a user's path. Not worth failing for."""
    with suppress(UnavailableError, OSError), database.transaction(durable=False) as connection:
        row = os.path.abspath(path), pack_digests(digests)
        connection.execute("REPLACE INTO copies VALUES (?, ?)", row)


def copies_of(database: Database, digests: set[Digest]) -> list[bytes]:
    rows = database.scan("copies", "path, digests")
    return [path for path, packed in rows if not digests.isdisjoint(unpack_digests(packed))]
