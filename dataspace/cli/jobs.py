"""What `runs` does with one of a server's jobs."""

from functools import partial
from typing import Any

import msgspec

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import UsageError

from ..backends.protocol import Backend
from ..jobs.model import Job
from .evaluate import show_value
from .output import emit, emit_json


def as_json(job: Job) -> dict[str, Any]:
    return dict(msgspec.to_builtins(job))


def attend(backend: Backend, id: str, *, follow: bool, cancel: bool, wants_json: bool) -> None:
    jobs = backend.jobs
    if not backend.is_job_id(id) or (follow and cancel):
        raise UsageError(
            "give a job's id, and `--follow` or `--cancel`", "`dataspace runs` lists them"
        )
    job = jobs.cancel(id) if cancel else jobs.get(id)
    if follow:
        show_value(backend, partial(jobs.wait_for, job), wants_json=wants_json)
    elif wants_json:
        emit_json(as_json(job))
    else:
        problem = f"\n{job.problem.error()}" if job.problem else ""
        emit(printable(f"job {job.id} of {job.question}: {job.state}{problem}"))
