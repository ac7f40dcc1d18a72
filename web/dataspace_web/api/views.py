"""Browse sources, differences and values, as the web pages show them."""

from typing import Any

from flask import Response
from marshmallow import Schema, fields, validate

from dataspace.api_types import Overview, VersionInfo
from dataspace.evaluation.targets import parse_name
from dataspace.server import inspect
from dataspace.server.blobs import open_file
from dataspace.server.browse import descend, required_part, root_of
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.model.artifacts import File

from ..downloads import download
from ..request_state import context
from ..values import View, split_path, view_of
from .routing import Routes
from .schemas import Text

routes = Routes("views", __doc__)


@routes.add("GET /overview", Overview)
def overview() -> Overview:
    """Get the number of names, the largest namespaces, and the latest versions."""
    counts, recent = context().catalog.overview()
    largest = sorted(filter(None, counts), key=lambda namespace: (-counts[namespace], namespace))[
        :30
    ]
    return Overview(
        sum(counts.values()), {s: counts[s] for s in largest}, list(map(VersionInfo.of, recent))
    )


@routes.add("GET /source/<path:ref>", dict[str, str])
def source(ref: str) -> dict[str, str]:
    """Get the text of each of a version's modules, with the entry point first."""
    return inspect.sources(context(), ref)


class DiffQuery(Schema):
    old = Text(required=True)
    new = Text(required=True)


@routes.add("GET /diff", dict[str, list[str]], query=DiffQuery)
def diff(old: str, new: str) -> dict[str, list[str]]:
    """Get the differences between two versions, by topic."""
    return inspect.difference(context(), old, new)


class PlaceQuery(Schema):
    job = Text(
        load_default=None,
        metadata={"description": "A job's id. Without it, the cached value for default params."},
    )
    at = Text(
        load_default="",
        metadata={"description": "A path within the value, each step percent-encoded."},
    )


class ValueQuery(PlaceQuery):
    offset = fields.Integer(
        load_default=0,
        validate=validate.Range(0, 1 << 60),
        metadata={"description": "Where to start in a file or a collection: `next_offset`."},
    )
    cursor = Text(
        load_default="", metadata={"description": "Where to start in a dir: `next_cursor`."}
    )


@routes.add("GET /values/<path:target>", View, query=ValueQuery)
def value(target: str, job: str | None, at: str, **where: Any) -> View:
    """Get one page of a value: a collection's members, a dir's entries, or a file's text."""
    root = root_of(context(), parse_name(target), job)
    return view_of(
        context(),
        root.version.name,
        descend(context(), required_part(root), split_path(at)),
        **where,
    )


@routes.add("GET /files/<path:target>", "application/octet-stream", query=PlaceQuery)
def file(target: str, job: str | None, at: str) -> Response:
    """Download a file in a value, or a `Range` of it."""
    parsed = parse_name(target)
    steps = split_path(at)
    root = root_of(context(), parsed, job)
    part = descend(context(), required_part(root), steps)
    found = part.value
    if not isinstance(found, File):
        raise UsageError(f"this is {part.type}, and not a file", "select one, as in `:Main/PATH`")
    # A file with no name of its own is named after the last step that leads to it.
    names = root.version.name, parsed.member, *parsed.selectors, *steps
    last = [each for each in names if each not in ("", "Main")][-1].rpartition("/")[2]
    name = found.name or last.removesuffix(found.suffix) + found.suffix
    return download(open_file(context(), root.version.name, found), found.remote_identity, name)
