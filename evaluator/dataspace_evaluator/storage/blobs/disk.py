"""The blob store on a local disk.

A small blob is a row of the store's database, where thousands share one fsync. A large one is a
file, `blobs/ab/abcdef...`, written under another name and renamed. A blob that turns out to be
damaged is moved to `quarantine/`, since it may be the only copy.
"""

import errno
import io
import logging
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ...core.digests import Digest, digest_of, with_algorithm
from ...core.errors import NotFoundError, UnavailableError
from ...core.platform import may_have_writer
from ...model.artifacts import File
from ..database import Database
from ..file_modes import make_directory
from ..gc.leases import Lease
from ..gc.tombstones import Tombstones
from ..streams import create, replacing, sync_path
from .checksums import copy_with_checksums, has_checksums, matches
from .damage import RESTORE, quarantined

log = logging.getLogger(__name__)

PACKED_SIZE = 64 << 10
"""A blob of up to this many bytes is a row of the database."""
LARGE_SIZE = 16 << 20
"""From this many bytes on, it is worth extra work not to copy a file."""
QUARANTINE = "quarantine"
_MAX_UNWRITTEN_BYTES = 16 << 20
_READ = "SELECT digest, CAST(data AS BLOB) FROM blobs WHERE digest IN ({})"
_INSERT_OR_REPAIR = """INSERT INTO blobs VALUES (?, ?)
ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE data != excluded.data"""


