"""The state that the steps of importing one table share."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from dataspace_evaluator.model.refinements import Column

from .options import TableOptions


class SheetColumn(Struct):
    """The last row in which a workbook's column has each kind of cell, and for some, its text."""

    last_number: int = 0
    last_time: int = 0
    last_quantity: int = 0
    """Text with a minus sign or grouped thousands, which no code has."""
    formatted: tuple[int, str] = (0, "")
    """Text in a cell that is formatted as text."""
    digits: tuple[int, str] = (0, "")
    """Text such as `1234` or `1.2`."""
    padded: tuple[int, str] = (0, "")
    """Text with a trailing zero, such as `1.10`."""


class ImportContext(Struct, frozen=True):
    """The options for importing one table, and the notes that the import has made so far."""

    options: TableOptions
    expected: Mapping[str, Column]
    """The table's columns according to `--schema`, or else to the version before."""
    new_path: Callable[[], str]
    """A function that returns the path for a new temporary file."""
    notes: list[str] = []
    """Messages about everything that was changed, left out or assumed."""
    typed_columns: frozenset[str] = frozenset()
    """The expected columns whose types are from `--types`."""
    sheet_columns: dict[int, SheetColumn] = {}
    """The kinds of cell in a workbook's columns, which are recorded as it is read."""

    @property
    def has_schema(self) -> bool:
        """Tell whether `--schema` was given, which makes it an error if a cell does not fit."""
        return self.options.schema is not None

    def is_declared(self, name: str) -> bool:
        """Tell whether the publisher gave the column's type, with `--schema` or `--types`."""
        return name in (self.expected if self.has_schema else self.typed_columns)
