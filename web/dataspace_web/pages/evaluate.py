"""The pages on which a user asks for a value, watches its job, and browses the result."""

from typing import Any, BinaryIO, cast

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from dataspace import api_types
from dataspace.catalog.protocol import Version
from dataspace.catalog.refs import parse_ref
from dataspace.evaluation.encoding import is_data
from dataspace.evaluation.targets import Target, parse_name
from dataspace.server import blobs
from dataspace.server.browse import descend, part_of_job, root_of
from dataspace.server.jobs import job_logs, submit_job
from dataspace_evaluator.core.digests import with_algorithm
from dataspace_evaluator.core.errors import ErrorInfo, UsageError
from dataspace_evaluator.language.eval.flags import parse_flag
from dataspace_evaluator.language.eval.python_values import collect_into, to_python
from dataspace_evaluator.language.types.model import SumType, kind_of
from dataspace_evaluator.language.types.modules import Param
from dataspace_evaluator.model.filenames import suffix_of

from ..api import jobs as jobs_api
from ..api.routing import Paging, query_of
from ..api.views import ValueQuery
from ..request_state import context
from ..values import split_path, view_of
from .names import render_tab

_PAGE_SIZE = 50

routes = Blueprint("evaluate", __name__)


@routes.get("/evaluate/<path:target>")
def form(target: str) -> str:
    parsed = parse_name(target)
    return _render_form(
        context().catalog.resolve(parsed.ref()).available(), parsed.member or "Main"
    )


@routes.post("/evaluate/<path:target>")
def submit(target: str) -> ResponseReturnValue:
    version = context().catalog.resolve(parse_name(target).ref()).available()
    member = request.form.get("member", "")
    declared = context().catalog.interface(version.ref).params
    try:
        params = {
            name: _param_from_form(name, param)
            for name, param in declared.items()
            if _is_filled_in(name, param)
        }
        job = submit_job(context(), Target.of(version, member), params)
    except UsageError as error:
        return _render_form(version, member, ErrorInfo.of(error)), 400
    return redirect(url_for(".job", id=job.id), 303)


@routes.get("/jobs")
def jobs() -> str:
    return render_template(
        "jobs.html", page=jobs_api.recent(query_of(Paging)["cursor"], _PAGE_SIZE)
    )


@routes.get("/jobs/<id>")
def job(id: str) -> str:
    found = jobs_api.job(id)
    ref = parse_ref(found.question.version)
    if candidate := found.question.candidate:
        version = Version(ref.name, ref.major or 0, ref.minor or 0, candidate.bundle)
        logs = job_logs(context(), found)
        return render_tab("job.html", version, job=found, logs=logs, view=None)
    version = context().catalog.resolve(ref)
    part = None if version.is_gone else part_of_job(context(), found)
    view = part and view_of(context(), version.name, part)
    return render_tab("job.html", version, job=found, logs=job_logs(context(), found), view=view)


@routes.post("/jobs/<id>/cancel")
def cancel(id: str) -> ResponseReturnValue:
    return redirect(url_for(".job", id=context().jobs.cancel(id).id), 303)


@routes.get("/values/<path:target>")
def value(target: str) -> str:
    query = query_of(ValueQuery)
    parsed = parse_name(target)
    root = root_of(context(), parsed, query["job"])
    steps = split_path(query["at"])
    view = None
    if root.part:
        part = descend(context(), root.part, steps)
        view = view_of(context(), root.version.name, part, query["offset"], query["cursor"])
    member = root.job.question.member if root.job else parsed.member or "Main"
    selection = "/".join([member, *(root.job.question.selectors if root.job else parsed.selectors)])
    return render_tab(
        "value.html",
        root.version,
        job=root.job,
        member=member,
        selection=selection,
        steps=steps,
        view=view,
        query=query,
    )


def _render_form(version: Version, member: str, problem: ErrorInfo | None = None) -> str:
    interface = context().catalog.interface(version.ref)
    members = {name: type for name, type in interface.exports.fields.items() if is_data(type)}
    inputs = {
        name: (param, kind_of(param.type), _choices(param))
        for name, param in interface.params.items()
    }
    return render_tab(
        "form.html", version, members=members, member=member, inputs=inputs, problem=problem
    )


def _choices(param: Param) -> list[str]:
    """Return the values to offer in a menu, if the param's type has only a few."""
    if isinstance(param.type, SumType) and not any(param.type.tags.values()):
        return list(param.type.tags)
    return ["true", "false"] if kind_of(param.type) == "bool" else []


def _is_filled_in(name: str, param: Param) -> bool:
    """Return whether the form gives a param a value. An empty field gives a required string one."""
    kind = kind_of(param.type)
    text = request.form.get(f"param.{name}", "")
    if kind == "string":
        return bool(text) or param.default is None
    return bool(text.strip() or (kind == "file" and request.files.get(f"param.{name}")))


def _param_from_form(name: str, param: Param) -> Any:
    """Return a param's value as JSON data. A file that was uploaded is stored."""
    kind = kind_of(param.type)
    if kind == "file" and (upload := request.files.get(f"param.{name}")):
        [digest] = blobs.receive(context(), [cast(BinaryIO, upload.stream)])
        suffix = suffix_of((upload.filename or "").encode(errors="replace"))
        return {"digest": with_algorithm(digest), "suffix": suffix}
    text = request.form.get(f"param.{name}", "")
    if kind == "string":
        return text
    text = text.strip()
    if kind in ("int", "float", "bool"):
        return to_python(parse_flag(name, param, text), param.type, collect_into([]), for_json=True)
    if _choices(param):
        return {"tag": text}
    try:
        return api_types.loads(text.encode(), object)
    except (ValueError, OverflowError) as error:
        remedy = f"write a {param.type} as JSON"
        raise UsageError(f"`{name}` is not JSON: {error}", remedy) from None
