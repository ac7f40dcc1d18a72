"""Submits jobs to a server, follows them, and reads their values."""

import logging
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError, RunError, UnavailableError
from dataspace_evaluator.engine.progress import Counts, Progress
from dataspace_evaluator.language.eval.selectors import key_text
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef
from dataspace_evaluator.storage.blobs import transfer

from ...api_requests import JobBody
from ...catalog.refs import parse_ref
from ...evaluation.job_results import params_as_json, read_job_result
from ...evaluation.options import RunOptions
from ...evaluation.request import Request
from ...evaluation.results.parts import WantedPart
from ...jobs.model import ExecLog, Job, JobRequest, Status
from ...stores import Stores
from ..protocol import Deliver, Evaluated
from .blobs import ServerBlobs
from .connection import Connection

log = logging.getLogger(__name__)

_UNREACHABLE_SECONDS = 600.0
"""How long a job is followed while its server cannot be reached."""


class HttpJobs:
    """The `Jobs` of one server."""

    def __init__(self, server: Connection, server_blobs: ServerBlobs, stores: Stores) -> None:
        self._server = server
        self._server_blobs = server_blobs
        self._stores = stores

    def submit(self, request: Request) -> Job:
        program = request.program
        cached_only = request.options.cached_only
        program.target.published()
        program.member_type()
        program.require_params(request.params)
        if request.options != RunOptions(cached_only=cached_only):
            self._stores.notify(
                "note: the server computes this in its own way; `--here` uses your options"
            )
        params, through = self._upload_params(request)
        question = JobRequest(
            version=program.name,
            member=program.member,
            selectors=program.target.selectors,
            params=params,
            command="run" if request.command == "run" else "get",
            frozen=self._stores.settings.is_frozen,
        )
        job = self._post(question, through, cached_only=cached_only)
        # An earlier job did the work, so this caller ran nothing.
        if job.state == "done" and (counts := job.status.counts):
            return replace(job, status=Status(Counts(cached=counts.executed + counts.cached)))
        return job

    def get(self, id: str) -> Job:
        return self._server.call("GET", f"jobs/{id}", Job)

    def cancel(self, id: str) -> Job:
        return self._server.call("DELETE", f"jobs/{id}", Job)

    def logs(self, id: str) -> list[ExecLog]:
        return self._server.pages(f"jobs/{id}/logs", ExecLog)

    def follow(self, job: Job, progress: Progress) -> Job:
        """Poll a job until it ends, and return it. Interrupting this leaves the job running."""
        mirror = _StatusMirror(progress, self._stores.notify)
        pause_seconds = 0.01
        last_answer = time.monotonic()
        while job.is_active:
            mirror.show(job)
            pause_seconds = min(pause_seconds * 1.3, 1)
            time.sleep(pause_seconds)
            try:
                job = self.get(job.id)
                last_answer = time.monotonic()
            except UnavailableError as error:
                if time.monotonic() - last_answer > _UNREACHABLE_SECONDS:
                    raise
                mirror.notify_once(f"{error.diagnostics[0].cause}; still waiting for job {job.id}")
        mirror.show(job)
        return job

    def result(self, job: Job, progress: Progress) -> Evaluated:
        """Wait for the job's value, whose files are fetched only as they are read."""
        job = self.follow(job, progress)
        digest = required_answer(job)
        version = job.question.version
        self._server_blobs.offer([ArtifactRef("file", digest, 0)], version)
        answer = read_job_result(self._stores.blobs, digest)
        self._server_blobs.offer(answer.artifacts, version)
        return Evaluated(answer.value(self._stores.sources().load), answer.type)

    def wait_for(self, job: Job, progress: Progress, deliver: Deliver) -> Evaluated:
        try:
            found = self.result(job, progress)
        except KeyboardInterrupt:
            self._stores.notify(
                f"job {job.id} goes on; `dataspace runs --follow` or `--cancel` takes its id"
            )
            raise
        deliver(found.value, found.type)
        return found

    def record_part(self, part: WantedPart, *, cached_only: bool) -> bool:
        """Have the server record a part whose inputs only it has, and return whether it did."""
        member, *steps = part.path
        selectors = tuple(step if isinstance(step, str) else key_text(step) for step in steps)
        try:
            interface = self._stores.catalog.interface(parse_ref(part.version))
            params = params_as_json(part.params, interface, lambda artifact: artifact.identity)
            question = JobRequest(part.version, member, selectors, params)
            self._stores.notify(f"asking the server for {question}, since only it has the inputs")
            for only_cached in (True,) if cached_only else (True, False):
                job = self._post(question, [], cached_only=only_cached)
                if self.follow(job, Progress()).answer:
                    return True
        except DataspaceError:
            log.debug("the server cannot record a part of %s", part.version, exc_info=True)
        return False

    def _upload_params(self, request: Request) -> tuple[dict[str, Any], list[str]]:
        """Return the params as JSON, and the names that hold the files that were not uploaded."""
        if not request.params:
            return {}, []
        # This is slow to import, and a job with no params does not need it.
        from ...evaluation.evaluate import Evaluation

        sources = self._stores.sources()
        blobs: set[Digest] = set()

        def store(artifact: Artifact) -> Digest:
            stored = sources.store(artifact, copy_sources=True)
            blobs.update(transfer.blobs_in(self._stores.blobs, stored))
            return stored.digest

        values = Evaluation(self._stores, request, Progress()).complete_params()
        params = params_as_json(values, request.program.loaded.interface, store)
        return params, self._server_blobs.upload(blobs) if blobs else []

    def _post(self, question: JobRequest, through: list[str], *, cached_only: bool) -> Job:
        body = JobBody(
            ref=question.version,
            member=question.member,
            selectors=question.selectors,
            params=question.params,
            command=question.command,
            through=tuple(through),
            cached_only=cached_only,
            frozen=question.frozen,
        )
        return self._server.call("POST", "jobs", Job, body)


def required_answer(job: Job) -> Digest:
    """Return the digest of a finished job's value, or raise its error."""
    if job.problem:
        raise job.problem.error()
    if not job.answer:
        raise RunError(f"job {job.id} was cancelled")
    return job.answer


class _StatusMirror:
    """Copies a job's status to a `Progress`, so that it is shown like a local run."""

    def __init__(self, progress: Progress, notify: Callable[[str], None]) -> None:
        self._progress = progress
        self._notify = notify
        self._notified: set[str] = set()
        self._lines_seen = 0

    def show(self, job: Job) -> None:
        status, progress = job.status, self._progress
        if job.state == "queued" and time.time() - job.submitted > 5:
            self.notify_once(f"job {job.id} is waiting for a worker")
        if status.lines_before + len(status.lines) < self._lines_seen:
            self._lines_seen = 0  # Another worker has taken the job over.
        for line in status.lines[max(self._lines_seen - status.lines_before, 0) :]:
            self._notify(line)
        self._lines_seen = status.lines_before + len(status.lines)
        progress.counts = status.counts or Counts()
        progress.backlog = lambda: status.backlog
        activities = [Activity(each.name, each.doing) for each in status.activities]
        for activity, each in zip(activities, status.activities, strict=True):
            activity.started -= each.seconds
        progress.activities = dict.fromkeys(activities if job.is_active else ())

    def notify_once(self, line: str) -> None:
        if line not in self._notified:
            self._notified.add(line)
            self._notify(line)
