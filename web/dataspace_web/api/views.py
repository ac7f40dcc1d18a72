"""The JSON twins of the pages that have no other."""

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

from ..auth import context
from ..downloads import download
from ..values import View, steps_of, view_of
from .routing import Routes
from .schemas import Text

routes = Routes("views", __doc__)


@routes.add("GET /overview", Overview)
def overview() -> Overview:
    """How many names there are, the largest namespaces, and the latest versions"""
    spaces, recent = context().catalog.overview()
    largest = sorted(filter(None, spaces), key=lambda space: (-spaces[space], space))[:30]
    return Overview(
        sum(spaces.values()), {s: spaces[s] for s in largest}, list(map(VersionInfo.of, recent))
    )


@routes.add("GET /source/<path:ref>", dict[str, str])
def source(ref: str) -> dict[str, str]:
    """The text of each of a version's modules, the entry point first"""
    return inspect.sources(context(), ref)


class DiffQuery(Schema):
    old = Text(required=True)
    new = Text(required=True)


@routes.add("GET /diff", dict[str, list[str]], query=DiffQuery)
def diff(old: str, new: str) -> dict[str, list[str]]:
    """How one version differs from another, by topic"""
    return inspect.difference(context(), old, new)


class PlaceQuery(Schema):
    job = Text(
        load_default=None,
        metadata={"description": "By default, the cached value for the default params."},
    )
    at = Text(
        load_default="",
        metadata={"description": "A path within the value, each step percent-encoded."},
    )


class ValueQuery(PlaceQuery):
    offset = fields.Integer(
        load_default=0,
        validate=validate.Range(0, 1 << 60),
        metadata={"description": "In a file or a collection."},
    )
    cursor = Text(load_default="", metadata={"description": "In a dir."})


@routes.add("GET /values/<path:target>", View, query=ValueQuery)
def value(target: str, job: str | None, at: str, **where: Any) -> View:
    """One page of a value: of a collection's members, a dir's entries, or a file's text"""
    root = root_of(context(), parse_name(target), job)
    return view_of(
        context(), root.version.name, descend(context(), required_part(root), steps_of(at)), **where
    )


@routes.add("GET /files/<path:target>", "application/octet-stream", query=PlaceQuery)
def file(target: str, job: str | None, at: str) -> Response:
    """A file in a value, or the `Range` of it"""
    parsed, steps = parse_name(target), steps_of(at)
    root = root_of(context(), parsed, job)
    part = descend(context(), required_part(root), steps)
    found = part.value
    if not isinstance(found, File):
        raise UsageError(f"this is {part.type}, and not a file", "select one, as in `:Main/PATH`")
    names = root.version.name, parsed.member, *parsed.selectors, *steps
    name = [each for each in names if each not in ("", "Main")][-1].rpartition("/")[2]
    name = found.name or name.removesuffix(found.suffix) + found.suffix
    return download(open_file(context(), root.version.name, found), found.remote_identity, name)
