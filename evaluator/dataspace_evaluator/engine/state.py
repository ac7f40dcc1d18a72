"""The state machine of a run's tasks, work items and locks. It has no threads, clock or I/O.

Each public method of `TaskTable` that returns commands is an event. `TaskDriver` reports the
events and performs the commands.

A cache entry counts as a hit even if its blobs are gone. A blob is rebuilt only when its bytes are
needed. If it then comes out different, the evaluation is *stale* and has to restart, so that one
result never mixes the old bytes with the new. If a version's results depend on the old bytes, the
run fails instead.

A *lock* on a key keeps two runs on one machine from running the same exec.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from ..core.digests import Digest
from ..language.eval.effects import Exec
from ..model.attempts import Purpose
from ..model.executions import Execution
from .progress import Counts
from .restarts import RestartReason
from .retries import MAX_REBUILDS, MAX_REPAIRS
from .tasks import (
    TASK_TRANSITIONS,
    WORK_TRANSITIONS,
    BlobRequest,
    Outputs,
    OutputSource,
    Task,
    TaskState,
    WorkItem,
    WorkState,
)


class Settle(Struct):
    """Give the task's outputs to the nodes that wait for them."""

    task: Task


class CheckBlobs(Struct):
    """Find which of the request's blobs are lost, and report `blobs_checked`."""

    request: BlobRequest


class Resume(Struct):
    """Call the request's `then`, since its blobs are in the store."""

    request: BlobRequest


class Queue(Struct):
    """Find an executor for the work item, and then try to lock its key."""

    work: WorkItem


class Requeue(Struct):
    """Queue the work item again after a pause."""

    work: WorkItem
    pause_seconds: float


class Start(Struct):
    """Start an attempt on the executor that the work item was assigned to."""

    work: WorkItem


class Record(Struct):
    """Add a cache entry for the work item's attempt, and report `committed` once it is durable."""

    work: WorkItem
    replace: bool


class Release(Struct):
    """Release the lock on a key."""

    key: Digest


class Reuse(Struct):
    """Note in the journal that another run has made the task's outputs."""

    task: Task


class DeferEffect(Struct):
    """Report `effect_allowed` once it is safe to start the effect."""

    task: Task


class CancelEffect(Struct):
    """Forget that the effect was begun, since it is safe to begin it again."""

    task: Task


class ReportStale(Struct):
    """Tell the user that the task's outputs have changed."""

    task: Task
    reason: RestartReason


class ReportMismatch(Struct):
    """Fail the run, since the task's exec no longer gives the outputs that a version recorded."""

    task: Task


Command = (
    Settle
    | CheckBlobs
    | Resume
    | Queue
    | Requeue
    | Start
    | Record
    | Release
    | Reuse
    | DeferEffect
    | CancelEffect
    | ReportStale
    | ReportMismatch
)

_STATES_WITH_OUTPUTS = TaskState.DONE, TaskState.REBUILDING, TaskState.REBUILD_FAILED
_PURPOSES_BY_STATE = {TaskState.BUILDING: ("new", "effect"), TaskState.REBUILDING: ("rebuild",)}


