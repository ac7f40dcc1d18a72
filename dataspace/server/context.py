"""A server's process, and one caller's view of it."""

from contextlib import ExitStack
from functools import cached_property

from dataspace_evaluator.storage.database import Database

from ..auth.sql import SqlAccess
from ..catalog.sql.catalog import SqlCatalog
from ..catalog.sql.database import CatalogDatabase
from ..config.settings import Settings
from ..jobs.queue import SqlJobs
from ..principal import Principal
from ..session import Session, open_catalog_database
from .blob_access import BlobAccessIndex
from .redaction import PathRedactor

ANONYMOUS = Principal("anonymous", "read", is_anonymous=True)


class Service:
    """What all requests to one process share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Database(settings.home)
        self.database: CatalogDatabase = open_catalog_database(settings, is_pooled=True)
        self.reach = BlobAccessIndex()
        self.redactor = PathRedactor(settings)

    def authenticate(self, token: str) -> Principal | None:
        return SqlAccess(self.database, ANONYMOUS).authenticate(token)

    def close(self) -> None:
        self.database.close()
        self.store.close()


class RequestContext:
    """Everything that it reads or changes is bounded by its principal."""

    def __init__(self, service: Service, principal: Principal) -> None:
        self.service = service
        self.principal = principal
        self.catalog = SqlCatalog(service.database, principal)
        self.access = SqlAccess(service.database, principal)
        self.jobs = SqlJobs(service.database, principal)
        self.streams = ExitStack()

    @cached_property
    def session(self) -> Session:
        """Of its own, so that what it holds against `gc` is let go when it ends."""
        shared = self.service.store, self.service.database
        session = Session(self.service.settings, print, print, shared)
        session.repository.bans.scope = self.principal.prefixes
        return session

    def close(self) -> None:
        self.streams.close()
        if "session" in vars(self):
            self.session.close()
