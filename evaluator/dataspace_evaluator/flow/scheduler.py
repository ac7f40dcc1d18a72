"""When each exec starts. Pure state: the engine reports events, and starts what it is told to."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

from ..tasks import Resources

Task = TypeVar("Task", bound=Hashable)


class Scheduler(Generic[Task]):
    """First come, first served, so that small tasks never starve a large one."""

    def __init__(self, capacity: Resources, max_running: int) -> None:
        self._capacity = self._room = capacity
        self._max_running = max_running
        self._waiting: deque[tuple[Task, Resources]] = deque()
        self._running: dict[Task, Resources] = {}

    def submit(self, task: Task, request: Resources) -> None:
        """A request is a hint: one that is too large for the machine gets all of it."""
        most = self._capacity
        if not request.fits(most):
            request = Resources(
                min(request.cpu, most.cpu), min(request.mem, most.mem), min(request.disk, most.disk)
            )
        self._waiting.append((task, request))

    def finish(self, task: Task) -> None:
        released = self._running.pop(task)
        self._room = self._room + released if self._running else self._capacity

    def assign(self) -> list[Task]:
        """The tasks to start now."""
        started = []
        while (
            self._waiting
            and len(self._running) < self._max_running
            and self._waiting[0][1].fits(self._room)
        ):
            task, request = self._waiting.popleft()
            self._running[task] = request
            self._room -= request
            started.append(task)
        return started
