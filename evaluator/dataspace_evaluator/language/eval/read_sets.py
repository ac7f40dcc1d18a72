"""Which data a program has read, at the point where it makes each node of the flow graph.

Code sees a delayed value only inside a continuation that waited for it. So whatever text reaches
an exec was read by that continuation or by one that it comes from, however the text was changed on
the way. The graph carries these sets along, and `purge` follows them.
"""

from collections.abc import Iterable
from contextvars import ContextVar

from msgspec import Struct

from ...model.artifacts import ArtifactRef, Dir, File

MAX_READS = 256
"""Listing more than this for each of a run's execs would take quadratic time and space."""


class FileRead(Struct, frozen=True):
    """This is a file whose contents were read. Equal files of different origins stay apart."""

    file: File
    origin: int


ReadSet = frozenset[FileRead | ArtifactRef | Dir] | None
"""None stands for too many to list."""

NOTHING: ReadSet = frozenset()

current_reads: ContextVar[ReadSet] = ContextVar("current_reads", default=NOTHING)
"""Those of the continuation that is running."""


def note_reads(sources: Iterable[ArtifactRef | Dir]) -> None:
    """Note that the code which is running has been given text from these."""
    current_reads.set(combined(current_reads.get(), frozenset(sources)))


def reads_of(files: Iterable[File]) -> ReadSet:
    return frozenset(FileRead(file, id(file.original or file)) for file in files)


def files_read(reads: ReadSet) -> frozenset[FileRead]:
    return frozenset(each for each in reads or () if isinstance(each, FileRead))


def combined(left: ReadSet, right: ReadSet) -> ReadSet:
    """Return the union, without making a new set if one holds the other."""
    if left is None or right is None:
        return None
    if left is right or right <= left:
        return left
    both = right if left <= right else left | right
    return both if len(both) <= MAX_READS else None
