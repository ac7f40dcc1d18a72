"""The local store's SQLite file. It uses plain `sqlite3`, since every cache look-up reads it."""

import logging
import os
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakSet

from ..core import platform
from ..core.errors import UnavailableError, newer_format
from .file_modes import make_directory, make_file
from .locks import SETTING_UP, Locks, enter_store, holding

log = logging.getLogger(__name__)

FORMAT = 2
_BATCH_ROWS = 500
_RESERVE_BYTES = 1 << 20
_FULL = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE
_FIRST_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE blobs (digest TEXT NOT NULL UNIQUE, data BLOB NOT NULL);
CREATE TABLE dropped (digest TEXT NOT NULL UNIQUE);
CREATE TABLE records (key TEXT NOT NULL UNIQUE, record BLOB NOT NULL);
CREATE TABLE file_digests (inode TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL)
    WITHOUT ROWID;
CREATE TABLE names (ref TEXT PRIMARY KEY, name TEXT NOT NULL, version BLOB NOT NULL) WITHOUT ROWID;
CREATE INDEX names_by_name ON names (name);
CREATE TABLE served (
    server TEXT NOT NULL, version TEXT NOT NULL, bundle TEXT NOT NULL, params TEXT NOT NULL,
    part TEXT NOT NULL, result BLOB NOT NULL, UNIQUE (server, version, bundle, params, part)
);
CREATE TABLE catalogs (identity TEXT NOT NULL UNIQUE);
CREATE TABLE fetched (
    holder TEXT NOT NULL, pinned TEXT NOT NULL, bundle TEXT NOT NULL,
    UNIQUE (holder, pinned, bundle)
);
CREATE TABLE banned (id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE);
CREATE TABLE copies (path BLOB NOT NULL UNIQUE, digests BLOB NOT NULL);
CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, run BLOB NOT NULL);
CREATE TABLE digest_lists (digest TEXT NOT NULL UNIQUE, digests BLOB NOT NULL);
CREATE TABLE attempts (
    run INTEGER NOT NULL, number INTEGER NOT NULL, id TEXT NOT NULL, label TEXT NOT NULL,
    outputs TEXT NOT NULL, profile TEXT, usage BLOB, attempt BLOB NOT NULL, UNIQUE (run, number)
);
CREATE INDEX attempts_by_id ON attempts (id);
CREATE INDEX attempts_by_profile ON attempts (profile) WHERE profile IS NOT NULL;
PRAGMA user_version = 1;
COMMIT;
"""
_UPGRADE_TO_2 = """
BEGIN;
CREATE TABLE checksums (digest TEXT NOT NULL UNIQUE, checksums BLOB NOT NULL);
CREATE TABLE prefix_bans (digest TEXT NOT NULL, prefix TEXT NOT NULL, UNIQUE (digest, prefix));
CREATE TABLE outputs (path BLOB NOT NULL UNIQUE, record BLOB NOT NULL);
CREATE TABLE calls (
    id TEXT NOT NULL UNIQUE, run INTEGER NOT NULL, exec TEXT NOT NULL, label TEXT NOT NULL,
    subject TEXT NOT NULL, outputs TEXT NOT NULL, call BLOB NOT NULL
);
CREATE INDEX calls_by_exec ON calls (exec);
PRAGMA user_version = 2;
COMMIT;
"""
_MIGRATIONS = _FIRST_SCHEMA, _UPGRADE_TO_2
"""The script at index N takes a store from format N to the next. A new store is at format 0."""


class Database:
    """The store's database, which is opened, or created with its directory, on first use."""

    def __init__(self, home: str) -> None:
        self.home = home
        self._path = os.path.join(home, "store.db")
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._presence: Locks | None = None
        _databases.add(self)

    def select(self, sql: str, keys: Collection[str]) -> list[Any]:
        """Run a query for any number of keys. `sql` has `{}` where their list goes."""
        remaining = list(keys)
        rows: list[Any] = []
        if remaining:
            with self._connected() as connection:
                for start in range(0, len(remaining), _BATCH_ROWS):
                    batch = remaining[start : start + _BATCH_ROWS]
                    rows += connection.execute(sql.format(",".join("?" * len(batch))), batch)
        return rows

    def write(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement for each row, in one durable transaction."""
        with self.transaction() as connection:
            connection.executemany(sql, rows)

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._connected() as connection:
            return connection.execute(sql, values).fetchall()

    def scan(self, table: str, columns: str) -> Iterator[Any]:
        """Yield every row, a batch at a time, so that memory stays small and others can write."""
        sql = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ?"
        sql += f" ORDER BY rowid LIMIT {_BATCH_ROWS}"
        rows = self.query(sql, 0)
        while rows:
            yield from (row[1:] for row in rows)
            rows = self.query(sql, rows[-1][0])

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Yield the connection inside a transaction.

        One that is not durable survives its process, but may not survive a power cut.
        """
        with self._connected() as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with connection:
                yield connection

    def erase_deleted(self) -> None:
        """Rewrite the files, in which SQLite otherwise leaves the bytes of deleted rows."""
        with self._connected() as connection:
            connection.execute("VACUUM")
            [[is_blocked, *_]] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_blocked:
            raise UnavailableError(f"another process is keeping {self._path} open", "try again")

    def shrink(self) -> None:
        """Give the space of deleted rows back to the disk."""
        with self._connected() as connection:
            connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def directory(self, name: str) -> str:
        """Create and return a subdirectory of the store, after checking the store's format."""
        path = os.path.join(self.home, name)
        with self._connected():
            make_directory(path)
        return path

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None
            if self._presence:
                self._presence.close()
                self._presence = None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                # A long-lived process must not go on writing to a store that has been deleted.
                if not self._connection or self._inode != _inode_of(self._path):
                    self.close()
                    self._connection = self._connect()
                    self._inode = _inode_of(self._path)
                yield self._connection
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", None) in _FULL:
                    cause = "the disk is full"
                    remedy = "free some space, as with `dataspace gc`"
                else:
                    cause = str(error)
                    remedy = "check the disk, or choose another place with DATASPACE_HOME"
                raise UnavailableError(f"cannot use {self._path}: {cause}", remedy) from error

    def _connect(self) -> sqlite3.Connection:
        self._presence = enter_store(self.home)
        _keep_reserve(self.home)
        # SQLite does not wait for another process while it switches a new file to WAL.
        with holding(self.home, SETTING_UP):
            make_file(self._path)
            connection = sqlite3.connect(
                self._path, timeout=120, isolation_level="IMMEDIATE", check_same_thread=False
            )
            [[found]] = connection.execute("PRAGMA user_version")
            if found < FORMAT:
                log.info("upgrading the store at %s from format %d", self.home, found)
            for script in _MIGRATIONS[found:]:
                connection.executescript(script)
        if found > FORMAT:
            connection.close()
            raise newer_format(f"the store at {self.home}", found)
        return connection


def _keep_reserve(home: str) -> None:
    """Keep a spare file, and delete it on a full disk, where not even `gc` could open the store."""
    path = os.path.join(home, "reserve")
    with suppress(OSError):
        disk = os.statvfs(home)
        free = disk.f_bavail * disk.f_frsize
        if free < _RESERVE_BYTES:
            os.unlink(path)
            log.info("the disk is full, so %s has been deleted to make room", path)
        elif free > 4 * _RESERVE_BYTES:
            with open(path, "xb") as reserve:
                platform.allocate(reserve, _RESERVE_BYTES)


_databases: WeakSet[Database] = WeakSet()
_held_for_fork = ExitStack()


def _close_for_fork() -> None:
    """Close every database. A child that inherited one would think that it held its locks.

    It could then lose writes.
    """
    for database in list(_databases):
        _held_for_fork.enter_context(database._lock)
        database.close()


os.register_at_fork(
    before=_close_for_fork,
    after_in_parent=_held_for_fork.close,
    after_in_child=_held_for_fork.close,
)


def _inode_of(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None