class TaskTable:
    """The tasks of one run, which outlast each evaluation of its program."""

    def __init__(self, counts: Counts) -> None:
        self.tasks: dict[str, Task] = {}
        """The tasks by key, followed by the digests of the outputs that they are bound to."""
        self.generation = -1
        """The number of the current evaluation."""
        self.stale: RestartReason | None = None
        """The reason that the current evaluation has to restart, if it has to."""
        self.work: dict[WorkState, dict[WorkItem, None]] = {
            WorkState.BLOCKED: {},
            WorkState.QUEUED: {},
            WorkState.RUNNING: {},
        }
        self.rebuilds: set[WorkItem] = set()
        """The unfinished rebuilds of tasks that the current evaluation has asked for."""
        self.locks: dict[Digest, int] = {}
        """For each locked key, how many work items and uncommitted entries hold the lock."""
        self._uncommitted: list[Digest] = []
        self._counts = counts

    # Queries

    def has_wanted_work_running(self) -> bool:
        """Return whether an exec that the current evaluation has asked for is running."""
        return any(work.task.generation == self.generation for work in self.work[WorkState.RUNNING])

    def may_restart(self) -> bool:
        """Return whether a stale evaluation has waited long enough to restart.

        Restarting after each of a thousand rebuilds would take quadratic time. And an effect must
        not be cut short, or end after the one that takes its place.
        """
        if any(work.state is WorkState.QUEUED for work in self.rebuilds):
            return False
        return not any(work.purpose == "effect" for work in self.work[WorkState.RUNNING])

    def may_rebuild(self, task: Task) -> bool:
        """Return whether a request for the task's lost blobs has to wait for a rebuild."""
        if task.node.spec.effect:
            return False
        return task.state is TaskState.REBUILDING or task.retries.rebuilds < MAX_REBUILDS

    def register(
        self, node: Exec, key: Digest, execution: Execution | None, *, hermetic: bool
    ) -> tuple[Task, bool]:
        """Return the node's task, and whether this is its first node in the current evaluation."""
        name = " ".join([key, *(each.digest for each in execution.outputs)]) if execution else key
        if (task := self.tasks.get(name)) is None:
            task = self.tasks[name] = Task(key, node, hermetic, execution)
        if task.generation == self.generation:
            return task, False
        task.generation = self.generation
        task.node = node
        task.calls = {}
        if task.source == "cache":
            self._count_cached(task, 1)
        if task.work and task.work.purpose == "rebuild":
            self.rebuilds.add(task.work)
        return task, True

    # Events of the evaluation

    def evaluation_began(self) -> list[Command]:
        """Drop the work that has not started. What is running goes on, as it may be wanted."""
        # A queued effect has yet to start, or has asked to be tried again.
        queued = self.work[WorkState.QUEUED]
        commands: list[Command] = [CancelEffect(w.task) for w in queued if w.purpose == "effect"]
        for work in [*self.work[WorkState.BLOCKED], *queued]:
            commands += self._withdraw(work)
        for work in self.work[WorkState.RUNNING]:
            work.needed_by = []
        for task in self.tasks.values():
            if task.state is TaskState.DEFERRED:
                _move_task(task, TaskState.NEW)
        self.generation += 1
        self.stale = None
        self.rebuilds.clear()
        self._counts.cached = self._counts.cached_on_host = 0
        return commands

    def halted(self) -> list[Command]:
        """Drop the queued work, since nothing more may start after a fatal error."""
        queued = list(self.work[WorkState.QUEUED])
        return [command for work in queued for command in self._withdraw(work)]

    def looked_up(self, tasks: Iterable[Task], hits: Mapping[Task, Outputs]) -> list[Command]:
        """Settle the new tasks that were found in the cache, and build or defer the others."""
        commands: list[Command] = []
        for task in tasks:
            if task in hits:
                _move_task(task, TaskState.DONE)
                task.outputs = hits[task]
                task.source = "cache"
                self._count_cached(task, 1)
                commands.append(Settle(task))
            elif task.node.spec.effect:
                _move_task(task, TaskState.DEFERRED)
                commands.append(DeferEffect(task))
            else:
                commands.append(self._add_work(task, "new"))
        return commands

    def effect_already_done(self, task: Task, outputs: Outputs) -> list[Command]:
        """Take the outputs of an effect that was performed before this table was made."""
        _move_task(task, TaskState.DONE)
        task.outputs = outputs
        task.source = "effect log"
        return [Settle(task)]

    def effect_allowed(self, task: Task) -> list[Command]:
        """Build a deferred effect, now that no rebuild can change its inputs."""
        return [self._add_work(task, "effect")]

    def verify_requested(self) -> list[Command]:
        """Run each exec that the evaluation used once more, unless it is known to vary."""
        return [
            self._add_work(task, "verify")
            for task in self.tasks.values()
            if task.generation == self.generation
            and task.state in _STATES_WITH_OUTPUTS
            and task.node.spec.deterministic
        ]

    def blobs_checked(self, request: BlobRequest, makers: Iterable[Task]) -> list[Command]:
        """Make the request wait for a rebuild of each task that made one of its lost blobs.

        A lost blob that cannot be rebuilt is left for whoever reads it to report.
        """
        commands: list[Command] = []
        for maker in makers:
            if not self.may_rebuild(maker):
                continue
            request.unmet += 1
            if maker.state is TaskState.DONE:
                maker.retries.rebuilds += 1
                commands.append(self._add_work(maker, "rebuild"))
            if maker.work:
                maker.work.needed_by.append(request)
        return commands if request.unmet else self._meet(request)

    # Events of a queued work item that has been assigned to an executor

    def lock_refused(self, work: WorkItem, pause_seconds: float) -> list[Command]:
        """Wait for the other run that has the lock. It may record the outputs, or fail."""
        assert work.state is WorkState.QUEUED
        assert not work.has_lock
        return [Requeue(work, pause_seconds)]

    def lock_granted(self, work: WorkItem) -> list[Command]:
        """Count the work item among the holders of the lock on its key."""
        if not work.has_lock:
            work.has_lock = True
            self.locks[work.task.key] = self.locks.get(work.task.key, 0) + 1
        return []

    def about_to_start(self, work: WorkItem, cached: Outputs | None) -> list[Command]:
        """Start the work item, unless its inputs may be stale or another run has done it.

        `cached` is what the cache has for its key, now that this run has the lock. For a rebuild,
        it is None unless the blobs are there too.
        """
        task = work.task
        if self.stale and work.purpose != "rebuild":
            return self._withdraw(work)
        if cached is None or work.purpose in ("effect", "verify") or not task.accepts(cached):
            self._move_work(work, WorkState.RUNNING)
            return [Start(work)]
        commands = self._release(work)
        if work.purpose == "new":
            self._set_source(task, "cache")
            commands.append(Reuse(task))
        return commands + self._complete(work, cached)

    # Events of a running work item

    def succeeded(self, work: WorkItem, outputs: Outputs) -> list[Command]:
        """Record the outputs of a finished attempt, and pass them to whatever waits for them."""
        task = work.task
        if work.purpose == "verify":
            self._move_work(work, WorkState.ENDED)
            return []
        if work.purpose != "effect" and not task.accepts(outputs):
            return [*self.failed(work), ReportMismatch(task)]
        # A version's execution never replaces the entry that the key gives to everyone else.
        if work.purpose == "effect" or (task.execution and task.key in self.tasks):
            commands = self._release(work)
        else:
            # The lock passes to the entry, so that no other run repeats the exec meanwhile.
            work.has_lock = False
            self._uncommitted.append(task.key)
            commands = [Record(work, replace=work.purpose == "rebuild" and not task.execution)]
        self._counts.executed += 1
        self._set_source(task, "run")
        return commands + self._complete(work, outputs)

    def retried(self, work: WorkItem, pause_seconds: float) -> list[Command]:
        """Queue the work item again. It keeps its lock."""
        self._move_work(work, WorkState.QUEUED)
        self._counts.retried += 1
        return [Requeue(work, pause_seconds)]

    def input_lost(self, work: WorkItem) -> list[Command]:
        """Repair the inputs of a work item that found one gone, if it is still wanted."""
        work.task.retries.repairs += 1
        if self.stale or work.task.generation != self.generation:
            return self._withdraw(work)
        self._move_work(work, WorkState.BLOCKED)
        return [*self._release(work), _check_inputs(work)]

    def failed(self, work: WorkItem) -> list[Command]:
        """End the work item for good. What waits for it stays blocked."""
        self._counts.failed += 1
        is_rebuild = work.purpose == "rebuild"
        self._end(work, TaskState.REBUILD_FAILED if is_rebuild else TaskState.FAILED)
        return self._release(work)

    def committed(self, winners: Mapping[Digest, Outputs]) -> list[Command]:
        """Release the locks of the recorded entries.

        `winners` has the outputs that another machine recorded first. Every machine has to use the
        same outputs, so they replace this run's.
        """
        commands: list[Command] = []
        for key in self._uncommitted:
            commands += self._drop_lock(key)
        self._uncommitted = []
        for key, outputs in winners.items():
            task = self.tasks.get(key)
            if task and task.outputs and _differ(task.outputs, outputs):
                commands += self._replace_outputs(task, outputs, RestartReason.RUN_ELSEWHERE)
        return commands

    def validate(self) -> None:
        """Raise AssertionError if an invariant does not hold. Only tests call this."""
        live = [work for items in self.work.values() for work in items]
        for task in self.tasks.values():
            self._validate_task(task)
        for state, items in self.work.items():
            for work in items:
                assert work.state is state, "a work item is filed under its state"
                self._validate_work(work)
        waits = Counter(request for work in live for request in work.needed_by)
        for request, number in waits.items():
            assert request.unmet >= number, "a request counts each rebuild that it waits for"
            assert not request.work or request.work.state is WorkState.BLOCKED, (
                "a work item is blocked until its inputs are rebuilt"
            )
        current = {task for task in self.tasks.values() if task.generation == self.generation}
        rebuilding = {task.work for task in current if task.state is TaskState.REBUILDING}
        assert self.rebuilds == rebuilding, "effects wait for every rebuild of a current task"
        holders = Counter([*self._uncommitted, *(work.task.key for work in live if work.has_lock)])
        assert self.locks == holders, "each lock is held by work items or uncommitted entries"
        on_host = sum(task.source == "cache" and not task.hermetic for task in current)
        assert self._counts.cached_on_host == on_host, "each cached task is counted once"

    def _validate_task(self, task: Task) -> None:
        has_outputs = task.state in _STATES_WITH_OUTPUTS
        assert (task.outputs is not None) == has_outputs, f"the outputs of a {task.state} task"
        assert (task.source is not None) == has_outputs, f"the source of a {task.state} task"
        if task.outputs is not None and not task.node.spec.effect:
            assert task.accepts(task.outputs), "a version gets no outputs but its own"
        if task.state not in _PURPOSES_BY_STATE:
            assert task.work is None, f"a {task.state} task has no work item"
        else:
            assert task.work, f"a {task.state} task has a work item"
            assert task.work.task is task
            assert task.work in self.work.get(task.work.state, ()), "its work item is unfinished"
            assert task.work.purpose in _PURPOSES_BY_STATE[task.state]
        assert task.retries.rebuilds <= MAX_REBUILDS
        assert task.retries.repairs <= MAX_REPAIRS

    def _validate_work(self, work: WorkItem) -> None:
        if work.purpose == "verify":
            assert work.task.state in _STATES_WITH_OUTPUTS, "there are outputs to compare with"
            assert not work.has_lock, "verifying locks nothing"
        else:
            assert work.task.work is work, "a task has one work item at a time"
            assert work.task.node.spec.effect == (work.purpose == "effect"), "no effect is rebuilt"
            assert work.has_lock or work.state is not WorkState.RUNNING, "execs run under locks"
        if work.state is WorkState.BLOCKED:
            assert not work.has_lock, "waiting for inputs under a lock could deadlock two runs"
        assert work.purpose == "rebuild" or not work.needed_by, "requests wait only for rebuilds"

    def _add_work(self, task: Task, purpose: Purpose) -> CheckBlobs:
        work = WorkItem(task, purpose)
        self.work[work.state][work] = None
        if purpose == "rebuild":
            _move_task(task, TaskState.REBUILDING)
            task.work = work
            self.rebuilds.add(work)
        elif purpose != "verify":
            _move_task(task, TaskState.BUILDING)
            task.work = work
        return _check_inputs(work)

    def _move_work(self, work: WorkItem, state: WorkState) -> None:
        assert state in WORK_TRANSITIONS[work.state], f"{work.state} work cannot become {state}"
        del self.work[work.state][work]
        work.state = state
        if state is not WorkState.ENDED:
            self.work[state][work] = None

    def _meet(self, request: BlobRequest) -> list[Command]:
        if not request.work:
            return [Resume(request)]
        self._move_work(request.work, WorkState.QUEUED)
        return [Queue(request.work)]

    def _end(self, work: WorkItem, task_state: TaskState) -> None:
        self._move_work(work, WorkState.ENDED)
        if work.purpose == "rebuild":
            self.rebuilds.discard(work)
        if work.purpose != "verify":
            work.task.work = None
            _move_task(work.task, task_state)

    def _withdraw(self, work: WorkItem) -> list[Command]:
        self._end(work, TaskState.DONE if work.purpose == "rebuild" else TaskState.NEW)
        return self._release(work)

    def _complete(self, work: WorkItem, outputs: Outputs) -> list[Command]:
        task = work.task
        self._end(work, TaskState.DONE)
        if task.outputs is None:
            task.outputs = outputs
            return [Settle(task)]
        if _differ(outputs, task.outputs):
            return self._replace_outputs(task, outputs, RestartReason.REBUILT_DIFFERENTLY)
        commands: list[Command] = []
        for request in work.needed_by:
            request.unmet -= 1
            if not request.unmet:
                commands += self._meet(request)
        return commands

    def _replace_outputs(
        self, task: Task, outputs: Outputs, reason: RestartReason
    ) -> list[Command]:
        task.outputs = outputs
        if self.stale:
            return []
        self.stale = reason
        return [ReportStale(task, reason)]

    def _release(self, work: WorkItem) -> list[Command]:
        if not work.has_lock:
            return []
        work.has_lock = False
        return self._drop_lock(work.task.key)

    def _drop_lock(self, key: Digest) -> list[Command]:
        self.locks[key] -= 1
        if self.locks[key]:
            return []
        del self.locks[key]
        return [Release(key)]

    def _set_source(self, task: Task, source: OutputSource) -> None:
        if task.generation == self.generation:
            if task.source == "cache":
                self._count_cached(task, -1)
            if source == "cache":
                self._count_cached(task, 1)
        task.source = source

    def _count_cached(self, task: Task, change: int) -> None:
        self._counts.cached += change
        if not task.hermetic:
            self._counts.cached_on_host += change


def _move_task(task: Task, state: TaskState) -> None:
    assert state in TASK_TRANSITIONS[task.state], f"a {task.state} task cannot become {state}"
    task.state = state


def _check_inputs(work: WorkItem) -> CheckBlobs:
    return CheckBlobs(BlobRequest(list(work.task.node.spec.inputs()), work=work))


def _differ(these: Outputs, those: Outputs) -> bool:
    return [artifact.identity for artifact in these] != [artifact.identity for artifact in those]
