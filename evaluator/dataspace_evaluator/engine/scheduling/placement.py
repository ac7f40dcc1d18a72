"""Gives the scheduler a cluster's executors, and each exec's size, priority and locality."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from math import inf

from ...clusters.protocol import Cluster, Demand, Executor
from ...core.digests import Digest
from ...core.errors import DataspaceError
from ...language.eval.delayed import Continuation, Delayed
from ...language.eval.values import Site
from ...model.artifacts import Artifact, File, files_of
from ...model.execs import Capability, Resources
from ..events import Events
from ..tasks import WorkItem
from .estimates import ResourceEstimator
from .scheduler import Placement, Scheduler

_DEMAND_INTERVAL_SECONDS = 0.25
_LARGE_FILE_BYTES = 1 << 20
"""A smaller file is quicker to fetch than to wait for."""
_MAX_LOCATIONS = 3


class Placer:
    """The link between the scheduler and a cluster, whose `ClusterListener` it is."""

    def __init__(
        self,
        cluster: Cluster,
        estimator: ResourceEstimator,
        events: Events,
        max_running: float,
        on_error: Callable[[DataspaceError], None],
    ) -> None:
        self.locations = BlobLocations()
        self._cluster = cluster
        self._estimator = estimator
        self._events = events
        self._on_error = on_error
        self._scheduler: Scheduler[WorkItem, Executor] = Scheduler(max_running, self._size)
        self._is_open = False

    def submit(self, work: WorkItem) -> None:
        """Queue a work item, or raise an error if no executor could ever run it."""
        if not self._is_open:
            self._is_open = True
            self._cluster.open(self)
            self._events.after(_DEMAND_INTERVAL_SECONDS, self._report_demand)
        node, retries = work.task.node, work.retries
        work.capability = self._cluster.admit(node.spec, retries.losses)
        request = retries.at_least or node.spec.resources
        kind = node.step, request.cpu, request.mem.bit_length(), request.disk.bit_length()
        # Something is already waiting for a rebuild or a retry.
        is_late = retries.failures or retries.losses or work.purpose == "rebuild"
        priority = inf if is_late else _work_unlocked(node, self._seconds)
        near: list[Executor] = []
        # What is read is needed at once, so reads must not pile up ahead of the execs that use it.
        if not work.reading:
            priority += self._seconds(node.site)
            near = self.locations.near(node.spec.inputs())
        self._scheduler.submit(work, priority, kind, work.capability, near)

    def assign(self) -> list[WorkItem]:
        return self._scheduler.assign()

    def placement(self, work: WorkItem) -> Placement[Executor]:
        return self._scheduler.running[work]

    def finish(self, work: WorkItem) -> Placement[Executor]:
        """Give back the room that a work item was assigned, and return where that was."""
        placement = self._scheduler.running[work]
        self._scheduler.finish(work)
        return placement

    def withdraw_waiting(self) -> None:
        self._scheduler.withdraw_waiting()

    def on_executor_joined(
        self, executor: Executor, capabilities: frozenset[Capability], slots: int
    ) -> None:
        self._events.post(
            partial(self._scheduler.add, executor, executor.capacity, capabilities, slots)
        )

    def on_executor_left(self, executor: Executor) -> None:
        self._events.post(partial(self._scheduler.remove, executor))

    def on_cluster_failed(self, error: DataspaceError) -> None:
        self._events.post(partial(self._on_error, error))

    def _report_demand(self) -> None:
        demands = [
            Demand(
                capability, self._size(work), number, self._estimator.seconds(work.task.node.step)
            )
            for work, capability, number in self._scheduler.waiting()
        ]
        self._cluster.set_demand(demands)
        self._events.after(_DEMAND_INTERVAL_SECONDS, self._report_demand)

    def _size(self, work: WorkItem) -> Resources:
        node = work.task.node
        size = self._estimator.size(node.step, node.spec.resources, work.input_size)
        if work.retries.at_least:
            size = size.at_least(work.retries.at_least)
        return self._cluster.fit(work.capability, size, work.input_size)

    def _seconds(self, site: Site) -> float:
        """Return how long an exec at this site is expected to take, or one second if unknown."""
        seconds = self._estimator.seconds(site.step) if site.step else None
        return seconds or 1.0


class BlobLocations:
    """Which executors have which large files, so that an exec can go where its inputs are."""

    def __init__(self) -> None:
        self._holders: dict[Digest, list[Executor]] = {}

    def note(self, executor: Executor, files: Iterable[File]) -> None:
        """Remember that the executor has these files."""
        for file in files:
            if file.size >= _LARGE_FILE_BYTES or file.remote:
                holders = self._holders.get(file.identity, ())
                others = (holder for holder in holders if holder is not executor)
                self._holders[file.identity] = [executor, *others][:_MAX_LOCATIONS]

    def near(self, artifacts: Iterable[Artifact]) -> list[Executor]:
        """Return the executors that have the most of these bytes, best first."""
        if not self._holders:
            return []
        held: Counter[Executor] = Counter()
        for file in (file for artifact in artifacts for file in files_of(artifact) if file.digest):
            for executor in self._holders.get(file.identity, ()):
                held[executor] += file.size
        most = max(held.values(), default=0)
        return [executor for executor, size in held.most_common(_MAX_LOCATIONS) if 2 * size >= most]


def _work_unlocked(start: Delayed, seconds: Callable[[Site], float]) -> float:
    """Return how many seconds of work wait for a node, as far as the graph has been built.

    That is the longest chain that waits for the node, or its share of all that waits, if that is
    more. A node that waits for several others gives each an equal share, so nothing counts twice.
    """
    stack = [start]
    while stack:
        node = stack[-1]
        if node.rank is None:
            waiters = node.waiters or ()
            for waiter in waiters:
                if waiter.rank is None:
                    stack.append(waiter)
            if stack[-1] is not node:
                continue  # Its waiters are ranked first.
            is_ahead = isinstance(node, Continuation) and node.function and node.site.leads_to_execs
            own = seconds(node.site) if is_ahead else 0.0
            chain = share = 0.0
            for waiter in waiters:
                assert waiter.rank
                chain = max(chain, waiter.rank[0])
                share += waiter.rank[1] / max(waiter.unmet, 1)
            node.rank = own + chain, own + share
        stack.pop()
    assert start.rank
    return max(start.rank)
