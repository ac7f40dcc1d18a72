"""Maps the types of columns to Arrow's and back, and inspects and converts nested Arrow data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow
import pyarrow.compute
from msgspec.structs import replace
from pyarrow import types

from ..core.errors import ContentError
from ..model.refinements import Column, ColumnType, ListOf, MapOf, ScalarType, StructOf
from .errors import quoted

ARROW_TYPES: dict[ScalarType, pyarrow.DataType] = {
    "int": pyarrow.int64(),
    "float": pyarrow.float64(),
    "string": pyarrow.large_string(),
    "bool": pyarrow.bool_(),
    "date": pyarrow.date32(),
    "timestamp": pyarrow.timestamp("us"),
    "decimal": pyarrow.decimal128(38, 0),
    "bytes": pyarrow.large_binary(),
    "time": pyarrow.time64("us"),
    "duration": pyarrow.duration("us"),
}

_TESTS: dict[ScalarType, tuple[Any, ...]] = {
    "int": (types.is_integer,),
    "float": (types.is_floating,),
    "string": (types.is_string, types.is_large_string, types.is_string_view),
    "bool": (types.is_boolean,),
    "date": (types.is_date,),
    "timestamp": (types.is_timestamp,),
    "decimal": (types.is_decimal,),
    "bytes": (
        types.is_binary,
        types.is_large_binary,
        types.is_binary_view,
        types.is_fixed_size_binary,
    ),
    "time": (types.is_time,),
    "duration": (types.is_duration,),
}
_LIST_TESTS = (
    types.is_list,
    types.is_large_list,
    types.is_fixed_size_list,
    types.is_list_view,
    types.is_large_list_view,
)
WITHOUT_VIEWS = {
    pyarrow.string_view(): pyarrow.large_string(),
    pyarrow.binary_view(): pyarrow.large_binary(),
}
"""The type to use in place of each type of view, which most of Arrow's functions refuse."""
_UINT64_DIGITS = 20
_MAX_DIGITS = 76


def decoded_type(type: pyarrow.DataType) -> pyarrow.DataType:
    """Return the type of the values that an extension type or an encoding stands for."""
    if isinstance(type, pyarrow.BaseExtensionType):
        is_bool = type.extension_name == "arrow.bool8"
        return pyarrow.bool_() if is_bool else decoded_type(type.storage_type)
    if types.is_dictionary(type) or types.is_run_end_encoded(type):
        return decoded_type(type.value_type)
    return WITHOUT_VIEWS.get(type, type)


def decoded(values: pyarrow.Array) -> pyarrow.Array:
    """Return the same values in their `decoded_type`."""
    wanted = decoded_type(values.type)
    if isinstance(values, pyarrow.ExtensionArray):
        values = decoded(values.storage)
    elif types.is_dictionary(values.type):
        values = decoded(values.dictionary).take(values.indices)
    elif types.is_run_end_encoded(values.type):
        values = decoded(pyarrow.compute.run_end_decode(values))
    return values if values.type == wanted else values.cast(wanted)


def scalar_type(type: pyarrow.DataType) -> ScalarType | None:
    """Return the column type of a scalar, or None for a nested type or Arrow's null type."""
    type = decoded_type(type)
    return next((name for name, tests in _TESTS.items() if any(t(type) for t in tests)), None)


def is_list(type: pyarrow.DataType) -> bool:
    """Tell whether this is any of Arrow's types of list."""
    return any(test(type) for test in _LIST_TESTS)


def child_types(type: pyarrow.DataType) -> list[pyarrow.DataType]:
    """Return the types of a list's elements, a map's keys and values, or a struct's fields."""
    type = decoded_type(type)
    if types.is_map(type):
        return [type.key_type, type.item_type]
    if types.is_struct(type):
        return [field.type for field in type]
    return [type.value_type] if is_list(type) else []


def children(values: pyarrow.Array) -> list[pyarrow.Array]:
    """Return a decoded array's values of each of its `child_types`.

    A null list or map has none. A null struct has a null in each field.
    """
    if types.is_map(values.type):
        return list(_entries(values).flatten().flatten())
    if types.is_struct(values.type):
        return list(values.flatten())
    return [values.flatten()] if is_list(values.type) else []


