"""Saying where a file goes wrong."""

from ..core.diagnostics import printable
from ..core.errors import ContentError


def line_error(line: int, cause: str, remedy: str = "") -> ContentError:
    return ContentError(f"line {line:,}: {cause}", remedy)


def quoted(text: str) -> str:
    """A user's cell or name, for a message."""
    shown = printable(text[:60]).replace("\n", "\\n").replace("\t", "\\t")
    return f"`{shown}{'...' * (len(text) > 60)}`"
