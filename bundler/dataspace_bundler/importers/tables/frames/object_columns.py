"""Converts a column of Python objects to Arrow data.

Left to itself, pyarrow takes the type of the first object and forces the others into it. It cuts
the time from a datetime that follows a date, for example.
"""

import datetime
import decimal
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import numpy
import pandas
import pyarrow

_KINDS: dict[str, Any] = {
    "bools": bool | numpy.bool_,
    "times": datetime.date | numpy.datetime64,
    "durations": datetime.timedelta | numpy.timedelta64,
    "times of day": datetime.time,
    "numbers": int | float | decimal.Decimal | numpy.number,
    "text": str,
    "bytes": bytes | bytearray,
    "dicts": dict,
    "lists": list | tuple | set | frozenset | numpy.ndarray | pandas.api.extensions.ExtensionArray,
}
_MISSING = {type(None), type(pandas.NA), type(pandas.NaT)}


def array_of(cells: Sequence[Any]) -> pyarrow.Array:
    """Convert the objects, or raise `ValueError` if no one type holds them all as they are."""
    classes = set(map(type, cells))
    if classes & _MISSING - {type(None)}:
        cells = [None if type(cell) in _MISSING else cell for cell in cells]
    classes -= _MISSING
    kinds = set(map(_kind_of, classes))
    if len(kinds) > 1 and float in classes:  # pandas fills a gap of any type with NaN.
        cells = [None if type(cell) is float and cell != cell else cell for cell in cells]
        classes = set(map(type, cells)) - _MISSING
        kinds = set(map(_kind_of, classes))
    if len(kinds) > 1:
        raise ValueError(f"it mixes {' and '.join(sorted(kinds))}")
    match next(iter(kinds), None):
        case "lists":
            return _lists(cells, classes)
        case "dicts":
            return _dicts(cells)
        case "times" if classes != {datetime.date}:
            return _timestamps(cells, classes)
        case "durations" if classes != {datetime.timedelta}:
            return pyarrow.array(pandas.to_timedelta(cells))
        case "times of day" if any(cell is not None and cell.tzinfo for cell in cells):
            raise ValueError("a time of day has a time zone")
        case "numbers":
            return _numbers(cells, classes)
    return _as_one_array(pyarrow.array(cells))


def _kind_of(cls: type) -> str:
    return next((kind for kind, bases in _KINDS.items() if issubclass(cls, bases)), cls.__name__)


def _as_one_array(values: pyarrow.Array | pyarrow.ChunkedArray) -> pyarrow.Array:
    """Join the chunks in which pyarrow returns over 2 GiB of text or bytes."""
    if isinstance(values, pyarrow.ChunkedArray):
        large = (
            pyarrow.large_string() if values.type == pyarrow.string() else pyarrow.large_binary()
        )
        return values.cast(large).combine_chunks()
    return values


def _numbers(cells: Sequence[Any], classes: set[type]) -> pyarrow.Array:
    if decimal.Decimal in classes:
        cells = [None if cell is None or cell != cell else cell for cell in cells]
    try:
        return pyarrow.array(cells)
    except OverflowError:
        if classes != {int}:
            raise
    return pyarrow.array([None if cell is None else decimal.Decimal(cell) for cell in cells])


def _timestamps(cells: Sequence[Any], classes: set[type]) -> pyarrow.Array:
    zones = {getattr(cell, "tzinfo", None) for cell in cells if cell is not None}
    if None in zones and len(zones) > 1:
        raise ValueError("it mixes times with and without a time zone")
    if classes == {datetime.datetime}:
        return pyarrow.array(cells)
    stamps = [pandas.NaT if cell is None else pandas.Timestamp(cell) for cell in cells]
    has_nanoseconds = any(stamp is not pandas.NaT and stamp.nanosecond for stamp in stamps)
    zone = next((stamp.tzinfo for stamp in stamps if stamp is not pandas.NaT), None)
    type = pyarrow.timestamp("ns" if has_nanoseconds else "us", zone)
    return pyarrow.array(stamps, type, from_pandas=True)


def _lists(cells: Sequence[Any], classes: set[type]) -> pyarrow.Array:
    present = [cell for cell in cells if cell is not None]
    is_uniform = classes == {numpy.ndarray} and len({(a.dtype, a.ndim) for a in present}) == 1
    if is_uniform and present[0].dtype.kind in "biuf" and present[0].ndim == 1:
        elements = pyarrow.array(numpy.concatenate(present))
    else:
        # The order of a set differs from one process to the next.
        ordered = (sorted(cell) if isinstance(cell, set | frozenset) else cell for cell in present)
        elements = array_of(list(chain.from_iterable(ordered)))
    return pyarrow.ListArray.from_arrays(_offsets(cells), elements, mask=_null_mask(cells))


def _dicts(cells: Sequence[Any]) -> pyarrow.Array:
    """Return structs if the keys are text, or else maps. Equal dicts give the same order."""
    present = [cell for cell in cells if cell is not None]
    keys = set(chain.from_iterable(present))
    if keys and all(isinstance(key, str) for key in keys):
        names = sorted(keys)
        fields = [array_of([cell.get(name) if cell else None for cell in cells]) for name in names]
        return pyarrow.StructArray.from_arrays(fields, names, mask=_null_mask(cells))
    if None in keys:
        raise ValueError("a dict has the key None")
    entries = [(key, cell[key]) for cell in present for key in sorted(cell)]
    names = array_of([key for key, _ in entries]) if keys else pyarrow.array([], pyarrow.string())
    values = array_of([value for _, value in entries])
    return pyarrow.MapArray.from_arrays(_offsets(cells), names, values, mask=_null_mask(cells))


def _offsets(cells: Sequence[Any]) -> pyarrow.Array:
    sizes = (0 if cell is None else len(cell) for cell in cells)
    return pyarrow.array(list(accumulate(sizes, initial=0)), pyarrow.int32())


def _null_mask(cells: Sequence[Any]) -> pyarrow.Array:
    return pyarrow.array([cell is None for cell in cells], pyarrow.bool_())
