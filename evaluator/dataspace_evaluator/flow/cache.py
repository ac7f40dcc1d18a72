"""Looking results up in batches, and recording them in groups."""

import time
from collections.abc import Collection
from contextlib import suppress

from ..digests import Digest
from ..errors import DamagedError, NotFoundError
from ..protocols import Assoc, Repository, Sources
from ..tasks import Record
from ..tokens import Token, files_of

COMMIT_INTERVAL = 0.25
"""Seconds. The most finished work that a crash can lose."""


class Cache:
    def __init__(self, repository: Repository, assoc: Assoc, sources: Sources) -> None:
        self._repository = repository
        self._assoc = assoc
        self._sources = sources
        self._stale: set[Digest] = set()
        self._uncommitted: list[Record] = []
        self._due = 0.0

    def look_up(self, keys: Collection[Digest]) -> dict[Digest, tuple[Token, ...]]:
        """The outputs of each key that has a record and still has all its blobs."""
        records = self._assoc.get(keys)
        found = {}
        for key, record in records.items():
            with suppress(NotFoundError, DamagedError):
                found[key] = self.outputs(record)
        blobs = {
            k: [f.identity for t in tokens for f in files_of(t)] for k, tokens in found.items()
        }
        gone = self._repository.missing([digest for each in blobs.values() for digest in each])
        hits = {key: tokens for key, tokens in found.items() if gone.isdisjoint(blobs[key])}
        self._stale |= records.keys() - hits.keys()
        return hits

    def outputs(self, record: Record) -> tuple[Token, ...]:
        return tuple([self._sources.load(stored) for stored in record.outputs])

    def add(self, record: Record) -> None:
        if not self._uncommitted:
            self._due = time.monotonic() + COMMIT_INTERVAL
        self._uncommitted.append(record)

    def commit_if_due(self) -> float | None:
        """Returns how long the caller may wait before it asks again."""
        if self._uncommitted and (left := self._due - time.monotonic()) > 0:
            return left
        self.commit()
        return None

    def commit(self) -> None:
        records, self._uncommitted = self._uncommitted, []
        if records:
            # Blobs first: a record must never outlive a crash that its blobs did not.
            self._repository.sync()
            self._assoc.put([r for r in records if r.key not in self._stale])
            self._assoc.put([r for r in records if r.key in self._stale], replace=True)
