"""Converts Arrow data to Python values and text, with no digit of a time or a decimal lost."""

import datetime
import json
import uuid
from itertools import islice
from typing import Any

import pyarrow
from pyarrow import types

from .arrow_types import children, decoded, is_list, lengths

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = datetime.datetime(1970, 1, 1)


def python_values(values: pyarrow.Array) -> list[Any]:
    """Return a list for each list, a dict for each struct and a list of pairs for each map.

    A decimal is its digits, and a date, time or duration is its ISO 8601 text. A timestamp is
    in UTC.
    """
    values = decoded(values)
    type = values.type
    if types.is_struct(type):
        names = [field.name for field in type]
        rows = zip(*map(python_values, children(values)), strict=True)
        pairs = zip(rows, values.is_valid().to_pylist(), strict=True)
        return [dict(zip(names, row, strict=True)) if is_valid else None for row, is_valid in pairs]
    if types.is_map(type) or is_list(type):
        inside = list(map(python_values, children(values)))
        items = zip(*inside, strict=True) if types.is_map(type) else iter(inside[0])
        return [n if n is None else list(islice(items, n)) for n in lengths(values).to_pylist()]
    if types.is_decimal(type):
        return [None if number is None else f"{number:f}" for number in values.to_pylist()]
    if types.is_floating(type):
        values = values.cast(pyarrow.float64())
    if not types.is_temporal(type):
        return list(values.to_pylist())
    try:
        if types.is_date(type):
            return [day and day.isoformat() for day in values.to_pylist()]
        return [None if n is None else _iso_text(n, type) for n in ticks(values).to_pylist()]
    except (OverflowError, ValueError):  # Python's calendar ends with the year 9999.
        naive = values.cast(pyarrow.timestamp(type.unit)) if types.is_timestamp(type) else values
        return list(naive.cast(pyarrow.string()).to_pylist())


def display_values(values: pyarrow.Array) -> list[str | None]:
    """Return each value as text for a person to read. Whatever is nested is shown as JSON."""
    found = python_values(values)
    if getattr(values.type, "extension_name", None) == "arrow.uuid":
        return [value and str(uuid.UUID(bytes=value)) for value in found]
    return [None if value is None else _display(value) for value in found]


def _display(value: object) -> str:
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=_display)
    return str(value)


def ticks(values: pyarrow.Array) -> pyarrow.Array:
    """Return the integers that dates, times or durations are stored as."""
    return values.view(pyarrow.int32() if values.type.bit_width == 32 else pyarrow.int64())


def _iso_text(count: int, type: pyarrow.DataType) -> str:
    is_duration = types.is_duration(type)
    per_second = _TICKS_PER_SECOND[type.unit]
    seconds, rest = divmod(abs(count) if is_duration else count, per_second)
    fraction = f".{rest * (10**9 // per_second):09}".removesuffix("000") if rest else ""
    if is_duration:
        return f"{'-' if count < 0 else ''}PT{seconds}{fraction.rstrip('0')}S"
    moment = _EPOCH + datetime.timedelta(seconds=seconds)
    return (moment.time() if types.is_time(type) else moment).isoformat() + fraction
