"""The roots by which a catalog keeps its blobs in a shared store, whichever machine collects it.

A copy of a catalog has the original's identity, and the two then publish different things. So a
catalog replaces a root only if it has a record of writing it, and wrote it from where it is now.
"""

from __future__ import annotations

from collections.abc import Collection, Set
from typing import TYPE_CHECKING

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.storage.blobs.s3 import S3Repository, roots_of

if TYPE_CHECKING:
    from ..catalog.sql.roots import SqlRoots


class SharedRoots:
    def __init__(
        self, shared: S3Repository, written: SqlRoots, identity: str, location: str
    ) -> None:
        self._shared, self._written, self._location = shared, written, location
        # Release 0.1 replaces every root in its directory for a catalog, whoever wrote it.
        self._first_directory = roots_of(identity)
        self._directory = roots_of(f"{identity}/2")
        self._adopts_copies = False

    def adopt_copies(self) -> None:
        """Take the roots of this catalog's copies, and of release 0.1, for its own."""
        self._adopts_copies = True

    def is_new_copy(self) -> bool:
        """Return whether the catalog has been copied or moved, and has written no root since."""
        locations = self._written.locations()
        return bool(locations) and self._location not in locations

    def add(self, digests: Collection[Digest]) -> None:
        name = self._shared.new_root_name(self._directory)
        self._written.add(name, self._location)
        self._shared.write_root(name, digests)

    def own(self, names: Collection[str]) -> list[str]:
        if self._adopts_copies:
            return [n for n in names if n.startswith((self._directory, self._first_directory))]
        written = self._written.all()
        return [name for name in names if written.get(name) == self._location]

    def forget(self, names: Collection[str]) -> None:
        self._written.delete(names)

    def held_by_others(self, digests: Set[Digest]) -> set[Digest]:
        """Return those that were rooted for versions that this catalog does not know."""
        known = self._written.all()
        others = [
            name
            for name in self._shared.root_names()
            if name not in known and not name.startswith(self._first_directory)
        ]
        return self._shared.rooted(others) & digests
