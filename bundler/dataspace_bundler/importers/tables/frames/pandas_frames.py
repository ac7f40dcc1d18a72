"""Converts a data frame of pandas to an Arrow table, and back.

The index becomes columns, and each label becomes text. The table's metadata says what they were.
"""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
import pandas
import pyarrow
from msgspec import Struct

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.formats import pandas_metadata
from dataspace_evaluator.formats.errors import quoted
from dataspace_evaluator.formats.pandas_metadata import UNNAMED_INDEX, RowNumbers

from . import pandas_dtypes
from .pandas_dtypes import CONVERSION_ERRORS

Label = str | int | float | bool | None

_KEY = b"dataspace.frame"


class Level(Struct, frozen=True, omit_defaults=True):
    """One level of the index."""

    column: str
    name: Label = None
    is_also_data: bool = False
    """Set if the frame had the same column, as after `set_index(..., drop=False)`."""


class Axes(Struct, frozen=True, omit_defaults=True):
    """The index of a frame and, unless they are plain text, the labels of its columns."""

    index: list[Level] = []
    columns: list[str] = []
    labels: list[str | list[Label]] = []
    """For each level, the labels of `columns`: packed, or as a list if they are of mixed types."""
    label_names: list[Label] = []


def to_arrow(frame: pandas.DataFrame | pandas.Series, row_numbers: RowNumbers) -> pyarrow.Table:
    """Convert a frame, or raise `UsageError` if a column cannot be stored as it is."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    names = list(map(_name_of, frame.columns))
    data = [
        _converted(name, column) for name, (_, column) in zip(names, frame.items(), strict=True)
    ]
    index, levels = _index(frame.index, {field.name: values for field, values in data}, row_numbers)
    is_numbered = [level.column for level in levels] == [UNNAMED_INDEX]
    columns = [*data, *index] if is_numbered else [*index, *data]
    for name, count in Counter(field.name for field, _ in columns).items():
        if count > 1:
            cause = f"this data frame has {count} columns or index levels called {quoted(name)}"
            raise UsageError(cause, "give each a name of its own")
    metadata = pandas_metadata.with_index_column({}, UNNAMED_INDEX, None) if is_numbered else {}
    if (axes := Axes(levels, *_labels(frame.columns, names))) != Axes():
        metadata[_KEY] = msgspec.json.encode(axes)
    if attrs := storable_attrs(frame):
        metadata[pandas_metadata.ATTRS_KEY] = json.dumps(attrs, sort_keys=True).encode()
    if len(frame) and not columns:
        raise UsageError("this data frame has rows and no columns", "give it a column")
    schema = pyarrow.schema([field for field, _ in columns], metadata or None)
    return pyarrow.table([values for _, values in columns], schema)


def storable_attrs(frame: pandas.DataFrame | pandas.Series) -> dict[str, Any]:
    """Return those of a frame's `attrs` that come back from JSON as they are."""
    found = {}
    for name, value in frame.attrs.items():
        with suppress(TypeError, ValueError, RecursionError):
            if json.loads(json.dumps({name: value}, sort_keys=True)) == {name: value}:
                found[name] = value
    return found


def _name_of(label: Any) -> str:
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _converted(name: str, column: pandas.Series | pandas.Index) -> tuple[pyarrow.Field, Any]:
    try:
        return pandas_dtypes.to_arrow(name, column)
    except CONVERSION_ERRORS as error:
        cause = f"the column {quoted(name)} cannot be written as Parquet: {error}"
        raise UsageError(cause, "give its values one type, as with `astype(str)`") from None


def _index(
    index: pandas.Index, data: dict[str, Any], row_numbers: RowNumbers
) -> tuple[list[tuple[pyarrow.Field, Any]], list[Level]]:
    """Return the columns that store an index, and its levels. `data` has the other columns."""
    if index.names == [None] and index.dtype.kind in "iu":
        is_default = index.equals(pandas.RangeIndex(len(index)))
        if row_numbers == "never" or (is_default and row_numbers != "always"):
            return [], []
        if is_default and UNNAMED_INDEX in data:
            return [], []
        return [_converted(UNNAMED_INDEX, index)], [Level(UNNAMED_INDEX)]
    columns, levels = [], []
    for place, label in enumerate(index.names):
        unnamed = "index" if index.nlevels == 1 and "index" not in data else f"level_{place}"
        name = unnamed if label is None else _name_of(label)
        field, values = _converted(name, _level_values(index, place))
        is_also_data = name in data and _chunked(data[name]).equals(_chunked(values))
        levels.append(Level(name, _plain_label(label), is_also_data))
        if not is_also_data:
            columns.append((field, values))
    return columns, levels


