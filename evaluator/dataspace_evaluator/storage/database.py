"""The local store's SQLite file. Plain `sqlite3`, since every cached look-up passes through it."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

from ..errors import UnavailableError, newer_format

FORMAT = 1
_BATCH = 500
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE blobs (digest TEXT NOT NULL UNIQUE, data BLOB NOT NULL);
CREATE TABLE records (key TEXT NOT NULL UNIQUE, record BLOB NOT NULL);
CREATE TABLE file_digests (inode TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL)
    WITHOUT ROWID;
CREATE TABLE names (ref TEXT PRIMARY KEY, revision TEXT NOT NULL, version BLOB NOT NULL)
    WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """Opened, and created with its directory, on first use. Every write is durable."""

    def __init__(self, home: str) -> None:
        self.home = home
        self._path = os.path.join(home, "store.db")
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None
        _databases.add(self)

    def select(self, sql: str, keys: Collection[str]) -> list[Any]:
        """`sql` has `{}` where the list of keys goes."""
        remaining = list(keys)
        rows: list[Any] = []
        if remaining:
            with self._connected() as connection:
                for start in range(0, len(remaining), _BATCH):
                    batch = remaining[start : start + _BATCH]
                    rows += connection.execute(sql.format(",".join("?" * len(batch))), batch)
        return rows

    def write(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """All the rows or none."""
        with self._connected() as connection, connection:
            connection.executemany(sql, rows)

    def directory(self, name: str) -> str:
        """A subdirectory of the store, once the store is known to be in a format of ours."""
        path = os.path.join(self.home, name)
        with self._connected():
            os.makedirs(path, exist_ok=True)
        return path

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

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
                remedy = "check the disk, or choose another place with DATASPACE_HOME"
                raise UnavailableError(f"cannot use {self._path}: {error}", remedy) from None

    def _connect(self) -> sqlite3.Connection:
        os.makedirs(self.home, mode=0o700, exist_ok=True)
        # SQLite does not wait for a rival while it switches a new file to WAL.
        with _exclusive(self.home):
            connection = sqlite3.connect(
                self._path, timeout=120, isolation_level="IMMEDIATE", check_same_thread=False
            )
            [[found]] = connection.execute("PRAGMA user_version")
            if found == 0:
                connection.executescript(_SCHEMA)
        if found > FORMAT:
            connection.close()
            raise newer_format(f"the store at {self.home}", found)
        connection.execute("PRAGMA synchronous = FULL")
        return connection


_databases: WeakSet[Database] = WeakSet()
_held_for_fork = ExitStack()


def _close_for_fork() -> None:
    """A child that inherits a connection believes that it holds its locks, and can lose writes."""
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


@contextmanager
def _exclusive(home: str) -> Iterator[None]:
    """A lock for setting a store up. It dies with its holder."""
    with open(os.path.join(home, "lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
