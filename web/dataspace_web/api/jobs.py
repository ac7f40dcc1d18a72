"""Evaluation on demand."""

from msgspec.structs import replace

from dataspace.api_requests import (
    JobBody,
)
from dataspace.api_types import Page
from dataspace.evaluation.targets import parse_name
from dataspace.jobs.model import ExecLog, Job
from dataspace.server.jobs import job_logs, redacted_job, submit_job

from ..auth import context
from .routing import Paging, Routes, page_from, page_of

routes = Routes("jobs", __doc__)


@routes.add("POST /jobs", Job, body=JobBody)
def submit(body: JobBody) -> Job:
    """Start a job, or join an equal one. A token that may not `run` gets only what is cached"""
    target = parse_name(body.ref)
    selectors = (*target.selectors, *body.selectors)
    target = replace(target, member=body.member or target.member, selectors=selectors)
    return submit_job(
        context(),
        target,
        body.params,
        body.through,
        command=body.command,
        cached_only=body.cached_only,
        frozen=body.frozen,
    )


@routes.add("GET /jobs", Page[Job], query=Paging)
def recent(cursor: str, limit: int) -> Page[Job]:
    """The jobs that the caller may see, newest first"""

    def find(offset: int, count: int) -> list[Job]:
        return [redacted_job(context(), job) for job in context().jobs.recent(count, offset)]

    return page_from(find, cursor, limit)


@routes.add("GET /jobs/<id>", Job)
def job(id: str) -> Job:
    """How a job is going. Once it is done, `/values/TARGET?job=ID` has its value"""
    return redacted_job(context(), context().jobs.get(id))


@routes.add("DELETE /jobs/<id>", Job)
def cancel(id: str) -> Job:
    """Cancel a job. It goes on for its other submitters, unless the caller is an admin"""
    return redacted_job(context(), context().jobs.cancel(id))


@routes.add("GET /jobs/<id>/logs", Page[ExecLog], query=Paging)
def logs(id: str, cursor: str, limit: int) -> Page[ExecLog]:
    """The ends of the logs of a job's execs"""
    return page_of(job_logs(context(), context().jobs.get(id)), cursor, limit)
