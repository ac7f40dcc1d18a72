"""What a program can ask of the bytes in files, with no exec."""

from typing import Literal

from msgspec import Struct

from .artifacts import File
from .refinements import Refinement

Cell = int | float | bool | str | None
"""A date or a time is its ISO text."""
Finding = Literal[True] | list[tuple[Cell, ...]] | bytes | File | str

MAX_READ_SIZE = 10 << 20
MAX_CELLS = 5_000_000


class Inspection(Struct, frozen=True, eq=False):
    kind: Literal["check", "rows", "text", "concat", "suffix"]
    """In order, they give each kind of `Finding`. The last gives the suffix of a file's type."""
    files: tuple[File, ...]
    refinement: Refinement | None = None
    what: str = "this file"
    """How an error refers to it."""
