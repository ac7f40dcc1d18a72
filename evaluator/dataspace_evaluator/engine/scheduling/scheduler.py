"""Decides when and where each exec starts. It has no threads, clock or I/O.

The task with the highest priority goes first, unless a new one can start at once beside its inputs.
If that task fits nowhere, it becomes the *head*, and the first executor where another would
overtake it is *reserved*. Other tasks may use the idle room there only while tasks that were
already running still keep the head out. So the head waits for those running tasks, and then for one
wave of overtakers at most.

Nothing scans the executors. Each queue keeps those that have freed room since they refused it.
"""

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from math import inf
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from ...model.capacity import ResourcePool
from ...model.execs import Capability, Resources

Task = TypeVar("Task", bound=Hashable)
Executor = TypeVar("Executor")

_NOTHING = Resources(0)


class Placement(NamedTuple, Generic[Executor]):
    """Where a task runs, and the resources that are reserved for it there."""

    executor: Executor
    size: Resources


class _Load(ResourcePool, Generic[Executor], eq=False, kw_only=True):
    """An executor, and how much of it is in use."""

    executor: Executor
    capabilities: frozenset[Capability]
    is_leaving: bool = False


class _Queue(Struct, Generic[Task, Executor], eq=False):
    """The waiting tasks of one kind, and the executors that may have room for them."""

    kind: Hashable
    capability: Capability
    candidates: dict[_Load[Executor], None]
    heap: list[tuple[float, int, Task, Sequence[Executor]]] = []
    refused: Resources = _NOTHING
    """Each open executor that is not a candidate has refused a task of at most this size."""


