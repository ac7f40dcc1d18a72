"""Reading a remote file by ranges of bytes, over connections that may be cut."""

import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, cast

from ..core.errors import UnavailableError
from ..core.parallel import in_order
from .retry import Backoff

PART_SIZE = 4 << 20
PARTS_AT_ONCE = 4

_READ_AHEAD_BYTES = 64 << 10

ReadRange = Callable[[int, int], Iterator[bytes]]
"""A function that yields the bytes between a start and an end, in pieces. It may stop short."""


class CutShortError(UnavailableError):
    """A transfer broke off, and is worth resuming."""


def header_for(start: int, end: int) -> str:
    """Return the value of a `Range` header. The byte at `end` is not included."""
    return f"bytes={start}-{end - 1}"


def resumed(read: ReadRange, start: int, end: int) -> Iterator[bytes]:
    """Yield the bytes between two offsets, asking for the rest whenever a read stops short."""
    backoff = Backoff()
    while start < end:
        problem = CutShortError("a download ended early", "try again")
        try:
            for piece in read(start, end):
                if len(piece) > end - start:
                    piece = piece[: end - start]
                if piece:
                    start += len(piece)
                    backoff.reset()
                    yield piece
                if start == end:
                    return
        except CutShortError as error:
            problem = error
        backoff.wait_or_raise(problem)


def in_parts(read: ReadRange, start: int, end: int) -> Iterator[bytes]:
    """Yield the bytes between two offsets in order, fetching several parts at once."""

    def part(offset: int) -> list[bytes]:
        return list(resumed(read, offset, min(offset + PART_SIZE, end)))

    for pieces in in_order(part, range(start, end, PART_SIZE), PARTS_AT_ONCE, PARTS_AT_ONCE):
        yield from pieces


def as_stream(pieces: Iterator[bytes]) -> BinaryIO:
    """Return a stream for `BlobStore.put`, whose reads give pieces of any size."""
    return cast(BinaryIO, _Pieces(pieces))


def seekable(read: ReadRange, size: int) -> BinaryIO:
    """Return a stream that fetches what is read, and little more. It verifies nothing."""
    return io.BufferedReader(_Ranges(read, size), _READ_AHEAD_BYTES)


class _Pieces:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces

    def read(self, _: int) -> bytes:
        return next(self._pieces, b"")


class SeekableStream(io.RawIOBase):
    """A read-only stream of a known size, whose subclass supplies the bytes at a position."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.read_since_seek = 0
        self._position = 0
        self._ahead = memoryview(b"")

    def read_from(self, position: int, wanted: int) -> memoryview:
        """Return at least `wanted` bytes that start at the position. That many are left."""
        raise NotImplementedError

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self.size - self._position)
        if wanted > 0 and not self._ahead:
            self._ahead = self.read_from(self._position, wanted)
        size = min(len(buffer), len(self._ahead))
        buffer[:size], self._ahead = self._ahead[:size], self._ahead[size:]
        self._position += size
        self.read_since_seek += size
        return size

    def readall(self) -> bytes:
        return b"".join(iter(partial(self.read, PART_SIZE), b""))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        position = origins[whence] + offset
        if position < 0:
            raise ValueError("a position cannot be negative")
        if position != self._position:
            self._position = position
            self.read_since_seek = 0
            self._ahead = memoryview(b"")
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _Ranges(SeekableStream):
    """A remote file whose reads ask for more the longer they go on without a seek."""

    def __init__(self, read: ReadRange, size: int) -> None:
        super().__init__(size)
        self._read = read

    def read_from(self, position: int, wanted: int) -> memoryview:
        wanted = max(wanted, min(self.read_since_seek // 2, PART_SIZE))
        end = min(position + wanted, self.size)
        return memoryview(b"".join(in_parts(self._read, position, end)))
