"""Which blobs are derived from which, according to cache entries, attempts and results."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Set

from msgspec import Struct

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.model.artifacts import ArtifactRef, Dir, files_of
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.model.execs import CacheEntry
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.tiered import TieredStore

from ...catalog.protocol import Result
from ...runs.journal import Run

log = logging.getLogger(__name__)


class Derivation(Struct, eq=False):
    """One step from inputs to outputs, as a cache entry, an attempt or a result records it."""

    source: CacheEntry | Result | tuple[Run, Attempt]
    inputs: list[ArtifactRef]
    outputs: set[Digest]

    @property
    def made(self) -> CacheEntry | Result | Attempt:
        return self.source[1] if isinstance(self.source, tuple) else self.source


class DerivationGraph:
    """The graph of derivations, in which a dir's listing is derived from each of its files."""

    def __init__(self, store: TieredStore) -> None:
        self._store = store
        self.all: list[Derivation] = []
        self._consumers: dict[Digest, list[Derivation]] = defaultdict(list)
        self._listings: dict[Digest, list[Digest]] = defaultdict(list)
        self._files: dict[Digest, set[Digest]] = {}

    def blobs(self, artifacts: Iterable[ArtifactRef]) -> set[Digest]:
        """Return the artifacts' blobs, with the files of each dir whose listing is still there."""
        found: set[Digest] = set()
        for stored in artifacts:
            found.add(stored.digest)
            if stored.is_index:
                found |= self._listed(stored)
        return found

    def is_listing(self, digest: Digest) -> bool:
        return digest in self._files

    def with_files(self, blobs: Set[Digest]) -> set[Digest]:
        """Return the blobs, with the files of each that is a listing."""
        return set(blobs).union(*(self._files.get(digest, ()) for digest in blobs))

    def paths(self, listing: ArtifactRef) -> dict[bytes, Digest | None]:
        """Return the digest of the file at each path, or nothing if the listing is gone."""
        try:
            listed = transfer.load(self._store, listing)
            if isinstance(listed, Dir):
                self._store.remote.fill_known_digests(listed.remote_files)
                return {path: file.digest for path, file in listed.files.items()}
        except (NotFoundError, DamagedError) as error:
            log.debug("cannot read the paths of the listing %s: %s", listing.digest, error)
        return {}

    def add(
        self,
        source: CacheEntry | Result | tuple[Run, Attempt],
        inputs: Iterable[ArtifactRef],
        outputs: Iterable[ArtifactRef],
    ) -> Derivation:
        derivation = Derivation(source, list(inputs), self.blobs(outputs))
        self.all.append(derivation)
        for stored in derivation.inputs:
            self.add_input(derivation, stored)
        return derivation

    def add_input(self, derivation: Derivation, stored: ArtifactRef) -> None:
        self._consumers[stored.digest].append(derivation)
        if stored.is_index:
            self._listed(stored)

    def makers(self, blobs: Set[Digest]) -> list[Derivation]:
        """Return the execs that gave one of these blobs."""
        return [each for each in self.execs() if not each.outputs.isdisjoint(blobs)]

    def execs(self) -> list[Derivation]:
        return [each for each in self.all if not isinstance(each.source, Result)]

    def follow(
        self,
        seeds: Set[Digest],
        tainted: Collection[Derivation],
        exempt: Set[Digest],
        candidates: Collection[Derivation],
    ) -> tuple[set[Digest], dict[Derivation, None]]:
        """Return the blobs and derivations that come of the seeds or of the `tainted` derivations.

        The `exempt` blobs are not followed. Nor are bytes that one of the `candidates` gives
        without the data, since they tell nothing about it.
        """
        while True:
            blobs, reached = self._reach(seeds, tainted, exempt)
            others = (each.outputs & blobs for each in candidates if each not in reached)
            cleared = set().union(*others) - seeds - exempt
            if not cleared:
                return blobs, reached
            exempt = exempt | cleared

    def _reach(
        self, seeds: Set[Digest], tainted: Collection[Derivation], exempt: Set[Digest]
    ) -> tuple[set[Digest], dict[Derivation, None]]:
        reached = dict.fromkeys(tainted)
        waiting = [*seeds, *(blob for each in tainted for blob in each.outputs - exempt)]
        blobs: set[Digest] = set()
        while waiting:
            blob = waiting.pop()
            if blob not in blobs:
                blobs.add(blob)
                waiting += self._listings.get(blob, ())
                for consumer in self._consumers.get(blob, ()):
                    if consumer not in reached:
                        reached[consumer] = None
                        waiting += consumer.outputs - exempt
        return blobs, reached

    def _listed(self, listing: ArtifactRef) -> set[Digest]:
        if listing.digest not in self._files:
            files = self._files[listing.digest] = {listing.digest}
            try:
                listed = files_of(transfer.load(self._store, listing))
                # The store has the bytes of any remote file that has been read.
                self._store.remote.fill_known_digests(listed)
                files.update(file.digest for file in listed if file.digest)
            except (NotFoundError, DamagedError) as error:
                log.debug("cannot follow the files of the listing %s: %s", listing.digest, error)
            for file in files - {listing.digest}:
                self._listings[file].append(listing.digest)
        return self._files[listing.digest]
