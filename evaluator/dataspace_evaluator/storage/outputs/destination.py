"""What is at a user's path before a save, compared with the record of earlier saves."""

import logging
import os
import stat
import time
from collections.abc import Iterator

from ...core.digests import Digest
from ...core.errors import RunError
from ...model.artifacts import File
from ..sources.filesystems import current_status, volume_of
from ..sources.stat_cache import (
    SETTLING_TIME_NS,
    StatCache,
    inode_and_stamp,
    local_file,
    local_place,
)
from .records import OutputRecord, SavedFile

log = logging.getLogger(__name__)


class Destination:
    """The files that are at the saved path now. Paths are written as in an `OutputRecord`."""

    def __init__(self, root: bytes, stat_cache: StatCache, record: OutputRecord) -> None:
        self.root = root
        self.record = record
        self._stat_cache = stat_cache
        self._statuses: dict[bytes, os.stat_result | None] = {}
        self._hashed: dict[bytes, File] = {}
        self._is_directory: dict[bytes, bool] = {}

    def status(self, path: bytes) -> os.stat_result | None:
        """Return what `lstat` first gave for the path, or None if nothing is there."""
        if path not in self._statuses:
            try:
                self._statuses[path] = os.lstat(self.root + path)
            except (FileNotFoundError, NotADirectoryError):
                self._statuses[path] = None
        return self._statuses[path]

    def is_directory(self, path: bytes) -> bool:
        """Return whether the path is a directory that is reached through no link."""
        if path not in self._is_directory:
            status = self.status(path) if self.is_inside(path) else None
            self._is_directory[path] = bool(status and stat.S_ISDIR(status.st_mode))
        return self._is_directory[path]

    def is_inside(self, path: bytes) -> bool:
        """Return whether only real directories lead to the path."""
        return not path or self.is_directory(_parent(path))

    def is_through_link(self, path: bytes) -> bool:
        """Return whether the path is a link, or is not reached through real directories alone."""
        status = self.status(path)
        return not self.is_inside(path) or bool(status and stat.S_ISLNK(status.st_mode))

    def holds(self, path: bytes, digest: Digest, size: int) -> bool:
        """Return whether reading the path, through any links, gives these bytes."""
        try:
            if (status := self.status(path)) and stat.S_ISLNK(status.st_mode):
                status = os.stat(self.root + path)
            if status and stat.S_ISREG(status.st_mode) and status.st_size == size:
                return self._digest(path, status) == digest
        except (OSError, RunError) as error:
            log.debug("a file that cannot be read counts as different: %s", error)
        return False

    def is_as_written(self, path: bytes, saved: SavedFile | None) -> bool:
        """Return whether a save wrote this very file, and it still has the same bytes."""
        status = self.status(path) if self.is_inside(path) else None
        if not (saved and saved.was_written and status and stat.S_ISREG(status.st_mode)):
            return False
        return self.holds(path, saved.digest, saved.size)

    def trusted_stamp(self, path: bytes) -> str:
        """Return the stamp of a file that `holds` has looked at, if a change would alter it."""
        if path not in self._hashed:
            return self.record.files[path].stamp
        status = self.status(path)
        is_settled = local_place(self._hashed[path]).settled
        return file_stamp(self.root + path, status) if status and is_settled else ""

    def _digest(self, path: bytes, status: os.stat_result) -> Digest:
        saved = self.record.files.get(path)
        if saved and saved.stamp and saved.stamp == file_stamp(self.root + path, status):
            return saved.digest
        if path not in self._hashed:
            file = local_file(self.root + path, status)
            self._stat_cache.fill_known_digests([file])
            self._stat_cache.identify(file)
            self._hashed[path] = file
        return self._hashed[path].identity


def file_stamp(path: bytes, status: os.stat_result) -> str:
    """Return a file's inode, size and times, or nothing on a disk where they prove nothing."""
    status = current_status(path, status)
    volume = volume_of(path, status, time.time_ns() - SETTLING_TIME_NS)
    return "" if volume is None else " ".join((*inode_and_stamp(status), volume))


def _parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def parents_of(path: bytes) -> Iterator[bytes]:
    """Yield the path's parents, from the nearest to the saved path itself."""
    while path:
        path = _parent(path)
        yield path
