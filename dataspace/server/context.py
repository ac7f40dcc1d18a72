"""The state that a server's requests share, and the context of one request."""

import logging
from contextlib import ExitStack

from ..auth.sql import SqlAccess
from ..backends.local import LocalBackend
from ..catalog.sql.catalog import SqlCatalog
from ..config.settings import Settings
from ..jobs.queue import SqlJobs
from ..principal import Principal
from ..stores import Databases, Stores
from .blob_access import BlobAccessIndex
from .redaction import PathRedactor

log = logging.getLogger(__name__)

ANONYMOUS = Principal("anonymous", "read", is_anonymous=True)


class Service:
    """The databases and caches that all the requests to one process share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.databases = Databases(settings, is_pooled=True)
        self.blob_access = BlobAccessIndex()
        self.redactor = PathRedactor(settings)
        self._access = SqlAccess(self.databases.catalog, ANONYMOUS)

    def authenticate(self, token: str) -> Principal | None:
        return self._access.authenticate(token)

    def close(self) -> None:
        self.databases.close()


class RequestContext:
    """The backend and the job queue of one request, both bound to its caller."""

    def __init__(self, service: Service, principal: Principal) -> None:
        self.service = service
        self.principal = principal
        self.backend = LocalBackend(
            service.databases, principal, _log_note, _log_note, closes_databases=False
        )
        self.jobs = SqlJobs(service.databases.catalog, principal)
        self.streams = ExitStack()

    @property
    def catalog(self) -> SqlCatalog:
        return self.backend.catalog

    @property
    def access(self) -> SqlAccess:
        return self.backend.access

    @property
    def stores(self) -> Stores:
        return self.backend.stores

    def close(self) -> None:
        self.streams.close()
        self.backend.close()


def _log_note(line: str) -> None:
    log.info("%s", line)