def _level_values(index: pandas.Index, place: int) -> pandas.Index:
    """Return a level's values. `get_level_values` would turn integers with a gap into floats."""
    if isinstance(index, pandas.MultiIndex):
        labels, codes = index.levels[place], index.codes[place]
        if labels.dtype.kind in "iu" and (codes < 0).any():
            return pandas.Index(pandas.array(labels.to_numpy()).take(codes, allow_fill=True))
    return index.get_level_values(place)


def _chunked(values: pyarrow.Array | pyarrow.ChunkedArray) -> pyarrow.ChunkedArray:
    return pyarrow.chunked_array([values]) if isinstance(values, pyarrow.Array) else values


def _plain_label(label: Any) -> Label:
    label = label.item() if hasattr(label, "item") else label
    return label if label is None or type(label) in (str, int, float, bool) else _name_of(label)


def _labels(
    labels: pandas.Index, names: list[str]
) -> tuple[list[str], list[str | list[Label]], list[Label]]:
    """Return the `columns`, `labels` and `label_names` of `Axes`."""

    def level(place: int) -> str | list[Label]:
        with suppress(*CONVERSION_ERRORS):
            return pandas_dtypes.pack(labels.get_level_values(place))
        return list(map(_plain_label, labels.get_level_values(place)))

    if labels.names == [None] and all(isinstance(label, str) for label in labels):
        return [], [], []
    return names, list(map(level, range(labels.nlevels))), list(map(_plain_label, labels.names))


def from_arrow(table: pyarrow.Table, *, is_original: bool, is_whole: bool) -> pandas.DataFrame:
    """Return a frame with the table's columns, or with the index and labels that it had.

    `is_whole` is false if the caller chose the columns.
    """
    frame = _with_axes(table, is_original=is_original, is_whole=is_whole)
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        frame.attrs = json.loads((table.schema.metadata or {})[pandas_metadata.ATTRS_KEY])
    return frame


def _with_axes(table: pyarrow.Table, *, is_original: bool, is_whole: bool) -> pandas.DataFrame:
    metadata = table.schema.metadata or {}
    axes = Axes()
    if is_original and pandas_metadata.KEY in metadata and _KEY not in metadata:
        with suppress(LookupError, AssertionError, *CONVERSION_ERRORS):
            return table.to_pandas()  # pandas wrote the file, and noted all this in its own way.
    with suppress(KeyError, msgspec.DecodeError):
        axes = msgspec.json.decode(metadata[_KEY], type=Axes)
    frame = _columns(table, keeps_objects=is_original)
    if not frame.columns.is_unique:
        return frame
    levels = [level for level in axes.index if level.column in frame]
    if levels and (is_original or (is_whole and levels == [Level(UNNAMED_INDEX)])):
        frame = frame.set_index([level.column for level in levels], drop=False)
        frame = frame.drop(columns=[level.column for level in levels if not level.is_also_data])
        frame.index.names = [level.name for level in levels]
    if is_original and axes.labels:
        with suppress(LookupError, *CONVERSION_ERRORS):
            frame.columns = _original_labels(axes, list(frame.columns))
    return frame


def _columns(table: pyarrow.Table, *, keeps_objects: bool) -> pandas.DataFrame:
    pairs = list(zip(table.schema, table.columns, strict=True))
    special = {place for place, pair in enumerate(pairs) if not pandas_dtypes.is_ordinary(*pair)}
    placeholder = pyarrow.repeat(False, table.num_rows)
    columns = [
        placeholder if place in special else values for place, (_, values) in enumerate(pairs)
    ]
    frame = pyarrow.table(columns, table.column_names).to_pandas(date_as_object=False)
    for place in special:
        frame.isetitem(place, pandas_dtypes.to_pandas(*pairs[place], keeps_objects=keeps_objects))
    return frame


def _original_labels(axes: Axes, names: list[str]) -> pandas.Index:
    levels = [
        pandas_dtypes.unpack(level) if isinstance(level, str) else pandas.Index(level, dtype=object)
        for level in axes.labels
    ]
    labels = pandas.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    places = {name: place for place, name in enumerate(axes.columns)}
    return labels.take([places[name] for name in names]).set_names(axes.label_names)
