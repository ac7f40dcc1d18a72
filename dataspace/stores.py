"""The stores that a process reads and writes: its blobs, its caches and one catalog."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from dataspace_bundler.bundle.manifest import Manifest, read_manifest
from dataspace_bundler.modules.loader import Loader
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.storage.contents.inspect import StoredContents
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.file_modes import prepare_home
from dataspace_evaluator.storage.sources.lookup import AllSources
from dataspace_evaluator.storage.sources.stat_cache import StatCache
from dataspace_evaluator.storage.wiring import Storage

from .catalog.cache import CatalogCache
from .catalog.protocol import Catalog, Version
from .catalog.refs import Ref, parse_ref
from .config.settings import Settings
from .pins.resolver import Resolver

if TYPE_CHECKING:
    from .catalog.sql.database import CatalogDatabase
    from .runs.history import History

Notify = Callable[[str], None]


class Databases:
    """This machine's two databases. A server's requests share one instance."""

    def __init__(self, settings: Settings, *, is_pooled: bool = False) -> None:
        self.settings = settings
        self.store = Database(settings.home)
        self.embedded_catalog_path = os.path.join(settings.home, "catalog.db")
        self._is_pooled = is_pooled

    @cached_property
    def catalog(self) -> CatalogDatabase:
        """Open the catalog's database on first use, since that takes longer than a cached fetch."""
        from .catalog.sql.database import CatalogDatabase, sqlite_url

        if not self.settings.database:
            prepare_home(self.settings.home)
        url = self.settings.database or sqlite_url(self.embedded_catalog_path)
        return CatalogDatabase(url, is_pooled=self._is_pooled)

    def close(self) -> None:
        self.store.close()
        if "catalog" in vars(self):
            self.catalog.close()


class Stores:
    """The blob store, caches and catalog that evaluating and publishing use on this machine.

    A backend builds it. The catalog is bound to one principal, and may be a server's.
    """

    def __init__(
        self,
        *,
        settings: Settings,
        storage: Storage,
        open_catalog: Callable[[], Catalog],
        catalog_cache: CatalogCache,
        preserve: Callable[[Iterable[Digest]], None],
        module_grants: frozenset[str] | None,
        notify: Notify,
        warn: Notify,
    ) -> None:
        """`warn` receives what a version's reader should know, such as that it is deprecated."""
        self.settings = settings
        self.storage = storage
        self.database = storage.database
        self.blobs = storage.blobs
        self.action_cache = storage.action_cache
        self.contents = StoredContents(storage)
        self.stat_cache = StatCache(storage.database)
        self.catalog_cache = catalog_cache
        self.resolver = Resolver(
            catalog_cache, storage.blobs, warn, notify, is_frozen=settings.is_frozen
        )
        self.preserve = preserve
        """A function that keeps blobs for as long as the catalog's records cite them."""
        self.module_grants = module_grants
        """What the catalog's modules may do here, or None if they are trusted as the user's own."""
        self.notify = notify
        self._open_catalog = open_catalog

    @property
    def catalog(self) -> Catalog:
        return self._open_catalog()

    @cached_property
    def history(self) -> History:
        from .runs.history import History

        return History(self.database)

    def loader(self, resolve: Callable[[Ref], Version] | None = None) -> Loader:
        """Return a module loader that looks names up with `resolve`, or else with the resolver."""

        def find(text: str) -> tuple[Digest, str]:
            version = (resolve or self.resolver.resolve)(parse_ref(text))
            return version.bundle, str(version)

        return Loader(self.blobs, find)

    def manifest(self, bundle: Digest) -> Manifest:
        return read_manifest(self.blobs, bundle, bundle)

    def sources(self, directory: bytes | None = None) -> AllSources:
        directory = directory or os.getcwdb()
        return AllSources(self.storage, self.stat_cache, directory)
