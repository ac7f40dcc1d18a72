"""This machine's stores, with the authority of whoever can open their databases."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, RefusedError
from dataspace_evaluator.storage.wiring import Storage

from ..catalog.cache import SqlCatalogCache
from ..catalog.sql.revision import RevisionReader
from ..principal import owner
from ..stores import Databases, Notify, Stores

if TYPE_CHECKING:
    from ..auth.sql import SqlAccess
    from ..catalog.sql.catalog import SqlCatalog
    from ..catalog.sql.roots import SqlRoots
    from ..jobs.effect_log import SqlEffects
    from ..jobs.queue import SqlJobs
    from .shared_roots import SharedRoots

log = logging.getLogger(__name__)


class OwnerStores(Stores):
    """Stores whose catalog, tokens and jobs are bound to the owner, who may do anything.

    A local user, a worker, `gc` and `purge` hold one. A server's request never does.
    """

    catalog_cache: SqlCatalogCache

    def __init__(
        self,
        databases: Databases,
        storage: Storage,
        published_blobs: Callable[[OwnerStores], Iterable[Digest]],
        notify: Notify,
        warn: Notify,
    ) -> None:
        """`published_blobs` lists every blob that the catalog's versions need."""
        self._databases = databases
        self._published_blobs = published_blobs
        self._revision_reader = RevisionReader(databases.embedded_catalog_path)
        super().__init__(
            settings=databases.settings,
            storage=storage,
            open_catalog=lambda: self.catalog,
            catalog_cache=SqlCatalogCache(databases.store, lambda: self.catalog, self._revision),
            preserve=self._preserve,
            module_grants=None,
            notify=notify,
            warn=warn,
        )

    @cached_property
    def catalog(self) -> SqlCatalog:
        from ..catalog.sql.catalog import SqlCatalog

        return SqlCatalog(self._databases.catalog, owner())

    @cached_property
    def access(self) -> SqlAccess:
        from ..auth.sql import SqlAccess

        return SqlAccess(self._databases.catalog, owner())

    @cached_property
    def jobs(self) -> SqlJobs:
        from ..jobs.queue import SqlJobs

        return SqlJobs(self._databases.catalog, owner())

    @cached_property
    def effects(self) -> SqlEffects:
        from ..jobs.effect_log import SqlEffects

        return SqlEffects(self._databases.catalog, owner())

    def shared_roots(self) -> SharedRoots | None:
        """Return the catalog's roots, or None if there is no shared store or no version yet."""
        shared = self.blobs.shared
        if not (shared and (identity := self.catalog.identity())):
            return None
        from .shared_roots import SharedRoots

        return SharedRoots(
            shared, self._written_roots(), identity, self._databases.catalog.location()
        )

    def has_used_shared_store(self) -> bool:
        """Return whether the catalog has kept blobs in one, whatever the settings are now."""
        return bool(self._written_roots().locations())

    def close(self) -> None:
        """Release the blob store. The databases stay open for whoever opened them."""
        self._revision_reader.close()
        self.storage.close()

    def _revision(self) -> str | None:
        if self.settings.database:
            return self.catalog.revision()
        return self._revision_reader.read()

    def _written_roots(self) -> SqlRoots:
        from ..catalog.sql.roots import SqlRoots

        return SqlRoots(self._databases.catalog, owner())

    def _preserve(self, digests: Iterable[Digest]) -> None:
        """Keep these blobs in the shared store for the catalog, whichever machine collects it."""
        if not self.blobs.shared:
            return
        wanted = set(digests)
        self.blobs.share(wanted)
        if not (roots := self.shared_roots()):
            return
        if roots.is_new_copy():
            # The original may retire what it has in common with this copy.
            try:
                wanted.update(self._published_blobs(self))
            except (DamagedError, RefusedError):
                log.debug("cannot list all the blobs of this copy of the catalog", exc_info=True)
        roots.add(wanted)
