"""The contracts of clusters, and of the executors that they supply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..core.activity import Activity
from ..core.errors import DataspaceError
from ..model.artifacts import File
from ..model.execs import (
    Capability,
    ExecSpec,
    Fingerprint,
    Image,
    Outcome,
    Resources,
    RuntimeChoice,
    RuntimeInfo,
)
from ..model.grants import Grantee

if TYPE_CHECKING:
    from concurrent.futures import Future


class Environments(Protocol):
    """Resolves and fingerprints the environments of execs. No cluster takes part in that."""

    @property
    def runtime(self) -> RuntimeInfo:
        """Return the runtime that the user chose for the execs that name an image."""

    def choose(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> RuntimeChoice:
        """Return the frozen image, or else the one that the name means now, with its runtime.

        Raise `DeniedError` if a grantee may not use the image. Any thread may call this.
        """

    def fingerprint(self, spec: ExecSpec) -> Fingerprint:
        """Return what the result of running `spec` would depend on, besides the spec itself."""


class Executor(Protocol):
    """Capacity on one machine, and the means to run execs in it."""

    @property
    def capacity(self) -> Resources: ...

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        """Start an exec for which `size` is reserved. Not every runtime enforces the limit."""

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        """Download these remote objects to the executor's machine, and fill in their digests."""


class Demand(NamedTuple):
    """Waiting execs of about one size, for which no executor has room."""

    need: Capability
    size: Resources
    number: int
    seconds: float | None
    """How long each exec is expected to take, if that is known."""


class ClusterListener(Protocol):
    """Is told when a cluster's executors come and go. A cluster may call it from any thread."""

    def on_executor_joined(
        self, executor: Executor, capabilities: frozenset[Capability], slots: int
    ) -> None:
        """Start using an executor that can run `slots` execs at once."""

    def on_executor_left(self, executor: Executor) -> None:
        """Give the executor no more execs. Those that it has still end, perhaps as lost."""

    def on_cluster_failed(self, error: DataspaceError) -> None:
        """Stop waiting, because no more executors will come."""


class Cluster(Protocol):
    """Supplies one run with executors. It connects to nothing until it is opened."""

    def open(self, listener: ClusterListener) -> None:
        """Start reporting executors. The engine calls this when the first exec has to run."""

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        """Return the capability that an exec needs, after it has lost `losses` executors.

        Raise `RefusedError` if no executor of this cluster could ever run it.
        """

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        """Return what to reserve for a request. One that is too large gets a whole executor."""

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        """Return the most that a retry can have, after a try on an executor of capacity `had`."""

    def set_demand(self, demands: Sequence[Demand]) -> None:
        """Take note of all the execs that are waiting now. This must not block."""

    def close(self) -> None:
        """Stop whatever is still running, and clean up. Calling it again is harmless."""
