"""Going through many bundles, which share most of their imports and data."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from dataspace_bundler.bundle.manifest import Manifest, read_manifest
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import Repository

from ..catalog.protocol import Version


class Bundles:
    """Remembers what it has read, so it serves one pass and no longer."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._manifest = cache(lambda digest: read_manifest(repository, digest, digest))
        self._listed: set[Digest | ArtifactRef] = set()

    def readable(
        self, bundles: Iterable[Digest], *, with_versions: bool = True
    ) -> dict[Digest, Manifest]:
        """Return the manifests that can still be read, of these bundles and of their imports.

        Without `with_versions`, the only imports that are followed are those of `.dsb` files.
        """
        found: dict[Digest, Manifest] = {}
        for digest in (waiting := list(bundles)):
            if digest not in found:
                with suppress(NotFoundError, DamagedError):
                    found[digest] = self._manifest(digest)
                    entries = (entry for _, entry in found[digest].bundle_imports())
                    waiting += [e.bundle for e in entries if with_versions or not e.version]
        return found

    def further_blobs(self, version: Version) -> Iterator[Digest]:
        """What it needs, each before it is read. That leaves out the bundles and dirs of any
        version whose blobs were taken to the end."""
        seen: set[Digest | ArtifactRef] = set()
        for item in (waiting := list[Digest | ArtifactRef]([version.bundle])):
            if item in seen or item in self._listed:
                continue
            seen.add(item)
            if isinstance(item, ArtifactRef):
                yield from transfer.blobs_in(self._repository, item)
            else:
                yield item
                manifest = self._manifest(item)
                waiting += [*(module.source for module in manifest.modules), *manifest.inputs()]
                waiting += [entry.bundle for _, entry in manifest.bundle_imports()]
        self._listed |= seen
