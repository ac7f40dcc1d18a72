"""A job: one evaluation that a server does for whoever asks."""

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
    """Those to compute for the default params, and to record with the version."""
    imports: tuple[str, ...]
    """The versions that it imports, through any number of others."""
    grants: Digest
    """A digest of its grants and theirs, since a failure says nothing once those have changed."""
    is_probe: bool = False
    """A probe runs no exec, and also fails if the server has no way to get one of the bundle's
    images, or may not run its host execs. The default params may not need those, so a probe
    justifies no claim."""


class JobRequest(Struct, frozen=True):
    """Equal questions share one job."""

    version: str
    member: str
    selectors: tuple[str, ...] = ()
    params: dict[str, Any] = {}
    """As JSON, with each file or dir as `{"digest": ...}`."""
    command: Literal["get", "run"] = "get"
    frozen: bool = False
    """Whether an open input that the caller did not pass is an error."""
    candidate: Candidate | None = None
    """If set, `version` is the one that the candidate is about to get."""

    @property
    def is_public(self) -> bool:
        """Whether it holds nothing of its caller's, so that any reader might have asked it."""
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
    """What a job's process last said of itself."""

    counts: Counts | None = None
    backlog: Backlog = Backlog()
    activities: tuple[ActivityStatus, ...] = ()
    lines: tuple[str, ...] = ()
    """The latest that a run on the command line would have printed."""
    lines_before: int = 0
    run: int = 0
    """In the history of the server's store, which has its execs' logs."""
    computed: tuple[str, ...] = ()
    """These are the members and checks that it did compute, of a candidate that it failed on."""


class Job(Struct, frozen=True):
    id: str
    question: JobRequest
    state: JobState
    user: str
    """Its first submitter, for an admin. Any other caller is told only its own name."""
    submitted: float
    cached_only: bool = False
    inputs: tuple[ArtifactRef, ...] = ()
    attempts: int = 0
    ended: float | None = None
    status: Status = Status()
    problem: ErrorInfo | None = None
    answer: Digest | None = None
    """The blob that holds its value, or the results of what it computed of a candidate."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def is_cache_miss(self) -> bool:
        return self.problem is not None and self.problem.kind == "NotCached"

    @property
    def is_beyond_server(self) -> bool:
        """Whether it failed for want of a grant, an image or an engine, not by its own fault."""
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
