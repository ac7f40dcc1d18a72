"""What the steps of reading one table share."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from dataspace_evaluator.refinements import Column

from .options import TableOptions


class Work(Struct, frozen=True):
    options: TableOptions
    expected: Mapping[str, Column]
    """Its columns according to `--schema`, or else to the version that it follows."""
    new_path: Callable[[], str]
    """For a temporary file."""
    notes: list[str] = []
    """All that was changed, left out or taken for granted."""

    @property
    def is_stated(self) -> bool:
        """If so, a cell that does not fit is an error."""
        return self.options.schema is not None
