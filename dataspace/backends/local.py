"""The backend whose catalog and store are on this machine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.storage.wiring import open_storage

from ..catalog.cache import PassThroughCatalogCache
from ..catalog.protocol import Publication, Submission, Version
from ..catalog.refs import Ref
from ..evaluation.request import Request
from ..evaluation.targets import Program, Target, load_program
from ..maintenance.owner_stores import OwnerStores
from ..principal import Principal, owner
from ..stores import Databases, Notify, Stores
from .in_process import evaluate_in_process
from .protocol import Backend, Deliver, Evaluated, Jobs

if TYPE_CHECKING:
    from ..api_requests import PurgeBody
    from ..api_types import PurgeReport
    from ..auth.sql import SqlAccess
    from ..catalog.sql.catalog import SqlCatalog
    from ..jobs.model import Job
    from ..publishing.publish import PublishRequest


class LocalBackend:
    """This machine's catalog and store, as one principal may see and change them.

    The principal is the owner for the command line and Python, and the caller for a server's
    request. Every catalog that the public members lead to is bound to that principal. The owner's
    authority is used only by `grants_as_owner`, `commit`, `purge` and `stores.preserve`.
    """

    empty_catalog_hint = "to use a server's catalog, set DATASPACE_URL"

    def __init__(
        self,
        databases: Databases,
        principal: Principal,
        notify: Notify,
        warn: Notify,
        *,
        closes_databases: bool,
    ) -> None:
        self.principal = principal
        self._databases = databases
        self._notify = notify
        self._warn = warn
        self._closes_databases = closes_databases
        if principal == owner():
            self.stores = self._owner_stores

    @cached_property
    def stores(self) -> Stores:
        """Return the stores of a caller who is not the owner. Most requests never need them."""
        return Stores(
            settings=self._databases.settings,
            storage=self._owner_stores.storage,
            open_catalog=lambda: self.catalog,
            # The owner's cache would answer for names that the caller may not see.
            catalog_cache=PassThroughCatalogCache(self._databases.store, self.catalog, "request"),
            preserve=self._owner_stores.preserve,
            module_grants=frozenset(),
            notify=self._notify,
            warn=self._warn,
        )

    @cached_property
    def catalog(self) -> SqlCatalog:
        from ..catalog.sql.catalog import SqlCatalog

        return SqlCatalog(self._databases.catalog, self.principal)

    @cached_property
    def access(self) -> SqlAccess:
        from ..auth.sql import SqlAccess

        return SqlAccess(self._databases.catalog, self.principal)

    @property
    def jobs(self) -> Jobs:
        raise UsageError("this is for a server's jobs, and there is no server", "set DATASPACE_URL")

    def resolve(self, ref: Ref, *, even_if_gone: bool = False) -> Version:
        return self.stores.resolver.resolve(ref, even_if_gone=even_if_gone)

    def describe(self, target: Target, version: Version | None = None) -> Program:
        return load_program(self.stores, target, version)

    def evaluate(
        self,
        request: Request,
        progress: Progress,
        deliver: Deliver | None = None,
        *,
        check_bytes: int = 0,
    ) -> Evaluated:
        self.principal.require("run")
        return evaluate_in_process(self.stores, request, progress, deliver, check_bytes=check_bytes)

    def publish(self, request: PublishRequest, progress: Progress) -> Publication:
        from ..publishing.publish import publish, with_local_results

        self.principal.require("publish", request.ref.name)
        add_results = partial(with_local_results, self.stores)
        published = publish(
            self.stores, request, progress, add_results=add_results, commit=self.commit
        )
        if not request.options.dry_run:
            # The name is cached now, so that its first reader need not open the catalog.
            self.stores.catalog_cache.resolve(Ref(request.ref.name))
        return published

    def commit(self, submission: Submission) -> Publication:
        """Make a checked submission a version.

        With a shared store, the owner's roots keep its blobs there before anyone can ask for them.
        """
        from ..publishing.publish import refuse_purged
        from ..publishing.unlisted_columns import refuse_unlisted_breaks

        as_owner = self._owner_stores
        refuse_purged(self.stores, submission)
        refuse_unlisted_breaks(self.stores.blobs, self.catalog, submission)
        if submission.dry_run or not self.stores.blobs.shared:
            published = self.catalog.publish(submission)
        else:
            is_first = not as_owner.catalog.identity()
            blobs = set(submission.blobs(self.stores.blobs))
            as_owner.preserve(blobs)
            published = self.catalog.publish(submission)
            if is_first:  # The catalog had no identity to keep them under until now.
                as_owner.preserve(blobs)
        as_owner.catalog_cache.catch_up()  # The store records whose data it holds, for `gc`.
        return published

    def purge(self, body: PurgeBody) -> PurgeReport:
        """Trace the data through all names as the owner, and delete what the principal may."""
        from ..maintenance.purge.execute import purge

        return purge(self._owner_stores, self.catalog, self.principal, body)

    def grants_as_owner(self, name: str) -> frozenset[str]:
        """Return the grants that a name's modules have, which only an admin may list."""
        return self._owner_stores.access.grants_of(name)

    def recent_jobs(self, limit: int) -> list[Job]:
        return []

    def is_job_id(self, text: str) -> bool:
        return False

    def export_offers(self, digests: Iterable[Digest]) -> dict[Digest, str]:
        """Return no offers, since every process reads the same store."""
        return {}

    def import_offers(self, offers: Mapping[Digest, str]) -> None:
        pass

    def inherit_offers(self, parent: Backend) -> None:
        pass

    def close(self) -> None:
        if "_owner_stores" in vars(self):
            self._owner_stores.close()
        if self._closes_databases:
            self._databases.close()

    @cached_property
    def _owner_stores(self) -> OwnerStores:
        """Return the stores with the owner's authority.

        Each backend has its own, so that its garbage-collection leases are released when it closes.
        """
        stores = new_owner_stores(self._databases, self._notify, self._warn)
        stores.storage.tombstones.scope = self.principal.prefixes
        return stores


def new_owner_stores(databases: Databases, notify: Notify, warn: Notify) -> OwnerStores:
    settings = databases.settings
    storage = open_storage(databases.store, settings.repository, settings.assoc)
    return OwnerStores(databases, storage, _published_blobs, notify, warn)


def _published_blobs(stores: OwnerStores) -> Iterable[Digest]:
    from ..maintenance.gc import GarbageCollector

    return GarbageCollector(stores).published()
