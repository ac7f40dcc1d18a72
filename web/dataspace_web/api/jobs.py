"""Evaluation on demand."""

from typing import Any

from marshmallow import Schema, fields, validate
from msgspec.structs import replace

from dataspace.api_types import Page
from dataspace.evaluation.targets import parse_name
from dataspace.jobs.model import ExecLog, Job
from dataspace.server import jobs as asking

from ..auth import context
from .routing import Paging, Routes, Text, page_from, page_of, through_field

routes = Routes("jobs", __doc__)


class JobBody(Schema):
    ref = Text(required=True, metadata={"description": "It may end with `:Member/SELECTOR`."})
    member = Text(load_default="")
    selectors = fields.List(fields.String(), load_default=list, validate=validate.Length(max=200))
    params = fields.Dict(
        fields.String(),
        load_default=dict,
        metadata={
            "description": 'A file or dir is `{"digest": "sha256:..."}`. '
            "A file may also have a `suffix`, such as `.csv.gz`, or a whole `name`."
        },
    )
    command = fields.String(load_default="get", validate=validate.OneOf(["get", "run"]))
    through = through_field()
    cached_only = fields.Boolean(load_default=False)
    frozen = fields.Boolean(load_default=False, metadata={"description": "As DATASPACE_FROZEN."})


@routes.add("POST /jobs", Job, body=JobBody)
def submit(ref: str, member: str, selectors: list[str], **given: Any) -> Job:
    """Start a job, or join an equal one. A token that may not `run` gets only what is cached"""
    target = parse_name(ref)
    target = replace(
        target, member=member or target.member, selectors=(*target.selectors, *selectors)
    )
    return asking.ask(context(), target, **given)


@routes.add("GET /jobs", Page[Job], query=Paging)
def recent(cursor: str, limit: int) -> Page[Job]:
    """The jobs that the caller may see, newest first"""

    def find(offset: int, count: int) -> list[Job]:
        return [asking.shown(context(), job) for job in context().jobs.recent(count, offset)]

    return page_from(find, cursor, limit)


@routes.add("GET /jobs/<id>", Job)
def job(id: str) -> Job:
    """How a job is going. Once it is done, `/values/TARGET?job=ID` has its value"""
    return asking.shown(context(), context().jobs.get(id))


@routes.add("DELETE /jobs/<id>", Job)
def cancel(id: str) -> Job:
    """Cancel a job. It goes on for its other submitters, unless the caller is an admin"""
    return asking.shown(context(), context().jobs.cancel(id))


@routes.add("GET /jobs/<id>/logs", Page[ExecLog], query=Paging)
def logs(id: str, cursor: str, limit: int) -> Page[ExecLog]:
    """The ends of the logs of a job's execs"""
    return page_of(asking.logs(context(), context().jobs.get(id)), cursor, limit)
