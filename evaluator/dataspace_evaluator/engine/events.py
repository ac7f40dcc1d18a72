"""The one queue through which other threads, and the clock, reach the engine's thread."""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Result = TypeVar("Result")


class Events:
    """A queue of functions to call on the engine's thread, now or after a delay."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    def post(self, call: Callable[[], None]) -> None:
        """Queue a call. This is safe to call from any thread."""
        self._queue.put(call)

    def when_done(self, future: Future[Result], call: Callable[[Future[Result]], None]) -> None:
        # Closing over `future` would make a cycle, which keeps every finished exec in memory.
        future.add_done_callback(lambda done: self._queue.put(partial(call, done)))

    def after(self, seconds: float, call: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), call))

    def handle_next(self, deadline: float | None) -> None:
        """Wait for an event, but not past a monotonic deadline, and handle all that have come."""
        now = time.monotonic()
        if self._timers:
            next_timer = self._timers[0][0]
            deadline = next_timer if deadline is None else min(deadline, next_timer)
        event = None
        with suppress(Empty):
            event = self._queue.get(timeout=None if deadline is None else max(deadline - now, 0))
        if event:
            event()
        for _ in range(self._queue.qsize()):
            self._queue.get()()
        # Timers run last, so that they see the effects of every event that has come.
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[-1]()
