"""What a thread is busy with, so that another can show it or cut it short."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from .errors import RunError

Result = TypeVar("Result")


class Activity:
    """Only its own thread changes it, except to cancel it."""

    __slots__ = ("doing", "done", "is_cancelled", "name", "spool", "started", "total")

    def __init__(self, name: str, doing: str = "", total: int = 0) -> None:
        self.name = name
        self.started = time.monotonic()
        self.is_cancelled = False
        self.spool = b""
        """Where an exec's log grows while it runs."""
        self.begin(doing, total)

    def begin(self, doing: str, total: int = 0) -> None:
        """`total` is how many bytes this phase will move, if that is known."""
        self.doing, self.done, self.total = doing, 0, total

    def perform(self, work: Callable[[], Result]) -> Result:
        token = _current.set(self)
        try:
            return work()
        finally:
            _current.reset(token)


_current: ContextVar[Activity | None] = ContextVar("activity", default=None)


def current_activity() -> Activity:
    """One that nobody is watching, if this thread has none."""
    return _current.get() or Activity("")


def advance(size: int) -> None:
    """Every loop that moves bytes calls this, so each can be watched, and stopped part-way."""
    if activity := _current.get():
        activity.done += size
        if activity.is_cancelled:
            raise RunError("the run was stopped")
