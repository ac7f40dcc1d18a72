"""Summarises each column of a table, in two passes and bounded memory."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow
import pyarrow.compute as compute

from .arrow_types import decoded, scalar_type
from .arrow_values import display_values, ticks
from .profiles import Bar, Profile, Summary

BARS = 12
MAX_DISTINCT = 1000

_MAX_LABEL_LENGTH = 60
_FRACTIONAL_TYPES = "float", "decimal"
_NUMERIC_TYPES = "int", *_FRACTIONAL_TYPES


def summarise(read: Callable[[], pyarrow.RecordBatchReader]) -> Summary:
    """Summarise a table. `read` is called again if a histogram needs a second pass."""
    reader = read()
    rows = 0
    profilers = [_ColumnProfiler(field.type) for field in reader.schema]
    for batch in reader:
        rows += batch.num_rows
        for profiler, values in zip(profilers, batch.columns, strict=True):
            profiler.add(values)
    if any(profiler.needs_histogram for profiler in profilers):
        for batch in read():
            for profiler, values in zip(profilers, batch.columns, strict=True):
                if profiler.needs_histogram:
                    profiler.add_to_bars(values)
    return Summary(rows, [profiler.profile() for profiler in profilers])


class _ColumnProfiler:
    """Accumulates the profile of one column."""

    def __init__(self, type: pyarrow.DataType) -> None:
        kind = scalar_type(type)
        self._kind = None if kind == "bytes" else kind
        """The column's scalar type, or None if only its nulls are counted."""
        self._nulls = 0
        self._min_max: pyarrow.Array | None = None
        self._counts: Counter[tuple[str, int]] | None = Counter()
        """The count of each value by its label and hash, or None once there are too many."""
        self._bars = [0] * BARS

    @property
    def needs_histogram(self) -> bool:
        """Tell whether the column has too many numbers or times to give each its own bar."""
        is_many = self._counts is None or len(self._counts) > BARS
        return is_many and self._min_max is not None and self._kind not in ("string", "bool")

    def add(self, values: pyarrow.Array) -> None:
        """Count a batch's values, in the first pass."""
        values = _comparable(values)
        self._nulls += compute.is_null(values, nan_is_null=True).true_count
        if not self._kind:
            return
        values = self._finite(values)
        if not len(values):
            return
        both = values if self._min_max is None else pyarrow.concat_arrays([values, self._min_max])
        is_duration = self._kind == "duration"  # Arrow has no `min_max` for those.
        found = compute.min_max(ticks(both) if is_duration else both)
        self._min_max = pyarrow.array([found["min"], found["max"]], found["min"].type).view(
            both.type
        )
        if self._counts is None:
            return
        counted = values.value_counts()
        if len(counted) > MAX_DISTINCT:
            self._counts = None
            return
        numbers = counted.field("counts").to_pylist()
        for value, number in zip(display_values(counted.field("values")), numbers, strict=True):
            self._counts[_label(value), hash(value)] += number
        if len(self._counts) > MAX_DISTINCT:
            self._counts = None

    def add_to_bars(self, values: pyarrow.Array) -> None:
        """Count a batch's values in the histogram, in the second pass."""
        low, step = self._scale()
        offsets = compute.subtract(
            compute.divide(_as_numbers(self._finite(_comparable(values))), step), low / step
        )
        bars = compute.min_element_wise(compute.floor(offsets), BARS - 1.0)
        for each in bars.value_counts().to_pylist():
            self._bars[max(int(each["values"]), 0)] += each["counts"]

    def profile(self) -> Profile:
        if self._min_max is None:
            return Profile(self._nulls)
        least, most = map(_label, display_values(self._min_max))
        if self.needs_histogram:
            bars = [
                Bar(f"from {edge}", n) for edge, n in zip(self._edges(), self._bars, strict=True)
            ]
        else:
            commonest = (self._counts or Counter()).most_common(BARS)
            bars = [Bar(label, number) for (label, _), number in commonest]
            if self._kind != "string":
                bars.sort(key=self._sort_key)
        return Profile(self._nulls, least, most, len(self._counts) if self._counts else None, bars)

    def _sort_key(self, bar: Bar) -> float | str:
        if self._kind == "duration":
            return float(bar.label.replace("PT", "").removesuffix("S"))
        return float(bar.label.removesuffix("...")) if self._kind in _NUMERIC_TYPES else bar.label

    def _finite(self, values: pyarrow.Array) -> pyarrow.Array:
        is_float = self._kind == "float"
        return values.filter(compute.is_finite(values)) if is_float else values.drop_null()

    def _scale(self) -> tuple[float, float]:
        """Return the start of the first bar, and the width of each."""
        low, high = _as_numbers(self._min_max).to_pylist()
        step = high / BARS - low / BARS
        return low, (step or 1.0) if self._kind in _FRACTIONAL_TYPES else float(
            math.floor(step) + 1
        )

    def _edges(self) -> Sequence[str]:
        assert self._min_max is not None
        low, step = self._scale()
        edges = [low + step * index for index in range(BARS)]
        if self._kind in _NUMERIC_TYPES:
            return [
                f"{edge:.4g}" if self._kind in _FRACTIONAL_TYPES else f"{edge:.0f}"
                for edge in edges
            ]
        counts = pyarrow.array(map(int, edges), ticks(self._min_max).type)
        return list(map(_label, display_values(counts.view(self._min_max.type))))


def _comparable(values: pyarrow.Array) -> pyarrow.Array:
    """Return the values in a type that Arrow can count and compare."""
    values = decoded(values)
    match scalar_type(values.type):
        case "float":
            return values.cast(pyarrow.float64())
        case "string":
            return values.cast(pyarrow.large_string())
        case "decimal" if values.type.bit_width < 128:
            return values.cast(pyarrow.decimal128(values.type.precision, values.type.scale))
    return values


def _as_numbers(values: pyarrow.Array) -> pyarrow.Array:
    is_time = pyarrow.types.is_temporal(values.type)
    return (ticks(values) if is_time else values).cast(pyarrow.float64(), safe=False)


def _label(text: str | None) -> str:
    assert text is not None
    return f"{text[:_MAX_LABEL_LENGTH]}..." if len(text) > _MAX_LABEL_LENGTH else text
