"""Checksums of a blob's blocks, by which any part of it can be verified without reading the rest.

A digest verifies only a whole file. Checksums are therefore taken while a blob is being hashed,
and kept beside it. They detect accidents, and identify nothing.
"""

import io
from collections.abc import Callable
from typing import IO, BinaryIO

from ...model.artifacts import File
from .. import ranges
from ..streams import hashed_copy

BLOCK_SIZE = 64 << 10
_CHECKSUM_SIZE = 8
_READ_SIZE = 16 * BLOCK_SIZE


def has_checksums(size: int) -> bool:
    """Return whether a blob of this size has checksums. A smaller one is verified whole."""
    return size > 4 * BLOCK_SIZE


def are_well_formed(checksums: bytes, size: int) -> bool:
    """Return whether there is one checksum for each block of a blob of this size."""
    return len(checksums) == -(-size // BLOCK_SIZE) * _CHECKSUM_SIZE


class Checksummer:
    """Computes the checksums of bytes that arrive in pieces of any size."""

    def __init__(self) -> None:
        from xxhash import xxh3_64

        self._block = xxh3_64()
        self._filled = 0
        self._finished = bytearray()

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            piece, rest = rest[: BLOCK_SIZE - self._filled], rest[BLOCK_SIZE - self._filled :]
            self._block.update(piece)
            self._filled += len(piece)
            if self._filled == BLOCK_SIZE:
                self._finished += self._block.digest()
                self._block.reset()
                self._filled = 0

    def checksums(self) -> bytes:
        return bytes(self._finished) + (self._block.digest() if self._filled else b"")


def copy_with_checksums(
    source: IO[bytes], write: Callable[[bytes], object] = len, start: bytes = b""
) -> tuple[File, bytes]:
    """Do as `hashed_copy` does, and also return the checksums of what was copied."""
    checksummer = Checksummer()

    def write_and_sum(data: bytes) -> None:
        write(data)
        checksummer.update(data)

    return hashed_copy(source, write_and_sum, start), checksummer.checksums()


def matches(source: IO[bytes], checksums: bytes) -> bool:
    """Read the stream to its end, and return whether it has these checksums."""
    checksummer = Checksummer()
    while data := source.read(_READ_SIZE):
        checksummer.update(data)
    return checksummer.checksums() == checksums


def verifying(
    source: BinaryIO, size: int, checksums: bytes, damaged: Callable[[], Exception]
) -> BinaryIO:
    """Return a seekable stream that raises `damaged()` rather than give a byte of a bad block."""
    return io.BufferedReader(_VerifiedBlocks(source, size, checksums, damaged), BLOCK_SIZE)


class _VerifiedBlocks(ranges.SeekableStream):
    def __init__(
        self, source: BinaryIO, size: int, checksums: bytes, damaged: Callable[[], Exception]
    ) -> None:
        super().__init__(size)
        self._source = source
        self._checksums = checksums
        self._damaged = damaged

    def read_from(self, position: int, wanted: int) -> memoryview:
        first, last = position // BLOCK_SIZE, -(-(position + wanted) // BLOCK_SIZE)
        start = first * BLOCK_SIZE
        self._source.seek(start)
        data = self._source.read(min(last * BLOCK_SIZE, self.size) - start)
        expected = self._checksums[first * _CHECKSUM_SIZE : last * _CHECKSUM_SIZE]
        checksummer = Checksummer()
        checksummer.update(data)
        if checksummer.checksums() != expected:
            raise self._damaged()
        return memoryview(data)[position - start :]

    def close(self) -> None:
        self._source.close()
        super().close()
