"""What each version holds, and so which versions a purge withdraws and which are independent."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from functools import cache

from msgspec import Struct

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.executions import Execution
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.gc.tombstones import TRIVIAL

from ...catalog.protocol import NO_PARAMS, Result, Version
from ..bundles import Bundles
from .provenance import DerivationGraph

VersionKey = tuple[str, Digest]
"""A version and its bundle. A server's version may have the name and number of a local one."""


def key_of(version: Version) -> VersionKey:
    return str(version), version.bundle


def artifacts_of(recorded: Result | Execution) -> tuple[ArtifactRef, ...]:
    return recorded.artifacts if isinstance(recorded, Result) else recorded.outputs


class BundleContents(Struct):
    """What is frozen into one bundle."""

    imports: set[VersionKey]
    """The versions that it imports, through any number of others."""
    own_data: set[Digest]
    blobs: set[Digest]
    """The bundle's own blobs, and those of all that it imports."""


class VersionContents:
    """The blobs of every version.

    Versions with equal bundles are independent, unless one imports the other.
    """

    def __init__(
        self,
        store: BlobStore,
        graph: DerivationGraph,
        versions: Collection[Version],
        results: Iterable[Result | Execution],
    ) -> None:
        self._graph = graph
        self._bundles = Bundles(store)
        self.frozen = cache(self._frozen)
        self.tables: dict[Digest, set[Digest]] = defaultdict(set)
        """The `Main` of each published table, with the files that it was made from."""
        self.served: dict[VersionKey, set[Digest]] = {key_of(v): set() for v in versions}
        """What each version has served for its default params, with the outputs behind that."""
        self._gone = {key_of(version) for version in versions if version.is_gone}
        for each in results:
            # A bundle that was fetched from a server has results, and no version here.
            served = self.served.setdefault((each.version, each.bundle), set())
            if each.params == NO_PARAMS:
                served |= graph.blobs(artifacts_of(each))
        for _, bundle in self.served:
            self.frozen(bundle)

    def of(self, key: VersionKey) -> set[Digest]:
        """Return the blobs that are frozen into a version, or that it has served."""
        return self.frozen(key[1]).blobs | self.served[key]

    def independent_of(self, withdrawn: Set[VersionKey]) -> set[VersionKey]:
        """Return the versions that will still be served."""
        return self.served.keys() - self._gone - withdrawn

    def other_forms(self, files: Set[Digest]) -> set[Digest]:
        """Return the `Main` of each table whose `Raw` is among the files, and the reverse."""
        found: set[Digest] = set()
        for main, raws in self.tables.items():
            if main in files:
                found |= raws
            elif not raws.isdisjoint(files):
                found.add(main)
        return found - files

    def derived_from(self, files: Set[Digest]) -> set[Digest]:
        """Return the blobs that come of these files, through the inputs of execs."""
        if not files:
            return set()
        others = (self.frozen(bundle).blobs for _, bundle in self.served)
        exempt = TRIVIAL.union(*(blobs for blobs in others if blobs.isdisjoint(files)))
        seeds = files | (self.other_forms(files) - exempt)
        graph = self._graph
        return graph.follow(seeds, graph.makers(seeds), exempt, graph.execs())[0]

    def to_withdraw(
        self, named: Set[VersionKey], files: Set[Digest], derived: Set[Digest]
    ) -> set[VersionKey]:
        """Return the versions to withdraw.

        They are those that are named, hold one of the files, or have served a derived blob, and any
        version that imports one of those.
        """
        tainted = named | {
            key
            for key, served in self.served.items()
            if not (files.isdisjoint(self.frozen(key[1]).blobs) and derived.isdisjoint(served))
        }
        return {k for k in self.served if k in tainted or self.frozen(k[1]).imports & tainted}

    def _frozen(self, bundle: Digest) -> BundleContents:
        manifests = self._bundles.readable([bundle])
        own = self._bundles.readable([bundle], with_versions=False)
        found = BundleContents(set(), set(), {bundle, *manifests})
        for digest, manifest in manifests.items():
            data = self._graph.blobs(manifest.inputs())
            entries = (entry for _, entry in manifest.bundle_imports() if entry.version)
            found.imports |= {(entry.version, entry.bundle) for entry in entries}
            found.blobs |= data | {module.source.digest for module in manifest.modules}
            if digest in own:
                found.own_data |= data
            for table in (each for each in manifest.data if each.refinement):
                raws = (each.content.digest for each in manifest.data if each.url == "raw")
                self.tables[table.content.digest].update(raws)
        return found
