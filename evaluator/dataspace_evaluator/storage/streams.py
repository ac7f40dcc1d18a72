"""Copying bytes while hashing them, and replacing a file all at once."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, BinaryIO

from ..core.activity import advance
from ..core.digests import CHUNK_SIZE, Digest
from ..model.artifacts import File

_OVERLAP_SIZE = 16 << 20
"""Past this many bytes, hashing gets a thread of its own, beside reading and writing."""


def hashed_copy(source: IO[bytes], write: Callable[[bytes], object], start: bytes = b"") -> File:
    """Pass `start` and then the stream's bytes to `write`, and return their size and digest."""
    hasher, size = hashlib.sha256(), 0
    chunk = start or source.read(CHUNK_SIZE // 16)
    while chunk and size < _OVERLAP_SIZE:
        hasher.update(chunk)
        write(chunk)
        size += len(chunk)
        advance(len(chunk))
        # Most files are small, and asking for a megabyte costs more than reading them.
        chunk = source.read(min(size + 1, CHUNK_SIZE))
    if chunk:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1, "hash") as thread:
            while chunk:
                hashing = thread.submit(hasher.update, chunk)
                write(chunk)
                size += len(chunk)
                advance(len(chunk))
                chunk = source.read(4 * CHUNK_SIZE)
                hashing.result()
    return File(size, Digest(hasher.hexdigest()))


def hashed(source: IO[bytes]) -> File:
    """Read the stream to its end, and return its size and digest."""
    return hashed_copy(source, len)


def create(path: bytes, mode: int = 0o666) -> BinaryIO:
    """Create a file for writing. The umask applies, and a link at the path is not followed."""
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", 1 << 13)


def temporary_name(directory: bytes) -> bytes:
    return os.path.join(directory, b".dataspace-" + os.urandom(8).hex().encode())


@contextmanager
def replacing(path: bytes, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a new file, which replaces `path` only once it has been written in full."""
    temporary = temporary_name(os.path.dirname(path))
    try:
        with create(temporary, mode) as out:
            yield out
        os.replace(temporary, path)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename in (None, temporary):
            error.filename = path
        with suppress(OSError):
            os.unlink(temporary)
        raise


def is_replaceable(path: bytes) -> bool:
    """Return False for a device, a pipe or `/dev/stdout`, which a rename would destroy."""
    is_special = not os.path.isfile(path) or path.startswith((b"/dev/std", b"/dev/fd/"))
    return not (is_special and os.path.exists(path))


def open_target(path: bytes, mode: int = 0o666) -> AbstractContextManager[BinaryIO]:
    """Open a user's path to be written anew, atomically if it is a regular file."""
    if os.path.exists(path):
        if not is_replaceable(path):
            return open(path, "ab")
        mode = no_more_open_than(os.stat(path), mode)
    return replacing(os.path.realpath(path), mode)


def no_more_open_than(old: os.stat_result, mode: int) -> int:
    """Return a new file's mode, so that whoever was kept out of the old file is still kept out."""
    allowed = old.st_mode & 0o066
    return mode & (0o700 | allowed | (allowed & 0o044) >> 2)


def sync_path(path: str | bytes) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
