"""The contracts of clusters, and of the executors that they supply."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..core.activity import Activity
from ..core.errors import DataspaceError
from ..model.artifacts import File
from ..model.execs import Environment, ExecSpec, Image, Outcome, Resources, Trait
from ..model.grants import Grantee

if TYPE_CHECKING:
    from concurrent.futures import Future


class Alloc(Protocol):
    """Capacity on one machine, and the means to run execs in it."""

    @property
    def capacity(self) -> Resources: ...

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        """Start it, with `size` set aside. Only a container can be held to the limit."""

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        """Bring these references to its machine, and fill in their digests."""


class Want(NamedTuple):
    """Execs of about one size, for which no alloc has room."""

    need: Trait
    size: Resources
    number: int
    seconds: float | None
    """What each is expected to take."""


class Watcher(Protocol):
    """Hears of a cluster's allocs, from any thread."""

    def joined(self, alloc: Alloc, traits: frozenset[Trait], slots: int) -> None:
        """`slots` is how many execs it can run at once."""

    def left(self, alloc: Alloc) -> None:
        """It takes no more. What it is running still ends, perhaps as lost."""

    def failed(self, error: DataspaceError) -> None:
        """No more allocs will come."""


class Cluster(Protocol):
    """Where one run's allocs come from. It touches nothing until it is opened."""

    def resolve(self, image: str) -> Image:
        """What an image's name means now. Safe to call from any thread."""

    def resolve_for(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        """Return the frozen image, or else resolve the name, if all the grantees may use it."""

    def environment(self, spec: ExecSpec) -> Environment:
        """What else the result of running `spec` would depend on."""

    def open(self, watcher: Watcher) -> None:
        """Called when the first exec has to run."""

    def admit(self, spec: ExecSpec, losses: int) -> Trait:
        """What its alloc must have, after being lost so often. Raises if none ever could run it."""

    def fit(self, need: Trait, size: Resources, input_size: int) -> Resources:
        """What to set aside. A request is a hint: one that is too large gets a whole alloc."""

    def ceiling(self, need: Trait, had: Resources) -> Resources:
        """The most that a retry can have, after a try on an alloc of this capacity."""

    def want(self, wants: Sequence[Want]) -> None:
        """All that is waiting now. Called now and then, and returns at once."""

    def close(self) -> None:
        """End whatever is still running, and clean up. It may be called again."""
