"""The contract by which the engine looks inside files."""

from collections.abc import Sequence
from typing import Protocol

from ...model.inspections import Finding, Inspection


class Contents(Protocol):
    """Looks inside files, whose digests must be known."""

    def cached_findings(self, inspections: Sequence[Inspection]) -> list[Finding | None]:
        """Return the cached finding of each inspection, or None for it. No file is read."""

    def inspect(self, inspection: Inspection) -> Finding:
        """Read the files and return the finding. This is safe to call from any thread.

        Raise ContentError for a file that does not have its type.
        """
