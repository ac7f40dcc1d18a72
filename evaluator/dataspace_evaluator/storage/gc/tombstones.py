"""Tombstones: the digests of purged data, which a store refuses to take in again."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from ...core.digests import Digest, digest_of
from ...core.errors import RefusedError
from ...core.parallel import in_parallel
from ..database import Database

if TYPE_CHECKING:
    from ..object_store import ObjectStore

TRIVIAL = frozenset(
    digest_of(text + ending)
    for text in [b"", *b"0 1 2 3 4 5 6 7 8 9 true false ok OK done null [] {}".split()]
    for ending in (b"", b"\n")
)
"""Files that unrelated work gives all the time, so that no tombstone stops an exec writing one."""

_SHARED_DIRECTORY = "banned/"
_IS_PURGED = "SELECT 1 FROM banned WHERE digest IN ({})"
_PURGED_UNDER = "SELECT digest, prefix FROM prefix_bans WHERE digest IN ({})"
# Asking about each blob would slow down a publish of many, so the list is reused for this long.
_LOCAL_TTL_SECONDS = 0.1
_SHARED_TTL_SECONDS = 10.0


def purged(digest: Digest, what: str = "") -> RefusedError:
    """Return the error for bytes that have a tombstone. `what` names them for the user."""
    cause = f"{what or 'this'} holds data that was purged (sha256:{digest[:12]})"
    return RefusedError(cause, f"if that was a mistake, `dataspace purge --allow sha256:{digest}`")


class Tombstones:
    """The tombstones of a local store. One applies everywhere, or to the names under a prefix."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_id = 0
        self._cached: set[Digest] = set()
        self._expires = 0.0
        self.scope: tuple[str, ...] = ()
        """The names or prefixes for which blobs are being stored, if those are known."""

    def refuse(self, digest: Digest, what: str = "") -> None:
        """Raise RefusedError if the digest is purged everywhere, or in the whole of `scope`."""
        if digest in TRIVIAL:
            return
        if self.scope and all(self.purged_under(name, [digest]) for name in self.scope):
            raise purged(digest, what)
        if time.monotonic() >= self._expires:
            self._refresh()
        # The tombstone may have been lifted since the list was read.
        if digest in self._cached and self._database.select(_IS_PURGED, [digest]):
            raise purged(digest, what)

    def all(self) -> set[Digest]:
        """Return the digests that are purged everywhere."""
        return {digest for (digest,) in self._database.scan("banned", "digest")}

    def add(self, digests: Collection[Digest]) -> None:
        rows = [(digest,) for digest in digests]
        self._database.write("INSERT OR IGNORE INTO banned (digest) VALUES (?)", rows)
        self._expires = 0.0

    def lift(self, digests: Collection[Digest]) -> None:
        self._database.write("DELETE FROM banned WHERE digest = ?", [(d,) for d in digests])

    def has_any_under(self, name: str) -> bool:
        """Return whether anything is purged under a prefix of this name."""
        sql = "SELECT 1 FROM prefix_bans WHERE prefix IN ({}) LIMIT 1"
        return bool(self._database.select(sql, _prefixes_of(name)))

    def purged_under(self, name: str, digests: Collection[Digest]) -> set[Digest]:
        """Return the digests that are purged under a prefix of this name."""
        prefixes = _prefixes_of(name)
        rows = self._database.select(_PURGED_UNDER, digests)
        return {digest for digest, prefix in rows if prefix in prefixes}

    def add_under(self, tombstones: Collection[tuple[Digest, str]]) -> None:
        """Keep each digest out of the names under the prefix that it is paired with."""
        self._database.write("INSERT OR IGNORE INTO prefix_bans VALUES (?, ?)", tombstones)

    def lift_under(self, digests: Collection[Digest], prefixes: Collection[str]) -> set[Digest]:
        """Lift the tombstones at or below these prefixes, and return the digests that had one."""
        rows = self._database.select(_PURGED_UNDER, digests)
        rows = [row for row in rows if not _prefixes_of(row[1]).isdisjoint(prefixes)]
        self._database.write("DELETE FROM prefix_bans WHERE digest = ? AND prefix = ?", rows)
        return {digest for digest, _ in rows}

    def _refresh(self) -> None:
        [[last_id]] = self._database.query("SELECT coalesce(max(id), 0) FROM banned")
        if last_id != self._last_id:
            self._cached = self.all()
            self._last_id = last_id
        self._expires = time.monotonic() + _LOCAL_TTL_SECONDS


class SharedTombstones:
    """The tombstones of a shared store, each an empty object named `banned/DIGEST`."""

    def __init__(self, connect: Callable[[], ObjectStore]) -> None:
        self._objects = connect
        self._cached: set[Digest] = set()
        self._expires = 0.0

    def refuse(self, digest: Digest, what: str = "") -> None:
        """Raise RefusedError if the digest is purged."""
        if digest in self.all():
            raise purged(digest, what)

    def all(self) -> set[Digest]:
        if time.monotonic() >= self._expires:
            entries = self._objects().entries(_SHARED_DIRECTORY)
            self._cached = {Digest(entry.name) for entry in entries}
            self._expires = time.monotonic() + _SHARED_TTL_SECONDS
        return self._cached

    def add(self, digests: Collection[Digest]) -> None:
        in_parallel(lambda digest: self._objects().write(_SHARED_DIRECTORY + digest, b""), digests)
        self._expires = 0.0

    def lift(self, digests: Collection[Digest]) -> None:
        self._objects().delete([_SHARED_DIRECTORY + digest for digest in digests])
        self._expires = 0.0


def _prefixes_of(name: str) -> set[str]:
    segments = name.split("/")
    return {"/".join(segments[:length]) for length in range(len(segments) + 1)}