def lengths(values: pyarrow.Array) -> pyarrow.Array:
    """Return the length of each list or map, or null."""
    return pyarrow.compute.list_value_length(
        _entries(values) if types.is_map(values.type) else values
    )


def _entries(maps: pyarrow.Array) -> pyarrow.Array:
    entry = pyarrow.struct([maps.type.key_field, maps.type.item_field])
    return maps.view(pyarrow.list_(pyarrow.field("entries", entry, nullable=False)))


def leaves(values: pyarrow.Array) -> Iterator[pyarrow.Array]:
    """Yield the arrays of scalars that are inside this one, or itself."""
    values = decoded(values)
    inside = children(values)
    if not inside:
        yield values
    for child in inside:
        yield from leaves(child)


def types_within(type: pyarrow.DataType) -> Iterator[pyarrow.DataType]:
    """Yield this type, and every type that is nested in it."""
    yield type
    for child in child_types(type):
        yield from types_within(child)


def with_leaf_types(
    type: pyarrow.DataType, change: Callable[[pyarrow.DataType], pyarrow.DataType]
) -> pyarrow.DataType:
    """Return the type, with `change` applied to each type in it that is no list, map or struct."""
    if types.is_struct(type):
        return pyarrow.struct([(f.name, with_leaf_types(f.type, change)) for f in type])
    if types.is_map(type):
        return pyarrow.map_(*(with_leaf_types(child, change) for child in child_types(type)))
    if not is_list(type):
        return change(type)
    element = with_leaf_types(type.value_type, change)
    if types.is_fixed_size_list(type):
        return pyarrow.list_(element, type.list_size)
    return pyarrow.list_(element) if types.is_list(type) else pyarrow.large_list(element)


def cast_leaves(
    values: pyarrow.ChunkedArray, replacements: Mapping[pyarrow.DataType, pyarrow.DataType]
) -> pyarrow.ChunkedArray:
    """Return the same values, with each of these types replaced at any depth."""
    if not any(type == old for type in types_within(values.type) for old in replacements):
        return values
    wanted = with_leaf_types(
        values.type, lambda type: next((n for o, n in replacements.items() if o == type), type)
    )
    return pyarrow.chunked_array([converted(chunk, wanted) for chunk in values.chunks], wanted)


def column_of(name: str, type: pyarrow.DataType, expected: Column | None = None) -> Column:
    """Return the column that an Arrow type stands for.

    Where the Arrow type leaves a choice, this follows `expected`: in what may be null, and in
    whether an unsigned integer is an `int`. `widened` corrects those choices from the data.
    """
    found = _type_of(name, decoded_type(type), expected.type if expected else None)
    return Column(name, found, expected.is_nullable if expected else True)


def _type_of(name: str, type: pyarrow.DataType, expected: ColumnType | None) -> ColumnType:
    if types.is_null(type):
        return expected or "string"
    if types.is_uint64(type) and expected == "decimal":
        return "decimal"
    if scalar := scalar_type(type):
        return scalar
    if types.is_map(type):
        key, value = expected.parts if isinstance(expected, MapOf) else (None, None)
        keys = column_of(name, type.key_type, key)
        items = column_of(name, type.item_type, value)
        return MapOf(keys.type, items.type, items.is_nullable)
    if is_list(type):
        element = expected.parts[0] if isinstance(expected, ListOf) else None
        elements = column_of(name, type.value_type, element)
        return ListOf(elements.type, elements.is_nullable)
    if not types.is_struct(type):
        raise ContentError(f"the column {quoted(name)} is {type}, which no table can hold")
    if len({field.name for field in type}) < type.num_fields:
        cause = f"two fields of the struct {quoted(name)} have the same name"
        raise ContentError(cause, "rename one of them")
    known = (
        {field.name: field for field in expected.parts} if isinstance(expected, StructOf) else {}
    )
    return StructOf(tuple(column_of(f.name, f.type, known.get(f.name)) for f in type))


