"""A worker's disposable store, which caches the blobs that its execs have used and made."""

import logging
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ...core.digests import Digest
from ...storage.database import Database
from ...storage.sources.stat_cache import StatCache
from ...storage.wiring import open_storage

log = logging.getLogger(__name__)

SPARE_DISK_FRACTION = 0.1
"""The part of the disk that is kept free, beyond what execs have asked for."""


class WorkerCache:
    """A local store in front of the shared one. It evicts the least recently used blobs."""

    def __init__(self, home: str, url: str) -> None:
        self.database = Database(home)
        self.store = open_storage(self.database, url, shares_action_cache=False).blobs
        self.stat_cache = StatCache(self.database)
        self._lock = threading.Lock()
        self._in_use: Counter[Digest] = Counter()
        self._oldest_first: dict[Digest, None] = {}

    def available_bytes(self) -> int:
        """Return the disk space that would be free if the cache were emptied."""
        cached = sum(size for _, size in self.store.local.scan())  # This creates the directory.
        free, _ = self._free_and_total_bytes()
        return cached + free

    @contextmanager
    def using(self, digests: Collection[Digest], disk: int) -> Iterator[None]:
        """Protect these blobs from eviction, and evict others until `disk` bytes are free."""
        with self._lock:
            self._in_use.update(digests)
        try:
            self._evict(disk)
            yield
        finally:
            self.touch(digests)
            with self._lock:
                self._in_use -= Counter(digests)

    def touch(self, digests: Collection[Digest]) -> None:
        """Mark these blobs as the most recently used."""
        with self._lock:
            for digest in digests:
                self._oldest_first.pop(digest, None)
                self._oldest_first[digest] = None

    def close(self) -> None:
        self.store.close()
        self.database.close()

    def _evict(self, needed_bytes: int) -> None:
        free, total = self._free_and_total_bytes()
        shortfall = needed_bytes + SPARE_DISK_FRACTION * total - free
        if shortfall <= 0:
            return
        with self._lock:
            unused = [digest for digest in self._oldest_first if digest not in self._in_use]
            sizes = self.store.local.sizes(unused)
            evicted = []
            for digest in unused:
                if shortfall <= 0:
                    break
                evicted.append(digest)
                shortfall -= sizes.get(digest, 0)
                del self._oldest_first[digest]
            if evicted:
                log.debug("evicting %d blobs from the worker's cache", len(evicted))
                self.store.sync()
                self.store.delete(evicted)

    def _free_and_total_bytes(self) -> tuple[int, int]:
        disk = os.statvfs(self.database.home)
        return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
