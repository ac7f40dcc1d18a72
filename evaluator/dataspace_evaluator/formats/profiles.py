"""The summary of a table, as it is stored and shown."""

from msgspec import Struct


class Bar(Struct, frozen=True):
    """One bar of a column's histogram."""

    label: str
    count: int


class Profile(Struct, frozen=True):
    """The summary of one column. NaN counts as null, and the other fields ignore infinities."""

    nulls: int
    least: str | None = None
    most: str | None = None
    distinct: int | None = None
    """The number of distinct values, or None if there are too many to count."""
    bars: list[Bar] = []
    """A histogram over equal ranges of numbers or times, or else of the commonest values."""


class Summary(Struct, frozen=True):
    """The number of a table's rows, and a profile of each column."""

    rows: int
    columns: list[Profile]