def widened(column: Column, values: pyarrow.Array, excused_nulls: int = 0) -> Column:
    """Return the column, changed as little as is needed for it to hold these values.

    `excused_nulls` counts the values that are null only because the struct around them is.
    """
    type = column.type
    if types.is_dictionary(values.type) and not column.is_nullable:
        values = decoded(values)  # A null may be in the dictionary.
    is_nullable = column.is_nullable or values.null_count > excused_nulls
    if type == "int" and _overflows(values):
        type = "decimal"
    elif not isinstance(type, str):
        values = decoded(values)
        if inside := children(values):
            excused = values.null_count if isinstance(type, StructOf) else 0
            pairs = zip(type.parts, inside, strict=True)
            type = type.with_parts([widened(part, child, excused) for part, child in pairs])
    return replace(column, type=type, is_nullable=is_nullable)


def _overflows(values: pyarrow.Array) -> bool:
    if not types.is_uint64(decoded_type(values.type)):
        return False
    return bool((pyarrow.compute.max(decoded(values)).as_py() or 0) >= 1 << 63)


def arrow_type(
    type: ColumnType, sources: Sequence[pyarrow.DataType] = (), unit: str = "us"
) -> pyarrow.DataType:
    """Return an Arrow type for a column that is to hold values of these other Arrow types."""
    sources = [source for source in sources if not types.is_null(source)]
    if len(set(map(str, sources))) == 1 and isinstance(sources[0], pyarrow.BaseExtensionType):
        return sources[0]
    sources = list(map(decoded_type, sources))
    if isinstance(type, StructOf):
        fields = [
            (field.name, arrow_type(field.type, [s.field(field.name).type for s in sources], unit))
            for field in type.parts
        ]
        return pyarrow.struct(fields)
    if not isinstance(type, str):
        inside = [
            arrow_type(part.type, [child_types(source)[place] for source in sources], unit)
            for place, part in enumerate(type.parts)
        ]
        return pyarrow.map_(*inside) if isinstance(type, MapOf) else pyarrow.large_list(*inside)
    match type:
        case "timestamp":
            zones = {source.tz for source in sources}
            if not zones or None in zones:
                return pyarrow.timestamp(unit)
            return pyarrow.timestamp(unit, zones.pop() if len(zones) == 1 else "UTC")
        case "time":
            return pyarrow.time64(unit)
        case "duration":
            return pyarrow.duration(unit)
        case "decimal" if sources:
            return _widest_decimal(sources)
    return ARROW_TYPES[type]


def _widest_decimal(sources: Sequence[pyarrow.DataType]) -> pyarrow.DataType:
    decimals = [s if types.is_decimal(s) else pyarrow.decimal128(_UINT64_DIGITS) for s in sources]
    scale = max(each.scale for each in decimals)
    digits = min(scale + max(each.precision - each.scale for each in decimals), _MAX_DIGITS)
    return (pyarrow.decimal128 if digits <= 38 else pyarrow.decimal256)(digits, scale)


def converted(values: pyarrow.Array, type: pyarrow.DataType) -> pyarrow.Array:
    """Return the values in another type, or raise `ArrowInvalid` if that would change one.

    Unlike a cast, this decodes whatever is nested, and finds a struct's fields by name.
    """
    if values.type == type:
        return values
    values = decoded(values)
    if types.is_null(values.type):
        return pyarrow.nulls(len(values), type)
    if isinstance(type, pyarrow.BaseExtensionType):
        return pyarrow.ExtensionArray.from_storage(type, converted(values, type.storage_type))
    if not (inside := children(values)):
        return values.cast(type)
    mask = values.is_null() if values.null_count else None
    if types.is_struct(type):
        named = {field.name: child for field, child in zip(values.type, inside, strict=True)}
        fields = [converted(named[field.name], field.type) for field in type]
        return pyarrow.StructArray.from_arrays(fields, fields=list(type), mask=mask)
    sizes = [pyarrow.array([0]), lengths(values).fill_null(0).cast(pyarrow.int64())]
    offsets = pyarrow.compute.cumulative_sum(pyarrow.concat_arrays(sizes))
    inside = list(map(converted, inside, child_types(type)))
    if types.is_map(type):
        return pyarrow.MapArray.from_arrays(offsets.cast(pyarrow.int32()), *inside, type, mask=mask)
    return pyarrow.LargeListArray.from_arrays(offsets, *inside, mask=mask).cast(type)
