"""The roots by which a catalog keeps its blobs in a shared store, whichever machine collects it.

A copy of a catalog has the original's identity, and the two then publish different things. So a
catalog replaces a root only if it has a record of writing it, and wrote it from where it is now.
"""

from __future__ import annotations

from collections.abc import Collection, Set
from typing import TYPE_CHECKING

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.storage.blobs.shared import SharedBlobStore
from dataspace_evaluator.storage.gc import roots

if TYPE_CHECKING:
    from ..catalog.sql.roots import SqlRoots


class SharedRoots:
    """The `CatalogRoots` of one catalog. `written` is its record of the roots that it wrote."""

    def __init__(
        self, shared: SharedBlobStore, written: SqlRoots, identity: str, location: str
    ) -> None:
        self._shared = shared
        self._written = written
        self._location = location
        # Release 0.1 replaces every root in its directory for a catalog, whoever wrote it.
        self._first_release_directory = roots.root_directory(identity)
        self._directory = roots.root_directory(f"{identity}/2")
        self._adopts_copies = False

    def adopt_copies(self) -> None:
        """Treat the roots of this catalog's copies, and of release 0.1, as its own."""
        self._adopts_copies = True

    def is_new_copy(self) -> bool:
        """Return whether the catalog has been copied or moved, and has written no root since."""
        locations = self._written.locations()
        return bool(locations) and self._location not in locations

    def add(self, digests: Collection[Digest]) -> None:
        name = roots.new_root_name(self._shared, self._directory)
        self._written.add(name, self._location)
        roots.write_root(self._shared, name, digests)

    def own(self, names: Collection[str]) -> list[str]:
        if self._adopts_copies:
            directories = self._directory, self._first_release_directory
            return [name for name in names if name.startswith(directories)]
        written = self._written.all()
        return [name for name in names if written.get(name) == self._location]

    def forget(self, names: Collection[str]) -> None:
        self._written.delete(names)

    def held_by_others(self, digests: Set[Digest]) -> set[Digest]:
        """Return the digests that were rooted for versions that this catalog does not know."""
        known = self._written.all()
        others = [
            name
            for name in roots.root_names(self._shared)
            if name not in known and not name.startswith(self._first_release_directory)
        ]
        return roots.rooted_blobs(self._shared, others) & digests
