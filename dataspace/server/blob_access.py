"""Tracks which blobs a version holds. A caller can read a blob only through such a version.

A version does not hold the blobs of its imports, which are read through their own names. The blobs
that it has served for a caller's own params are held only for that caller.
"""

import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from cachetools import LRUCache

from dataspace_bundler.bundle.manifest import own_blobs
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore

from ..catalog.protocol import NO_PARAMS, Result, Version
from ..catalog.sql.catalog import SqlCatalog
from ..evaluation.job_results import read_job_result
from ..jobs.model import Job
from ..jobs.queue import SqlJobs
from ..principal import Principal

MAX_CACHED_DIGESTS = 1_000_000
"""The limit is for all versions together."""
LATEST_JOBS = 16


class BlobAccessIndex:
    """A cache of the blobs that each version holds, for everyone and for each caller."""

    def __init__(self) -> None:
        # A version that exceeds the whole limit is still cached, alone.
        self._known: LRUCache[str, set[Digest]] = LRUCache(
            MAX_CACHED_DIGESTS, getsizeof=lambda known: min(len(known), MAX_CACHED_DIGESTS)
        )
        self._lock = threading.Lock()

    def held(
        self,
        principal: Principal,
        store: BlobStore,
        catalog: SqlCatalog,
        jobs: SqlJobs,
        version: Version,
        digests: Collection[Digest],
    ) -> set[Digest]:
        """Return the digests, among those given, that the version holds for this caller.

        A digest that is not in the cache is looked up again, since the version may have served
        more.
        """
        public_key = f"{version} {version.bundle}"
        own_key = f"{public_key} {principal.token}"
        with self._lock:
            public = self._known.get(public_key, set())
            own = self._known.get(own_key, set())
        if unknown := set(digests) - public - own:
            # Nearly always, the caller is reading what a job has just given.
            latest = jobs.answered(str(version), LATEST_JOBS) if public else []
            own = own.union(_served(store, latest))
            if not own.issuperset(unknown):
                public, own = _blobs_of(store, catalog, jobs, version)
                self._cache(public_key, public)
            self._cache(own_key, own)
        return {digest for digest in digests if digest in public or digest in own}

    def _cache(self, key: str, known: set[Digest]) -> None:
        with self._lock:
            self._known.pop(key, None)
            if known:
                self._known[key] = known


def _blobs_of(
    store: BlobStore, catalog: SqlCatalog, jobs: SqlJobs, version: Version
) -> tuple[set[Digest], set[Digest]]:
    """Return the blobs that every reader may read, and the blobs that only this caller may."""
    public: set[Digest] = set()
    with suppress(NotFoundError, DamagedError):
        public.update(own_blobs(store, version.bundle, str(version)))
    results, answered = catalog.results(str(version), version.bundle), jobs.answered(str(version))

    def served(*, is_public: bool) -> Iterator[Digest]:
        return _served(
            store,
            (job for job in answered if job.question.is_public == is_public),
            (result for result in results if (result.params == NO_PARAMS) == is_public),
        )

    return public.union(served(is_public=True)), set(served(is_public=False))


def _served(
    store: BlobStore, jobs: Iterable[Job], results: Iterable[Result] = ()
) -> Iterator[Digest]:
    """Yield the blobs of the jobs' values and of the results, skipping any that cannot be read."""
    artifacts = {stored for result in results for stored in result.artifacts}
    for answer in filter(None, (job.answer for job in jobs)):
        yield answer
        with suppress(NotFoundError, DamagedError):
            artifacts.update(read_job_result(store, answer).artifacts)
    for stored in artifacts:
        with suppress(NotFoundError, DamagedError):
            yield from transfer.blobs_in(store, stored)
