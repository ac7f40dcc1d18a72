"""The pages of one name."""

import shlex
from contextlib import suppress
from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from dataspace.catalog.protocol import NO_PARAMS, Version
from dataspace.catalog.refs import parse_ref
from dataspace.evaluation.encoding import is_data
from dataspace.evaluation.targets import Target
from dataspace.server import inspect
from dataspace.server.browse import required_part, root_of
from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_evaluator.core.errors import DataspaceError, NotFoundError
from dataspace_evaluator.language.types.model import kind_of, refinement_of
from dataspace_evaluator.language.types.modules import Interface

from ..api.routing import Paging, offset_of, query_of
from ..api.views import DiffQuery
from ..auth import context
from ..lineage_graph import BOX_HEIGHT, draw
from ..values import view_of

_PREVIEW = 1500
"""Bytes."""
_RECENT, _EVENTS = 8, 200
_EXAMPLES = {
    "string": '"TEXT"',
    "int": "1",
    "float": "1.0",
    "bool": "true",
    "file": '"PATH"',
    "dir": '"PATH"',
}

routes = Blueprint("name", __name__)


def render_tab(template: str, version: Version, **variables: Any) -> str:
    tags = context().catalog.tags(version.name)
    return render_template(template, version=version, tags=tags, **variables)


@routes.get("/names/<path:ref>")
def overview(ref: str) -> ResponseReturnValue:
    catalog, parsed = context().catalog, parse_ref(ref.rstrip("/"))
    try:
        version = catalog.resolve(parsed)
    except NotFoundError:
        if str(parsed) == parsed.name and catalog.newest(parsed.name, limit=1):
            return redirect(url_for("browse.under", prefix=parsed.name))
        raise
    if version.is_gone:
        return render_tab("name.html", version), 410
    interface, preview = catalog.interface(version.ref), None
    if version.content:
        with suppress(DataspaceError):  # The Data tab says what is wrong.
            preview = view_of(
                context(),
                version.name,
                required_part(root_of(context(), Target.of(version))),
                size=_PREVIEW,
            )
    members = [name for name, type in interface.exports.fields.items() if is_data(type)]
    jobs = context().jobs.answered(str(version), 50, only_listed=True)
    plain = {job.question.member for job in jobs if job.question.is_public}
    return render_tab(
        "overview.html",
        version,
        interface=interface,
        data=members,
        computed=plain | catalog.members_served(str(version), NO_PARAMS),
        jobs=[job for job in jobs if job.question.params and not job.inputs][:_RECENT],
        preview=preview,
        snippets=_snippets(version, interface, members),
        connect=f"export DATASPACE_URL={shlex.quote(request.url_root.rstrip('/'))}",
        manifest=context().stores.manifest(version.bundle),
        versions=catalog.versions(version.name)[::-1],
        pins=[pin for pin in catalog.pins(version.name) if pin.version == str(version)],
    )


@routes.get("/history/<path:ref>")
def history(ref: str) -> str:
    catalog = context().catalog
    version, start = catalog.resolve(parse_ref(ref)), offset_of(query_of(Paging)["cursor"])
    events, versions = catalog.history(version.name)[::-1], catalog.versions(version.name)
    present = [each.number for each in versions if not each.is_gone]
    return render_tab(
        "history.html",
        version,
        events=events[start : start + _EVENTS],
        older=start + _EVENTS if events[start + _EVENTS :] else None,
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
        drawing=draw(str(version), upstream + downstream),
        box_height=BOX_HEIGHT,
    )


@routes.get("/diff")
def diff() -> str:
    query = query_of(DiffQuery)
    old, new = (context().catalog.resolve(parse_ref(query[side])) for side in ("old", "new"))
    return render_tab(
        "diff.html", new, old=old, topics=inspect.difference(context(), str(old), str(new))
    )


def _snippets(version: Version, interface: Interface, members: list[str]) -> dict[str, str]:
    """By language. A name and a member are plain words, so none needs quoting."""
    ref = f"{version.name}@{version.major}"
    needed = {
        n: _EXAMPLES.get(kind_of(p.type), "...")
        for n, p in interface.params.items()
        if p.default is None
    }
    arguments = "".join(f", {n} := {_in_module(interface, n, text)}" for n, text in needed.items())
    found = {"In a module": f'val m = make("{CATALOG_SCHEME}{ref}"{arguments})'}
    if not members:
        return found
    member = "Main" if "Main" in members else members[0]
    target = ref if member == "Main" else f"{ref}:{member}"
    keywords = "".join(f", {name}={text.replace('true', 'True')}" for name, text in needed.items())
    flags = "".join(f" -{name}={text.strip(chr(34))}" for name, text in needed.items())
    is_saved = kind_of(interface.exports.fields[member]) in ("file", "dir")
    refinement = refinement_of(interface.exports.fields[member])
    call = f'dataspace.get("{target}"{keywords})'
    is_table = refinement and refinement.is_table
    suffix = f".{refinement.format}" if refinement and is_table else ""
    if version.content and member == "Main":
        suffix = version.content.suffix or suffix
    output = f" -o ./{version.name.rpartition('/')[2]}{suffix}" * is_saved
    python = "import dataspace\n" + (f"t = {call}\nt.to_pandas()" if is_table else call)
    return {"Python": python, "Shell": f"dataspace get {target}{flags}{output}"} | found


def _in_module(interface: Interface, param: str, example: str) -> str:
    kind = kind_of(interface.params[param].type)
    return f"{kind}({example})" if kind in ("file", "dir") else example
