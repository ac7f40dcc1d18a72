"""The boundary inside which every failure that a user can cause becomes a `DataspaceError`."""

import os
import sys
import threading
from contextlib import ContextDecorator
from types import TracebackType

from dataspace_evaluator.core.errors import RunError, explain

RECURSION_LIMIT = 20_000
"""This allows the deepest nesting that the parser accepts, and stays well within the C stack."""


class _ErrorBoundary(ContextDecorator):
    """Raises the recursion limit, and converts system errors to `DataspaceError`.

    The limit belongs to the whole process, so it is restored when the last thread leaves.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = 0
        os.register_at_fork(after_in_child=self._reset_lock)

    def _reset_lock(self) -> None:
        """Replace the lock in a fork, where the thread that may have held it does not exist."""
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._limit, RECURSION_LIMIT))
            self._users += 1

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setrecursionlimit(self._limit)
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise explain(error) from None
        if isinstance(error, RecursionError):
            remedy = "build a list and `fold` over it, rather than a function of many functions"
            raise RunError("the program nests calls or patterns too deeply", remedy) from None
        if isinstance(error, MemoryError):
            raise RunError("the program's values do not fit in memory") from None


guarded = _ErrorBoundary()
