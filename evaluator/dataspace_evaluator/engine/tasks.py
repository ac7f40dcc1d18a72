"""Tasks and work items, with their states and the transitions that are legal between them.

Only `TaskTable`, in `state.py`, changes a state.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct, field

from ..core.digests import Digest
from ..core.errors import DataspaceError
from ..language.eval.effects import Exec
from ..model.artifacts import Artifact, File
from ..model.attempts import ID_LENGTH, Attempt, Purpose
from ..model.execs import Capability
from ..model.executions import Execution, short_forms
from .retries import TaskRetries, WorkRetries

Outputs = tuple[Artifact, ...]
OutputSource = Literal["cache", "run", "effect log"]


class TaskState(StrEnum):
    NEW = auto()
    """Its outputs are unknown, and nothing is making them."""
    DEFERRED = auto()
    """It is an effect, and waits until no rebuild can change its inputs."""
    BUILDING = auto()
    """Its outputs are unknown, and a work item is making them."""
    DONE = auto()
    """Its outputs are known, though their blobs may be gone."""
    REBUILDING = auto()
    """Its outputs are known, and a work item is making their lost blobs again."""
    FAILED = auto()
    """Its exec failed, so its outputs will not be known in this run."""
    REBUILD_FAILED = auto()
    """Its outputs are known, but their lost blobs will not come back in this run."""


TASK_TRANSITIONS: dict[TaskState, set[TaskState]] = {
    TaskState.NEW: {TaskState.DONE, TaskState.BUILDING, TaskState.DEFERRED},
    TaskState.DEFERRED: {TaskState.BUILDING, TaskState.NEW},
    TaskState.BUILDING: {TaskState.DONE, TaskState.FAILED, TaskState.NEW},
    TaskState.DONE: {TaskState.REBUILDING},
    TaskState.REBUILDING: {TaskState.DONE, TaskState.REBUILD_FAILED},
    TaskState.FAILED: set(),
    TaskState.REBUILD_FAILED: set(),
}


class WorkState(StrEnum):
    BLOCKED = auto()
    """It waits until the blobs of its inputs are known to be in the store."""
    QUEUED = auto()
    """It waits for an executor, for the lock on its key, or for a pause before a retry."""
    RUNNING = auto()
    ENDED = auto()


WORK_TRANSITIONS: dict[WorkState, set[WorkState]] = {
    WorkState.BLOCKED: {WorkState.QUEUED, WorkState.ENDED},
    WorkState.QUEUED: {WorkState.RUNNING, WorkState.ENDED},
    WorkState.RUNNING: {WorkState.ENDED, WorkState.QUEUED, WorkState.BLOCKED},
    WorkState.ENDED: set(),
}


class Task(Struct, eq=False):
    """All the nodes of a run that have one key, and are bound to the same outputs, if to any."""

    key: Digest
    node: Exec
    """The first of its nodes in the last evaluation that asked for it."""
    hermetic: bool
    execution: Execution | None = None
    """The execution that a version binds it to. The version accepts no other outputs."""
    state: TaskState = TaskState.NEW
    generation: int = -1
    """The number of the last evaluation of the program that asked for it."""
    calls: dict[Hashable, Call] = {}
    """Its nodes in that evaluation, grouped by where their inputs came from."""
    outputs: Outputs | None = None
    source: OutputSource | None = None
    """Where its outputs came from, once they are known."""
    work: WorkItem | None = None
    """The work item that is building or rebuilding it."""
    retries: TaskRetries = field(default_factory=TaskRetries)

    def __str__(self) -> str:
        """Return its label and the id that commands such as `dataspace why` take, for the log."""
        return f"{self.node.step.label} [{self.key[:ID_LENGTH]}]"

    def accepts(self, outputs: Outputs) -> bool:
        """Return whether these outputs agree with the execution that it is bound to, if any."""
        return not self.execution or self.execution.gave(short_forms(outputs))


class Call(Struct, eq=False):
    """Those nodes of a task that have one step, and inputs of the same origins."""

    task: Task
    node: Exec
    outputs: Outputs | None = None
    """The task's outputs, as objects that no other call has, so that they tell their origin."""


class BlobRequest(Struct, eq=False):
    """A request to continue once the blobs of some artifacts are in the store."""

    artifacts: list[Artifact]
    then: Callable[[], None] | None = None
    work: WorkItem | None = None
    """The work item whose inputs these are, if there is one. It is queued in place of `then`."""
    unmet: int = 0
    """The number of rebuilds that it still needs."""


class ReadRequest(Struct, frozen=True):
    """A request that an executor read an exec's remote files, without which it has no key."""

    files: list[File]
    then: Callable[[DataspaceError | None], None]


class WorkItem(Struct, eq=False):
    """One reason to run a task. It lasts through all its attempts."""

    task: Task
    purpose: Purpose
    state: WorkState = WorkState.BLOCKED
    has_lock: bool = False
    needed_by: list[BlobRequest] = []
    """The requests that wait for this rebuild."""
    retries: WorkRetries = field(default_factory=WorkRetries)
    attempt: Attempt | None = None
    """Its latest attempt."""
    reading: ReadRequest | None = None
    """If this is set, the item only reads. It is placed as the exec would be, and has no state."""
    capability: Capability = "here"
    """What its executor must be able to do."""
    input_size: int = 0