class DiskBlobStore:
    """A `BlobStore` in the store's directory. It refuses bytes that have a tombstone."""

    def __init__(self, database: Database, tombstones: Tombstones) -> None:
        self._database = database
        self._tombstones = tombstones
        self._lease = Lease(database)
        self._lock = threading.Lock()
        self._unwritten: dict[Digest, bytes] = {}
        self._unwritten_size = 0
        self._preloaded: dict[Digest, bytes] = {}
        self._unsynced_directories: set[str] = set()

    def put(self, data: BinaryIO) -> File:
        start = b""
        while len(start) <= PACKED_SIZE and (more := data.read(PACKED_SIZE + 1 - len(start))):
            start += more
        if len(start) <= PACKED_SIZE:
            return self._pack(start)
        with self.temporary() as temporary:
            with create(temporary) as out:
                file, checksums = copy_with_checksums(data, out.write, start)
            return self._install(temporary, file, checksums)

    def open(self, digest: Digest) -> BinaryIO:
        # A preloaded blob serves once, so that a second read, to confirm damage, is of the disk.
        preloaded = self._preloaded.pop(digest, None)
        if (data := self._unwritten.get(digest, preloaded)) is not None:
            return io.BytesIO(data)
        if rows := self._database.select(_READ, [digest]):
            return io.BytesIO(rows[0][1])
        try:
            # It is opened by descriptor, so that the stream's `name` gives nobody a path to it.
            return open(os.open(self._path(digest), os.O_RDONLY), "rb")
        except FileNotFoundError:
            if os.path.exists(self._quarantine_path(digest)):
                raise quarantined(digest, is_new=False) from None
            home = self._database.home
            cause = f"the blob {with_algorithm(digest)} is not in the store at {home}"
            raise NotFoundError(cause, RESTORE).about_blob(digest) from None

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        absent = {digest for digest in digests if digest not in self._unwritten}
        self._lease.hold(absent)
        packed = self._database.select("SELECT digest FROM blobs WHERE digest IN ({})", absent)
        absent.difference_update(digest for (digest,) in packed)
        return {digest for digest in absent if not os.path.exists(self._path(digest))}

    def sizes(self, digests: Collection[Digest]) -> dict[Digest, int]:
        found = {d: len(data) for d in digests if (data := self._unwritten.get(d)) is not None}
        sql = "SELECT digest, length(data) FROM blobs WHERE digest IN ({})"
        found.update(self._database.select(sql, [d for d in digests if d not in found]))
        for digest in set(digests) - found.keys():
            with suppress(FileNotFoundError):
                found[digest] = os.path.getsize(self._path(digest))
        return found

    def delete(self, digests: Collection[Digest]) -> None:
        """Delete the blobs, and mark them as dropped so that `fsck` does not report them lost."""
        with self._lock:
            for digest in digests:
                self._unwritten_size -= len(self._unwritten.pop(digest, b""))
        # Files go first, since even deleting a row takes space on a disk that may be full.
        for digest in digests:
            with suppress(FileNotFoundError):
                os.unlink(self._path(digest))
        self._delete_quarantined(self.quarantined().intersection(digests))
        self._delete_rows(digests)

    def hold(self, digests: Collection[Digest]) -> None:
        self._lease.hold(digests)

    def sync(self) -> None:
        with self._lock:
            self._write_small_blobs(durable=True)
            for directory in self._unsynced_directories:
                sync_path(directory)
            self._unsynced_directories.clear()

    def is_intact(self, file: File) -> bool:
        with self.open(file.identity) as stream:
            return self.verify(file, stream)

    def quarantine(self, digest: Digest) -> None:
        log.info("quarantining the damaged blob %s", digest)
        self.sync()
        directory = self._database.directory(QUARANTINE)
        target = self._quarantine_path(digest)
        if rows := self._database.select(_READ, [digest]):
            with replacing(os.fsencode(target), 0o444) as out:
                out.write(rows[0][1])
            sync_path(target)
        with suppress(FileNotFoundError):
            os.replace(self._path(digest), target)
        sync_path(directory)
        self._delete_rows([digest])

    def close(self) -> None:
        self._lease.close()

    # Shortcuts that only a local disk has

    @contextmanager
    def temporary(self) -> Iterator[bytes]:
        """Yield a path for a file that `adopt` can move. Whatever is left there is removed."""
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

    def adopt(self, path: bytes) -> File:
        """Store a file, by moving it if possible. The file must have no other name."""
        with open(path, "rb", buffering=0) as data:
            if os.fstat(data.fileno()).st_size > PACKED_SIZE:
                with self.temporary() as temporary:
                    # A daemon that a script left behind could still write to it.
                    if _try_to_move(path, temporary) and not may_have_writer(data):
                        return self._install(temporary, *copy_with_checksums(data))
            return self.put(data)

    def link(self, digest: Digest, path: bytes) -> None:
        """Give a large, intact blob another name. Only an overlay's lower layer may use this."""
        os.link(self._path(digest), path)

    @contextmanager
    def preload(self, files: Iterable[File]) -> Iterator[None]:
        """Keep the small files in memory during the block, since one query is quicker than many."""
        small = [file.identity for file in files if file.size <= PACKED_SIZE and not file.places]
        self._preloaded.update(self._database.select(_READ, small))
        try:
            yield
        finally:
            for digest in small:
                self._preloaded.pop(digest, None)

    def flush(self) -> None:
        """Let other processes see the small blobs, without waiting for the disk."""
        with self._lock:
            self._write_small_blobs(durable=False)

    # Checksums

    def verify(self, file: File, stream: BinaryIO) -> bool:
        """Read the stream to its end, and return whether it has the file's bytes."""
        # Comparing checksums is several times quicker than hashing.
        if (known := self.checksums(file)) and matches(stream, known):
            return True
        stream.seek(0)
        found, checksums = copy_with_checksums(stream)
        if not found.has_bytes_of(file):
            return False
        self.keep_checksums(found, checksums)
        return True

    def checksums(self, file: File) -> bytes | None:
        """Return the checksums of the file's blocks, if they have been kept."""
        if not has_checksums(file.size):
            return None
        sql = "SELECT checksums FROM checksums WHERE digest = ?"
        rows = self._database.query(sql, file.identity)
        return rows[0][0] if rows else None

    def keep_checksums(self, file: File, checksums: bytes) -> None:
        """Remember checksums that were computed from bytes that have the file's digest."""
        if not has_checksums(file.size):
            return
        try:
            with self._database.transaction(durable=False) as connection:
                sql = "INSERT OR REPLACE INTO checksums VALUES (?, ?)"
                connection.execute(sql, (file.identity, checksums))
        except UnavailableError:
            # They can be computed again, so a full disk need not fail a read.
            log.debug("cannot keep the checksums of %s", file.identity, exc_info=True)

    # For `gc` and `fsck`

    def scan(self) -> Iterator[tuple[Digest, int]]:
        """Yield the digest and the size of every blob."""
        yield from self._database.scan("blobs", "digest, length(data)")
        for directory, _, names in os.walk(self._database.directory("blobs")):
            for name in names:
                path = f"{directory}/{name}"
                if path == self._path(Digest(name)):
                    with suppress(FileNotFoundError):
                        yield Digest(name), os.path.getsize(path)

    def quarantined(self) -> set[Digest]:
        """Return the digests that the files in quarantine ought to have had."""
        try:
            names = os.listdir(f"{self._database.home}/{QUARANTINE}")
        except FileNotFoundError:
            return set()
        return {Digest(name) for name in names if not name.startswith(".")}

    def dropped(self) -> set[Digest]:
        """Return the digests of the blobs that were deleted on purpose."""
        return {digest for (digest,) in self._database.scan("dropped", "digest")}

    def forget_dropped(self, digests: Collection[Digest]) -> None:
        self._database.write("DELETE FROM dropped WHERE digest = ?", [(d,) for d in digests])

    def prune(self, intact: Set[Digest], wanted: Set[Digest]) -> None:
        """Delete the checksums of absent blobs, and damaged copies that nobody could need."""
        self._delete_quarantined([d for d in self.quarantined() if d in intact or d not in wanted])
        rows = [row for row in self._database.scan("checksums", "digest") if row[0] not in intact]
        self._database.write("DELETE FROM checksums WHERE digest = ?", rows)

    def _pack(self, data: bytes) -> File:
        digest = digest_of(data)
        self._tombstones.refuse(digest)
        with self._lock:
            self._unwritten[digest] = data
            self._unwritten_size += len(data)
        if self._unwritten_size > _MAX_UNWRITTEN_BYTES:
            self.sync()
        return File(len(data), digest)

    def _install(self, path: bytes, file: File, checksums: bytes) -> File:
        self._tombstones.refuse(file.identity)
        blobs = self._database.directory("blobs")
        target = self._path(file.identity)
        make_directory(os.path.dirname(target))
        os.chmod(path, 0o444)
        sync_path(path)
        self._lease.hold([file.identity])
        os.replace(path, target)
        self.keep_checksums(file, checksums)
        with self._lock:
            self._unsynced_directories |= {self._database.home, blobs, os.path.dirname(target)}
        return file

    def _write_small_blobs(self, *, durable: bool) -> None:
        if self._unwritten:
            self._lease.hold(self._unwritten)
            with self._database.transaction(durable=durable) as connection:
                connection.executemany(_INSERT_OR_REPAIR, self._unwritten.items())
            self._unwritten = {}
            self._unwritten_size = 0

    def _delete_quarantined(self, digests: Iterable[Digest]) -> None:
        for digest in digests:
            with suppress(FileNotFoundError):
                os.unlink(self._quarantine_path(digest))

    def _delete_rows(self, digests: Collection[Digest]) -> None:
        with self._database.transaction() as connection:
            rows = [(digest,) for digest in digests]
            connection.executemany("DELETE FROM blobs WHERE digest = ?", rows)
            connection.executemany("DELETE FROM checksums WHERE digest = ?", rows)
            connection.executemany("INSERT OR IGNORE INTO dropped VALUES (?)", rows)

    def _path(self, digest: Digest) -> str:
        return f"{self._database.home}/blobs/{digest[:2]}/{digest}"

    def _quarantine_path(self, digest: Digest) -> str:
        return f"{self._database.home}/{QUARANTINE}/{digest}"


def _try_to_move(source: bytes, target: bytes) -> bool:
    """Rename a file. Return False if it is on another file system, or in a read-only directory."""
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EACCES):
            raise
        log.debug("cannot move %s into the store, so it is copied: %s", source, error.strerror)
        return False
    return True
