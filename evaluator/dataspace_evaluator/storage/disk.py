"""The repository on a local disk.

A small blob is a row of the store's database, where thousands share one fsync. A large one is a
file, `blobs/ab/abcdef...`, written under another name and renamed.
"""

import errno
import io
import os
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..digests import Digest, digest_of, with_algorithm
from ..errors import NotFoundError
from ..tokens import File
from .database import Database
from .leases import Lease
from .purged import Bans
from .streams import create, hashed, hashed_copy, may_have_writer, sync_path

PACKED_SIZE = 64 << 10
LARGE_SIZE = 16 << 20
"""From here on, it is worth some trouble not to copy a file."""
SEAL = 946_684_800 * 10**9
"""A time long past, given to each blob so that any write to it shows."""
_BUFFER_SIZE = 16 << 20
_READ = "SELECT digest, CAST(data AS BLOB) FROM blobs WHERE digest IN ({})"
_INSERT_OR_MEND = """INSERT INTO blobs VALUES (?, ?)
ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE data != excluded.data"""


class DiskRepository:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._unwritten: dict[Digest, bytes] = {}
        self._unwritten_size = 0
        self._at_hand: dict[Digest, bytes] = {}
        self._unsynced_directories: set[str] = set()
        self._lease = Lease(database)
        self.bans = Bans(database)
        self._sound: dict[Digest, tuple[int, int, int]] = {}

    def close(self) -> None:
        self._lease.close()

    def put(self, data: BinaryIO) -> File:
        start = b""
        while len(start) <= PACKED_SIZE and (more := data.read(PACKED_SIZE + 1 - len(start))):
            start += more
        if len(start) <= PACKED_SIZE:
            return self._pack(start)
        with self.temporary() as temporary:
            with create(temporary) as out:
                file = hashed_copy(data, out.write, start)
            return self._install(temporary, file)

    def adopt(self, path: bytes) -> File:
        """Like `put`, but may move the file, which must have no other name."""
        with open(path, "rb", buffering=0) as data:
            if os.fstat(data.fileno()).st_size > PACKED_SIZE:
                with self.temporary() as temporary:
                    # A daemon that a script left behind could still write to it.
                    if _move(path, temporary) and not may_have_writer(data):
                        return self._install(temporary, hashed(data))
            return self.put(data)

    def is_sound(self, file: File) -> bool:
        """Whether a blob has its digest. A large one is not read again unless it is touched."""
        with self.open(file.identity) as stream:
            if isinstance(stream, io.BytesIO):
                return digest_of(stream.getvalue()) == file.digest
            stamp = _stamp(os.fstat(stream.fileno()))
            if self._sound.get(file.identity) != stamp and not hashed(stream).has_bytes_of(file):
                return False
        self._sound[file.identity] = stamp
        return True

    def trust_seal(self, file: File) -> None:
        """Take a large blob as sound if nothing has written to it, as with a user's file."""
        with suppress(FileNotFoundError):
            status = os.stat(self._path(file.identity))
            if (status.st_size, status.st_mtime_ns) == (file.size, SEAL):
                self._sound[file.identity] = _stamp(status)

    def link(self, digest: Digest, path: bytes) -> None:
        """Another name for a large, sound blob, for the lower layer of an overlay alone."""
        os.link(self._path(digest), path)
        # A mode belongs to the blob and not to the name, and a script may change its inputs.
        os.chmod(path, 0o644)
        os.utime(path, ns=(SEAL, SEAL))

    @contextmanager
    def at_hand(self, files: Iterable[File]) -> Iterator[None]:
        small = [file.identity for file in files if file.size <= PACKED_SIZE and not file.places]
        self._at_hand.update(self._database.select(_READ, small))
        try:
            yield
        finally:
            for digest in small:
                self._at_hand.pop(digest, None)

    def open(self, digest: Digest) -> BinaryIO:
        # What is at hand serves once, so that a second reading is of the disk.
        if (data := self._unwritten.get(digest, self._at_hand.pop(digest, None))) is not None:
            return io.BytesIO(data)
        if rows := self._database.select(_READ, [digest]):
            return io.BytesIO(rows[0][1])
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
        self._lease.hold(absent)
        packed = self._database.select("SELECT digest FROM blobs WHERE digest IN ({})", absent)
        absent.difference_update(digest for (digest,) in packed)
        return {digest for digest in absent if not os.path.exists(self._path(digest))}

    def sizes_here(self, digests: Collection[Digest]) -> dict[Digest, int]:
        found = {d: len(data) for d in digests if (data := self._unwritten.get(d)) is not None}
        sql = "SELECT digest, length(data) FROM blobs WHERE digest IN ({})"
        found.update(self._database.select(sql, [d for d in digests if d not in found]))
        for digest in set(digests) - found.keys():
            with suppress(FileNotFoundError):
                found[digest] = os.path.getsize(self._path(digest))
        return found

    def hold(self, digests: Collection[Digest]) -> None:
        self._lease.hold(digests)

    def delete(self, digest: Digest) -> None:
        self.sync()
        self.delete_all([digest])

    def delete_all(self, digests: Collection[Digest]) -> None:
        """They are noted as dropped, so that `fsck` does not take them for lost."""
        # Files first, since even deleting a row takes space on a disk that may be full.
        for digest in digests:
            with suppress(FileNotFoundError):
                os.unlink(self._path(digest))
        with self._database.transaction() as connection:
            rows = [(digest,) for digest in digests]
            connection.executemany("DELETE FROM blobs WHERE digest = ?", rows)
            connection.executemany("INSERT OR IGNORE INTO dropped VALUES (?)", rows)

    def dropped(self) -> set[Digest]:
        return {digest for (digest,) in self._database.scan("dropped", "digest")}

    def forget_dropped(self, digests: Collection[Digest]) -> None:
        self._database.write("DELETE FROM dropped WHERE digest = ?", [(d,) for d in digests])

    def sizes(self) -> Iterator[tuple[Digest, int]]:
        """Of every blob."""
        yield from self._database.scan("blobs", "digest, length(data)")
        for directory, _, names in os.walk(self._database.directory("blobs")):
            for name in names:
                if (path := f"{directory}/{name}") == self._path(Digest(name)):
                    with suppress(FileNotFoundError):
                        yield Digest(name), os.path.getsize(path)

    def sync(self) -> None:
        with self._lock:
            if self._unwritten:
                self._lease.hold(self._unwritten)
                self._database.write(_INSERT_OR_MEND, self._unwritten.items())
                self._unwritten, self._unwritten_size = {}, 0
            for directory in self._unsynced_directories:
                sync_path(directory)
            self._unsynced_directories.clear()

    def _pack(self, data: bytes) -> File:
        digest = digest_of(data)
        self.bans.refuse(digest)
        with self._lock:
            self._unwritten[digest] = data
            self._unwritten_size += len(data)
        if self._unwritten_size > _BUFFER_SIZE:
            self.sync()
        return File(len(data), digest)

    def _install(self, path: bytes, file: File) -> File:
        self.bans.refuse(file.identity)
        blobs, target = self._database.directory("blobs"), self._path(file.identity)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.chmod(path, 0o444)
        os.utime(path, ns=(SEAL, SEAL))
        sync_path(path)
        self._lease.hold([file.identity])
        if file.size >= LARGE_SIZE:
            self._sound[file.identity] = _stamp(os.stat(path))
        os.replace(path, target)
        with self._lock:
            self._unsynced_directories |= {self._database.home, blobs, os.path.dirname(target)}
        return file

    @contextmanager
    def temporary(self) -> Iterator[bytes]:
        """A name for a file that `adopt` can move. Whatever is left there is removed."""
        path = self._lease.temporary_name()
        try:
            yield path
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                error.filename = self._database.home
            raise
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _path(self, digest: Digest) -> str:
        return f"{self._database.home}/blobs/{digest[:2]}/{digest}"


def _move(source: bytes, target: bytes) -> bool:
    """False for a file on another file system, or in a read-only directory."""
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EACCES):
            raise
        return False
    return True


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    """Without ctime, which a new link changes."""
    return status.st_ino, status.st_size, status.st_mtime_ns
