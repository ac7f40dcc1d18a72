"""Asking the kernel whether a directory tree has changed, which costs the same at any size."""

import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache

from inotify_simple import INotify, flags

# A write through a memory map shows only as `CLOSE_WRITE`.
_WRITES = flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
_MOVES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO


class _Watcher:
    """One inotify instance, which counts the events under each root."""

    def __init__(self) -> None:
        self._inotify, self._lock = INotify(), threading.Lock()
        self._root_of_watch: dict[int, bytes] = {}
        self._events = Counter[bytes]()
        self._overflows = 0

    def count(self, root: bytes, directories: Iterable[bytes]) -> int:
        with self._lock:
            if root not in self._events:
                for directory in directories:
                    self._root_of_watch[self._inotify.add_watch(directory, _WRITES | _MOVES)] = root
                self._events[root] = 0
            for event in self._inotify.read(timeout=0):
                if event.mask & flags.Q_OVERFLOW:
                    self._overflows += 1
                elif (changed := self._root_of_watch[event.wd]) in self._events:
                    self._events[changed] += 1
            return self._events[root] + self._overflows


@cache
def _watcher(process: int) -> _Watcher:
    """A fork needs its own, since an event is read only once."""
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
