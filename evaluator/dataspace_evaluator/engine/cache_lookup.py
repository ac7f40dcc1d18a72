"""Looks up the outputs of execs in the action cache, and records new ones, both in batches."""

import logging
import time
from collections.abc import Collection, Iterable
from itertools import chain

from ..core.digests import Digest
from ..core.errors import DamagedError, DataspaceError, NotFoundError
from ..model.artifacts import Artifact, ArtifactRef, File, files_of
from ..model.execs import CacheEntry
from ..storage.action_cache.protocol import ActionCache
from ..storage.blobs.protocol import BlobStore
from ..storage.sources.protocol import Sources
from .tasks import Outputs, Task

log = logging.getLogger(__name__)

COMMIT_INTERVAL_SECONDS = 0.25
"""An entry waits no longer than this to be recorded, and not at all if it took longer to make."""


class Cache:
    """One run's view of the action cache, and of the blobs that its entries name."""

    def __init__(self, blobs: BlobStore, action_cache: ActionCache, sources: Sources) -> None:
        self.commit_due: float | None = None
        """The monotonic time by which `commit` is to be called."""
        self._blobs = blobs
        self._action_cache = action_cache
        self._sources = sources
        self._superseded: set[Digest] = set()
        """The keys whose entries are unusable or out of date, and so are to be replaced."""
        self._uncommitted: dict[Digest, CacheEntry] = {}

    def known_outputs(self, tasks: list[Task]) -> dict[Task, Outputs]:
        """Return the outputs that a version or the cache has, for each task that has any."""
        known = {}
        for task in tasks:
            if task.execution and task.execution.is_trusted:
                try:
                    known[task] = self.load(task.execution.outputs)
                except (NotFoundError, DamagedError):
                    log.debug("a version's outputs of %s are unusable", task, exc_info=True)
        self._lease(known.values())
        others = [task for task in tasks if task not in known and not task.node.spec.effect]
        hits = self.look_up([task.key for task in others])
        for task in others:
            if task.key in hits and task.accepts(hits[task.key]):
                known[task] = hits[task.key]
        return known

    def look_up(self, keys: Collection[Digest]) -> dict[Digest, Outputs]:
        """Return the outputs of each key that has a usable entry. Their blobs may be gone."""
        found = {}
        for key, entry in self._action_cache.get(keys).items():
            try:
                found[key] = self.load(entry.outputs)
            except (NotFoundError, DamagedError):
                log.debug("the cache entry for %s is unusable", key, exc_info=True)
                self._superseded.add(key)
        self._superseded.difference_update(found)
        self._lease(found.values())
        return found

    def load(self, outputs: Iterable[ArtifactRef]) -> Outputs:
        return tuple(map(self._sources.load, outputs))

    def lost(self, artifacts: Iterable[Artifact]) -> dict[int, list[File]]:
        """Return the files that should be in the store and are not, by the id of their artifact."""
        distinct = {id(artifact): artifact for artifact in artifacts}
        digests = [
            file.identity
            for artifact in distinct.values()
            for file in files_of(artifact)
            if not file.places
        ]
        if not (gone := self._blobs.missing(digests)):
            return {}
        lost: dict[int, list[File]] = {}
        for artifact_id, artifact in distinct.items():
            for file in files_of(artifact):
                if not file.places and file.identity in gone:
                    lost.setdefault(artifact_id, []).append(file)
        return lost

    def can_read_again(self, blob: str, artifacts: Iterable[Artifact]) -> bool:
        """Return whether a blob that could not be read is one of these artifacts', and is back.

        The blob is read, since a server or a bucket may list one that it cannot give.
        """
        stored = (file for artifact in artifacts for file in files_of(artifact) if not file.places)
        files = [file for file in stored if file.identity == blob]
        try:
            return bool(files) and all(map(self._blobs.is_intact, files))
        except (DataspaceError, OSError):
            log.debug("blob %s still cannot be read", blob, exc_info=True)
            return False

    def add(self, entry: CacheEntry, seconds: float, *, replace: bool) -> None:
        """Add an entry to the next commit. `seconds` is how long its exec took."""
        self._uncommitted[entry.key] = entry
        if replace:
            self._superseded.add(entry.key)
        self.commit_within(COMMIT_INTERVAL_SECONDS if seconds < COMMIT_INTERVAL_SECONDS else 0)

    def commit_within(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        self.commit_due = min(due, self.commit_due or due)

    def commit(self) -> dict[Digest, Outputs]:
        """Record the added entries, and return the other outputs that others recorded first.

        If this fails, it can be called again.
        """
        self.commit_due = None
        # Blobs first: an entry must never outlive a crash that its blobs did not.
        self._blobs.sync()
        entries = list(self._uncommitted.values())
        standing = self._action_cache.put([e for e in entries if e.key not in self._superseded])
        rivals = [e.key for e in standing if e.outputs != self._uncommitted[e.key].outputs]
        winners = self.look_up(rivals) if rivals else {}
        self._action_cache.put([e for e in entries if e.key in self._superseded], replace=True)
        self._uncommitted.clear()
        return winners

    def _lease(self, results: Iterable[Outputs]) -> None:
        """Keep `gc` from removing the blobs of these outputs while the run lasts."""
        artifacts = chain.from_iterable(results)
        self._blobs.hold([file.identity for artifact in artifacts for file in files_of(artifact)])
