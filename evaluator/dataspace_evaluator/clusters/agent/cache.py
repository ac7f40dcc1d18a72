"""A worker's disposable blob store: a cache of what its execs have used and made."""

import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ...core.digests import Digest
from ...storage.database import Database
from ...storage.sources.stat_cache import StatCache
from ...storage.wiring import open_storage

SPARE = 0.1
"""Of the disk, kept free beyond what execs have asked for."""


class WorkerCache:
    def __init__(self, home: str, url: str) -> None:
        self.database = Database(home)
        self.store = open_storage(self.database, url, shares_action_cache=False).blobs
        self.stat_cache = StatCache(self.database)
        self._lock = threading.Lock()
        self._in_use: Counter[Digest] = Counter()
        self._by_age: dict[Digest, None] = {}

    def room(self) -> int:
        """In bytes, if the cache were emptied."""
        return sum(size for _, size in self.store.local.scan()) + self._free()[0]

    @contextmanager
    def using(self, digests: Collection[Digest], disk: int) -> Iterator[None]:
        """Keep these, and drop the oldest of the rest until `disk` bytes are free."""
        with self._lock:
            self._in_use.update(digests)
        try:
            self._make_room(disk)
            yield
        finally:
            self.note(digests)
            with self._lock:
                self._in_use -= Counter(digests)

    def note(self, digests: Collection[Digest]) -> None:
        with self._lock:
            for digest in digests:
                self._by_age[digest] = self._by_age.pop(digest, None)

    def close(self) -> None:
        self.store.close()
        self.database.close()

    def _make_room(self, disk: int) -> None:
        free, whole = self._free()
        if (lacking := disk + SPARE * whole - free) <= 0:
            return
        with self._lock:
            unused = [digest for digest in self._by_age if digest not in self._in_use]
            sizes, doomed = self.store.local.sizes(unused), []
            for digest in unused:
                if lacking > 0:
                    doomed.append(digest)
                    lacking -= sizes.get(digest, 0)
                    del self._by_age[digest]
            if doomed:
                self.store.sync()
                self.store.delete(doomed)

    def _free(self) -> tuple[int, int]:
        disk = os.statvfs(self.database.home)
        return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
