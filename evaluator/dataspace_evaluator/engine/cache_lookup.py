"""Looking results up in batches, and recording them in groups."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from ..core.digests import Digest
from ..core.errors import DamagedError, DataspaceError, NotFoundError
from ..model.artifacts import Artifact, ArtifactRef, File, files_of
from ..model.execs import CacheEntry
from ..storage.action_cache.protocol import ActionCache
from ..storage.blobs.protocol import BlobStore
from ..storage.sources.protocol import Sources
from .protocols import Claims

COMMIT_INTERVAL = 0.25
"""Seconds. A result waits no longer to be recorded, and not at all if it took longer to make."""


class Cache:
    def __init__(
        self, blobs: BlobStore, action_cache: ActionCache, claims: Claims, sources: Sources
    ) -> None:
        self.claims = claims
        self.due: float | None = None
        """When `commit` is to be called."""
        self._blobs = blobs
        self._action_cache = action_cache
        self._sources = sources
        self._superseded: set[Digest] = set()
        self._uncommitted: dict[Digest, CacheEntry] = {}

    def look_up(self, keys: Collection[Digest]) -> dict[Digest, tuple[Artifact, ...]]:
        """The outputs of each key that has a record. Their blobs may be gone."""
        found = {}
        for key, record in self._action_cache.get(keys).items():
            self._superseded.add(key)
            with suppress(NotFoundError, DamagedError):
                found[key] = self.load(record.outputs)
                self._superseded.remove(key)
        self.hold(found.values())
        return found

    def hold(self, results: Iterable[tuple[Artifact, ...]]) -> None:
        artifacts = (artifact for outputs in results for artifact in outputs)
        self._blobs.hold([file.identity for artifact in artifacts for file in files_of(artifact)])

    def load(self, outputs: Iterable[ArtifactRef]) -> tuple[Artifact, ...]:
        return tuple([self._sources.load(stored) for stored in outputs])

    def lost(self, artifacts: Iterable[Artifact]) -> dict[int, list[File]]:
        """By the id of each artifact that has any, its files that should be stored and are not."""
        distinct = {id(artifact): artifact for artifact in artifacts}
        files = {
            n: [f for f in files_of(artifact) if not f.places] for n, artifact in distinct.items()
        }
        gone = self._blobs.missing([f.identity for each in files.values() for f in each])
        if not gone:
            return {}
        found = {n: [f for f in each if f.identity in gone] for n, each in files.items()}
        return {n: each for n, each in found.items() if each}

    def can_read(self, files: Iterable[File]) -> bool:
        """Read these files, since a server or a bucket may list a blob that it cannot give."""
        try:
            return all(map(self._blobs.is_intact, files))
        except (DataspaceError, OSError):
            return False

    def add(self, record: CacheEntry, seconds: float, *, replace: bool) -> None:
        """Its key is released once it is recorded. `seconds` is what it took to make."""
        self._uncommitted[record.key] = record
        if replace:
            self._superseded.add(record.key)
        self.commit_within(COMMIT_INTERVAL if seconds < COMMIT_INTERVAL else 0)

    def commit_within(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        self.due = min(due, self.due or due)

    def commit(self) -> dict[Digest, tuple[Artifact, ...]]:
        """Returns the outputs that others recorded first. If it fails, it can be tried again."""
        self.due = None
        # Blobs first: a record must never outlive a crash that its blobs did not.
        self._blobs.sync()
        records = list(self._uncommitted.values())
        standing = self._action_cache.put([r for r in records if r.key not in self._superseded])
        rivals = [r.key for r in standing if r.outputs != self._uncommitted[r.key].outputs]
        winners = self.look_up(rivals) if rivals else {}
        self._action_cache.put([r for r in records if r.key in self._superseded], replace=True)
        self._uncommitted.clear()
        for record in records:
            self.claims.release(record.key)
        return winners
