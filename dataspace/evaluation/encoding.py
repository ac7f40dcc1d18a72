"""Encodes as much of a value as is known, with a hole for each pending member or function.

Unlike JSON, the encoding keeps all that a program could tell: which text is untrusted, and ints of
any size. It follows the static type, so hidden fields are left out.
"""

from collections.abc import Callable, Iterator
from typing import Any

from dataspace_evaluator.language.eval.delayed import Pending
from dataspace_evaluator.language.eval.forcing import map_members
from dataspace_evaluator.language.eval.strings import (
    UntrustedText,
    UntrustedWords,
    is_plain,
    join,
    runs,
)
from dataspace_evaluator.language.eval.values import Value, Variant, sorted_items
from dataspace_evaluator.language.types.model import (
    FuncType,
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    TupleType,
    Type,
    kind_of,
    parts_of,
)
from dataspace_evaluator.model.artifacts import Artifact

Path = tuple[Value, ...]
"""The fields, indexes, keys and tags that lead to a member of a value."""


def is_data(type: Type) -> bool:
    """Return whether a type has no function in it."""
    return not isinstance(type, FuncType) and all(map(is_data, parts_of(type)))


def encode(
    value: Value, type: Type, encode_artifact: Callable[[Artifact], Any], *, as_key: bool = False
) -> Any:
    """Return a value as data that MessagePack can hold.

    With `as_key`, untrusted text that no script would quote is encoded like any other text.
    """

    def each(value: Value, type: Type) -> Any:
        if isinstance(value, Pending) or isinstance(type, FuncType):
            return None
        match type:
            case ListType():
                return [each(member, type.element) for member in value]
            case TupleType():
                return list(map(each, value, type.members))
            case RecordType() | ModuleType():
                return [each(value[name], type.fields[name]) for name in sorted(type.fields)]
            case MapType():
                return [[each(k, type.key), each(v, type.value)] for k, v in sorted_items(value)]
            case SumType():
                held = type.tags[value.tag]
                return [value.tag, each(value.value, held)] if held else [value.tag]
        match kind_of(type):
            case "string":
                pieces = list(map(bytes, runs(value)))
                if as_key and all(map(is_plain, pieces[1::2])):
                    return [bytes(value)]
                splits = [n for n, run in enumerate(runs(value)) if isinstance(run, UntrustedWords)]
                return [*pieces, splits] if as_key and splits else pieces
            case "int":
                return hex(value)
            case "file" | "dir" | "fileset":
                return encode_artifact(value)
        return value

    return each(value, type)


def decode(
    data: Any,
    type: Type,
    artifacts: list[Artifact],
    fill: Callable[[Path, Type], Value],
    path: Path = (),
) -> Value:
    """Return the value that `encode` gave `data` for. `fill` gives the value of each hole."""
    if data is None:
        return fill(path, type)

    def member(step: Value, data: Any, type: Type) -> Value:
        return decode(data, type, artifacts, fill, (*path, step))

    match type:
        case RecordType() | ModuleType():
            data = dict(zip(sorted(type.fields), data, strict=True))
        case MapType():
            data = {member(None, key, type.key): value for key, value in data}
        case SumType():
            data = Variant(*data)
    match kind_of(type):
        case "string":
            return join(_marked(data))
        case "int":
            return int(data, 16)
        case "unit":
            return ()
        case "file" | "dir" | "fileset":
            return artifacts[data]
    return map_members(data, type, member)


def _marked(pieces: list[bytes]) -> Iterator[bytes]:
    """Mark every second piece of a string as untrusted, starting with the second."""
    return (UntrustedText(piece) if index % 2 else piece for index, piece in enumerate(pieces))
