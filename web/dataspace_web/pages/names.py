"""The pages about one name: its overview, history, source, lineage and differences."""

import logging
import shlex
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from dataspace.catalog.protocol import NO_PARAMS, Version
from dataspace.catalog.refs import parse_ref
from dataspace.evaluation.encoding import is_data
from dataspace.evaluation.targets import Target
from dataspace.server import inspect
from dataspace.server.browse import required_part, root_of
from dataspace_evaluator.core.errors import DataspaceError, NotFoundError

from ..api.routing import Paging, offset_of, query_of
from ..api.views import DiffQuery
from ..lineage_graph import BOX_HEIGHT, lay_out
from ..request_state import context
from ..values import View, view_of
from .snippets import usage_snippets

log = logging.getLogger(__name__)

_PREVIEW_BYTES = 1500
_MAX_RECENT_JOBS = 8
_EVENTS_PER_PAGE = 200

routes = Blueprint("name", __name__)


def render_tab(template: str, version: Version, **variables: Any) -> str:
    """Render one of a version's tabs, under the heading that they all share."""
    tags = context().catalog.tags(version.name)
    return render_template(template, version=version, tags=tags, **variables)


@routes.get("/names/<path:ref>")
def overview(ref: str) -> ResponseReturnValue:
    catalog = context().catalog
    parsed = parse_ref(ref.rstrip("/"))
    try:
        version = catalog.resolve(parsed)
    except NotFoundError:
        if str(parsed) == parsed.name and catalog.newest(parsed.name, limit=1):
            return redirect(url_for("browse.under", prefix=parsed.name))
        raise
    if version.is_gone:
        return render_tab("name.html", version), 410
    interface = catalog.interface(version.ref)
    members = [name for name, type in interface.exports.fields.items() if is_data(type)]
    jobs = context().jobs.answered(str(version), 50, only_listed=True)
    computed_by_jobs = {job.question.member for job in jobs if job.question.is_public}
    return render_tab(
        "overview.html",
        version,
        interface=interface,
        data=members,
        computed=computed_by_jobs | catalog.members_served(str(version), NO_PARAMS),
        jobs=[job for job in jobs if job.question.params and not job.inputs][:_MAX_RECENT_JOBS],
        preview=_preview(version),
        snippets=usage_snippets(version, interface, members),
        connect=f"export DATASPACE_URL={shlex.quote(request.url_root.rstrip('/'))}",
        manifest=context().stores.manifest(version.bundle),
        versions=catalog.versions(version.name)[::-1],
        pins=[pin for pin in catalog.pins(version.name) if pin.version == str(version)],
    )


@routes.get("/history/<path:ref>")
def history(ref: str) -> str:
    catalog = context().catalog
    version = catalog.resolve(parse_ref(ref))
    start = offset_of(query_of(Paging)["cursor"])
    events = catalog.history(version.name)[::-1]
    versions = catalog.versions(version.name)
    present = [each.number for each in versions if not each.is_gone]
    return render_tab(
        "history.html",
        version,
        events=events[start : start + _EVENTS_PER_PAGE],
        older=start + _EVENTS_PER_PAGE if events[start + _EVENTS_PER_PAGE :] else None,
        present=present[::-1],
        before=dict(zip(present[1:], present, strict=False)),
    )


@routes.get("/source/<path:ref>")
def source(ref: str) -> str:
    version = context().catalog.resolve(parse_ref(ref))
    return render_tab("source.html", version, sources=inspect.sources(context(), str(version)))


@routes.get("/lineage/<path:ref>")
def lineage(ref: str) -> str:
    version = context().catalog.resolve(parse_ref(ref))
    upstream, downstream = context().catalog.lineage(version.ref)
    return render_tab(
        "lineage.html",
        version,
        layout=lay_out(str(version), upstream + downstream),
        box_height=BOX_HEIGHT,
    )


@routes.get("/diff")
def diff() -> str:
    query = query_of(DiffQuery)
    old, new = (context().catalog.resolve(parse_ref(query[side])) for side in ("old", "new"))
    return render_tab(
        "diff.html", new, old=old, topics=inspect.difference(context(), str(old), str(new))
    )


def _preview(version: Version) -> View | None:
    """Return the start of a version that is plain data, if it can be read."""
    if not version.content:
        return None
    try:
        part = required_part(root_of(context(), Target.of(version)))
        return view_of(context(), version.name, part, size=_PREVIEW_BYTES)
    except DataspaceError:
        # The Data tab tells the reader what is wrong.
        log.debug("cannot preview %s", version, exc_info=True)
        return None
