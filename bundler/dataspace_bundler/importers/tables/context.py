"""What the steps of reading one table share."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from dataspace_evaluator.model.refinements import Column

from .options import TableOptions


class SheetColumn(Struct):
    """How a workbook stores a column: the last row that has each kind of cell, and its text."""

    last_number: int = 0
    last_time: int = 0
    last_quantity: int = 0
    """Of text with a minus or with thousands, which no code has."""
    formatted: tuple[int, str] = (0, "")
    """Of text whose cell is formatted as text."""
    digits: tuple[int, str] = (0, "")
    """Of text such as `1234` or `1.2`."""
    padded: tuple[int, str] = (0, "")
    """Of text such as `1.10`."""


class ImportContext(Struct, frozen=True):
    options: TableOptions
    expected: Mapping[str, Column]
    """Its columns according to `--schema`, or else to the version that it follows."""
    new_path: Callable[[], str]
    """For a temporary file."""
    notes: list[str] = []
    """All that was changed, left out or taken for granted."""
    typed: frozenset[str] = frozenset()
    """The expected columns whose types are from `--types`."""
    sheet_columns: dict[int, SheetColumn] = {}
    """It is filled as a workbook is read."""

    @property
    def is_stated(self) -> bool:
        """If so, a cell that does not fit is an error."""
        return self.options.schema is not None

    def states(self, name: str) -> bool:
        """Tell whether the publisher has given that column's type, with either option."""
        return name in (self.expected if self.is_stated else self.typed)
