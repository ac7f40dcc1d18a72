"""Converts one column of pandas to Arrow data, and back.

Where the Arrow type does not determine the dtype, the field's metadata names it.
"""

import base64
from contextlib import suppress
from typing import Any

import msgspec
import numpy
import pandas
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from msgspec import Struct
from pyarrow import types

from dataspace_evaluator.formats.arrow_types import (
    WITHOUT_VIEWS,
    cast_leaves,
    decoded,
    decoded_type,
    types_within,
)

from .object_columns import array_of

CONVERSION_ERRORS = pyarrow.ArrowException, ValueError, TypeError, OverflowError

_KEY = b"dataspace.dtype"


class Dtype(Struct, frozen=True, omit_defaults=True):
    """The dtype of a column, as its field's metadata records it."""

    name: str
    """The name in pandas, but `arrow` for any `ArrowDtype` and `seconds` for `datetime64[s]`."""
    is_ordered: bool = False
    categories: str = ""
    """The packed categories, or "" if they are just the values that occur, in order."""
    values: "Dtype | None" = None
    """The dtype of the categories."""


def to_arrow(name: str, column: pandas.Series | pandas.Index) -> tuple[pyarrow.Field, Any]:
    """Return a field and its array, or raise one of `CONVERSION_ERRORS`."""
    values, dtype = _encoded(pandas.Series(column, dtype=column.dtype, copy=False))
    metadata = {_KEY: msgspec.json.encode(dtype)} if dtype else None
    return pyarrow.field(name, values.type, metadata=metadata), values


def _encoded(column: pandas.Series) -> tuple[Any, Dtype | None]:
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return _encoded_categorical(column.array)
    if isinstance(dtype, pandas.SparseDtype):
        return _encoded(column.sparse.to_dense())[0], Dtype(str(dtype))
    if pandas.api.types.is_object_dtype(dtype):
        cells = column.where(column.notna(), None).tolist()
        # pyarrow makes an array of each list by itself.
        has_arrays = numpy.ndarray in set(map(type, cells))
        return array_of(cells), None if has_arrays else Dtype("object")
    if isinstance(dtype, numpy.dtype) and not dtype.isnative:  # FITS files are big-endian.
        column = column.astype(dtype.newbyteorder("="))
    values = pyarrow.array(column)
    if isinstance(dtype, pandas.ArrowDtype):
        return values, Dtype("arrow")
    if types.is_timestamp(values.type) and values.type.unit == "s":  # Parquet has no seconds.
        return values, Dtype("seconds")
    is_masked = getattr(dtype, "na_value", None) is pandas.NA
    return values, Dtype(str(dtype)) if is_masked else None


def _encoded_categorical(column: pandas.Categorical) -> tuple[pyarrow.Array, Dtype]:
    categories = column.categories
    codes = pyarrow.array(column.codes, mask=column.codes < 0)
    labels, label_dtype = _labels(categories)
    is_implied = (
        not isinstance(categories, pandas.IntervalIndex | pandas.PeriodIndex)
        and categories.is_monotonic_increasing
        and pyarrow.compute.count_distinct(codes).as_py() == len(categories)
    )
    dtype = Dtype(
        "category", bool(column.ordered), "" if is_implied else pack(categories), label_dtype
    )
    if types.is_string(labels.type) or types.is_large_string(labels.type):
        return pyarrow.DictionaryArray.from_arrays(codes, labels, ordered=dtype.is_ordered), dtype
    return labels.take(codes), dtype


def _labels(categories: pandas.Index) -> tuple[pyarrow.Array, Dtype | None]:
    """Return the categories as Arrow data, and their dtype.

    The bins of `cut` are stored as text such as `(0, 4]`, which any program can group by.
    """
    if isinstance(categories, pandas.IntervalIndex):
        return pyarrow.array(map(str, categories), pyarrow.string()), None
    values, dtype = _encoded(pandas.Series(categories, dtype=categories.dtype))
    return values.combine_chunks() if isinstance(values, pyarrow.ChunkedArray) else values, dtype


def pack(labels: pandas.Index) -> str:
    """Return labels or categories as text that keeps their dtype."""
    field, values = to_arrow("labels", labels)
    table = pyarrow.table([values], pyarrow.schema([field]))
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table.combine_chunks(), sink)
    return base64.b64encode(sink.getvalue()).decode()


