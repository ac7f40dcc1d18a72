"""What every route is made with. marshmallow reads requests, and answers are msgspec structs."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from types import NoneType
from typing import Any, NoReturn, TypeVar

import flask_smorest
import msgspec
from flask import Request, Response
from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate
from webargs.flaskparser import FlaskParser

from dataspace import api_types
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import UsageError

Item = TypeVar("Item")
View = Callable[..., Any]

MAX_PAGE = 1000
MAX_TEXT = 10_000

_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")

COMPONENTS: dict[str, Any] = {}
"""The JSON Schema of each struct that a route mentions."""


class Text(fields.String):
    """Of a length, and of characters, that any database can hold."""

    def __init__(self, most: int = MAX_TEXT, **options: Any) -> None:
        super().__init__(validate=validate.Length(max=most), **options)

    def _deserialize(self, *args: Any, **kwargs: Any) -> str:
        return _UNSTORABLE.sub("\ufffd", super()._deserialize(*args, **kwargs))


class Structured(fields.Field[Any]):
    def __init__(self, type: Any, **options: Any) -> None:
        super().__init__(metadata=schema_of(type), **options)
        self._type = type

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> Any:
        try:
            return msgspec.convert(value, self._type)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ValidationError(str(error)) from None


def digest_field(**options: Any) -> fields.String:
    return fields.String(
        validate=validate.Regexp("^[0-9a-f]{64}$(?!\n)", error="Not 64 hex digits."), **options
    )


def through_field() -> fields.List[str]:
    about = {"description": "Refs that hold what is cited and was not uploaded."}
    return fields.List(Text(), load_default=list, validate=validate.Length(max=100), metadata=about)


def parse_digest(text: str) -> Digest:
    try:
        return Digest(digest_field().deserialize(text.removeprefix("sha256:")))
    except ValidationError:
        raise UsageError(f"{text[:80]!r} is not a digest", "it is 64 hex digits") from None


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


def schema_of(type: Any) -> dict[str, Any]:
    [schema], components = msgspec.json.schema_components(
        [type], ref_template="#/components/schemas/{name}"
    )
    COMPONENTS.update(components)
    return schema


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
        body: type[Schema] | str | None = None,
    ) -> Callable[[View], View]:
        """`route` is a method and a path. A string for `answer` or `body` is a media type."""
        method, path = route.split()
        responses = {"204" if answer is NoneType else "200": _documented("Success", answer)}
        documented = {
            "responses": responses | {"default": _documented("Failure", api_types.Failure)}
        }
        if isinstance(body, str):
            documented["requestBody"] = _documented("", body)

        def register(function: View) -> View:
            @wraps(function)
            def view(**given: Any) -> Response:
                found = function(**given)
                if found is None or isinstance(found, Response):
                    return found or Response(status=204)
                return Response(api_types.dumps(found), mimetype="application/json")

            wrapped: View = self.blueprint.doc(**documented)(view)
            for schema, location in ((query, "query"), (body, "json")):
                if isinstance(schema, type):
                    instance = schema(unknown=EXCLUDE) if location == "query" else schema()
                    wrapped = self.blueprint.arguments(
                        instance, location=location, as_kwargs=True, error_status_code=400
                    )(wrapped)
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
