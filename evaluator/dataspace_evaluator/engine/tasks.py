"""What the parts of the flow evaluator hand to each other."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import inf
from typing import Literal, Protocol

from msgspec import Struct

from ..core.digests import Digest
from ..core.errors import DataspaceError
from ..language.eval.effects import Exec
from ..model.artifacts import Artifact, File
from ..model.attempts import Purpose
from ..model.execs import Capability, Resources
from ..model.executions import Execution, short_forms


class Policy(Struct, frozen=True):
    mode: Literal["run", "plan", "verify"] = "run"
    """A plan starts nothing. Verifying runs each exec once more, and changes nothing outside."""
    max_running: float = inf
    use_images: bool = True
    may_export: bool = True
    fail_fast: bool = False
    cached_only: bool = False
    is_frozen: bool = False
    """Whether a bundle's open inputs are errors, unless the caller chose them."""


class Versions(Protocol):
    """This tells a run what the published versions in it are bound to."""

    @property
    def artifacts_read(self) -> Sequence[tuple[Artifact, str]]:
        """These are the artifacts that were read from served results, each with its reference."""

    def executions_for(self, nodes: Sequence[Exec]) -> dict[Exec, Execution]:
        """Return the execution that each node has to use, for those that have one."""

    def mismatch(self, node: Exec, execution: Execution) -> DataspaceError:
        """Return the error for an exec that no longer gives what a version's results rest on."""


class Task(Struct, eq=False):
    """All the nodes of this run that have one key, and are bound to the same outputs, if any."""

    key: Digest
    node: Exec
    hermetic: bool
    execution: Execution | None = None
    """If this is set, a version accepts no other outputs."""
    generation: int = -1
    """The last evaluation of the program that asked for it."""
    calls: dict[Hashable, Call] = {}
    """Its nodes in that evaluation are grouped by where their inputs came from."""
    waiting: list[tuple[Exec, Call]] | None = None
    outputs: tuple[Artifact, ...] | None = None
    """Their blobs may be gone."""
    work: WorkItem | None = None
    is_cached: bool = False
    has_run: bool = False
    has_failed: bool = False
    rebuilds: int = 0
    repairs: int = 0

    def accepts(self, outputs: tuple[Artifact, ...]) -> bool:
        return not self.execution or self.execution.gave(short_forms(outputs))


class Call(Struct, eq=False):
    """This stands for those nodes of a task that have one step and inputs of the same origins."""

    task: Task
    node: Exec
    outputs: tuple[Artifact, ...] | None = None
    """No other call has these very objects, so they tell where they came from."""


class BlobRequest(Struct, eq=False):
    """Something that can happen only once these artifacts' bytes are at hand."""

    artifacts: list[Artifact]
    then: Callable[[], None]
    unmet: int = 0


class ReadRequest(Struct, frozen=True):
    """An exec's references, which an executor has to read before the exec's key can be known."""

    files: list[File]
    then: Callable[[DataspaceError | None], None]


class WorkItem(Struct, eq=False):
    """A reason to run a task, which lasts through its retries."""

    task: Task
    purpose: Purpose
    needed_by: list[BlobRequest] = []
    reading: ReadRequest | None = None
    """If set, this is all the work there is. It is placed as the exec would be."""
    need: Capability = "here"
    input_size: int = 0
    retries: int = 0
    losses: int = 0
    """How often its executor has gone from under it."""
    at_least: Resources | None = None
    """What an earlier try showed it to need."""
    killed_at: int = 0
    """The memory limit that it last went over."""
