"""Which blobs come of which, as far as the store's records, attempts and results can tell."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from contextlib import suppress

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


class Derivation(Struct, eq=False):
    source: CacheEntry | Result | tuple[Run, Attempt]
    inputs: list[ArtifactRef]
    outputs: set[Digest]

    @property
    def made(self) -> CacheEntry | Result | Attempt:
        return self.source[1] if isinstance(self.source, tuple) else self.source


class Derivations:
    def __init__(self, store: TieredStore) -> None:
        self._store = store
        self.all: list[Derivation] = []
        self._consumers: dict[Digest, list[Derivation]] = defaultdict(list)
        self._listings: dict[Digest, list[Digest]] = defaultdict(list)
        self._files: dict[Digest, set[Digest]] = {}

    def blobs(self, artifacts: Iterable[ArtifactRef]) -> set[Digest]:
        """With the files of each dir whose listing is still there."""
        found: set[Digest] = set()
        for stored in artifacts:
            found.add(stored.digest)
            if stored.is_index:
                found |= self._listed(stored)
        return found

    def is_listing(self, digest: Digest) -> bool:
        return digest in self._files

    def with_files(self, blobs: Set[Digest]) -> set[Digest]:
        """Add the files of each of these that is a listing."""
        return set(blobs).union(*(self._files.get(digest, ()) for digest in blobs))

    def paths(self, listing: ArtifactRef) -> dict[bytes, Digest | None]:
        """Return the digest of the file at each path, or nothing if the listing is gone."""
        with suppress(NotFoundError, DamagedError):
            if isinstance(listed := transfer.load(self._store, listing), Dir):
                self._store.remote.recall_digests(listed.remote_files)
                return {path: file.digest for path, file in listed.files.items()}
        return {}

    def add(
        self,
        source: CacheEntry | Result | tuple[Run, Attempt],
        inputs: Iterable[ArtifactRef],
        outputs: Iterable[ArtifactRef],
    ) -> Derivation:
        self.all.append(derivation := Derivation(source, list(inputs), self.blobs(outputs)))
        for stored in derivation.inputs:
            self.add_input(derivation, stored)
        return derivation

    def add_input(self, derivation: Derivation, stored: ArtifactRef) -> None:
        self._consumers[stored.digest].append(derivation)
        if stored.is_index:
            self._listed(stored)

    def makers(self, blobs: Set[Digest]) -> list[Derivation]:
        """Return the execs that gave one of these."""
        return [each for each in self.execs() if not each.outputs.isdisjoint(blobs)]

    def execs(self) -> list[Derivation]:
        return [each for each in self.all if not isinstance(each.source, Result)]

    def follow(
        self,
        seeds: Set[Digest],
        suspects: Collection[Derivation],
        innocent: Set[Digest],
        witnesses: Collection[Derivation],
    ) -> tuple[set[Digest], dict[Derivation, None]]:
        """Return the blobs and derivations that come of the seeds or the suspects.

        Bytes that one of the `witnesses` gives without the data tell nothing of it, and are left.
        """
        while True:
            blobs, reached = self._reach(seeds, suspects, innocent)
            others = (each.outputs & blobs for each in witnesses if each not in reached)
            if not (cleared := set().union(*others) - seeds - innocent):
                return blobs, reached
            innocent = innocent | cleared

    def _reach(
        self, seeds: Set[Digest], suspects: Collection[Derivation], innocent: Set[Digest]
    ) -> tuple[set[Digest], dict[Derivation, None]]:
        reached = dict.fromkeys(suspects)
        waiting = [*seeds, *(blob for each in suspects for blob in each.outputs - innocent)]
        blobs: set[Digest] = set()
        while waiting:
            if (blob := waiting.pop()) not in blobs:
                blobs.add(blob)
                waiting += self._listings.get(blob, ())
                for consumer in self._consumers.get(blob, ()):
                    if consumer not in reached:
                        reached[consumer] = None
                        waiting += consumer.outputs - innocent
        return blobs, reached

    def _listed(self, listing: ArtifactRef) -> set[Digest]:
        if listing.digest not in self._files:
            files = self._files[listing.digest] = set()
            with suppress(NotFoundError, DamagedError):
                files.add(listing.digest)
                listed = files_of(transfer.load(self._store, listing))
                self._store.remote.recall_digests(
                    listed
                )  # A reference's bytes are here if it has been read.
                files.update(file.digest for file in listed if file.digest)
            for file in files - {listing.digest}:
                self._listings[file].append(listing.digest)
        return self._files[listing.digest]
