"""How a process keeps a shared store's blobs from being collected by any other machine.

It writes their digests under `leases/ITS-ID/`, and then looks under `collecting/`. A collector
writes there what it is about to delete, and then reads the leases. Every finished write is visible,
so at least one of the two sees the other: the collector spares the blob, or the process waits.

A lease is live until it says that it is done, or has been silent for hours. After that it still
says what was used, and when.
"""

import logging
import os
import threading
import time
import weakref
from collections.abc import Collection
from itertools import count
from math import inf

from ...core.activity import advance
from ...core.digests import Digest, pack_digests, unpack_digests
from ...core.errors import DataspaceError, DeniedError
from ..object_store import ObjectStore

log = logging.getLogger(__name__)

LEASES = "leases/"
COLLECTING = "collecting/"
DONE = "done"
ALIVE = "alive"
LEASE_TIMEOUT_SECONDS = 3 * 3600.0
"""A process that has been silent for this long counts as dead."""
NOTICE_TIMEOUT_SECONDS = 1800.0
"""A collector's notice is ignored after this long. S3 refuses a clock that is off by half of it."""

_FLUSH_INTERVAL_SECONDS = 5.0
_POLL_INTERVAL_SECONDS = 0.2


class SharedLease:
    """The blobs that one process is using. It ends on `close`, or when nothing refers to it."""

    def __init__(self, objects: ObjectStore) -> None:
        self.id = os.urandom(12).hex()
        self._objects = objects
        self._writer = _LeaseWriter(objects, f"{LEASES}{self.id}/")
        self._flushing = threading.Lock()
        self._last_flush = -_FLUSH_INTERVAL_SECONDS
        self.close = weakref.finalize(self, self._writer.close, os.getpid())

    def begin(self) -> None:
        """Make the lease live. While it is, nothing that anyone uploads is collected at once."""
        self._writer.begin()

    def hold(self, digests: Collection[Digest]) -> None:
        """Add the digests to the lease, with effect from the next flush."""
        self._writer.add(digests)

    def flush(self) -> None:
        """Write what is held. Once this returns, any held blob that is in the store stays there."""
        with self._flushing:
            self._last_flush = time.monotonic()
            if written := self._writer.write_pending():
                while self._is_being_collected(written):
                    log.debug("waiting for a garbage collection of the shared store")
                    advance(0)
                    time.sleep(_POLL_INTERVAL_SECONDS)

    def flush_if_due(self) -> None:
        if time.monotonic() - self._last_flush >= _FLUSH_INTERVAL_SECONDS:
            self.flush()

    def has_lapsed(self) -> bool:
        """Return whether the lease may have expired since the last call, as when a laptop sleeps.

        If so, everything that it held is written again by the next flush.
        """
        return self._writer.has_lapsed()

    def _is_being_collected(self, digests: set[Digest]) -> bool:
        for notice in self._objects.entries(COLLECTING):
            if notice.modified > time.time() - NOTICE_TIMEOUT_SECONDS:
                to_delete = unpack_digests(self._objects.read(COLLECTING + notice.name) or b"")
                if not digests.isdisjoint(to_delete):
                    return True
        return False


class _LeaseWriter:
    """The lease's state, kept apart so that it can be closed once nothing refers to the lease."""

    def __init__(self, objects: ObjectStore, directory: str) -> None:
        self._objects = objects
        self._directory = directory
        self._lock = threading.Lock()
        self._written: set[Digest] = set()
        self._pending: set[Digest] = set()
        self._part_numbers = count()
        self._has_begun = False
        self._is_read_only = False
        self._closed = threading.Event()
        self._last_write = inf
        """The time of the last write before any lapse, or infinity if there has been none."""

    def begin(self) -> None:
        if not self._has_begun:
            self._write_part(set())

    def add(self, digests: Collection[Digest]) -> None:
        with self._lock:
            self._pending |= set(digests) - self._written

    def write_pending(self) -> set[Digest]:
        """Write the digests that have been added since the last write, and return them."""
        with self._lock:
            fresh = set(self._pending)
        if fresh:
            self._write_part(fresh)
        with self._lock:
            self._written |= fresh
            self._pending -= fresh
        return fresh

    def has_lapsed(self) -> bool:
        with self._lock:
            if time.time() <= self._last_write + LEASE_TIMEOUT_SECONDS / 2:
                return False
            self._pending |= self._written
            self._written = set()
            self._last_write = inf
        log.info("the lease on the shared store may have expired, so it is taken again")
        return True

    def close(self, owner_pid: int) -> None:
        self._closed.set()
        if os.getpid() == owner_pid and (self._has_begun or self._pending):
            try:
                self._objects.write(self._directory + DONE, pack_digests(self._pending))
            except DataspaceError:
                log.debug("cannot end the lease, so it is left to expire", exc_info=True)

    def _write_part(self, digests: set[Digest]) -> None:
        if self._is_read_only:
            return
        try:
            self._write(str(next(self._part_numbers)), pack_digests(digests))
        except DeniedError:
            log.debug("this user may only read the shared store, so has no lease", exc_info=True)
            self._is_read_only = True
            return
        if not self._has_begun:
            self._has_begun = True
            threading.Thread(target=self._send_heartbeats, name="lease", daemon=True).start()

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(LEASE_TIMEOUT_SECONDS / 6):
            try:
                self._write(ALIVE, b"")
            except DataspaceError:
                log.debug("cannot renew the lease", exc_info=True)

    def _write(self, name: str, data: bytes) -> None:
        self._objects.write(self._directory + name, data)
        now = time.time()
        if now <= self._last_write + LEASE_TIMEOUT_SECONDS / 2:
            self._last_write = now
