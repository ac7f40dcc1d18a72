"""Tells the scheduler what each exec needs, and which executors a cluster has for it."""

from collections.abc import Callable
from functools import partial

from ...clusters.protocol import Cluster, Demand, Executor
from ...core.errors import DataspaceError
from ...language.eval.values import Site
from ...model.execs import Capability, Resources
from ..events import Events
from ..tasks import WorkItem
from .estimates import ResourceEstimator
from .locality import BlobLocations
from .priority import work_unlocked
from .scheduler import Placement, Scheduler

_WANT_INTERVAL = 0.25


class Placer:
    """It is the cluster's `ClusterListener`."""

    def __init__(
        self,
        cluster: Cluster,
        sizer: ResourceEstimator,
        events: Events,
        max_running: float,
        fail: Callable[[DataspaceError], None],
    ) -> None:
        self.whereabouts = BlobLocations()
        self._cluster = cluster
        self._estimator = sizer
        self._events = events
        self._fail = fail
        self._scheduler: Scheduler[WorkItem, Executor] = Scheduler(max_running, self._size)
        self._is_open = False

    def submit(self, work: WorkItem) -> None:
        """Raises if no executor could ever run it."""
        if not self._is_open:
            self._is_open = True
            self._cluster.open(self)
            self._events.after(_WANT_INTERVAL, self._report)
        node, request = work.task.node, work.at_least or work.task.node.spec.resources
        work.need = self._cluster.admit(node.spec, work.losses)
        kind = node.step, request.cpu, request.mem.bit_length(), request.disk.bit_length()
        # Something is already waiting for a rebuild or a retry.
        is_late = work.retries or work.losses or work.purpose == "rebuild"
        urgency = float("inf") if is_late else work_unlocked(node, self._seconds)
        # What is read is needed at once, so it must not pile up ahead of the execs that use it.
        urgency += self._seconds(node.site) * (not work.reading)
        near = () if work.reading else self.whereabouts.near(node.spec.inputs())
        self._scheduler.submit(work, urgency, kind, work.need, near)

    def assign(self) -> list[WorkItem]:
        return self._scheduler.assign()

    def placement(self, work: WorkItem) -> Placement[Executor]:
        return self._scheduler.running[work]

    def finish(self, work: WorkItem) -> None:
        self._scheduler.finish(work)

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
        self._events.post(partial(self._fail, error))

    def _report(self) -> None:
        wants = [
            Demand(need, self._size(work), number, self._estimator.seconds(work.task.node.step))
            for work, need, number in self._scheduler.waiting()
        ]
        self._cluster.set_demand(wants)
        self._events.after(_WANT_INTERVAL, self._report)

    def _size(self, work: WorkItem) -> Resources:
        node = work.task.node
        size = self._estimator.size(node.step, node.spec.resources, work.input_size)
        size = size.at_least(work.at_least) if work.at_least else size
        return self._cluster.fit(work.need, size, work.input_size)

    def _seconds(self, site: Site) -> float:
        return (site.step and self._estimator.seconds(site.step)) or 1.0
