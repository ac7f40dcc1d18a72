"""What is in each column of a table, from two passes in bounded memory."""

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

_MAX_LABEL = 60
_FRACTIONS = "float", "decimal"
_NUMBERS = "int", *_FRACTIONS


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
        kind = scalar_type(type)
        self._kind, self._nulls = None if kind == "bytes" else kind, 0
        """With no kind, only its nulls are counted."""
        self._ends: pyarrow.Array | None = None
        self._counts: Counter[tuple[str, int]] | None = Counter()
        """For as long as there are few values. Each is its label, which may be cut, and a hash."""
        self._bars = [0] * BARS

    @property
    def has_spread(self) -> bool:
        is_many = self._counts is None or len(self._counts) > BARS
        return is_many and self._ends is not None and self._kind not in ("string", "bool")

    def add(self, values: pyarrow.Array) -> None:
        values = _comparable(values)
        self._nulls += compute.is_null(values, nan_is_null=True).true_count
        if not self._kind or not len(values := self._finite(values)):
            return
        both = values if self._ends is None else pyarrow.concat_arrays([values, self._ends])
        is_duration = self._kind == "duration"  # Arrow has no `min_max` for those.
        found = compute.min_max(ticks(both) if is_duration else both)
        self._ends = pyarrow.array([found["min"], found["max"]], found["min"].type).view(both.type)
        if self._counts is None or len(counted := values.value_counts()) > MAX_DISTINCT:
            self._counts = None
            return
        numbers = counted.field("counts").to_pylist()
        for value, number in zip(display_values(counted.field("values")), numbers, strict=True):
            self._counts[_label(value), hash(value)] += number
        self._counts = self._counts if len(self._counts) <= MAX_DISTINCT else None

    def add_to_bars(self, values: pyarrow.Array) -> None:
        low, step = self._scale()
        offsets = compute.subtract(
            compute.divide(_as_numbers(self._finite(_comparable(values))), step), low / step
        )
        bars = compute.min_element_wise(compute.floor(offsets), BARS - 1.0)
        for each in bars.value_counts().to_pylist():
            self._bars[max(int(each["values"]), 0)] += each["counts"]

    def profile(self) -> Profile:
        if self._ends is None:
            return Profile(self._nulls)
        least, most = map(_label, display_values(self._ends))
        if self.has_spread:
            bars = [
                Bar(f"from {edge}", n) for edge, n in zip(self._edges(), self._bars, strict=True)
            ]
        else:
            commonest = (self._counts or Counter()).most_common(BARS)
            bars = [Bar(label, number) for (label, _), number in commonest]
            if self._kind != "string":
                bars.sort(key=self._position)
        return Profile(self._nulls, least, most, len(self._counts) if self._counts else None, bars)

    def _position(self, bar: Bar) -> float | str:
        if self._kind == "duration":
            return float(bar.label.replace("PT", "").removesuffix("S"))
        return float(bar.label.removesuffix("...")) if self._kind in _NUMBERS else bar.label

    def _finite(self, values: pyarrow.Array) -> pyarrow.Array:
        is_float = self._kind == "float"
        return values.filter(compute.is_finite(values)) if is_float else values.drop_null()

    def _scale(self) -> tuple[float, float]:
        low, high = _as_numbers(self._ends).to_pylist()
        step = high / BARS - low / BARS
        return low, (step or 1.0) if self._kind in _FRACTIONS else float(math.floor(step) + 1)

    def _edges(self) -> Sequence[str]:
        assert self._ends is not None
        low, step = self._scale()
        edges = [low + step * index for index in range(BARS)]
        if self._kind in _NUMBERS:
            return [f"{edge:.4g}" if self._kind in _FRACTIONS else f"{edge:.0f}" for edge in edges]
        counts = pyarrow.array(map(int, edges), ticks(self._ends).type)
        return list(map(_label, display_values(counts.view(self._ends.type))))


def _comparable(values: pyarrow.Array) -> pyarrow.Array:
    """Return the values in a type that Arrow can count and compare."""
    match scalar_type((values := decoded(values)).type):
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
    return f"{text[:_MAX_LABEL]}..." if len(text) > _MAX_LABEL else text