def unpack(text: str) -> pandas.Index:
    """Return what `pack` was given."""
    table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(base64.b64decode(text))).read()
    column = to_pandas(table.field(0), table.column(0), keeps_objects=True)
    return pandas.Index(column, dtype=column.dtype).rename(None)


def is_ordinary(field: pyarrow.Field, values: pyarrow.ChunkedArray) -> bool:
    """Tell whether pyarrow's own conversion gives the column that `to_pandas` would."""
    type = field.type
    is_inexact = values.null_count and _nullable_dtype(type)
    is_special = types.is_nested(type) or types.is_time64(type)
    return not (is_inexact or is_special or _KEY in (field.metadata or {}))


def to_pandas(
    field: pyarrow.Field, values: pyarrow.ChunkedArray, *, keeps_objects: bool
) -> pandas.Series:
    """Return the column in the dtype that it was published with, if that still fits its values.

    A column of Python objects becomes one again only with `keeps_objects`.
    """
    # Another program may have changed the values, and copied the metadata.
    with suppress(KeyError, AttributeError, msgspec.DecodeError, *CONVERSION_ERRORS):
        dtype = msgspec.json.decode((field.metadata or {})[_KEY], type=Dtype)
        if keeps_objects or dtype.name != "object":
            return _decoded(values, dtype)
    return _decoded(values, None)


def _decoded(values: pyarrow.ChunkedArray, dtype: Dtype | None) -> pandas.Series:
    if dtype is None:
        return _by_type(values)
    match dtype.name:
        case "category":
            return _decoded_categorical(values, dtype)
        case "object":
            as_dicts = types.is_map(values.type)
            cells = [dict(c) if as_dicts and c is not None else c for c in values.to_pylist()]
            return pandas.Series(cells, dtype=object)
        case "arrow":
            return values.to_pandas(types_mapper=pandas.ArrowDtype)
        case "seconds":
            return _by_type(values.cast(pyarrow.timestamp("s", values.type.tz)))
    column = _by_type(values)
    restored = column.astype(dtype.name)
    if not restored.dropna().astype(column.dtype).equals(column.dropna()):
        raise ValueError("the dtype would change a value")
    return restored


def _decoded_categorical(values: pyarrow.ChunkedArray, dtype: Dtype) -> pandas.Series:
    values = pyarrow.chunked_array(map(decoded, values.chunks), decoded_type(values.type))
    if dtype.categories:
        categories = unpack(dtype.categories)
        labels = decoded(_labels(categories)[0]).cast(values.type)
    else:
        labels = values.unique().drop_null().sort()
        found = _decoded(pyarrow.chunked_array([labels]), dtype.values)
        categories = pandas.Index(found, dtype=found.dtype)
    codes = pyarrow.compute.index_in(values, labels)
    if codes.null_count != values.null_count:
        raise ValueError("a value is not among the categories")
    codes = codes.fill_null(-1).to_numpy()
    return pandas.Series(pandas.Categorical.from_codes(codes, categories, dtype.is_ordered))


def _by_type(values: pyarrow.ChunkedArray) -> pandas.Series:
    """Return the column in a dtype that holds each value exactly."""
    values = cast_leaves(values, WITHOUT_VIEWS)  # pyarrow cannot convert a list of views.
    type, within = values.type, list(types_within(values.type))
    if any(types.is_time64(each) and each.unit == "ns" for each in within):
        with suppress(pyarrow.ArrowInvalid):  # Python's times stop at microseconds.
            return values.to_pandas(integer_object_nulls=True)
        return values.to_pandas(types_mapper=pandas.ArrowDtype)
    if types.is_nested(type) and any(getattr(each, "unit", None) == "ns" for each in within):
        return pandas.Series(values.to_pylist(), dtype=object)  # pyarrow would give integers.
    if types.is_nested(type):
        return values.to_pandas(integer_object_nulls=True)
    mapper = _nullable_dtype if values.null_count else None
    return values.to_pandas(date_as_object=False, types_mapper=mapper)


def _nullable_dtype(type: pyarrow.DataType) -> Any:
    if types.is_integer(type):
        return pandas.api.types.pandas_dtype(str(type).replace("u", "U").replace("i", "I"))
    return pandas.BooleanDtype() if types.is_boolean(type) else None


def _register_extension_types() -> None:
    """Convert a period, since only then does pandas register its own types with pyarrow."""
    pyarrow.array(pandas.PeriodIndex([], freq="D").array)


_register_extension_types()
