"""Helpers for errors that say where a file goes wrong."""

from ..core.diagnostics import printable
from ..core.errors import ContentError

_MAX_QUOTED_LENGTH = 60


def line_error(line: int, cause: str, remedy: str = "") -> ContentError:
    """Return the error for a fault at one line of a file."""
    return ContentError(f"line {line:,}: {cause}", remedy)


def quoted(text: str) -> str:
    """Return a user's cell or name in backquotes, shortened and safe to print in a message."""
    shown = printable(text[:_MAX_QUOTED_LENGTH]).replace("\n", "\\n").replace("\t", "\\t")
    return f"`{shown}...`" if len(text) > _MAX_QUOTED_LENGTH else f"`{shown}`"
