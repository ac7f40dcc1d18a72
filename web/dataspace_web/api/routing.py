"""The plumbing of routes: marshmallow reads each request, and msgspec writes each answer."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from types import NoneType
from typing import Any, NoReturn, TypeVar

import flask_smorest
import msgspec
from flask import Request, Response
from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate
from webargs.flaskparser import FlaskParser

from dataspace import api_types
from dataspace.api_requests import RequestBody
from dataspace_evaluator.core.errors import UsageError

from .schemas import Text, body_schema, schema_of

Item = TypeVar("Item")
View = Callable[..., Any]

MAX_PAGE_SIZE = 1000


class Paging(Schema):
    cursor = Text(load_default="")
    limit = fields.Integer(load_default=100, validate=validate.Range(1, MAX_PAGE_SIZE))


def offset_of(cursor: str) -> int:
    """Return the offset that a cursor from `page_from` stands for."""
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 10):
        raise UsageError("`cursor` is not one that this list gave")
    return int(cursor or 0)


def page_from(
    find: Callable[[int, int], Sequence[Item]], cursor: str, limit: int
) -> api_types.Page[Item]:
    """Return one page of a list that `find` reads, given an offset and a limit."""
    start = offset_of(cursor)
    found = find(start, limit + 1)
    return api_types.Page(list(found[:limit]), str(start + limit) if len(found) > limit else None)


def page_of(items: Sequence[Item], cursor: str, limit: int) -> api_types.Page[Item]:
    """Return one page of a list that is already in memory."""
    return page_from(lambda start, count: items[start : start + count], cursor, limit)


def whole_body(request: Request) -> bytes:
    """Return the request's body. Raise if it is over the limit, even if it came in chunks."""
    data = request.get_data()
    if request.content_length is None:
        # Werkzeug cuts a chunked body off at the limit, and objects only to a further read.
        request.stream.read(1)
    return data


class _Parser(FlaskParser):
    """Reads JSON as the client writes it, and reports a bad request as a `UsageError`."""

    def _raw_load_json(self, req: Request) -> Any:
        try:
            return api_types.loads(whole_body(req) or b"{}", dict[str, Any])
        except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
            raise UsageError(f"the request's body is not a JSON object: {error}") from None

    def handle_error(self, error: ValidationError, *_: Any, **__: Any) -> NoReturn:
        [found] = error.messages_dict.values()
        assert isinstance(found, dict)
        causes = (
            f"`{name}`: {' '.join(why) if isinstance(why, list) else why}"
            for name, why in found.items()
        )
        raise UsageError(" ".join(causes)[:1000], "/openapi.json describes each request")


class Routes:
    """A flask-smorest blueprint, with one decorator that registers and documents a route.

    A view's docstring is published in the OpenAPI document, so write it for users of the API.
    """

    def __init__(self, name: str, about: str) -> None:
        self.blueprint = flask_smorest.Blueprint(name, __name__, description=about)
        self.blueprint.ARGUMENTS_PARSER = _Parser()

    def add(
        self,
        route: str,
        answer: Any,
        *,
        query: type[Schema] | None = None,
        body: type[RequestBody] | str | None = None,
    ) -> Callable[[View], View]:
        """Return a decorator that registers a view for `route`, which is a method and a path.

        A string for `answer` or `body` is a media type. A struct for `body` is validated, and
        becomes the view's first argument. The path's and the query's fields are keywords.
        """
        method, path = route.split()
        responses = {"204" if answer is NoneType else "200": _openapi_body("Success", answer)}
        documented = {
            "responses": responses | {"default": _openapi_body("Failure", api_types.Failure)}
        }
        if isinstance(body, str):
            documented["requestBody"] = _openapi_body("", body)

        def register(function: View) -> View:
            @wraps(function)
            def view(*loaded_body: RequestBody, **given: Any) -> Response:
                found = function(*loaded_body, **given)
                if found is None:
                    return Response(status=204)
                if isinstance(found, Response):
                    return found
                return Response(api_types.dumps(found), mimetype="application/json")

            wrapped: View = self.blueprint.doc(**documented)(view)
            arguments = partial(self.blueprint.arguments, error_status_code=400)
            if query:
                with_query = arguments(query(unknown=EXCLUDE), location="query", as_kwargs=True)
                wrapped = with_query(wrapped)
            if isinstance(body, type):
                wrapped = arguments(body_schema(body)(), location="json")(wrapped)
            self.blueprint.route(path, methods=[method])(wrapped)
            return function

        return register


def _openapi_body(description: str, type: Any) -> dict[str, Any]:
    """Return OpenAPI's description of a body of this type, or of this media type."""
    if type is NoneType:
        return {"description": description}
    if isinstance(type, str):
        return {
            "description": description,
            "content": {type: {"schema": {"type": "string", "format": "binary"}}},
        }
    return {
        "description": description,
        "content": {"application/json": {"schema": schema_of(type)}},
    }


def query_of(schema: type[Schema]) -> dict[str, Any]:
    """Return the parsed query string, for a page that takes the same one as an API route."""
    return dict(_Parser().parse(schema(), location="query"))
