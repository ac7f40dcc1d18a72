"""Copying bytes while hashing them, and replacing a file all at once."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, BinaryIO

from ..digests import CHUNK_SIZE, Digest
from ..tokens import File


def hashed_copy(source: IO[bytes], write: Callable[[bytes], object], start: bytes = b"") -> File:
    """Pass `start` and then the rest of the stream to `write`; return what went by."""
    hasher, size = hashlib.sha256(), 0
    chunk = start or source.read(CHUNK_SIZE // 16)
    while chunk:
        hasher.update(chunk)
        write(chunk)
        size += len(chunk)
        # Most files are small, and asking for a megabyte costs more than reading them.
        chunk = source.read(min(size + 1, CHUNK_SIZE))
    return File(size, Digest(hasher.hexdigest()))


def hashed(source: IO[bytes]) -> File:
    return hashed_copy(source, len)


def create(path: bytes, mode: int = 0o666) -> BinaryIO:
    """A new file. The umask applies, and a link in its place is not followed."""
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", 1 << 13)


def temporary_name(directory: bytes) -> bytes:
    return os.path.join(directory, b".dataspace-" + os.urandom(8).hex().encode())


@contextmanager
def replacing(path: bytes, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if, and only when, it is written in full."""
    temporary = temporary_name(os.path.dirname(path))
    try:
        with create(temporary, mode) as out:
            yield out
        os.replace(temporary, path)
    except OSError as error:
        if error.filename in (None, temporary):
            error.filename = path
        raise
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def sync_path(path: str | bytes) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
