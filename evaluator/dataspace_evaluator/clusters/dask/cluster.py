"""A Dask cluster that someone else runs, at a scheduler's address."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from ...core.errors import DataspaceError, RefusedError, UnavailableError, UsageError
from ...model.execs import Capability, ExecSpec, Resources
from ..agent.messages import view_of_machine
from ..context import ClusterContext
from ..local import LocalCluster
from ..protocol import ClusterListener, Demand

if TYPE_CHECKING:
    from distributed import Security

    from .connection import SchedulerConnection
    from .executor import DaskExecutor

PATIENCE = 1800.0
"""Seconds to wait while the scheduler has no worker at all."""


class DaskCluster:
    """A host exec goes to a worker only if that is on this machine, and so has its cores."""

    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._local = LocalCluster(replace(context, jobs=None))
        self._address, self._key_path = context.setting, context.key_path
        self._notify = context.notify
        self._link: SchedulerConnection | None = None
        self._executors: dict[DaskExecutor, bool] = {}
        """With whether each is on this machine."""
        self._capacities: list[Resources] = []
        self._here: list[Resources] = []
        self._refusal: DataspaceError | None = None
        self._offers_local = False
        self._is_needed = False
        self._empty_since: float | None = None

    def open(self, watcher: ClusterListener) -> None:
        from .connection import SchedulerConnection

        self._watcher = watcher
        self._link = SchedulerConnection(
            self._address, self._security(), self._context.local, self._context.store, self
        )

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        if spec.is_for_this_machine:
            return "here"
        return "container" if spec.runtime.is_shareable else "bare"

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        if need == "here" and self._offers_local:
            return self._local.fit(need, size, input_size)
        size, capacities = (
            replace(size, disk=max(size.disk, input_size)),
            self._capacities_for(need),
        )
        if not capacities or any(map(size.fits, capacities)):
            return size
        return size.at_most(capacities[0])

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        return next(iter(self._capacities_for(need)), had)

    def set_demand(self, wants: Sequence[Demand]) -> None:
        self._is_needed = any(want.need != "here" for want in wants)

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._local.close()

    # What the link tells

    def met(self, executor: DaskExecutor) -> None:
        is_here = executor.welcome.view == view_of_machine() and not self._offers_local
        self._executors[executor] = is_here
        self._recount()
        capabilities: list[Capability] = ["bare", "container", "here"]
        self._watcher.on_executor_joined(
            executor, frozenset(capabilities[: 2 + is_here]), executor.welcome.slots
        )

    def parted(self, executor: DaskExecutor, why: str) -> None:
        del self._executors[executor]
        self._recount()
        self._watcher.on_executor_left(executor)

    def refused(self, worker: str, error: DataspaceError) -> None:
        first = error.diagnostics[0]
        if not self._refusal:
            self._notify(f"not using the worker {worker}: {first.cause}")
        self._refusal = RefusedError(f"no worker can be used: {first.cause}", first.remedy)

    def counted(self, workers: int) -> None:
        if not (self._offers_local or any(self._executors.values())):
            self._offers_local = True
            self._local.open(self._watcher)
        if self._executors or not self._is_needed:
            self._empty_since = None
        elif workers and self._refusal:
            self._watcher.on_cluster_failed(self._refusal)
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            self._notify(f"waiting for workers to join {self._address}")
        elif time.monotonic() - self._empty_since > PATIENCE:
            self._watcher.on_cluster_failed(
                UnavailableError(f"{self._address} has no workers", "start some")
            )

    def broke(self, error: DataspaceError) -> None:
        self._watcher.on_cluster_failed(error)

    def _capacities_for(self, need: Capability) -> list[Resources]:
        """The one with the most memory is first."""
        return self._here if need == "here" else self._capacities

    def _recount(self) -> None:
        def distinct(executors: Iterable[DaskExecutor]) -> list[Resources]:
            return sorted(
                {a.capacity for a in executors}, key=lambda c: (c.mem, c.cpu), reverse=True
            )

        self._capacities = distinct(self._executors)
        self._here = distinct(executor for executor, is_here in self._executors.items() if is_here)

    def _security(self) -> Security:
        from distributed import Security

        from ...runtimes.oci.references import is_loopback
        from .tls import security_of

        if not self._address.startswith("tls://"):
            if not is_loopback(self._address):
                remedy = "start the cluster with TLS, and use `tls://HOST:PORT`"
                raise UsageError("scripts and secrets would cross the network in the clear", remedy)
            return Security(require_encryption=False)  # type: ignore[no-untyped-call]
        if self._key_path:
            with open(self._key_path, errors="replace") as pem:
                return security_of(pem.read(1 << 20), self._key_path)
        security: Any = Security(require_encryption=True)  # type: ignore[no-untyped-call]
        if not (security.tls_ca_file and security.tls_client_cert):
            remedy = "set DATASPACE_CLUSTER_KEY, or Dask's own settings for TLS"
            raise UsageError(f"there is no certificate for {self._address}", remedy)
        return cast(Security, security)
