"""Conversions between the language's values and ordinary Python or JSON data."""

import math
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

from ...core.diagnostics import choose_from
from ...core.errors import UsageError
from ...model.artifacts import Artifact, Kind
from ..numbers import format_float
from ..syntax.lexer import decode_text, encode_text
from ..types.model import (
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    TupleType,
    Type,
    kind_of,
)
from .delayed import Pending
from .strings import UntrustedText
from .values import Value, Variant, sorted_items

_INFINITIES = {"+Inf": math.inf, "-Inf": -math.inf}


def to_python(
    value: Value,
    type: Type,
    from_artifact: Callable[[Artifact, Type], Any],
    *,
    for_json: bool = False,
) -> Any:
    """Convert a fully forced value to Python data, calling `from_artifact` on each file or dir.

    JSON has no infinities, variants, or keys other than strings. If `for_json` is set, these become
    `"+Inf"`, `{"tag": ..., "value": ...}` and lists of pairs.
    """

    def convert(value: Value, type: Type) -> Any:
        match type:
            case ListType():
                return [convert(element, type.element) for element in value]
            case TupleType():
                return tuple(map(convert, value, type.members))
            case RecordType() | ModuleType():
                return {name: convert(value[name], field) for name, field in type.fields.items()}
            case MapType():
                entries = sorted_items(value)
                pairs = [(convert(k, type.key), convert(v, type.value)) for k, v in entries]
                as_pairs = for_json and kind_of(type.key) not in ("string", "top")
                return pairs if as_pairs else dict(pairs)
            case SumType():
                payload_type = type.tags[value.tag]
                payload = convert(value.value, payload_type) if payload_type else None
                if for_json:
                    return {"tag": value.tag, "value": payload}
                return Variant(value.tag, payload)
        match kind_of(type):
            case "string":
                return decode_text(value)
            case "file" | "dir" | "fileset":
                return from_artifact(value, type)
            case "float" if for_json and math.isinf(value):
                return format_float(value)
            case "unit":
                return None
            case "func":
                remedy = "choose a member that is data, or call this from a module that imports it"
                raise UsageError(f"a function cannot be returned as data: {type}", remedy)
        return value

    return convert(value, type)


def collect_into(artifacts: list[Artifact]) -> Callable[..., int]:
    """Return a `from_artifact` that appends each artifact to the list and gives its index."""

    def collect(artifact: Artifact, *_: Type) -> int:
        artifacts.append(artifact)
        return len(artifacts) - 1

    return collect


def from_python(
    data: Any, type: Type, path: str, to_artifact: Callable[[Any, Kind], Value]
) -> Value:
    """Convert Python or JSON data to a value of this type, or raise UsageError.

    Every string becomes untrusted text. `to_artifact` returns None for data that is not a file or a
    dir. `path` names the data in errors.
    """

    def member(data: Any, type: Type, step: object) -> Value:
        return from_python(data, type, f"{path}[{step!r}]", to_artifact)

    is_sequence = isinstance(data, list | tuple | range)
    match type:
        case ListType() if is_sequence:
            return [member(element, type.element, i) for i, element in enumerate(data)]
        case TupleType() if is_sequence and len(data) == len(type.members):
            return tuple(map(member, data, type.members, range(len(data))))
        case RecordType() if isinstance(data, Mapping):
            if missing := [name for name in type.fields if name not in data]:
                name = missing[0]
                remedy = choose_from(name, map(str, data), "fields given")
                raise UsageError(f"`{path}` lacks the field `{name}`", remedy)
            return {name: member(data[name], field, name) for name, field in type.fields.items()}
        case MapType() if isinstance(data, Mapping) or (is_sequence and all(map(_is_pair, data))):
            pairs = data.items() if isinstance(data, Mapping) else data
            entries = {member(k, type.key, k): member(v, type.value, k) for k, v in pairs}
            if any(isinstance(key, Pending) for key in entries):
                raise UsageError(f"the keys of `{path}` must be `File`s, not paths")
            return entries
        case SumType():
            if isinstance(data, Mapping) and isinstance(data.get("tag"), str):
                data = Variant(data["tag"], data.get("value"))
            if isinstance(data, Variant) and data.tag in type.tags:
                payload_type = type.tags[data.tag]
                return Variant(
                    data.tag, member(data.value, payload_type, data.tag) if payload_type else None
                )
        case _:
            with suppress(OverflowError, UnicodeEncodeError):
                if (scalar := _scalar(data, kind_of(type), to_artifact)) is not None:
                    return scalar
    raise UsageError(f"`{path}` must be {type}, not {reprlib.repr(data)}")


def _is_pair(data: Any) -> bool:
    return isinstance(data, list | tuple) and len(data) == 2


def _scalar(data: Any, kind: str, to_artifact: Callable[[Any, Kind], Value]) -> Value:
    """Convert data to a scalar of this kind, or return None if it is not one."""
    if isinstance(data, bool):
        return data if kind == "bool" else None
    match kind:
        case "string" if isinstance(data, str | bytes):
            return UntrustedText(encode_text(data) if isinstance(data, str) else data)
        case "int" if isinstance(data, Integral):
            return int(data)
        case "float" if isinstance(data, str):
            return _INFINITIES.get(data)
        case "float" if isinstance(data, Real) and not math.isnan(data):
            return float(data)
        case "file" | "dir":
            return to_artifact(data, "file" if kind == "file" else "dir")
    return None
