"""Checking that the local store's blobs are intact, and that whatever cites a blob still has it."""

import logging
import os
from collections.abc import Iterable, Mapping, Set

from msgspec import Struct

from dataspace_evaluator.core.diagnostics import first_few
from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import NotFoundError
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.storage.locks import COLLECTING, holding
from dataspace_evaluator.storage.streams import hashed

from ..catalog.protocol import Result, Version
from .bundles import Bundles, cited_blobs
from .owner_stores import OwnerStores

log = logging.getLogger(__name__)

_Outputs = tuple[str, tuple[ArtifactRef, ...]]
"""The label and the outputs of a cache entry. The rest is left out, to save memory."""


class Checked(Struct):
    """How much was checked, and what is wrong with it."""

    blobs: int = 0
    bytes: int = 0
    records: int = 0
    versions: int = 0
    problems: list[str] = []
    """The faults that a repair removes, by dropping something so that it is made again."""
    losses: list[str] = []
    """The faults that a repair cannot remove."""
    quarantined: list[Digest] = []
    """The digests of blobs of which only a damaged copy is left."""


def check_store(stores: OwnerStores, *, repair: bool) -> Checked:
    """Read every local blob and cache entry. With `repair`, set aside whatever is damaged."""
    return _Checker(stores).check(repair=repair)


class _Checker:
    def __init__(self, stores: OwnerStores) -> None:
        self._catalog = stores.catalog
        self._database = stores.database
        self._action_cache = stores.storage.local_action_cache
        self._store = stores.storage.for_inspection().blobs
        self._found = Checked()
        self._intact: set[Digest] = set()
        self._damaged: set[Digest] = set()

    def check(self, *, repair: bool) -> Checked:
        local = self._store.local
        self._check_database()
        with holding(self._database.home, COLLECTING, shared=True):
            # What cites blobs is read before them, since a live run writes them in the other order.
            entries = {
                key: (entry.label, entry.outputs) if entry else None
                for key, entry in self._action_cache.scan()
            }
            versions = [version for version in self._catalog.versions() if not version.is_gone]
            results = self._catalog.all_results()
            self._check_blobs()
            lost = self._check_entries(entries)
            self._check_versions(versions)
            self._check_results(results)
            if repair:
                for digest in self._damaged:
                    local.quarantine(digest)
                local.delete(lost - local.quarantined())
                self._action_cache.delete([key for key, entry in entries.items() if not entry])
        self._found.quarantined = sorted(local.quarantined() - self._intact)
        self._found.records = len(entries)
        self._found.versions = len(versions)
        return self._found

    def _check_database(self) -> None:
        path = os.path.join(self._database.home, "store.db")
        for (verdict,) in self._database.query("PRAGMA integrity_check"):
            if verdict != "ok":
                self._found.losses.append(f"{path} is damaged: {verdict}")

    def _check_blobs(self) -> None:
        for digest, size in self._store.local.scan():
            self._found.blobs += 1
            self._found.bytes += size
            if self._has_its_digest(digest):
                self._intact.add(digest)
            else:
                self._damaged.add(digest)
                self._found.problems.append(f"the blob {with_algorithm(digest)} is damaged")
        if self._store.shared:
            # A shared blob is verified whenever it is read.
            self._intact.update(self._store.shared.digests())

    def _has_its_digest(self, digest: Digest) -> bool:
        try:
            with self._store.open(digest) as stream:
                return hashed(stream).digest == digest
        except (NotFoundError, OSError):
            log.debug("cannot read the blob %s", digest, exc_info=True)
            return False

    def _check_entries(self, entries: Mapping[Digest, _Outputs | None]) -> set[Digest]:
        """Return the outputs that are gone without having been deleted on purpose."""
        lost: set[Digest] = set()
        accounted_for = self._intact | self._damaged | self._store.local.dropped()
        for key, entry in entries.items():
            if not entry:
                self._found.problems.append(f"the record {key} is damaged")
                continue
            label, outputs = entry
            if absent := self._blobs_of(outputs) - accounted_for:
                lost |= absent
                self._found.problems.append(f"an output of {label} is missing: {_listed(absent)}")
        return lost

    def _check_versions(self, versions: Iterable[Version]) -> None:
        bundles = Bundles(self._store)
        for version in versions:
            lacking = (d for d in bundles.further_blobs(version) if d not in self._intact)
            if digest := next(lacking, None):
                loss = f"{version} lacks {with_algorithm(digest)}; publish it again"
                self._found.losses.append(loss)

    def _check_results(self, results: Iterable[Result]) -> None:
        incomplete = (r for r in results if not self._blobs_of(r.artifacts) <= self._intact)
        for name in sorted({result.version for result in incomplete}):
            loss = f"{name} has lost bytes that it served; `get` tries to remake them"
            self._found.losses.append(loss)

    def _blobs_of(self, artifacts: tuple[ArtifactRef, ...]) -> set[Digest]:
        """Return the artifacts' blobs without reading a damaged index, which quarantines it."""
        readable = (stored for stored in artifacts if stored.digest in self._intact)
        return {*(stored.digest for stored in artifacts), *cited_blobs(self._store, readable)}


def _listed(digests: Set[Digest]) -> str:
    return first_few(sorted(map(with_algorithm, digests)), 2)
