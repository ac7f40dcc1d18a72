"""What is in each column of a table, from two passes in bounded memory."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow
import pyarrow.compute as compute

from .parquet import column_type, python_values
from .profiles import Bar, Profile, Summary

BARS = 12
MAX_DISTINCT = 1000

_MAX_LABEL = 60


def summarise(read: Callable[[], pyarrow.RecordBatchReader]) -> Summary:
    reader, rows = read(), 0
    tallies = [_Tally(field.type) for field in reader.schema]
    for batch in reader:
        rows += batch.num_rows
        for tally, values in zip(tallies, batch.columns, strict=True):
            tally.add(values)
    for batch in read() if any(tally.has_spread for tally in tallies) else ():
        for tally, values in zip(tallies, batch.columns, strict=True):
            if tally.has_spread:
                tally.add_to_bars(values)
    return Summary(rows, [tally.profile() for tally in tallies])


class _Tally:
    def __init__(self, type: pyarrow.DataType) -> None:
        self._kind, self._nulls = column_type(type), 0
        self._ends: pyarrow.Array | None = None
        self._counts: Counter[tuple[str, int]] | None = Counter()
        """For as long as there are few values. Each is its label, which may be cut, and a hash."""
        self._bars = [0] * BARS

    @property
    def has_spread(self) -> bool:
        is_many = self._counts is None or len(self._counts) > BARS
        return is_many and self._ends is not None and self._kind not in ("string", "bool")

    def add(self, values: pyarrow.Array) -> None:
        self._nulls += compute.is_null(values, nan_is_null=True).true_count
        if not self._kind or not len(values := self._finite(values)):
            return
        found = compute.min_max(
            values if self._ends is None else pyarrow.concat_arrays([values, self._ends])
        )
        self._ends = pyarrow.array([found["min"], found["max"]], values.type)
        if self._counts is None or len(counted := values.value_counts()) > MAX_DISTINCT:
            self._counts = None
            return
        numbers = counted.field("counts").to_pylist()
        for value, number in zip(python_values(counted.field("values")), numbers, strict=True):
            self._counts[_label(value), hash(value)] += number
        self._counts = self._counts if len(self._counts) <= MAX_DISTINCT else None

    def add_to_bars(self, values: pyarrow.Array) -> None:
        low, step = self._scale()
        offsets = compute.subtract(
            compute.divide(_as_numbers(self._finite(values)), step), low / step
        )
        bars = compute.min_element_wise(compute.floor(offsets), BARS - 1.0)
        for each in bars.value_counts().to_pylist():
            self._bars[max(int(each["values"]), 0)] += each["counts"]

    def profile(self) -> Profile:
        if self._ends is None:
            return Profile(self._nulls)
        least, most = map(_label, python_values(self._ends))
        if self.has_spread:
            bars = [
                Bar(f"from {edge}", n) for edge, n in zip(self._edges(), self._bars, strict=True)
            ]
        else:
            commonest = (self._counts or Counter()).most_common(BARS)
            bars = [Bar(label, number) for (label, _), number in commonest]
            if self._kind != "string":
                bars.sort(
                    key=lambda bar: (
                        float(bar.label) if self._kind in ("int", "float") else bar.label
                    )
                )
        return Profile(self._nulls, least, most, len(self._counts) if self._counts else None, bars)

    def _finite(self, values: pyarrow.Array) -> pyarrow.Array:
        if pyarrow.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if self._kind == "float":
            return (wide := values.cast(pyarrow.float64())).filter(compute.is_finite(wide))
        return (
            values.cast(pyarrow.large_string()) if self._kind == "string" else values
        ).drop_null()

    def _scale(self) -> tuple[float, float]:
        low, high = _as_numbers(self._ends).to_pylist()
        step = high / BARS - low / BARS
        return low, (step or 1.0) if self._kind == "float" else float(math.floor(step) + 1)

    def _edges(self) -> Sequence[str]:
        assert self._ends is not None
        low, step = self._scale()
        edges = [low + step * index for index in range(BARS)]
        if self._kind in ("int", "float"):
            return [f"{edge:.4g}" if self._kind == "float" else f"{edge:.0f}" for edge in edges]
        ticks = pyarrow.array(map(int, edges), _ticks(self._ends.type))
        return list(map(_label, python_values(ticks.view(self._ends.type))))


def _ticks(type: pyarrow.DataType) -> pyarrow.DataType:
    return pyarrow.int32() if type.bit_width == 32 else pyarrow.int64()


def _as_numbers(values: pyarrow.Array) -> pyarrow.Array:
    is_time = pyarrow.types.is_temporal(values.type)
    return (values.view(_ticks(values.type)) if is_time else values).cast(
        pyarrow.float64(), safe=False
    )


def _label(value: Any) -> str:
    text = value.isoformat() if hasattr(value, "isoformat") else str(value)
    return (
        text.lower()
        if isinstance(value, bool)
        else text[:_MAX_LABEL] + "..." * (len(text) > _MAX_LABEL)
    )
