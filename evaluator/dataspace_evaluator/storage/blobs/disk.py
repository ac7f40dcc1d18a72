"""The repository on a local disk.

A small blob is a row of the store's database, where thousands share one fsync. A large one is a
file, `blobs/ab/abcdef...`, written under another name and renamed. A blob that turns out to be
damaged is moved to `quarantine/`, since it may be the only copy.
"""

import errno
import io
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
from ..gc.tombstones import Bans
from ..streams import create, replacing, sync_path
from .checksums import copy_with_checksums, has_checksums, matches
from .quarantine import quarantined

PACKED_SIZE = 64 << 10
LARGE_SIZE = 16 << 20
"""From here on, it is worth some trouble not to copy a file."""
QUARANTINE = "quarantine"
_BUFFER_SIZE = 16 << 20
_READ = "SELECT digest, CAST(data AS BLOB) FROM blobs WHERE digest IN ({})"
_INSERT_OR_REPAIR = """INSERT INTO blobs VALUES (?, ?)
ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE data != excluded.data"""


class DiskRepository:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._unwritten: dict[Digest, bytes] = {}
        self._unwritten_size = 0
        self._preloaded: dict[Digest, bytes] = {}
        self._unsynced_directories: set[str] = set()
        self._lease = Lease(database)
        self.bans = Bans(database)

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
                file, checksums = copy_with_checksums(data, out.write, start)
            return self._install(temporary, file, checksums)

    def adopt(self, path: bytes) -> File:
        """Like `put`, but may move the file, which must have no other name."""
        with open(path, "rb", buffering=0) as data:
            if os.fstat(data.fileno()).st_size > PACKED_SIZE:
                with self.temporary() as temporary:
                    # A daemon that a script left behind could still write to it.
                    if _move(path, temporary) and not may_have_writer(data):
                        return self._install(temporary, *copy_with_checksums(data))
            return self.put(data)

    def is_intact(self, file: File) -> bool:
        """Read the whole blob, and return whether it is intact."""
        with self.open(file.identity) as stream:
            # Comparing checksums is several times quicker than hashing.
            if (known := self._checksums_here(file)) and matches(stream, known):
                return True
            stream.seek(0)
            found, checksums = copy_with_checksums(stream)
        if found.has_bytes_of(file):
            self.keep_checksums(found, checksums)
        return found.has_bytes_of(file)

    def checksums(self, file: File) -> bytes | None:
        return self._checksums_here(file)

    def keep_checksums(self, file: File, checksums: bytes) -> None:
        if has_checksums(file.size):
            # They can be computed again, so a full disk need not fail a read.
            with suppress(UnavailableError), self._database.transaction(durable=False) as database:
                sql = "INSERT OR REPLACE INTO checksums VALUES (?, ?)"
                database.execute(sql, (file.identity, checksums))

    def quarantine(self, digest: Digest) -> None:
        self.sync()
        target = f"{self._database.directory(QUARANTINE)}/{digest}"
        for _, data in self._database.select(_READ, [digest]):
            with replacing(os.fsencode(target), 0o444) as out:
                out.write(data)
            sync_path(target)
        with suppress(FileNotFoundError):
            os.replace(self._path(digest), target)
        sync_path(os.path.dirname(target))
        self._delete_rows([digest])

    def quarantined(self) -> set[Digest]:
        """Return the digests that the files in quarantine ought to have had."""
        with suppress(FileNotFoundError):
            names = os.listdir(f"{self._database.home}/{QUARANTINE}")
            return {Digest(name) for name in names if not name.startswith(".")}
        return set()

    def prune(self, intact: Set[Digest], wanted: Set[Digest]) -> None:
        """Delete the checksums of absent blobs, and damaged copies that nobody could need."""
        self._delete_quarantined([d for d in self.quarantined() if d in intact or d not in wanted])
        rows = [row for row in self._database.scan("checksums", "digest") if row[0] not in intact]
        self._database.write("DELETE FROM checksums WHERE digest = ?", rows)

    def link(self, digest: Digest, path: bytes) -> None:
        """Give a large, intact blob another name, for the lower layer of an overlay alone."""
        os.link(self._path(digest), path)

    @contextmanager
    def preload(self, files: Iterable[File]) -> Iterator[None]:
        small = [file.identity for file in files if file.size <= PACKED_SIZE and not file.places]
        self._preloaded.update(self._database.select(_READ, small))
        try:
            yield
        finally:
            for digest in small:
                self._preloaded.pop(digest, None)

    def open(self, digest: Digest) -> BinaryIO:
        # What is at hand serves once, so that a second reading is of the disk.
        if (data := self._unwritten.get(digest, self._preloaded.pop(digest, None))) is not None:
            return io.BytesIO(data)
        if rows := self._database.select(_READ, [digest]):
            return io.BytesIO(rows[0][1])
        try:
            # By descriptor, so that the stream's `name` gives nobody a path to the blob.
            return open(os.open(self._path(digest), os.O_RDONLY), "rb")
        except FileNotFoundError:
            if os.path.exists(f"{self._database.home}/{QUARANTINE}/{digest}"):
                raise quarantined(digest, is_new=False) from None
            raise NotFoundError(
                f"the blob {with_algorithm(digest)} is not in the store at {self._database.home}",
                "run again to rebuild a result, or publish again to restore data",
            ).about_blob(digest) from None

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
        self._delete_quarantined(self.quarantined().intersection(digests))
        self._delete_rows(digests)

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

    def flush(self) -> None:
        """Let other processes see the small blobs, without waiting for the disk."""
        with self._lock:
            self._write_small_blobs(durable=False)

    def sync(self) -> None:
        with self._lock:
            self._write_small_blobs(durable=True)
            for directory in self._unsynced_directories:
                sync_path(directory)
            self._unsynced_directories.clear()

    def _checksums_here(self, file: File) -> bytes | None:
        sql = "SELECT checksums FROM checksums WHERE digest = ?"
        rows = self._database.query(sql, file.identity) if has_checksums(file.size) else []
        return rows[0][0] if rows else None

    def _delete_quarantined(self, digests: Iterable[Digest]) -> None:
        for digest in digests:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._database.home}/{QUARANTINE}/{digest}")

    def _delete_rows(self, digests: Collection[Digest]) -> None:
        with self._database.transaction() as connection:
            rows = [(digest,) for digest in digests]
            connection.executemany("DELETE FROM blobs WHERE digest = ?", rows)
            connection.executemany("DELETE FROM checksums WHERE digest = ?", rows)
            connection.executemany("INSERT OR IGNORE INTO dropped VALUES (?)", rows)

    def _write_small_blobs(self, *, durable: bool) -> None:
        if self._unwritten:
            self._lease.hold(self._unwritten)
            with self._database.transaction(durable=durable) as connection:
                connection.executemany(_INSERT_OR_REPAIR, self._unwritten.items())
            self._unwritten, self._unwritten_size = {}, 0

    def _pack(self, data: bytes) -> File:
        digest = digest_of(data)
        self.bans.refuse(digest)
        with self._lock:
            self._unwritten[digest] = data
            self._unwritten_size += len(data)
        if self._unwritten_size > _BUFFER_SIZE:
            self.sync()
        return File(len(data), digest)

    def _install(self, path: bytes, file: File, checksums: bytes) -> File:
        self.bans.refuse(file.identity)
        blobs, target = self._database.directory("blobs"), self._path(file.identity)
        make_directory(os.path.dirname(target))
        os.chmod(path, 0o444)
        sync_path(path)
        self._lease.hold([file.identity])
        os.replace(path, target)
        self.keep_checksums(file, checksums)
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
