"""When and where each exec starts. Pure state: it is told of events, and says what to start.

The most urgent task goes first, unless a new one can start at once beside its inputs. If the most
urgent fits nowhere, it becomes the *head*, and the first place where another would overtake it is
*reserved*. Others may use the idle room there only while tasks that were running before still keep
the head out. So the head waits for those, and then for one wave of others at most.

Nothing scans the places: each queue keeps those that have had room freed since they refused it.
"""

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from math import inf
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from ...model.execs import Capability, Resources

Task = TypeVar("Task", bound=Hashable)
Place = TypeVar("Place")

_NOTHING = Resources(0)


class Placement(NamedTuple, Generic[Place]):
    place: Place
    size: Resources


class _Account(Struct, Generic[Place], eq=False):
    place: Place
    capacity: Resources
    capabilities: frozenset[Capability]
    slots: int
    room: Resources
    running: int = 0
    is_leaving: bool = False


class _Queue(Struct, Generic[Task, Place], eq=False):
    kind: Hashable
    need: Capability
    candidates: dict[_Account[Place], None]
    heap: list[tuple[float, int, Task, Sequence[Place]]] = []
    refused: Resources = _NOTHING
    """Every open place that is no candidate has refused a task that was no larger than this."""


class Scheduler(Generic[Task, Place]):
    def __init__(self, max_running: float, size: Callable[[Task], Resources]) -> None:
        """`size` is asked as late as possible, since it may learn from tasks that finish."""
        self.running: dict[Task, Placement[Place]] = {}
        self._max_running = max_running
        self._size = size
        self._accounts: dict[Place, _Account[Place]] = {}
        self._open: dict[_Account[Place], None] = {}
        self._idle: dict[_Account[Place], None] = {}
        self._queues: dict[Hashable, _Queue[Task, Place]] = {}
        self._arrivals = count()
        self._newcomers: list[tuple[Task, float, Hashable, Capability, Sequence[Place]]] = []
        self._head: tuple[Task, Capability] | None = None
        self._reserved: _Account[Place] | None = None
        self._overtakers: set[Task] = set()

    def add(
        self, place: Place, capacity: Resources, capabilities: frozenset[Capability], slots: int
    ) -> None:
        account = self._accounts[place] = _Account(place, capacity, capabilities, slots, capacity)
        self._offer(account)

    def remove(self, place: Place) -> None:
        """Its tasks still have to be finished."""
        if account := self._accounts.get(place):
            account.is_leaving = True
            self._open.pop(account, None)
            self._idle.pop(account, None)
            if account is self._reserved:
                self._reserved, self._overtakers = None, set()
            if not account.running:
                del self._accounts[place]

    def submit(
        self,
        task: Task,
        urgency: float,
        kind: Hashable,
        need: Capability,
        near: Sequence[Place] = (),
    ) -> None:
        """Tasks of one kind are of about one size, so if the first does not fit, none is tried.

        `near` are the places that have its inputs, best first.
        """
        if near:
            self._newcomers.append((task, urgency, kind, need, near))
        else:
            self._enqueue(task, urgency, kind, need, near)

    def finish(self, task: Task) -> None:
        place, size = self.running.pop(task)
        self._overtakers.discard(task)
        account = self._accounts[place]
        account.running -= 1
        account.room = account.room + size if account.running else account.capacity
        if not account.is_leaving:
            self._offer(account)
        elif not account.running:
            del self._accounts[place]

    def withdraw_waiting(self) -> None:
        self._queues, self._newcomers = {}, []
        self._end_reservation()

    def assign(self) -> list[Task]:
        """The tasks to start now."""
        started = []
        newcomers, self._newcomers = self._newcomers, []
        for task, urgency, kind, need, near in sorted(newcomers, key=lambda each: -each[1]):
            if len(self.running) < self._max_running and self._start_near(task, need, near):
                started.append(task)
            else:
                self._enqueue(task, urgency, kind, need, near)
        while len(self.running) < self._max_running and (queue := self._start_next()):
            started.append(heapq.heappop(queue.heap)[2])
            if not queue.heap:
                del self._queues[queue.kind, queue.need]
        return started

    def waiting(self) -> Iterator[tuple[Task, Capability, int]]:
        """The first of each kind and how many there are, as far as more room would start them."""
        allowed = self._max_running - len(self.running)
        for queue in self._by_urgency():
            if (number := int(min(len(queue.heap), allowed))) > 0:
                allowed -= number
                yield queue.heap[0][2], queue.need, number

    def _enqueue(
        self, task: Task, urgency: float, kind: Hashable, need: Capability, near: Sequence[Place]
    ) -> None:
        if not (queue := self._queues.get((kind, need))):
            queue = self._queues[kind, need] = _Queue(kind, need, dict(self._open))
        heapq.heappush(queue.heap, (-urgency, next(self._arrivals), task, near))

    def _by_urgency(self) -> list[_Queue[Task, Place]]:
        return sorted(self._queues.values(), key=lambda queue: queue.heap[0])

    def _start_next(self) -> _Queue[Task, Place] | None:
        """The queue whose first task it has started."""
        for queue in self._by_urgency():
            _, _, task, near = queue.heap[0]
            if self._open and (self._start_near(task, queue.need, near) or self._start_any(queue)):
                return queue
            if not self._head:
                self._head = task, queue.need
                heapq.heapreplace(queue.heap, (-inf, -1, task, near))
            if not self._open:
                break
        return None

    def _start_near(self, task: Task, need: Capability, near: Sequence[Place]) -> bool:
        if not near:
            return False
        known = (self._accounts[place] for place in near if place in self._accounts)
        accounts = [account for account in known if account in self._open]
        size = self._size(task) if accounts else _NOTHING
        return any(self._start(task, need, size, account, is_near=True) for account in accounts)

    def _start_any(self, queue: _Queue[Task, Place]) -> bool:
        """The place freed last is tried first, so that others can fall idle and be given back."""
        if not (queue.candidates or self._idle):
            return False
        size = self._size(task := queue.heap[0][2])
        if not queue.refused.fits(size):
            # A busy place is offered again when a task ends there, but an idle one never would be.
            queue.candidates, queue.refused = self._idle | queue.candidates, _NOTHING
        while queue.candidates:
            account, _ = queue.candidates.popitem()
            if account in self._open and self._start(task, queue.need, size, account):
                queue.candidates[account] = None
                return True
            queue.refused = queue.refused.at_least(size)
        return False

    def _start(
        self,
        task: Task,
        need: Capability,
        size: Resources,
        account: _Account[Place],
        *,
        is_near: bool = False,
    ) -> bool:
        if need not in account.capabilities or not size.fits(account.room):
            return False
        if self._head and self._head[0] == task:
            self._end_reservation()
        elif (
            self._head
            and (account is self._reserved or not is_near)
            and not self._may_overtake(task, size, account, *self._head)
        ):
            return False
        self.running[task] = Placement(account.place, size)
        account.room, account.running = account.room - size, account.running + 1
        self._idle.pop(account, None)
        if account.running == account.slots or account.room.cpu < 1e-9:
            del self._open[account]
        return True

    def _may_overtake(
        self, task: Task, size: Resources, account: _Account[Place], head: Task, need: Capability
    ) -> bool:
        if self._reserved not in (None, account) or need not in account.capabilities:
            return True
        if not (wanted := self._size(head)).fits(account.capacity):
            return True
        self._reserved = account
        room = sum((self.running[other].size for other in self._overtakers), account.room)
        if not wanted.fits(room):
            self._overtakers.add(task)
            return True
        return (wanted + size).fits(room) and account.running + 1 < account.slots

    def _end_reservation(self) -> None:
        if self._reserved in self._open and self._reserved:
            self._offer(self._reserved)
        self._head, self._reserved, self._overtakers = None, None, set()

    def _offer(self, account: _Account[Place]) -> None:
        self._open[account] = None
        if not account.running:
            self._idle[account] = None
        for queue in self._queues.values():
            queue.candidates[account] = None
