"""The repository on a local disk.

A small blob is a row of the store's database, where thousands share one fsync. A large one is a
read-only file, `blobs/ab/abcdef...`, written under another name and renamed.
"""

import errno
import io
import os
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import BinaryIO

from ..digests import Digest, digest_of, with_algorithm
from ..errors import NotFoundError
from ..tokens import File
from .database import Database
from .streams import create, hashed, hashed_copy, sync_path, temporary_name

PACKED_SIZE = 64 << 10
_BUFFER_SIZE = 16 << 20
_INSERT_OR_MEND = """INSERT INTO blobs VALUES (?, ?)
ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE data != excluded.data"""


class DiskRepository:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._unwritten: dict[Digest, bytes] = {}
        self._unwritten_size = 0
        self._unsynced_directories: set[str] = set()

    def put(self, data: BinaryIO) -> File:
        start = b""
        while len(start) <= PACKED_SIZE and (more := data.read(PACKED_SIZE + 1 - len(start))):
            start += more
        if len(start) <= PACKED_SIZE:
            return self._pack(start)
        temporary = temporary_name(os.fsencode(self._database.directory("tmp")))
        try:
            with create(temporary) as out:
                file = hashed_copy(data, out.write, start)
            return self._install(temporary, file)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)

    def adopt(self, path: bytes, size: int) -> File:
        """Like `put`, but may move the file. Nobody else may have a way to write to it."""
        with open(path, "rb", buffering=0) as data:
            if size > PACKED_SIZE:
                try:
                    return self._install(path, hashed(data))
                except OSError as error:
                    # On another file system, or in a read-only directory, it has to be copied.
                    if error.errno not in (errno.EXDEV, errno.EACCES):
                        raise
                data.seek(0)
            return self.put(data)

    def open(self, digest: Digest) -> BinaryIO:
        if (data := self._unwritten.get(digest)) is not None:
            return io.BytesIO(data)
        if rows := self._database.select("SELECT data FROM blobs WHERE digest IN ({})", [digest]):
            return io.BytesIO(rows[0][0])
        try:
            # By descriptor, so that the stream's `name` gives nobody a path to the blob.
            return open(os.open(self._path(digest), os.O_RDONLY), "rb")
        except FileNotFoundError:
            raise NotFoundError(
                f"the blob {with_algorithm(digest)} is not in the store at {self._database.home}",
                "run again to rebuild a result, or publish again to restore data",
            ) from None

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        absent = {digest for digest in digests if digest not in self._unwritten}
        packed = self._database.select("SELECT digest FROM blobs WHERE digest IN ({})", absent)
        absent.difference_update(digest for (digest,) in packed)
        return {digest for digest in absent if not os.path.exists(self._path(digest))}

    def delete(self, digest: Digest) -> None:
        self.sync()
        self._database.write("DELETE FROM blobs WHERE digest = ?", [(digest,)])
        with suppress(FileNotFoundError):
            os.unlink(self._path(digest))

    def sync(self) -> None:
        with self._lock:
            if self._unwritten:
                self._database.write(_INSERT_OR_MEND, self._unwritten.items())
                self._unwritten, self._unwritten_size = {}, 0
            for directory in self._unsynced_directories:
                sync_path(directory)
            self._unsynced_directories.clear()

    def _pack(self, data: bytes) -> File:
        digest = digest_of(data)
        with self._lock:
            self._unwritten[digest] = data
            self._unwritten_size += len(data)
        if self._unwritten_size > _BUFFER_SIZE:
            self.sync()
        return File(len(data), digest)

    def _install(self, path: bytes, file: File) -> File:
        blobs, target = self._database.directory("blobs"), self._path(file.identity)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.chmod(path, 0o444)
        sync_path(path)
        os.replace(path, target)
        with self._lock:
            self._unsynced_directories |= {self._database.home, blobs, os.path.dirname(target)}
        return file

    def _path(self, digest: Digest) -> str:
        return f"{self._database.home}/blobs/{digest[:2]}/{digest}"
