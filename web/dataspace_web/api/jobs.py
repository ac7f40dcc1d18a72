"""Evaluate datasets on demand, and follow the jobs that do it."""

from msgspec.structs import replace

from dataspace.api_requests import JobBody
from dataspace.api_types import Page
from dataspace.evaluation.targets import parse_name
from dataspace.jobs.model import ExecLog, Job
from dataspace.server.jobs import job_logs, redacted_job, submit_job

from ..request_state import context
from .routing import Paging, Routes, page_from, page_of

routes = Routes("jobs", __doc__)


@routes.add("POST /jobs", Job, body=JobBody)
def submit(body: JobBody) -> Job:
    """Start a job, or join an equal one that exists.

    A token that may not `run` gets only results that are cached.
    """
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
    """List the jobs that the caller may see, newest first."""

    def find(offset: int, count: int) -> list[Job]:
        return [redacted_job(context(), job) for job in context().jobs.recent(count, offset)]

    return page_from(find, cursor, limit)


@routes.add("GET /jobs/<id>", Job)
def job(id: str) -> Job:
    """Get a job's state and progress.

    Once the job is done, `/values/TARGET?job=ID` has its value.
    """
    return redacted_job(context(), context().jobs.get(id))


@routes.add("DELETE /jobs/<id>", Job)
def cancel(id: str) -> Job:
    """Cancel a job.

    The job goes on for others who submitted it, unless the caller is an admin.
    """
    return redacted_job(context(), context().jobs.cancel(id))


@routes.add("GET /jobs/<id>/logs", Page[ExecLog], query=Paging)
def logs(id: str, cursor: str, limit: int) -> Page[ExecLog]:
    """List the last lines of the log of each of a job's execs."""
    return page_of(job_logs(context(), context().jobs.get(id)), cursor, limit)
