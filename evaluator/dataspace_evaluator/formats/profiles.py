"""The summary of a table, as it is stored and shown."""

from msgspec import Struct


class Bar(Struct, frozen=True):
    label: str
    count: int


class Profile(Struct, frozen=True):
    """Of one column. NaN counts as null, and the rest leave infinities out."""

    nulls: int
    least: str | None = None
    most: str | None = None
    distinct: int | None = None
    """None if there are many."""
    bars: list[Bar] = []
    """Equal ranges of numbers or times; otherwise the commonest values."""


class Summary(Struct, frozen=True):
    rows: int
    columns: list[Profile]
