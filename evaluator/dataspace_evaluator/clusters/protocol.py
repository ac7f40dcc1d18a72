"""The contracts of clusters, and of the executors that they supply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..core.activity import Activity
from ..core.errors import DataspaceError
from ..model.artifacts import File
from ..model.execs import Capability, ExecSpec, Fingerprint, Image, Outcome, Resources
from ..model.grants import Grantee

if TYPE_CHECKING:
    from concurrent.futures import Future


class Executor(Protocol):
    """Capacity on one machine, and the means to run execs in it."""

    @property
    def capacity(self) -> Resources: ...

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        """Start it, with `size` set aside. Only a container can be held to the limit."""

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        """Bring these references to its machine, and fill in their digests."""


class Demand(NamedTuple):
    """Execs of about one size, for which no executor has room."""

    need: Capability
    size: Resources
    number: int
    seconds: float | None
    """What each is expected to take."""


class ClusterListener(Protocol):
    """Hears of a cluster's executors, from any thread."""

    def joined(self, executor: Executor, capabilities: frozenset[Capability], slots: int) -> None:
        """`slots` is how many execs it can run at once."""

    def left(self, executor: Executor) -> None:
        """It takes no more. What it is running still ends, perhaps as lost."""

    def failed(self, error: DataspaceError) -> None:
        """No more executors will come."""


class Cluster(Protocol):
    """Where one run's executors come from. It touches nothing until it is opened."""

    def resolve(self, image: str) -> Image:
        """What an image's name means now. Safe to call from any thread."""

    def resolve_for(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        """Return the frozen image, or else resolve the name, if all the grantees may use it."""

    def fingerprint(self, spec: ExecSpec) -> Fingerprint:
        """What else the result of running `spec` would depend on."""

    def open(self, watcher: ClusterListener) -> None:
        """Called when the first exec has to run."""

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        """Return what its executor must have after so many losses. Raise if none could run it."""

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        """What to set aside. A request is a hint: one that is too large gets a whole executor."""

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        """The most that a retry can have, after a try on an executor of this capacity."""

    def want(self, wants: Sequence[Demand]) -> None:
        """All that is waiting now. Called now and then, and returns at once."""

    def close(self) -> None:
        """End whatever is still running, and clean up. It may be called again."""
