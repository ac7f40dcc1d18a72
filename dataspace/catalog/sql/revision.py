"""Reads the embedded catalog's revision without the cost of importing SQLAlchemy."""

import os
import sqlite3
import threading
from contextlib import ExitStack
from weakref import WeakSet


class RevisionReader:
    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        _readers.add(self)

    def read(self) -> str | None:
        """Return the revision, or None if the catalog is absent or unreadable.

        No revision ever recurs after a change.
        """
        with self._lock:
            try:
                inode = os.stat(self._path).st_ino
                if not self._connection or inode != self._inode:
                    self.close()
                    self._connection = sqlite3.connect(self._path, 120, check_same_thread=False)
                    self._inode = inode
                sql = "SELECT revision FROM events ORDER BY id DESC LIMIT 1"
                rows = self._connection.execute(sql).fetchall()
            except (sqlite3.Error, OSError):
                return None
        return str(rows[0][0]) if rows else None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


_readers: WeakSet[RevisionReader] = WeakSet()
_held_for_fork = ExitStack()


def _close_for_fork() -> None:
    """Close every connection, since a child that inherits one believes that it holds its locks."""
    for reader in list(_readers):
        _held_for_fork.enter_context(reader._lock)
        reader.close()


os.register_at_fork(
    before=_close_for_fork,
    after_in_parent=_held_for_fork.close,
    after_in_child=_held_for_fork.close,
)
