"""This machine as a whole cluster, and as the part of a larger one that runs host execs."""

from collections.abc import Sequence

from ..model.execs import Capability, ExecSpec, Resources
from .context import ClusterContext
from .local_executor import MAX_RUNNING
from .protocol import ClusterListener, Demand

DEFAULT_SLOTS = 256


class LocalCluster:
    """A `Cluster` whose one executor is this machine."""

    def __init__(self, context: ClusterContext) -> None:
        self._executor = context.local
        self._slots = min(context.jobs or DEFAULT_SLOTS, MAX_RUNNING)

    def open(self, listener: ClusterListener) -> None:
        listener.on_executor_joined(self._executor, frozenset({"here"}), self._slots)

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        return "here"

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        return size.at_most(self._executor.capacity)

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        return had

    def set_demand(self, demands: Sequence[Demand]) -> None:
        """Do nothing, since this machine cannot grow."""

    def close(self) -> None:
        self._executor.close()
