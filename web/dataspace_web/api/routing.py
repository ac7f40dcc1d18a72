"""What every route is made with. marshmallow reads requests, and answers are msgspec structs."""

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

MAX_PAGE = 1000


class Paging(Schema):
    cursor = Text(load_default="")
    limit = fields.Integer(load_default=100, validate=validate.Range(1, MAX_PAGE))


def offset_of(cursor: str) -> int:
    if cursor and not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 10):
        raise UsageError("`cursor` is not one that this list gave")
    return int(cursor or 0)


def page_from(
    find: Callable[[int, int], Sequence[Item]], cursor: str, limit: int
) -> api_types.Page[Item]:
    """`find` takes an offset and a limit."""
    found = find(start := offset_of(cursor), limit + 1)
    return api_types.Page(list(found[:limit]), str(start + limit) if len(found) > limit else None)


def page_of(items: Sequence[Item], cursor: str, limit: int) -> api_types.Page[Item]:
    return page_from(lambda start, count: items[start : start + count], cursor, limit)


def whole_body(request: Request) -> bytes:
    data = request.get_data()
    if request.content_length is None:
        # Werkzeug cuts a chunked body off at the limit, and objects only to a further read.
        request.stream.read(1)
    return data


class _Parser(FlaskParser):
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
    """A flask-smorest blueprint, with one decorator for all that is said of a route."""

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
        responses = {"204" if answer is NoneType else "200": _documented("Success", answer)}
        documented = {
            "responses": responses | {"default": _documented("Failure", api_types.Failure)}
        }
        if isinstance(body, str):
            documented["requestBody"] = _documented("", body)

        def register(function: View) -> View:
            @wraps(function)
            def view(*loaded_body: RequestBody, **given: Any) -> Response:
                found = function(*loaded_body, **given)
                if found is None or isinstance(found, Response):
                    return found or Response(status=204)
                return Response(api_types.dumps(found), mimetype="application/json")

            wrapped: View = self.blueprint.doc(**documented)(view)
            arguments = partial(self.blueprint.arguments, error_status_code=400)
            if query:
                wrapped = arguments(query(unknown=EXCLUDE), location="query", as_kwargs=True)(
                    wrapped
                )
            if isinstance(body, type):
                wrapped = arguments(body_schema(body)(), location="json")(wrapped)
            self.blueprint.route(path, methods=[method])(wrapped)
            return function

        return register


def _documented(description: str, type: Any) -> dict[str, Any]:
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
    """For a page, which takes what its twin does."""
    return dict(_Parser().parse(schema(), location="query"))
