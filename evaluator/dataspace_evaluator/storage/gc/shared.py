"""Collecting a shared store, while other machines use it. `leases` has the other half."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from collections.abc import Collection as Items
from math import inf
from typing import Protocol

from ...core.batching import batched
from ...core.digests import Digest, pack_digests, unpack_digests
from ...core.errors import UnavailableError
from ...core.parallel import in_parallel
from ..blobs.s3 import BLOBS, CHECKSUMS, QUARANTINED, ROOTS, S3Repository
from ..s3.bucket import Entry
from .shared_leases import COLLECTING, DONE, LEASES, NOTICE_LIFETIME, SILENCE

UPLOAD_TIME = 86400.0
"""Seconds for which a new blob may wait for the live run that it belongs to to hold it."""

_BATCH = 1000
_OURS = {
    BLOBS: rf"[0-9a-f]{{64}}(|\{CHECKSUMS}|\{QUARANTINED})\Z",
    LEASES: r"[0-9a-f]{24}/\w+\Z",
}
"""The bucket may hold other things under the same names, which are not for us to delete."""


class Roots(Protocol):
    """The roots of the collector's own catalog."""

    def own(self, names: Items[str]) -> list[str]:
        """Return those that the catalog may replace."""

    def add(self, digests: Items[Digest]) -> None: ...

    def forget(self, names: Items[str]) -> None:
        """Note that these have been deleted."""


class Collection:
    def __init__(self, repository: S3Repository, keep: float) -> None:
        """What has been used or uploaded in the last `keep` seconds stays."""
        self._repository, self._bucket = repository, repository.bucket
        self._since = time.time() - keep if keep else inf
        self._wanted: set[Digest] = set()
        self._seen: set[str] = set()
        self._spent: list[str] = []
        """Leases and roots that no longer count."""
        self._live: set[str] = set()
        self._sidecars: list[str] = []
        """Checksums and damaged copies, which go when their blob is not wanted."""

    def survey(
        self, roots: Roots | None, reached: Callable[[], Iterable[Digest]], also: Iterable[Digest]
    ) -> Iterator[tuple[Digest, int, bool]]:
        """Each blob, its size, and whether it is garbage.

        `reached` is all that the catalog needs. `also` is kept this once.
        """
        # A run that starts after this moment is not among the leases, and its uploads are new.
        now = self._clock()
        self._roots = roots
        # Roots first: whoever wrote one had taken a lease by then.
        own = roots.own(self._repository.root_names()) if roots else []
        self._since = min(self._sort_leases(), now)
        for name in own:
            # A live process may be about to tell the catalog of what it has just rooted.
            if name.rpartition("/")[2].partition(".")[0] not in self._live:
                self._spent.append(name)
        self._seen.update(self._spent)
        self._reached = set(reached())
        self._wanted.update(self._reached, also)
        self._catch_up()
        for name, size, modified in self._entries(BLOBS):
            digest, _, ending = name.partition(".")
            is_garbage = digest not in self._wanted and modified < self._since
            if not ending:
                yield Digest(digest), size, is_garbage
            elif is_garbage:
                self._sidecars.append(name)

    def remove(self, garbage: list[Digest]) -> set[Digest]:
        """Returns those that went. Any of them may have come into use since the survey."""
        if self._roots:
            self._roots.add(self._reached)
        self._bucket.delete(self._spent)
        if self._roots:
            self._roots.forget([name for name in self._spent if name.startswith(ROOTS)])
        removed: set[Digest] = set()
        notice = COLLECTING + os.urandom(8).hex()
        try:
            for batch in batched(garbage, _BATCH):
                deadline = time.monotonic() + NOTICE_LIFETIME / 6
                self._bucket.write(notice, pack_digests(batch))
                self._catch_up()
                if time.monotonic() > deadline:
                    raise UnavailableError("the store is too slow to collect safely", "try again")
                doomed = set(batch) - self._wanted
                self._bucket.delete([BLOBS + digest for digest in doomed])
                removed |= doomed
        finally:
            self._bucket.delete([notice])
        unwanted = (name for name in self._sidecars if name.partition(".")[0] not in self._wanted)
        self._bucket.delete([BLOBS + name for name in unwanted])
        return removed

    def _entries(self, directory: str) -> Iterator[Entry]:
        return (e for e in self._bucket.entries(directory) if re.match(_OURS[directory], e.name))

    def _sort_leases(self) -> float:
        """Returns the time since which uploads are to stay."""
        leases: dict[str, list[Entry]] = defaultdict(list)
        for entry in self._entries(LEASES):
            leases[entry.name.partition("/")[0]].append(entry)
        now, fresh_since = time.time(), inf
        for id, parts in leases.items():
            times = [part.modified for part in parts]
            if max(times) > now - SILENCE and all(part.name != f"{id}/{DONE}" for part in parts):
                self._live.add(id)
                fresh_since = min(fresh_since, max(min(times), now - UPLOAD_TIME))
            elif max(times) < self._since:
                self._spent += [LEASES + part.name for part in parts]
        return min(self._since, fresh_since)

    def _clock(self) -> float:
        """S3's own, just past this moment. Its times are in whole seconds."""
        name = os.urandom(8).hex()
        time.sleep(1)
        self._bucket.write(COLLECTING + name, b"")
        [now] = [e.modified for e in self._bucket.entries(COLLECTING) if e.name == name]
        self._bucket.delete([COLLECTING + name])
        return now

    def _catch_up(self) -> None:
        """Another collector may be replacing its roots, so it looks until nothing is new."""
        while True:
            names = [LEASES + entry.name for entry in self._entries(LEASES)]
            names += self._repository.root_names()
            if not (fresh := [name for name in names if name not in self._seen]):
                return
            self._seen.update(fresh)
            for data in in_parallel(self._bucket.read, fresh):
                self._wanted.update(unpack_digests(data or b""))
            if not any(name.startswith(ROOTS) for name in fresh):
                return
