"""Wires the back ends together. Nothing else knows which are in use."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from dataspace_bundler.bundle.manifest import Manifest, read_manifest
from dataspace_bundler.modules.loader import Loader
from dataspace_bundler.modules.registry import is_module
from dataspace_evaluator.clusters.context import ClusterContext
from dataspace_evaluator.clusters.local_executor import LocalExecutor
from dataspace_evaluator.clusters.protocol import Cluster
from dataspace_evaluator.clusters.registry import create_cluster
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, RefusedError, UsageError
from dataspace_evaluator.engine.engine import Backends
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.engine.protocols import Journal
from dataspace_evaluator.language.types.model import DIR, FILE, FileType, Type
from dataspace_evaluator.model.artifacts import is_remote
from dataspace_evaluator.storage.blobs.tiered import Store
from dataspace_evaluator.storage.contents.inspect import StoredContents
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.file_modes import prepare_home
from dataspace_evaluator.storage.locks import LocalClaims
from dataspace_evaluator.storage.sources.lookup import AllSources
from dataspace_evaluator.storage.sources.stat_cache import StatCache

from .catalog.cache import CatalogCache, HttpCatalogCache, SqlCatalogCache
from .catalog.protocol import Catalog, Version
from .catalog.refs import Ref, parse_ref
from .catalog.sql.revision import RevisionReader
from .config.settings import Settings, current_user
from .evaluation.targets import Program, Target
from .pins.resolver import Resolver

if TYPE_CHECKING:
    from .auth.model import Access
    from .auth.sql import SqlAccess
    from .backends.http.blobs import RemoteRepository
    from .backends.http.catalog import HttpAccess, HttpCatalog, HttpJobs
    from .backends.http.connection import Connection
    from .catalog.sql.catalog import SqlCatalog
    from .catalog.sql.database import CatalogDatabase
    from .jobs.effects import SqlEffects
    from .jobs.queue import SqlJobs
    from .maintenance.shared_roots import SharedRoots
    from .principal import Principal
    from .runs.history import History

_EMBEDDED = "catalog.db"


class RunOptions(Struct, frozen=True):
    jobs: int | None = None
    runtime: Literal["docker", "host"] = "docker"
    pull: bool = False
    allow_aws: bool = False
    fail_fast: bool = False
    trust: bool = False
    """Whether a server's modules may do all that the user's own may."""
    here: bool = False
    cached_only: bool = False

    @property
    def is_here(self) -> bool:
        return self.here or self.trust


class Remote(Struct, frozen=True):
    connection: Connection
    repository: RemoteRepository
    catalog: HttpCatalog
    access: HttpAccess
    jobs: HttpJobs


def open_catalog_database(settings: Settings, *, is_pooled: bool = False) -> CatalogDatabase:
    from .catalog.sql.database import CatalogDatabase, sqlite_url

    if not settings.database:
        prepare_home(settings.home)
    url = settings.database or sqlite_url(os.path.join(settings.home, _EMBEDDED))
    return CatalogDatabase(url, is_pooled=is_pooled)


def _connect(settings: Settings, store: Database) -> Remote:
    from .backends.http.blobs import RemoteRepository
    from .backends.http.catalog import HttpAccess, HttpCatalog, HttpJobs
    from .backends.http.connection import Connection
    from .backends.http.credentials import Credentials

    known = os.path.join(settings.own_home or settings.home, "servers")
    tokens = settings.token, settings.is_token_bound, settings.project_token
    server = Connection(Credentials(settings.url, *tokens, known))
    blobs = RemoteRepository(store, server, settings.repository, settings.assoc)
    return Remote(server, blobs, HttpCatalog(server, blobs), HttpAccess(server), HttpJobs(server))


class Session:
    """What is called its *own* is on this machine, even if a server's catalog is the one in use."""

    def __init__(
        self,
        settings: Settings,
        notify: Callable[[str], None],
        warn: Callable[[str], None],
        shared: tuple[Database, CatalogDatabase] | None = None,
    ) -> None:
        """`warn` is for what a reader of a version should know, such as that it is deprecated."""
        self.settings = settings
        self.notify = notify
        self._shared = shared
        self.database = shared[0] if shared else Database(settings.home)
        self._remote = remote = _connect(settings, self.database) if settings.url else None
        self.repository = (
            remote.repository
            if remote
            else Store(self.database, settings.repository, settings.assoc)
        )
        self.action_cache = self.repository.action_cache
        self.contents = StoredContents(self.repository)
        self._stat_cache = StatCache(self.database)
        self._revision = RevisionReader(os.path.join(settings.home, _EMBEDDED))
        revision = (
            (lambda: self.own_catalog.revision()) if settings.database else self._revision.read
        )
        self.own_catalog_cache = SqlCatalogCache(self.database, lambda: self.own_catalog, revision)
        self.catalog_cache: CatalogCache = self.own_catalog_cache
        if remote:
            self.catalog_cache = HttpCatalogCache(self.database, remote.catalog, settings.url)
        self.resolver = Resolver(
            self.catalog_cache, self.repository, warn, notify, is_frozen=settings.is_frozen
        )

    @property
    def catalog(self) -> Catalog:
        return self._remote.catalog if self._remote else self.own_catalog

    @property
    def access(self) -> Access:
        return self._remote.access if self._remote else self.own_access

    def remote(self) -> Remote:
        if not self._remote:
            raise UsageError(
                "this is for a server's jobs, and there is no server", "set DATASPACE_URL"
            )
        return self._remote

    @cached_property
    def own_catalog(self) -> SqlCatalog:
        from .catalog.sql.catalog import SqlCatalog

        return SqlCatalog(*self._as_owner)

    @cached_property
    def own_access(self) -> SqlAccess:
        from .auth.sql import SqlAccess

        return SqlAccess(*self._as_owner)

    @cached_property
    def own_jobs(self) -> SqlJobs:
        from .jobs.queue import SqlJobs

        return SqlJobs(*self._as_owner)

    @cached_property
    def own_effects(self) -> SqlEffects:
        from .jobs.effects import SqlEffects

        return SqlEffects(*self._as_owner)

    @cached_property
    def _as_owner(self) -> tuple[CatalogDatabase, Principal]:
        from .principal import Principal

        database = self._shared[1] if self._shared else open_catalog_database(self.settings)
        return database, Principal(current_user())

    @cached_property
    def history(self) -> History:
        from .runs.history import History

        return History(self.database)

    def close(self) -> None:
        self._revision.close()
        self.repository.close()
        if self._remote:
            self._remote.connection.close()
        if not self._shared:
            self.database.close()
            if "_as_owner" in vars(self):
                self._as_owner[0].close()

    def loader(self, resolve: Callable[[Ref], Version] | None = None) -> Loader:
        def find(text: str) -> tuple[Digest, str]:
            version = (resolve or self.resolver.resolve)(parse_ref(text))
            return version.bundle, str(version)

        return Loader(self.repository, find)

    def open(self, target: Target, version: Version | None = None) -> Program:
        """`version` is what the target's name has already been found to mean."""
        return Program(
            target, self.loader((lambda _: version) if version else None).load(target.module)
        )

    def describe(self, target: Target, version: Version | None = None) -> Program:
        """A name on a server is known by its interface alone: its imports may be out of sight."""
        if not (self._remote and target.is_published):
            return self.open(target, version)
        version = version or self.resolver.resolve(target.ref())
        # Plain data is quickest to evaluate here, and a pin that was fetched needs no server.
        if version.published and not version.content:
            return Program.described(target, version, self.catalog.interface(version.ref))
        return self.open(target, version)

    def with_module(self, program: Program) -> Program:
        if not (program.is_described and (bundle := program.loaded.bundle)):
            return program
        loaded = self.loader().load_bundle(bundle, program.name)
        return Program(program.target, replace(loaded, version=program.name))

    def open_publishable(self, path: str) -> Program | str:
        """A module or bundle, loaded; the path of plain data as it is."""
        is_data = is_remote(os.fsencode(path)) or not is_module(path)
        return path if is_data else self.open(Target(path))

    def preserve(self, digests: Iterable[Digest]) -> None:
        """Keep these in the shared store for the catalog, whichever machine collects it."""
        if self.repository.shared and not self._remote:
            self.repository.share(wanted := set(digests))
            if roots := self.shared_roots():
                if roots.is_new_copy():
                    from .maintenance.gc import Retention

                    # The original may retire what it has in common with this copy.
                    with suppress(DamagedError, RefusedError):
                        wanted.update(Retention(self).published())
                roots.add(wanted)

    def shared_roots(self) -> SharedRoots | None:
        """Return None if there is no shared store, or nothing has been published yet."""
        if not ((shared := self.repository.shared) and (identity := self.own_catalog.identity())):
            return None
        from .catalog.sql.roots import SqlRoots
        from .maintenance.shared_roots import SharedRoots

        written, location = SqlRoots(*self._as_owner), self._as_owner[0].location()
        return SharedRoots(shared, written, identity, location)

    def has_used_shared_store(self) -> bool:
        """Return whether the catalog has kept blobs in one, whatever the settings are now."""
        from .catalog.sql.roots import SqlRoots

        return bool(SqlRoots(*self._as_owner).locations())

    def manifest(self, bundle: Digest) -> Manifest:
        return read_manifest(self.repository, bundle, bundle)

    def content_type(self, version: Version) -> Type:
        """Of plain data, without loading its module."""
        if version.format:
            return FileType(self.manifest(version.bundle).data[0].refinement)
        return DIR if version.content and version.content.kind == "dir" else FILE

    def sources(self, directory: bytes | None = None) -> AllSources:
        directory = directory or os.getcwdb()
        return AllSources(self.database, self.repository, self._stat_cache, directory)

    @contextmanager
    def executor(self, options: RunOptions) -> Iterator[LocalExecutor]:
        executor = LocalExecutor(
            self.database,
            self.repository,
            self._stat_cache,
            self.notify,
            cpus=options.jobs,
            always_pull=options.pull,
            allow_aws=options.allow_aws,
        )
        try:
            with closing(executor):
                yield executor
        finally:
            self._stat_cache.save()

    @contextmanager
    def backends(self, options: RunOptions, journal: Journal, counts: Counts) -> Iterator[Backends]:
        with (
            self.executor(options) as executor,
            closing(LocalClaims(self.settings.home)) as claims,
            closing(self._cluster(executor, options, counts)) as cluster,
        ):
            store, sources = self.repository, self.sources()
            yield Backends(
                store, self.action_cache, claims, journal, sources, executor, cluster, self.contents
            )

    def _cluster(self, local: LocalExecutor, options: RunOptions, counts: Counts) -> Cluster:
        def charge(dollars: float) -> None:
            counts.dollars = round(counts.dollars + dollars, 4)

        settings, store = self.settings, self.repository
        if (settings.cluster or settings.assoc) and not settings.repository:
            what = "a cluster" if settings.cluster else "a table of records"
            raise UsageError(f"{what} needs a shared repository", "set DATASPACE_REPOSITORY")
        context = ClusterContext(
            setting=settings.cluster,
            key_path=settings.cluster_key,
            local=local,
            jobs=options.jobs,
            store=store,
            cache_directory=self.database.directory,
            notify=self.notify,
            charge=charge,
        )
        return create_cluster(context)
