"""How a process keeps a shared store's blobs from being collected by any other machine.

It writes their digests under `leases/ITS-ID/`, and then looks under `collecting/`. A collector
writes there what it is about to delete, and then reads the leases. S3 shows every finished write,
so at least one of the two sees the other: the collector spares the blob, or the process waits.

A lease is live until it says that it is done, or has been silent for hours. After that it still
says what was used, and when.
"""

import os
import threading
import time
import weakref
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from math import inf

from ...core.activity import advance
from ...core.digests import Digest, pack_digests, unpack_digests
from ...core.errors import DataspaceError, DeniedError
from ..s3.bucket import Bucket

LEASES, COLLECTING, DONE, ALIVE = "leases/", "collecting/", "done", "alive"
SILENCE = 3 * 3600.0
"""Seconds, after which a process counts as dead."""
NOTICE_LIFETIME = 1800.0
"""Likewise for a collector. S3 refuses a machine whose clock is off by half as much."""

_FLUSH_INTERVAL = 5.0


class Lease:
    def __init__(self, bucket: Bucket) -> None:
        self.id = os.urandom(12).hex()
        self._bucket = bucket
        self._writer = _Writer(bucket, f"{LEASES}{self.id}/")
        self._flushing = threading.Lock()
        self._flushed = -_FLUSH_INTERVAL
        self.close = weakref.finalize(self, self._writer.close, os.getpid())

    def hold(self, digests: Collection[Digest]) -> None:
        """It counts from the next flush."""
        self._writer.add(digests)

    def flush(self) -> None:
        """Once this returns, whatever is held and is in the bucket stays there."""
        with self._flushing:
            self._flushed = time.monotonic()
            if written := self._writer.write():
                while self._is_being_collected(written):
                    advance(0)
                    time.sleep(0.2)

    def has_lapsed(self) -> bool:
        """Since this was last asked, as when a laptop sleeps. What it held must be held again."""
        return self._writer.has_lapsed()

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed >= _FLUSH_INTERVAL:
            self.flush()

    def begin(self) -> None:
        """From now on, nothing that is newly uploaded, by anyone, is collected at once."""
        self._writer.begin()

    def _is_being_collected(self, digests: set[Digest]) -> bool:
        for notice in self._bucket.entries(COLLECTING):
            if notice.modified > time.time() - NOTICE_LIFETIME:
                doomed = unpack_digests(self._bucket.read(COLLECTING + notice.name) or b"")
                if not digests.isdisjoint(doomed):
                    return True
        return False


class _Writer:
    """Apart from the lease, so that it can finish once nothing refers to that."""

    def __init__(self, bucket: Bucket, directory: str) -> None:
        self._bucket, self._directory = bucket, directory
        self._lock = threading.Lock()
        self._written: set[Digest] = set()
        self._waiting: set[Digest] = set()
        self._numbers = count()
        self._has_begun = self._is_read_only = False
        self._closed = threading.Event()
        self._heard = inf
        """When it last wrote, unless it has lapsed since."""

    def add(self, digests: Collection[Digest]) -> None:
        with self._lock:
            self._waiting |= set(digests) - self._written

    def write(self) -> set[Digest]:
        with self._lock:
            fresh = set(self._waiting)
        if fresh:
            self._put(fresh)
        with self._lock:
            self._written |= fresh
            self._waiting -= fresh
        return fresh

    def has_lapsed(self) -> bool:
        with self._lock:
            if is_lapsed := time.time() > self._heard + SILENCE / 2:
                self._waiting, self._written = self._waiting | self._written, set()
                self._heard = inf
        return is_lapsed

    def begin(self) -> None:
        if not self._has_begun:
            self._put(set())

    def close(self, owner: int) -> None:
        self._closed.set()
        if os.getpid() == owner and (self._has_begun or self._waiting):
            with suppress(DataspaceError):
                self._bucket.write(self._directory + DONE, pack_digests(self._waiting))

    def _put(self, digests: set[Digest]) -> None:
        try:
            if not self._is_read_only:
                self._say(str(next(self._numbers)), pack_digests(digests))
        except DeniedError:
            self._is_read_only = True  # A mere reader can go on without one.
        if not (self._has_begun or self._is_read_only):
            self._has_begun = True
            threading.Thread(target=self._stay_alive, name="lease", daemon=True).start()

    def _stay_alive(self) -> None:
        while not self._closed.wait(SILENCE / 6):
            with suppress(DataspaceError):
                self._say(ALIVE, b"")

    def _say(self, name: str, data: bytes) -> None:
        self._bucket.write(self._directory + name, data)
        if (now := time.time()) <= self._heard + SILENCE / 2:
            self._heard = now
