"""What `runs` does with one of a server's jobs."""

import re
from functools import partial
from typing import Any

import msgspec

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import UsageError

from ..backends.http import evaluate
from ..jobs.model import Job
from ..session import Session
from .evaluate import show_value
from .output import emit, emit_json


def is_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{12}", text))


def as_json(job: Job) -> dict[str, Any]:
    return dict(msgspec.to_builtins(job))


def attend(session: Session, id: str, *, follow: bool, cancel: bool, wants_json: bool) -> None:
    jobs = session.remote().jobs
    if not is_id(id) or (follow and cancel):
        raise UsageError(
            "give a job's id, and `--follow` or `--cancel`", "`dataspace runs` lists them"
        )
    job = jobs.cancel(id) if cancel else jobs.get(id)
    if follow:
        show_value(session, partial(evaluate.wait_for, session, job), wants_json=wants_json)
    elif wants_json:
        emit_json(as_json(job))
    else:
        problem = f"\n{job.problem.error()}" if job.problem else ""
        emit(printable(f"job {job.id} of {job.question}: {job.state}{problem}"))
