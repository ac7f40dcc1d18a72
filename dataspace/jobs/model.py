"""A job, which is one evaluation that a server does for its callers."""

import re
import time
from typing import Any, Literal

from msgspec import Struct

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import ErrorInfo
from dataspace_evaluator.engine.progress import Backlog, Counts
from dataspace_evaluator.model.artifacts import ArtifactRef

JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class Candidate(Struct, frozen=True):
    """A bundle that a server evaluates before it becomes a version."""

    bundle: Digest
    checks: tuple[str, ...]
    members: tuple[str, ...]
    """The members to compute for the default params, and to record with the version."""
    imports: tuple[str, ...]
    """The versions that the bundle imports, directly or indirectly."""
    grants: Digest
    """A digest of the grants of its name and imports. A failure proves nothing once they change."""
    is_probe: bool = False
    """A probe runs no exec, and also fails if the server has no way to get one of the bundle's
    images, or may not run its host execs. The default params may not need those, so a probe
    justifies no claim."""


class JobRequest(Struct, frozen=True):
    """What a job is to evaluate. Equal requests share one job."""

    version: str
    member: str
    selectors: tuple[str, ...] = ()
    params: dict[str, Any] = {}
    """The params as JSON, with each file or dir as `{"digest": ...}`."""
    command: Literal["get", "run"] = "get"
    frozen: bool = False
    """If true, an open input that the caller did not pass is an error."""
    candidate: Candidate | None = None
    """If set, `version` is the one that the candidate is about to get."""

    @property
    def is_public(self) -> bool:
        """Return whether the request holds nothing of its caller's, so any reader may see it."""
        return not (self.params or self.selectors or self.candidate)

    def __str__(self) -> str:
        if self.candidate:
            return f"{self.version} (to be published)"
        return "/".join([f"{self.version}:{self.member}", *self.selectors])


class ActivityStatus(Struct, frozen=True):
    name: str
    doing: str
    seconds: float


class Status(Struct, frozen=True):
    """The progress that a job's process last reported."""

    counts: Counts | None = None
    backlog: Backlog = Backlog()
    activities: tuple[ActivityStatus, ...] = ()
    lines: tuple[str, ...] = ()
    """The latest lines that the same run would have printed on the command line."""
    lines_before: int = 0
    """The number of earlier lines that were dropped from `lines`."""
    run: int = 0
    """The number of the run in the server's history, which has the execs' logs."""
    computed: tuple[str, ...] = ()
    """The members and checks of a candidate that the job computed before it failed."""


class Job(Struct, frozen=True):
    """A request with its state, as one caller may see it."""

    id: str
    question: JobRequest
    state: JobState
    user: str
    """The first submitter's name, for an admin. Any other caller sees only its own name."""
    submitted: float
    cached_only: bool = False
    inputs: tuple[ArtifactRef, ...] = ()
    attempts: int = 0
    ended: float | None = None
    status: Status = Status()
    problem: ErrorInfo | None = None
    answer: Digest | None = None
    """The blob that holds the job's value, or the results that it computed for a candidate."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def is_cache_miss(self) -> bool:
        return self.problem is not None and self.problem.kind == "NotCached"

    @property
    def is_beyond_server(self) -> bool:
        """Return whether the job failed because the server lacks a grant, an image or an engine."""
        kinds = "Denied", "NotFound", "Unavailable"
        return self.problem is not None and self.problem.kind in kinds

    def seconds(self) -> float:
        return max((self.ended or time.time()) - self.submitted, 0)


class ExecLog(Struct, frozen=True):
    id: str
    title: str
    state: str
    tail: str


def is_job_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{12}", text))
