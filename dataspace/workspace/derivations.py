"""Which blobs come of which, as far as the store's records, attempts and results can tell."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from dataspace_evaluator.digests import Digest
from dataspace_evaluator.errors import DamagedError, NotFoundError
from dataspace_evaluator.protocols import Repository
from dataspace_evaluator.storage import transfer
from dataspace_evaluator.tokens import Stored, files_of


class Derivation(Struct, eq=False):
    source: object
    outputs: set[Digest]
    is_whole: bool
    """Whether its inputs are all that its outputs came of."""


class Derivations:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._all: list[Derivation] = []
        self._consumers: dict[Digest, list[Derivation]] = defaultdict(list)
        self._listings: dict[Digest, list[Digest]] = defaultdict(list)
        self._files: dict[Digest, set[Digest]] = {}

    def blobs(self, tokens: Iterable[Stored]) -> set[Digest]:
        """With the files of each dir whose listing is still there."""
        found: set[Digest] = set()
        for stored in tokens:
            found.add(stored.digest)
            if stored.is_index:
                found |= self._listed(stored)
        return found

    def is_listing(self, digest: Digest) -> bool:
        return digest in self._files

    def add(
        self,
        source: object,
        inputs: Iterable[Stored],
        outputs: Iterable[Stored],
        *,
        is_whole: bool = True,
    ) -> Derivation:
        self._all.append(derivation := Derivation(source, self.blobs(outputs), is_whole))
        for stored in inputs:
            self._consumers[stored.digest].append(derivation)
            if stored.is_index:
                self._listed(stored)
        return derivation

    def follow(
        self, seeds: set[Digest], suspects: list[Derivation], innocent: set[Digest]
    ) -> tuple[set[Digest], list[Derivation]]:
        """The blobs and derivations that come of the seeds or the suspects, or that give a seed.

        Bytes that can also be had without them, such as an empty file, tell nothing of them.
        """
        suspects = suspects + [each for each in self._all if not seeds.isdisjoint(each.outputs)]
        while True:
            blobs, reached = self._reach(seeds, suspects, innocent)
            others = (d.outputs & blobs for d in self._all if d.is_whole and d not in reached)
            if not (cleared := set().union(*others) - seeds - innocent):
                return blobs, list(reached)
            innocent = innocent | cleared

    def outputs_apart_from(self, these: list[Derivation]) -> set[Digest]:
        others = set(self._all).difference(these)
        return set().union(*(each.outputs for each in others if each.is_whole))

    def _reach(
        self, seeds: set[Digest], suspects: list[Derivation], innocent: set[Digest]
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

    def _listed(self, listing: Stored) -> set[Digest]:
        if listing.digest not in self._files:
            files = self._files[listing.digest] = set()
            with suppress(NotFoundError, DamagedError):
                files.add(listing.digest)
                listed = files_of(transfer.load(self._repository, listing))
                self._repository.recall(listed)  # A reference's bytes are here if it has been read.
                files.update(file.digest for file in listed if file.digest)
            for file in files - {listing.digest}:
                self._listings[file].append(listing.digest)
        return self._files[listing.digest]
