"""This machine as a whole cluster, and as the part of a larger one that runs host execs."""

from collections.abc import Sequence

from ..model.execs import Environment, ExecSpec, Image, Resources, Trait
from ..model.grants import Grantee
from .local_executor import MAX_RUNNING, LocalAlloc
from .protocol import Want, Watcher

USUAL_SLOTS = 256


class ThisMachine:
    def __init__(self, local: LocalAlloc, jobs: int | None = None) -> None:
        self.local = local
        self._slots = min(jobs or USUAL_SLOTS, MAX_RUNNING)

    def resolve(self, image: str) -> Image:
        return self.local.resolve(image)

    def resolve_for(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        return self.local.resolve_for(name, frozen, grantees)

    def environment(self, spec: ExecSpec) -> Environment:
        return self.local.environment(spec)

    def open(self, watcher: Watcher) -> None:
        watcher.joined(self.local, frozenset({"here"}), self._slots)

    def admit(self, spec: ExecSpec, losses: int) -> Trait:
        return "here"

    def fit(self, need: Trait, size: Resources, input_size: int) -> Resources:
        return size.at_most(self.local.capacity)

    def ceiling(self, need: Trait, had: Resources) -> Resources:
        return had

    def want(self, wants: Sequence[Want]) -> None:
        pass

    def close(self) -> None:
        self.local.close()
