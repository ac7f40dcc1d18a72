"""The progress of a thread's current work, which another thread can display or cancel."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from .errors import RunError

Result = TypeVar("Result")


class Activity:
    """One piece of work in progress. Other threads only read it, or set `is_cancelled`."""

    __slots__ = ("doing", "done", "is_cancelled", "name", "spool", "started", "total")

    def __init__(self, name: str, doing: str = "", total: int = 0) -> None:
        self.name = name
        self.started = time.monotonic()
        self.is_cancelled = False
        self.spool = b""
        """The path of the file to which a running exec writes its log."""
        self.begin(doing, total)

    def begin(self, doing: str, total: int = 0) -> None:
        """Start a new phase. `total` is the number of bytes that it will move, if that is known."""
        self.doing = doing
        self.done = 0
        self.total = total

    def perform(self, work: Callable[[], Result]) -> Result:
        """Call `work`, with this as the current activity."""
        previous = _current.set(self)
        try:
            return work()
        finally:
            _current.reset(previous)


_current: ContextVar[Activity | None] = ContextVar("activity", default=None)


def current_activity() -> Activity:
    """Return this thread's activity or, if it has none, a new one that nobody watches."""
    return _current.get() or Activity("")


def advance(size: int) -> None:
    """Count bytes as moved, and raise RunError if the current activity has been cancelled.

    Every loop that moves bytes calls this, so that each can be watched and stopped part-way.
    """
    if activity := _current.get():
        activity.done += size
        if activity.is_cancelled:
            raise RunError("the run was stopped")
