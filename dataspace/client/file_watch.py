"""Asks the kernel whether a directory tree has changed, at the same cost for any size."""

import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache

from dataspace_evaluator.core import platform


class _Watcher:
    """Counts the changes under each root."""

    def __init__(self) -> None:
        self._watcher = platform.DirectoryWatcher()
        self._lock = threading.Lock()
        self._root_of_watch: dict[int, bytes] = {}
        self._events = Counter[bytes]()
        self._overflows = 0

    def count(self, root: bytes, directories: Iterable[bytes]) -> int:
        with self._lock:
            if root not in self._events:
                for directory in directories:
                    self._root_of_watch[self._watcher.watch(directory)] = root
                self._events[root] = 0
            for watch in self._watcher.changes():
                if watch is None:
                    self._overflows += 1
                elif (changed := self._root_of_watch[watch]) in self._events:
                    self._events[changed] += 1
            return self._events[root] + self._overflows


@cache
def _watcher(process: int) -> _Watcher:
    """Return a process's watcher. A fork needs its own, since an event can be read only once."""
    return _Watcher()


def change_mark(root: bytes, directories: Iterable[bytes]) -> Hashable:
    """Return a value that equals an earlier one only if nothing in the tree changed between.

    `directories` are all those of the tree, and are read on a process's first call.
    """
    try:
        watcher = _watcher(os.getpid())
        return watcher, watcher.count(root, directories)
    except OSError:  # A directory is gone, or the user has reached a limit of inotify.
        return object()
