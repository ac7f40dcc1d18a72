"""Remembering the digests of users' own files, so that an unchanged one is not read again."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ...core import platform
from ...core.errors import RunError
from ...core.platform import may_have_writer
from ...model.artifacts import File, LocalPath
from ..database import Database
from ..streams import hashed
from .filesystems import current_status, volume_of

SETTLING_TIME_NS = 2_000_000_000
"""The coarsest timestamps in common use. Two writes closer than this may share a stamp."""


def local_file(path: bytes, status: os.stat_result) -> File:
    """Return a file for a local path, with the stamp by which a change can be detected."""
    status = current_status(path, status)
    # Tools restore mtime, but nothing can set ctime.
    settled_before = time.time_ns() - SETTLING_TIME_NS
    is_old = status.st_ctime_ns < settled_before
    volume = volume_of(path, status, settled_before) if is_old else None
    inode, stamp = inode_and_stamp(status)
    place = LocalPath(path, inode, f"{stamp}@{volume or ''}", volume is not None)
    return File(status.st_size, None, (place,))


def inode_and_stamp(status: os.stat_result) -> tuple[str, str]:
    """Return what identifies a file, and a stamp of its size and times."""
    return (
        f"{status.st_dev}:{status.st_ino}",
        f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}",
    )


def local_place(file: File) -> LocalPath:
    """Return the path and stamp of a local file."""
    place = file.places[0]
    assert isinstance(place, LocalPath), "only a local file has a stamp"
    return place


def is_untouched(place: LocalPath, status: os.stat_result) -> bool:
    """Return whether the file still has the inode and stamp that it was looked up with."""
    return inode_and_stamp(status) == (place.inode, place.stamp.partition("@")[0])


def changed(place: LocalPath) -> RunError:
    """Return the error for a local file that changed after it was looked up."""
    cause = f"{os.fsdecode(place.path)} changed while it was being used"
    return RunError(cause, "try again once nothing is writing to it")


class StatCache:
    """The digests of local files, by inode and stamp. It is safe to use from any thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: list[tuple[str, str, str]] = []
        self._unsaved_lock = threading.Lock()

    def fill_known_digests(self, files: Iterable[File]) -> list[File]:
        """Fill in the digests that are remembered, and return the files that still lack one."""
        unknown = [(file, local_place(file)) for file in files if file.digest is None]
        sql = "SELECT inode, stamp, digest FROM file_digests WHERE inode IN ({})"
        rows = self._database.select(sql, {place.inode for _, place in unknown if place.settled})
        remembered = {(inode, stamp): digest for inode, stamp, digest in rows}
        for file, place in unknown:
            # Never write None back: another thread may have just finished reading the file.
            if place.settled and (digest := remembered.get((place.inode, place.stamp))):
                file.digest = digest
        return [file for file, _ in unknown if file.digest is None]

    def identify(self, file: File) -> None:
        """Read the file to fill in its digest, unless it has one."""
        if file.digest is None:
            with self.reading(file) as stream:
                found = hashed(stream)
            self.record_digest(file, found)

    @contextmanager
    def reading(self, file: File) -> Iterator[BinaryIO]:
        """Yield the local file open, and raise afterwards if its stamp has changed."""
        place = local_place(file)
        with open(place.path, "rb", buffering=0) as stream:
            if file.digest is None and place.settled and may_have_writer(stream):
                # A write through a memory map changes the stamp only if its page was clean.
                with suppress(OSError):  # Some file systems cannot be synced.
                    platform.sync_data(stream)
            yield stream
            if not is_untouched(place, os.fstat(stream.fileno())):
                raise changed(place)

    def record_digest(self, file: File, found: File) -> None:
        """Give the file the digest that `reading` it gave, or raise if the file has changed."""
        place = local_place(file)
        if found.size != file.size or file.digest not in (None, found.digest):
            raise changed(place)
        file.digest = found.digest
        if place.settled:
            with self._unsaved_lock:
                self._unsaved.append((place.inode, place.stamp, found.identity))

    def save(self) -> None:
        """Write the digests that have been recorded to the database."""
        with self._unsaved_lock:
            rows, self._unsaved = self._unsaved, []
        if rows:
            self._database.write("INSERT OR REPLACE INTO file_digests VALUES (?, ?, ?)", rows)
