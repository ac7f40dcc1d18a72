"""A Dask cluster that someone else runs, at a scheduler's address."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...core.errors import DataspaceError, RefusedError, UnavailableError
from ...model.execs import Capability, ExecSpec, Resources
from ..agent.messages import host_identity
from ..context import ClusterContext
from ..local import LocalCluster
from ..protocol import ClusterListener, Demand

if TYPE_CHECKING:
    from ..agent.client import RemoteExecutor
    from .connection import SchedulerConnection

NO_WORKERS_TIMEOUT_SECONDS = 1800.0
"""How long execs wait while the scheduler has no worker at all."""


class DaskCluster:
    """A `Cluster` of a scheduler's workers, and the `ConnectionListener` of its connection.

    An exec that asks for the host must run on this machine. It goes to a worker that is on this
    machine, since that has its cores. If there is no such worker, this process runs it.
    """

    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._address = context.setting
        self._local = LocalCluster(replace(context, jobs=None))
        self._is_local_open = False
        self._connection: SchedulerConnection | None = None
        self._workers: set[RemoteExecutor] = set()
        self._workers_here: set[RemoteExecutor] = set()
        # The engine's thread reads these two, so they are replaced and never changed in place.
        self._capacities: list[Resources] = []
        self._capacities_here: list[Resources] = []
        self._refusal: DataspaceError | None = None
        self._needs_workers = False
        self._empty_since: float | None = None

    def open(self, listener: ClusterListener) -> None:
        from .connection import SchedulerConnection
        from .tls import client_security

        self._listener = listener
        security = client_security(self._address, self._context.key_path)
        self._connection = SchedulerConnection(self._address, security, self._context, self)

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        if spec.is_for_this_machine:
            return "here"
        return "container" if spec.runtime.is_shareable else "bare"

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        if need == "here" and self._is_local_open:
            return self._local.fit(need, size, input_size)
        size = replace(size, disk=max(size.disk, input_size))
        capacities = self._capacities_for(need)
        if not capacities or any(map(size.fits, capacities)):
            return size
        return size.at_most(capacities[0])

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        capacities = self._capacities_for(need)
        return capacities[0] if capacities else had

    def set_demand(self, demands: Sequence[Demand]) -> None:
        self._needs_workers = any(demand.need != "here" for demand in demands)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._local.close()

    # These are called on the connection's thread.

    def on_worker_joined(self, executor: RemoteExecutor) -> None:
        capabilities: set[Capability] = {"bare", "container"}
        self._workers.add(executor)
        if executor.info.host_identity == host_identity() and not self._is_local_open:
            capabilities.add("here")
            self._workers_here.add(executor)
        self._update_capacities()
        self._listener.on_executor_joined(executor, frozenset(capabilities), executor.info.slots)

    def on_worker_left(self, executor: RemoteExecutor, reason: str) -> None:
        self._workers.remove(executor)
        self._workers_here.discard(executor)
        self._update_capacities()
        self._listener.on_executor_left(executor)

    def on_worker_refused(self, address: str, error: DataspaceError) -> None:
        first = error.diagnostics[0]
        if not self._refusal:
            self._context.notify(f"not using the worker {address}: {first.cause}")
        self._refusal = RefusedError(f"no worker can be used: {first.cause}", first.remedy)

    def on_workers_polled(self, number: int) -> None:
        if not (self._is_local_open or self._workers_here):
            self._is_local_open = True
            self._local.open(self._listener)
        if self._workers or not self._needs_workers:
            self._empty_since = None
        elif number and self._refusal:
            self._listener.on_cluster_failed(self._refusal)
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            self._context.notify(f"waiting for workers to join {self._address}")
        elif time.monotonic() - self._empty_since > NO_WORKERS_TIMEOUT_SECONDS:
            error = UnavailableError(f"{self._address} has no workers", "start some")
            self._listener.on_cluster_failed(error)

    def on_disconnect(self, error: DataspaceError) -> None:
        self._listener.on_cluster_failed(error)

    def _capacities_for(self, need: Capability) -> list[Resources]:
        return self._capacities_here if need == "here" else self._capacities

    def _update_capacities(self) -> None:
        self._capacities = _distinct_capacities(self._workers)
        self._capacities_here = _distinct_capacities(self._workers_here)


def _distinct_capacities(executors: Iterable[RemoteExecutor]) -> list[Resources]:
    """Return the capacities that the executors have, with the most memory first."""
    capacities = {executor.capacity for executor in executors}
    return sorted(capacities, key=lambda capacity: (capacity.mem, capacity.cpu), reverse=True)
