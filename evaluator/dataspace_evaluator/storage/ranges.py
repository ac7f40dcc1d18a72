"""Reading something far away by ranges of bytes, over connections that may be cut."""

import io
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from ..errors import UnavailableError
from ..parallel import in_order

PART_SIZE = 4 << 20
PARTS_AT_ONCE = 4
PAUSES = (0.1, 0.5, 2.0, 5.0, 15.0)
"""Seconds before each new try that follows one which brought nothing."""

_READ_AHEAD = 64 << 10

ReadRange = Callable[[int, int], Iterator[bytes]]
"""From a start and an end to the bytes between them, in pieces. It may stop short."""


class CutShortError(UnavailableError):
    """A transfer broke off, and is worth resuming."""


def header_for(start: int, end: int) -> str:
    return f"bytes={start}-{end - 1}"


def resumed(read: ReadRange, start: int, end: int) -> Iterator[bytes]:
    pauses = iter(PAUSES)
    while start < end:
        problem = CutShortError("a download ended early", "try again")
        try:
            for piece in read(start, end):
                if piece := piece if len(piece) <= end - start else piece[: end - start]:
                    start, pauses = start + len(piece), iter(PAUSES)
                    yield piece
                if start == end:
                    return
        except CutShortError as error:
            problem = error
        if (pause := next(pauses, None)) is None:
            raise problem
        time.sleep(pause)


def in_parts(read: ReadRange, start: int, end: int) -> Iterator[bytes]:
    """Several parts are on their way at once, and they come out in order."""

    def part(offset: int) -> list[bytes]:
        return list(resumed(read, offset, min(offset + PART_SIZE, end)))

    for pieces in in_order(part, range(start, end, PART_SIZE), PARTS_AT_ONCE, PARTS_AT_ONCE):
        yield from pieces


def as_stream(pieces: Iterator[bytes]) -> BinaryIO:
    """For `Repository.put`, which takes pieces of any size."""
    return cast(BinaryIO, _Pieces(pieces))


def seekable(read: ReadRange, size: int) -> BinaryIO:
    """Fetches what is read, and little more. No digest can vouch for a part of a file."""
    return io.BufferedReader(_Ranges(read, size), _READ_AHEAD)


class _Pieces:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces

    def read(self, _: int) -> bytes:
        return next(self._pieces, b"")


class _Ranges(io.RawIOBase):
    """Reading on from where it stopped asks for more each time, so a long read is not slow."""

    def __init__(self, read: ReadRange, size: int) -> None:
        self._read, self._size = read, size
        self._position = self._run = 0
        self._ahead = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        if not self._ahead:
            wanted = max(len(buffer), min(self._run // 2, PART_SIZE))
            end = min(self._position + wanted, self._size)
            self._ahead = memoryview(b"".join(in_parts(self._read, self._position, end)))
        size = min(len(buffer), len(self._ahead))
        buffer[:size], self._ahead = self._ahead[:size], self._ahead[size:]
        self._position, self._run = self._position + size, self._run + size
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise ValueError("a position cannot be negative")
        if position != self._position:
            self._position, self._run, self._ahead = position, 0, memoryview(b"")
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
