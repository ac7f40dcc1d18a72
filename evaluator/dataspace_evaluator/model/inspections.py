"""The requests that a program can make about the contents of files, without an exec."""

from typing import Literal

from msgspec import Struct

from .artifacts import File
from .refinements import Refinement

Cell = int | float | bool | str | None
"""A cell of a table. A date or a time is its ISO text."""
Finding = Literal[True] | list[tuple[Cell, ...]] | bytes | File | str
"""The result of an inspection. The alternatives are in the order of `Inspection.kind`."""

MAX_READ_SIZE = 10 << 20
MAX_CELLS = 5_000_000


class Inspection(Struct, frozen=True, eq=False):
    kind: Literal["check", "rows", "text", "concat", "suffix"]
    """The request. `suffix` asks for the suffix that a file of this type should have."""
    files: tuple[File, ...]
    refinement: Refinement | None = None
    what: str = "this file"
    """The phrase by which an error refers to the file."""
