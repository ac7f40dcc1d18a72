"""The protocol through which the command line, Python and the routes reach a catalog."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type

from ..catalog.protocol import Catalog, Publication, Version
from ..catalog.refs import Ref
from ..evaluation.request import Request
from ..evaluation.targets import Program, Target
from ..stores import Stores

if TYPE_CHECKING:
    from ..api_requests import PurgeBody
    from ..api_types import PurgeReport
    from ..auth.model import Access
    from ..jobs.model import ExecLog, Job
    from ..publishing.publish import PublishRequest

Deliver = Callable[[Value, Type], None]
"""A function that takes a complete value. It is called again if it finds a file damaged."""


class Evaluated(NamedTuple):
    """A complete value, with its type."""

    value: Value
    type: Type
    is_final: bool = False
    """If true, the same request is sure to give this value again, so it may be remembered."""


class Jobs(Protocol):
    """A server's jobs, as one caller sees them."""

    def submit(self, request: Request) -> Job:
        """Start a job or join an equal one, after uploading the files among the params."""

    def get(self, id: str) -> Job: ...

    def cancel(self, id: str) -> Job: ...

    def logs(self, id: str) -> list[ExecLog]:
        """Return the ends of the logs of the job's execs."""

    def result(self, job: Job, progress: Progress) -> Evaluated:
        """Wait for the job to end, and return its value or raise its error."""

    def wait_for(self, job: Job, progress: Progress, deliver: Deliver) -> Evaluated:
        """Deliver and return the job's result. If interrupted, say how to find the job again."""


class Backend(Protocol):
    """A catalog and the means to evaluate its names: this machine's own, or a server's."""

    empty_catalog_hint: str
    """Advice for a user who finds that nothing is published. It may be empty."""

    @property
    def stores(self) -> Stores:
        """Return the stores for work on this machine, such as planning and freezing."""

    @property
    def catalog(self) -> Catalog: ...

    @property
    def access(self) -> Access: ...

    @property
    def jobs(self) -> Jobs:
        """Return the server's jobs. Reading this raises UsageError if there is no server."""

    def resolve(self, ref: Ref, *, even_if_gone: bool = False) -> Version:
        """Return the version that a reference means to a reader, who obeys the lock file."""

    def describe(self, target: Target, version: Version | None = None) -> Program:
        """Return the target's program, with its interface but not always its module.

        `version` is what the target's name has already been resolved to.
        """

    def evaluate(
        self,
        request: Request,
        progress: Progress,
        deliver: Deliver | None = None,
        *,
        check_bytes: int = 0,
    ) -> Evaluated:
        """Return the value of a program that `describe` gave, wherever it is to be computed.

        If that is on this machine, up to `check_bytes` of its files are checked, so that a damaged
        one is rebuilt before anyone reads it.
        """

    def publish(self, request: PublishRequest, progress: Progress) -> Publication:
        """Freeze a program or data, run its checks, and make it a version."""

    def purge(self, body: PurgeBody) -> PurgeReport:
        """Report what purging data would delete, and delete it if the body confirms the report."""

    def recent_jobs(self, limit: int) -> list[Job]:
        """Return the newest jobs that the caller may see."""

    def is_job_id(self, text: str) -> bool:
        """Return whether the text could name a job, as opposed to a run or an exec."""

    def export_offers(self, digests: Iterable[Digest]) -> dict[Digest, str]:
        """Return the offers of these blobs: the version through which each can be downloaded.

        A server hands out a blob only through a version that holds it, so another process needs
        these.
        """

    def import_offers(self, offers: Mapping[Digest, str]) -> None:
        """Take over what `export_offers` returned in another process."""

    def inherit_offers(self, parent: Backend) -> None:
        """Take over all the offers of the process that this one is a fork of."""

    def close(self) -> None: ...
