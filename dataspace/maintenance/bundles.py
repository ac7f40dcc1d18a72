"""Finding the blobs of many bundles, which share most of their imports and data."""

import logging
from collections.abc import Iterable, Iterator
from functools import cache

from dataspace_bundler.bundle.manifest import Manifest, read_manifest
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore

from ..catalog.protocol import Version

log = logging.getLogger(__name__)


class Bundles:
    """A reader of bundles that caches what it has read, and so must be used for only one pass."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._manifest = cache(lambda digest: read_manifest(store, digest, digest))
        self._listed: set[Digest | ArtifactRef] = set()

    def readable(
        self, bundles: Iterable[Digest], *, with_versions: bool = True
    ) -> dict[Digest, Manifest]:
        """Return the manifests that can still be read, of these bundles and of their imports.

        Without `with_versions`, the only imports that are followed are those of `.dsb` files.
        """
        found: dict[Digest, Manifest] = {}
        queue = list(bundles)
        for digest in queue:
            if digest in found:
                continue
            try:
                found[digest] = self._manifest(digest)
            except (NotFoundError, DamagedError) as error:
                log.debug("skipping the bundle %s: %s", digest, error)
                continue
            entries = (entry for _, entry in found[digest].bundle_imports())
            queue += [entry.bundle for entry in entries if with_versions or not entry.version]
        return found

    def further_blobs(self, version: Version) -> Iterator[Digest]:
        """Yield each blob that the version needs, before reading it.

        Bundles and dirs are left out if an earlier call that ran to its end has yielded them.
        """
        seen: set[Digest | ArtifactRef] = set()
        queue: list[Digest | ArtifactRef] = [version.bundle]
        for item in queue:
            if item in seen or item in self._listed:
                continue
            seen.add(item)
            if isinstance(item, ArtifactRef):
                yield from transfer.blobs_in(self._store, item)
            else:
                yield item
                manifest = self._manifest(item)
                queue += [*(module.source for module in manifest.modules), *manifest.inputs()]
                queue += [entry.bundle for _, entry in manifest.bundle_imports()]
        self._listed |= seen


def cited_blobs(store: BlobStore, artifacts: Iterable[ArtifactRef]) -> Iterator[Digest]:
    """Yield the artifacts' blobs. An index that cannot be read gives only its own digest."""
    for stored in artifacts:
        try:
            yield from transfer.blobs_in(store, stored)
        except (NotFoundError, DamagedError) as error:
            log.debug("skipping the files of the index %s: %s", stored.digest, error)
