"""Read sets, which record the data that a program had read when it made each node of the graph.

Code sees a delayed value only inside a continuation that waited for it. So any text that reaches an
exec was read by that continuation or by one of its ancestors, however the text was changed on the
way. The graph carries these sets along, and `purge` follows them.
"""

from collections.abc import Iterable
from contextvars import ContextVar

from msgspec import Struct

from ...model.artifacts import ArtifactRef, Dir, File

MAX_READS = 256
"""The largest read set. Listing more for each of a run's execs would take quadratic time."""


class FileRead(Struct, frozen=True):
    """A file whose contents were read. Equal files from different origins stay apart."""

    file: File
    origin: int


ReadSet = frozenset[FileRead | ArtifactRef | Dir] | None
"""The data that has been read, or None if there is too much to list."""

NOTHING: ReadSet = frozenset()

current_reads: ContextVar[ReadSet] = ContextVar("current_reads", default=NOTHING)
"""The read set of the continuation that is running."""


def note_reads(sources: Iterable[ArtifactRef | Dir]) -> None:
    """Record that the running code has been given text from these sources."""
    current_reads.set(combined(current_reads.get(), frozenset(sources)))


def reads_of(files: Iterable[File]) -> ReadSet:
    """Return a read set of the contents of these files."""
    return frozenset(FileRead(file, id(file.original or file)) for file in files)


def files_read(reads: ReadSet) -> frozenset[FileRead]:
    """Return the files in a read set whose contents were read."""
    return frozenset(each for each in reads or () if isinstance(each, FileRead))


def combined(left: ReadSet, right: ReadSet) -> ReadSet:
    """Return the union, without making a new set if one holds the other."""
    if left is None or right is None:
        return None
    if left is right or right <= left:
        return left
    both = right if left <= right else left | right
    return both if len(both) <= MAX_READS else None
