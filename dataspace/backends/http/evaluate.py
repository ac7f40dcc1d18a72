"""Having a server evaluate a name, and following its job."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec.structs import replace

from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError, RunError, UnavailableError
from dataspace_evaluator.engine.progress import Counts, Progress
from dataspace_evaluator.language.eval.selectors import key_text
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef
from dataspace_evaluator.storage.blobs import transfer

from ...catalog.refs import parse_ref
from ...evaluation.evaluate import Evaluation, Request
from ...evaluation.job_results import params_as_json, read_job_result
from ...evaluation.results import WantedPart
from ...jobs.model import Job, JobRequest, Status
from ...session import RunOptions, Session

PATIENCE = 600.0
"""Seconds for which a job is followed while its server cannot be reached."""


def submit(session: Session, request: Request) -> Job:
    """Files among the params are uploaded first."""
    remote, program, sources = session.remote(), request.program, session.sources()
    program.target.published()
    program.member_type()
    program.require_params(request.params)
    if request.options != RunOptions(cached_only=request.options.cached_only):
        session.notify("note: the server computes this in its own way; `--here` uses your options")
    blobs: set[Digest] = set()

    def store(artifact: Artifact) -> Digest:
        blobs.update(
            transfer.blobs_in(
                remote.repository, stored := sources.store(artifact, copy_sources=True)
            )
        )
        return stored.digest

    values = Evaluation(session, request, Progress()).complete_params() if request.params else {}
    params = params_as_json(values, program.loaded.interface, store)
    through = remote.repository.upload_to_server(blobs) if blobs else []
    command: Literal["get", "run"] = "run" if request.command == "run" else "get"
    selectors, frozen = program.target.selectors, session.settings.is_frozen
    question = JobRequest(program.name, program.member, selectors, params, command, frozen)
    job = remote.jobs.submit(question, through, cached_only=request.options.cached_only)
    if job.state == "done" and (counts := job.status.counts):  # It was someone else's work.
        return replace(job, status=Status(Counts(cached=counts.executed + counts.cached)))
    return job


def follow(session: Session, job: Job, progress: Progress) -> Job:
    """Until it ends. Stopping this leaves the job running."""
    watcher, pause, last_answer = _Watcher(progress, session.notify), 0.01, time.monotonic()
    while job.is_active:
        watcher.show(job)
        time.sleep(pause := min(pause * 1.3, 1))
        try:
            job, last_answer = session.remote().jobs.get(job.id), time.monotonic()
        except UnavailableError as error:
            if time.monotonic() - last_answer > PATIENCE:
                raise
            watcher.say_once(f"{error.diagnostics[0].cause}; still waiting for job {job.id}")
    watcher.show(job)
    return job


def value_of(session: Session, job: Job) -> tuple[Value, Type]:
    """Of a job that has ended. Its files are fetched only as they are read."""
    if job.problem:
        raise job.problem.error()
    if not job.answer:
        raise RunError(f"job {job.id} was cancelled")
    repository, version = session.remote().repository, job.question.version
    repository.offer([ArtifactRef("file", job.answer, 0)], version)
    answer = read_job_result(repository, job.answer)
    repository.offer(answer.artifacts, version)
    return answer.value(session.sources().load), answer.type


def is_for_server(request: Request) -> bool:
    return request.program.is_described and not request.options.is_here


def evaluate(
    session: Session, request: Request, progress: Progress, deliver: Callable[[Value, Type], None]
) -> tuple[Value, Type]:
    """Wherever it belongs."""
    if not is_for_server(request):
        ask = partial(_ask_server, session, request) if session.settings.url else None
        return Evaluation(session, request, progress).evaluate(deliver, ask)
    return wait_for(session, submit(session, request), progress, deliver)


def _ask_server(session: Session, request: Request, part: WantedPart) -> bool:
    """Have the server record a part that needs bytes which only it has. Return whether it has."""
    selectors = tuple(step if isinstance(step, str) else key_text(step) for step in part.path[1:])
    with suppress(DataspaceError):
        interface = session.catalog.interface(parse_ref(part.version))
        params = params_as_json(part.params, interface, lambda artifact: artifact.identity)
        question = JobRequest(part.version, part.path[0], selectors, params)
        session.notify(f"asking the server for {question}, since only it has the inputs")
        for cached_only in dict.fromkeys([True, request.options.cached_only]):
            job = session.remote().jobs.submit(question, [], cached_only=cached_only)
            if follow(session, job, Progress()).answer:
                return True
    return False


def wait_for(
    session: Session, job: Job, progress: Progress, deliver: Callable[[Value, Type], None]
) -> tuple[Value, Type]:
    try:
        found = value_of(session, follow(session, job, progress))
    except KeyboardInterrupt:
        session.notify(
            f"job {job.id} goes on; `dataspace runs --follow` or `--cancel` takes its id"
        )
        raise
    deliver(*found)
    return found


class _Watcher:
    """Shows a job as if it were a run here."""

    def __init__(self, progress: Progress, notify: Callable[[str], None]) -> None:
        self._progress = progress
        self._notify = notify
        self._said: set[str] = set()
        self._lines_seen = 0

    def show(self, job: Job) -> None:
        status, progress = job.status, self._progress
        if job.state == "queued" and time.time() - job.submitted > 5:
            self.say_once(f"job {job.id} is waiting for a worker")
        if status.lines_before + len(status.lines) < self._lines_seen:
            self._lines_seen = 0  # Another worker has taken it over.
        for line in status.lines[max(self._lines_seen - status.lines_before, 0) :]:
            self._notify(line)
        self._lines_seen = status.lines_before + len(status.lines)
        progress.counts, progress.backlog = status.counts or Counts(), lambda: status.backlog
        activities = [Activity(each.name, each.doing) for each in status.activities]
        for activity, each in zip(activities, status.activities, strict=True):
            activity.started -= each.seconds
        progress.activities = dict.fromkeys(activities if job.is_active else ())

    def say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._notify(line)
