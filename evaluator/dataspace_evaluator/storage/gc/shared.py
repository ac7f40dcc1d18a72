"""Collecting a shared store's garbage while other machines use it.

`shared_leases` describes the protocol, and has the users' half of it.
"""

import logging
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from math import inf
from typing import Protocol

from ...core.batching import batched
from ...core.digests import Digest, pack_digests, unpack_digests
from ...core.errors import UnavailableError
from ...core.parallel import in_parallel
from ..blobs.shared import BLOBS, CHECKSUMS, QUARANTINED, SharedBlobStore
from ..object_store import ObjectInfo
from .roots import ROOTS, lease_of_root, root_names
from .shared_leases import COLLECTING, DONE, LEASE_TIMEOUT_SECONDS, LEASES, NOTICE_TIMEOUT_SECONDS

log = logging.getLogger(__name__)

UPLOAD_GRACE_SECONDS = 86400.0
"""How long a new blob may wait for the live run that it belongs to to hold it."""

_BLOBS_PER_NOTICE = 1000
_OWN_NAMES = {
    BLOBS: rf"[0-9a-f]{{64}}(|\{CHECKSUMS}|\{QUARANTINED})\Z",
    LEASES: r"[0-9a-f]{24}/\w+\Z",
}
"""A bucket may hold other things in the same directories, and those must not be deleted."""


class CatalogRoots(Protocol):
    """The roots of the collector's own catalog."""

    def own(self, names: Collection[str]) -> list[str]:
        """Return the names of those roots that the catalog may replace."""

    def add(self, digests: Collection[Digest]) -> None:
        """Write a new root that lists these blobs."""

    def forget(self, names: Collection[str]) -> None:
        """Note that these roots have been deleted."""


class SharedCollection:
    """One collection of a shared store: a call of `mark`, and then one of `sweep`."""

    def __init__(self, shared: SharedBlobStore, keep_seconds: float) -> None:
        """Whatever has been used or uploaded in the last `keep_seconds` stays."""
        self._shared = shared
        self._objects = shared.objects
        self._keep_since = time.time() - keep_seconds if keep_seconds else inf
        self._roots: CatalogRoots | None = None
        self._reachable: set[Digest] = set()
        self._wanted: set[Digest] = set()
        self._already_read: set[str] = set()
        self._expired: list[str] = []
        """The names of the leases and roots that no longer count."""
        self._live_leases: set[str] = set()
        self._sidecars: list[str] = []
        """Checksums and damaged copies, which are deleted when their blob is not wanted."""

    def mark(
        self,
        roots: CatalogRoots | None,
        reachable: Callable[[], Iterable[Digest]],
        unrooted: Iterable[Digest],
    ) -> Iterator[tuple[Digest, int, bool]]:
        """Yield each blob's digest and size, and whether it is garbage.

        `reachable` gives all that the catalog needs, which becomes its new root. `unrooted` is kept
        by this collection alone.
        """
        # A run that starts after this moment is not among the leases, and its uploads are new.
        now = self._clock()
        self._roots = roots
        # Roots are listed before leases, since whoever wrote a root had taken a lease by then.
        own = roots.own(root_names(self._shared)) if roots else []
        self._keep_since = min(self._sort_leases(), now)
        # A live process may be about to tell the catalog of what it has just rooted.
        self._expired += [name for name in own if lease_of_root(name) not in self._live_leases]
        self._already_read.update(self._expired)
        self._reachable = set(reachable())
        self._wanted.update(self._reachable, unrooted)
        self._read_new_leases_and_roots()
        for name, size, modified in self._entries(BLOBS):
            digest, _, suffix = name.partition(".")
            is_garbage = digest not in self._wanted and modified < self._keep_since
            if not suffix:
                yield Digest(digest), size, is_garbage
            elif is_garbage:
                self._sidecars.append(name)

    def sweep(self, garbage: list[Digest]) -> set[Digest]:
        """Delete the garbage that has not come into use since `mark`, and return its digests."""
        if self._roots:
            self._roots.add(self._reachable)
        self._objects.delete(self._expired)
        if self._roots:
            self._roots.forget([name for name in self._expired if name.startswith(ROOTS)])
        removed: set[Digest] = set()
        notice = COLLECTING + os.urandom(8).hex()
        try:
            for batch in batched(garbage, _BLOBS_PER_NOTICE):
                deadline = time.monotonic() + NOTICE_TIMEOUT_SECONDS / 6
                self._objects.write(notice, pack_digests(batch))
                self._read_new_leases_and_roots()
                if time.monotonic() > deadline:
                    raise UnavailableError("the store is too slow to collect safely", "try again")
                to_delete = set(batch) - self._wanted
                self._objects.delete([BLOBS + digest for digest in to_delete])
                removed |= to_delete
        finally:
            self._objects.delete([notice])
        unwanted = (name for name in self._sidecars if name.partition(".")[0] not in self._wanted)
        self._objects.delete([BLOBS + name for name in unwanted])
        log.info("deleted %d blobs from %s", len(removed), self._shared.url)
        return removed

    def _entries(self, directory: str) -> Iterator[ObjectInfo]:
        entries = self._objects.entries(directory)
        return (entry for entry in entries if re.match(_OWN_NAMES[directory], entry.name))

    def _sort_leases(self) -> float:
        """Note which leases are live or expired, and return the time since which uploads stay."""
        leases: dict[str, list[ObjectInfo]] = defaultdict(list)
        for entry in self._entries(LEASES):
            leases[entry.name.partition("/")[0]].append(entry)
        now = time.time()
        keep_since = self._keep_since
        for id, parts in leases.items():
            times = [part.modified for part in parts]
            is_done = any(part.name == f"{id}/{DONE}" for part in parts)
            if max(times) > now - LEASE_TIMEOUT_SECONDS and not is_done:
                self._live_leases.add(id)
                keep_since = min(keep_since, max(min(times), now - UPLOAD_GRACE_SECONDS))
            elif max(times) < self._keep_since:
                self._expired += [LEASES + part.name for part in parts]
        return keep_since

    def _clock(self) -> float:
        """Return the service's own time just after this call. S3's times are in whole seconds."""
        name = os.urandom(8).hex()
        time.sleep(1)
        self._objects.write(COLLECTING + name, b"")
        [now] = [e.modified for e in self._objects.entries(COLLECTING) if e.name == name]
        self._objects.delete([COLLECTING + name])
        return now

    def _read_new_leases_and_roots(self) -> None:
        # Another collector may be replacing its roots, so this looks until no root is new.
        while True:
            names = [LEASES + entry.name for entry in self._entries(LEASES)]
            names += root_names(self._shared)
            fresh = [name for name in names if name not in self._already_read]
            self._already_read.update(fresh)
            for data in in_parallel(self._objects.read, fresh):
                self._wanted.update(unpack_digests(data or b""))
            if not any(name.startswith(ROOTS) for name in fresh):
                return
