"""This machine as a whole cluster, and as the part of a larger one that runs host execs."""

from collections.abc import Sequence

from ..model.execs import Capability, ExecSpec, Fingerprint, Image, Resources
from ..model.grants import Grantee
from .local_executor import MAX_RUNNING, LocalExecutor
from .protocol import ClusterListener, Demand

USUAL_SLOTS = 256


class LocalCluster:
    def __init__(self, local: LocalExecutor, jobs: int | None = None) -> None:
        self.local = local
        self._slots = min(jobs or USUAL_SLOTS, MAX_RUNNING)

    def resolve(self, image: str) -> Image:
        return self.local.resolve(image)

    def resolve_for(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        return self.local.resolve_for(name, frozen, grantees)

    def fingerprint(self, spec: ExecSpec) -> Fingerprint:
        return self.local.fingerprint(spec)

    def open(self, watcher: ClusterListener) -> None:
        watcher.joined(self.local, frozenset({"here"}), self._slots)

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        return "here"

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        return size.at_most(self.local.capacity)

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        return had

    def want(self, wants: Sequence[Demand]) -> None:
        pass

    def close(self) -> None:
        self.local.close()
