"""The backend whose catalog is a server's, with this machine's store as a cache."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.model.grants import ANY_IMAGE, ANY_SOURCE
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.wiring import open_storage

from ...api_requests import PurgeBody
from ...api_types import PurgeReport
from ...catalog.cache import PassThroughCatalogCache
from ...catalog.protocol import Publication, Submission, Version
from ...catalog.refs import Ref
from ...config.settings import Settings
from ...evaluation.request import Request
from ...evaluation.targets import Program, Target, load_program
from ...jobs.model import Job, is_job_id
from ...stores import Notify, Stores
from ..in_process import evaluate_in_process
from ..protocol import Backend, Deliver, Evaluated
from .blobs import ServerBlobs
from .catalog import HttpAccess, HttpCatalog
from .connection import Connection
from .credentials import Credentials
from .jobs import HttpJobs

if TYPE_CHECKING:
    from ...publishing.publish import PublishRequest

_MODULE_GRANTS = frozenset({"network", ANY_SOURCE, ANY_IMAGE})
"""What a server's modules may do on a user's machine without `--trust`."""


class HttpBackend:
    """A server's catalog and jobs, as the holder of one token may see and change them."""

    empty_catalog_hint = ""

    def __init__(self, settings: Settings, notify: Notify, warn: Notify) -> None:
        credentials = Credentials(
            url=settings.url,
            token=settings.token,
            is_bound=settings.is_token_bound,
            fallback=settings.project_token,
            directory=os.path.join(settings.own_home or settings.home, "servers"),
        )
        database = Database(settings.home)
        self._connection = Connection(credentials)
        storage = open_storage(database, settings.repository, settings.assoc)
        self._blobs = ServerBlobs(self._connection, storage.blobs)
        storage.blobs.add_upstream(self._blobs)
        self.catalog = HttpCatalog(self._connection, self._blobs)
        self.access = HttpAccess(self._connection)
        self.stores = Stores(
            settings=settings,
            storage=storage,
            open_catalog=lambda: self.catalog,
            catalog_cache=PassThroughCatalogCache(database, self.catalog, credentials.url),
            preserve=lambda _: None,  # The server keeps what its catalog refers to.
            module_grants=_MODULE_GRANTS,
            notify=notify,
            warn=warn,
        )
        self.jobs = HttpJobs(self._connection, self._blobs, self.stores)

    def resolve(self, ref: Ref, *, even_if_gone: bool = False) -> Version:
        return self.stores.resolver.resolve(ref, even_if_gone=even_if_gone)

    def describe(self, target: Target, version: Version | None = None) -> Program:
        """Return the target's program.

        If the server computes it, only the interface is fetched, since its imports may be hidden.
        """
        if target.is_published:
            version = version or self.resolve(target.ref())
            if _is_computed_by_server(version):
                return Program.described(target, version, self.catalog.interface(version.ref))
        return load_program(self.stores, target, version)

    def evaluate(
        self,
        request: Request,
        progress: Progress,
        deliver: Deliver | None = None,
        *,
        check_bytes: int = 0,
    ) -> Evaluated:
        version = request.program.version
        # A job returns only a member, so a function is always called on this machine.
        if version and _is_computed_by_server(version) and request.arguments is None:
            if not request.options.is_here:
                job = self.jobs.submit(request)
                return self.jobs.wait_for(job, progress, deliver or (lambda *_: None))
            program = load_program(self.stores, request.program.target, version)
            request = replace(request, program=program)
        ask_server = partial(self.jobs.record_part, cached_only=request.options.cached_only)
        found = evaluate_in_process(
            self.stores, request, progress, deliver, check_bytes=check_bytes, ask_server=ask_server
        )
        # The server has not recorded this value, and may later serve another.
        return found._replace(is_final=False)

    def publish(self, request: PublishRequest, progress: Progress) -> Publication:
        from ...publishing.publish import publish, refuse_purged
        from .claims import Server
        from .publish import with_server_results

        def commit(submission: Submission) -> Publication:
            refuse_purged(self.stores, submission)
            return self.catalog.publish(submission)

        add_results = partial(with_server_results, Server(self.stores, self.catalog, self.jobs))
        return publish(self.stores, request, progress, add_results=add_results, commit=commit)

    def purge(self, body: PurgeBody) -> PurgeReport:
        report = self._connection.call("POST", "purges", PurgeReport, body)
        report.cannot_reach.append("the stores of the server's users, this machine's included")
        return report

    def recent_jobs(self, limit: int) -> list[Job]:
        return self._connection.pages("jobs", Job, limit)

    def is_job_id(self, text: str) -> bool:
        return is_job_id(text)

    def export_offers(self, digests: Iterable[Digest]) -> dict[Digest, str]:
        return self._blobs.offers_of(list(digests))

    def import_offers(self, offers: Mapping[Digest, str]) -> None:
        self._blobs.accept_offers(offers)

    def inherit_offers(self, parent: Backend) -> None:
        assert isinstance(parent, HttpBackend)
        self._blobs.inherit_offers(parent._blobs)

    def close(self) -> None:
        self.stores.storage.close()
        self._connection.close()
        self.stores.database.close()


def _is_computed_by_server(version: Version) -> bool:
    """Return whether the server evaluates a version.

    Plain data is quicker to read on this machine, and a pin that was fetched needs no server.
    """
    return bool(version.published) and not version.content