class Scheduler(Generic[Task, Executor]):
    """The waiting and running tasks of one run, and the executors that they share.

    `size` is called as late as possible, since its estimates improve as tasks finish.
    """

    def __init__(self, max_running: float, size: Callable[[Task], Resources]) -> None:
        self.running: dict[Task, Placement[Executor]] = {}
        self._max_running = max_running
        self._size = size
        self._loads: dict[Executor, _Load[Executor]] = {}
        self._open: dict[_Load[Executor], None] = {}
        """The executors that have a free slot and some free CPU."""
        self._idle: dict[_Load[Executor], None] = {}
        self._queues: dict[Hashable, _Queue[Task, Executor]] = {}
        self._arrivals = count()
        self._newcomers: list[tuple[Task, float, Hashable, Capability, Sequence[Executor]]] = []
        """The tasks that have not yet had their chance to start beside their inputs."""
        self._head: tuple[Task, Capability] | None = None
        self._reserved: _Load[Executor] | None = None
        self._overtakers: set[Task] = set()

    def add(
        self,
        executor: Executor,
        capacity: Resources,
        capabilities: frozenset[Capability],
        slots: int,
    ) -> None:
        """Add an executor that runs at most `slots` tasks at once."""
        load = self._loads[executor] = _Load(
            executor=executor,
            capabilities=capabilities,
            capacity=capacity,
            slots=slots,
            free=capacity,
        )
        self._offer(load)

    def remove(self, executor: Executor) -> None:
        """Start nothing more on an executor. `finish` must still be called for its tasks."""
        if load := self._loads.get(executor):
            load.is_leaving = True
            self._open.pop(load, None)
            self._idle.pop(load, None)
            if load is self._reserved:
                self._reserved, self._overtakers = None, set()
            if not load.running:
                del self._loads[executor]

    def submit(
        self,
        task: Task,
        priority: float,
        kind: Hashable,
        capability: Capability,
        near: Sequence[Executor] = (),
    ) -> None:
        """Queue a task. `near` has the executors that hold its inputs, best first.

        Tasks of one `kind` are of about one size, so if the first does not fit, no other is tried.
        """
        if near:
            self._newcomers.append((task, priority, kind, capability, near))
        else:
            self._enqueue(task, priority, kind, capability, near)

    def finish(self, task: Task) -> None:
        """Give back the room that a task was assigned."""
        executor, size = self.running.pop(task)
        self._overtakers.discard(task)
        load = self._loads[executor]
        load.release(size)
        if not load.is_leaving:
            self._offer(load)
        elif not load.running:
            del self._loads[executor]

    def withdraw_waiting(self) -> None:
        self._queues, self._newcomers = {}, []
        self._end_reservation()

    def assign(self) -> list[Task]:
        """Assign executors to the tasks that can start now, and return those tasks."""
        started = []
        newcomers, self._newcomers = self._newcomers, []
        for task, priority, kind, capability, near in sorted(newcomers, key=lambda each: -each[1]):
            if len(self.running) < self._max_running and self._start_near(task, capability, near):
                started.append(task)
            else:
                self._enqueue(task, priority, kind, capability, near)
        while len(self.running) < self._max_running and (queue := self._start_next()):
            started.append(heapq.heappop(queue.heap)[2])
            if not queue.heap:
                del self._queues[queue.kind, queue.capability]
        return started

    def waiting(self) -> Iterator[tuple[Task, Capability, int]]:
        """Yield the first task of each kind, and how many of that kind more room would start."""
        allowed = self._max_running - len(self.running)
        for queue in self._by_priority():
            if (number := int(min(len(queue.heap), allowed))) > 0:
                allowed -= number
                yield queue.heap[0][2], queue.capability, number

    def _enqueue(
        self,
        task: Task,
        priority: float,
        kind: Hashable,
        capability: Capability,
        near: Sequence[Executor],
    ) -> None:
        if not (queue := self._queues.get((kind, capability))):
            queue = self._queues[kind, capability] = _Queue(kind, capability, dict(self._open))
        heapq.heappush(queue.heap, (-priority, next(self._arrivals), task, near))

    def _by_priority(self) -> list[_Queue[Task, Executor]]:
        return sorted(self._queues.values(), key=lambda queue: queue.heap[0])

    def _start_next(self) -> _Queue[Task, Executor] | None:
        """Start the first task of some queue and return that queue, or None if no task fits."""
        for queue in self._by_priority():
            _, _, task, near = queue.heap[0]
            if self._open and (
                self._start_near(task, queue.capability, near) or self._start_any(queue)
            ):
                return queue
            if not self._head:
                self._head = task, queue.capability
                heapq.heapreplace(queue.heap, (-inf, -1, task, near))
            if not self._open:
                break
        return None

    def _start_near(self, task: Task, capability: Capability, near: Sequence[Executor]) -> bool:
        if not near:
            return False
        known = (self._loads[executor] for executor in near if executor in self._loads)
        loads = [load for load in known if load in self._open]
        size = self._size(task) if loads else _NOTHING
        return any(self._start(task, capability, size, load, is_near=True) for load in loads)

    def _start_any(self, queue: _Queue[Task, Executor]) -> bool:
        """Start a queue's first task on any executor, and return whether it started.

        The executor freed last is tried first, so that others can fall idle and be given back.
        """
        if not (queue.candidates or self._idle):
            return False
        task = queue.heap[0][2]
        size = self._size(task)
        if not queue.refused.fits(size):
            # A busy executor is offered again when a task ends there, but an idle one is not.
            queue.candidates, queue.refused = self._idle | queue.candidates, _NOTHING
        while queue.candidates:
            load, _ = queue.candidates.popitem()
            if load in self._open and self._start(task, queue.capability, size, load):
                queue.candidates[load] = None
                return True
            queue.refused = queue.refused.at_least(size)
        return False

    def _start(
        self,
        task: Task,
        capability: Capability,
        size: Resources,
        load: _Load[Executor],
        *,
        is_near: bool = False,
    ) -> bool:
        if capability not in load.capabilities or not load.has_room_for(size):
            return False
        if self._head and self._head[0] == task:
            self._end_reservation()
        elif (
            self._head
            and (load is self._reserved or not is_near)
            and not self._may_overtake(task, size, load, *self._head)
        ):
            return False
        self.running[task] = Placement(load.executor, size)
        load.reserve(size)
        self._idle.pop(load, None)
        if load.running == load.slots or load.free.cpu < 1e-9:
            del self._open[load]
        return True

    def _may_overtake(
        self, task: Task, size: Resources, load: _Load[Executor], head: Task, capability: Capability
    ) -> bool:
        """Return whether a task may start before the head. This may reserve the executor."""
        if self._reserved not in (None, load) or capability not in load.capabilities:
            return True
        wanted = self._size(head)
        if not wanted.fits(load.capacity):
            return True
        self._reserved = load
        room = sum((self.running[other].size for other in self._overtakers), load.free)
        if not wanted.fits(room):
            self._overtakers.add(task)
            return True
        return (wanted + size).fits(room) and load.running + 1 < load.slots

    def _end_reservation(self) -> None:
        if self._reserved and self._reserved in self._open:
            self._offer(self._reserved)
        self._head, self._reserved, self._overtakers = None, None, set()

    def _offer(self, load: _Load[Executor]) -> None:
        """Make an executor that has room a candidate for every queue."""
        self._open[load] = None
        if not load.running:
            self._idle[load] = None
        for queue in self._queues.values():
            queue.candidates[load] = None
