"""marshmallow fields, and the schema of a request's body, derived from its struct."""

import re
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from marshmallow import Schema, ValidationError, fields, post_load, validate

from dataspace.api_requests import VERBATIM, RequestBody
from dataspace_evaluator.core.digests import Digest

MAX_TEXT_LENGTH = 10_000

_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")

COMPONENTS: dict[str, Any] = {}
"""The JSON Schema of each struct that a route mentions."""


class Text(fields.String):
    """A string whose length and characters any database can hold."""

    def __init__(self, max_length: int = MAX_TEXT_LENGTH, **options: Any) -> None:
        super().__init__(validate=validate.Length(max=max_length), **options)

    def _deserialize(self, *args: Any, **kwargs: Any) -> str:
        return _UNSTORABLE.sub("\ufffd", super()._deserialize(*args, **kwargs))


class Structured(fields.Field[Any]):
    """A field that msgspec validates as a whole."""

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


def schema_of(type: Any) -> dict[str, Any]:
    """Return a type's JSON Schema, and add the structs that it mentions to `COMPONENTS`."""
    [schema], components = msgspec.json.schema_components(
        [type], ref_template="#/components/schemas/{name}"
    )
    COMPONENTS.update(components)
    return schema


@cache
def body_schema(struct: type[RequestBody]) -> type[Schema]:
    """Return a schema that validates a request's body, and loads it as the struct."""
    declared = {
        field.name: _field(field.type, **_presence(field))
        for field in msgspec.structs.fields(struct)
    }

    def as_struct(_: Schema, data: dict[str, Any], **__: Any) -> RequestBody:
        return struct(**data)

    return type(struct.__name__, (Schema,), {**declared, "as_struct": post_load(as_struct)})


class _Tuple(fields.List[Any]):
    def _deserialize(self, *args: Any, **kwargs: Any) -> Any:
        return tuple(super()._deserialize(*args, **kwargs))


def _presence(field: msgspec.structs.FieldInfo) -> dict[str, Any]:
    """Return the options that make a marshmallow field required, or give it its default."""
    if field.required:
        return {"required": True}
    if field.default is msgspec.NODEFAULT:
        return {"load_default": field.default_factory}
    # The OpenAPI document gives no default for a collection.
    return {"load_default": tuple if field.default == () else field.default}


def _field(annotation: Any, **options: Any) -> fields.Field[Any]:
    """Return the marshmallow field for a type, with the limits that annotate it."""
    type_, marks = annotation, []
    if NoneType in get_args(type_):  # marshmallow allows null wherever that is the default.
        type_ = get_args(type_)[0]
    if get_origin(type_) is Annotated:
        type_, *marks = get_args(type_)

    def meta(name: str) -> Any:
        values = (getattr(mark, name, None) for mark in marks)
        return next((value for value in values if value is not None), None)

    if description := meta("description"):
        options["metadata"] = {"description": description}
    origin = get_origin(type_)
    if type_ is Digest:
        return digest_field(**options)
    if type_ is str and VERBATIM in marks:
        return fields.String(**options)
    if type_ is str:
        return Text(meta("max_length") or MAX_TEXT_LENGTH, **options)
    if type_ is bool:
        return fields.Boolean(**options)
    if type_ is float:
        return fields.Float(validate=validate.Range(meta("ge")), **options)
    if origin is Literal:
        return fields.String(validate=validate.OneOf(get_args(type_)), **options)
    if origin is dict:
        return fields.Dict(fields.String(), **options)
    if origin in (list, tuple):
        if max_length := meta("max_length"):
            options["validate"] = validate.Length(max=max_length)
        collection = _Tuple if origin is tuple else fields.List
        return collection(_field(get_args(type_)[0]), **options)
    if issubclass(type_, RequestBody):
        return fields.Nested(body_schema(type_), **options)
    return Structured(annotation, **options)
