"""The contract by which the engine looks inside files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from ...model.inspections import Finding, Inspection

if TYPE_CHECKING:
    pass


class Contents(Protocol):
    """Looks inside files, which have their digests."""

    def recall(self, inspections: Sequence[Inspection]) -> list[Finding | None]:
        """What is on record for each. No file is read."""

    def inspect(self, inspection: Inspection) -> Finding:
        """Raises ContentError for a file that lacks its type. Safe to call from any thread."""
