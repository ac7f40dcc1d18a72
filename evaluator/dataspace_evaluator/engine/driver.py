"""Reports events to the task state machine, and performs the commands that it returns.

This is the only code that takes or releases a lock.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, assert_never

from msgspec import Struct

from ..core.batching import batched
from ..core.errors import DamagedError, DataspaceError, NotFoundError, UnavailableError
from ..language.eval.effects import Exec
from ..model.artifacts import Artifact
from ..model.attempts import Attempt
from ..model.execs import CacheEntry, Outcome
from . import state
from .cache_lookup import Cache
from .dispatch import Dispatcher, outcome_of
from .effects import Effects
from .events import Events
from .failures import Failures
from .keys import execution_id
from .policy import Policy
from .protocols import ExecLocks, Journal
from .resolver import TaskResolver
from .restarts import RestartReason
from .retries import MAX_REPAIRS
from .tasks import BlobRequest, Outputs, ReadRequest, Task, TaskState, WorkItem, WorkState

if TYPE_CHECKING:
    from concurrent.futures import Future

log = logging.getLogger(__name__)

_LOOKUP_BATCH_SIZE = 2000
_LOCK_POLL_SECONDS = 0.05
_COMMIT_RETRY_SECONDS = 1.0
_HOW_OUTPUTS_CHANGED = {
    RestartReason.REBUILT_DIFFERENTLY: "came out different this time",
    RestartReason.RUN_ELSEWHERE: "was also run elsewhere, with another result",
}


class Comparison(Struct, frozen=True):
    """What an exec gave before, and what it gave when it was verified."""

    attempt: Attempt
    before: Outputs
    again: Outputs


class TaskDriver:
    """The link between `TaskTable` and the cache, the locks and the dispatcher."""

    def __init__(
        self,
        *,
        table: state.TaskTable,
        resolver: TaskResolver,
        dispatcher: Dispatcher,
        cache: Cache,
        locks: ExecLocks,
        journal: Journal,
        effects: Effects,
        events: Events,
        failures: Failures,
        policy: Policy,
        notify: Callable[[str], None],
    ) -> None:
        self.comparisons: list[Comparison] = []
        self._table = table
        self._resolver = resolver
        self._dispatcher = dispatcher
        self._cache = cache
        self._locks = locks
        self._journal = journal
        self._effects = effects
        self._events = events
        self._failures = failures
        self._policy = policy
        self._notify = notify

    @property
    def is_busy(self) -> bool:
        """Return whether an exec or a read that the current evaluation may need is yet to end."""
        dispatcher = self._dispatcher
        if dispatcher.waiting or dispatcher.reading:
            return True
        return self._table.has_wanted_work_running()

    def begin(self) -> None:
        """Start on a new evaluation of the program."""
        self._dispatcher.withdraw_waiting()
        self._perform(self._table.evaluation_began())

    def halt(self) -> None:
        """Drop the work that is waiting to start."""
        self._dispatcher.withdraw_waiting()
        self._perform(self._table.halted())

    def stop(self) -> None:
        """End what is running, but remember the effects that turn out to have finished."""
        for work, outcome in self._dispatcher.stop():
            if work.purpose == "effect" and not outcome.error:
                self._effects.finish(execution_id(work.task.node.spec), outcome.outputs)

    def resolve(self, nodes: Sequence[Exec]) -> None:
        """Settle each node, either now or when its exec has run."""
        for batch in batched(nodes, _LOOKUP_BATCH_SIZE):
            self._perform(self._resolver.resolve(batch))

    def read(self, node: Exec, request: ReadRequest) -> None:
        """Have an executor read an exec's remote files."""
        self._policy.require_may_run(node)
        self._dispatcher.submit_read(node, request)

    def provide(self, request: BlobRequest) -> None:
        """Rebuild the lost blobs that a request needs, and what those need in turn."""
        self._perform([state.CheckBlobs(request)])

    def verify_all(self) -> None:
        """Run the evaluation's execs once more, and gather their outputs in `comparisons`."""
        self.comparisons = []
        self._perform(self._table.verify_requested())

    def can_repair(self, error: DataspaceError, artifacts: list[Artifact]) -> bool:
        """Return whether using these artifacts failed on a missing blob that can be restored.

        Either an exec can rebuild the blob, or another exec or run has rebuilt it since.
        """
        if not isinstance(error, NotFoundError | DamagedError):
            return False
        makers = self._resolver.makers(artifacts, self._cache.lost(artifacts))
        if any(map(self._table.may_rebuild, makers)):
            return True
        return self._cache.can_read_again(error.diagnostics[0].blob, artifacts)

    def start_what_fits(self) -> None:
        """Start the queued work that has room, unless another run is doing it or has done it."""
        while assigned := self._dispatcher.assign():
            locked = [work for work in assigned if self._lock(work)]
            keys = [work.task.key for work in locked if work.purpose in ("new", "rebuild")]
            found = self._cache.look_up(keys)
            for work in locked:
                cached = found.get(work.task.key)
                if cached and work.purpose == "rebuild" and self._cache.lost(cached):
                    cached = None
                commands = self._table.about_to_start(work, cached)
                if work.state is not WorkState.RUNNING:
                    self._dispatcher.unassign(work)
                self._perform(commands)

    def commit(self) -> None:
        """Record the finished execs in the cache and in the journal."""
        self._perform(self._table.committed(self._cache.commit()))
        self._journal.commit()

    def commit_if_due(self, by: float = math.inf) -> None:
        """Commit if a commit is due before the monotonic time `by`. A failure is retried later."""
        if self._cache.commit_due and self._cache.commit_due <= by:
            try:
                self.commit()
            except (UnavailableError, OSError):
                # A script may have filled the disk for a while. The run's last commit does raise.
                log.debug("a commit failed, and will be tried again", exc_info=True)
                self._cache.commit_within(_COMMIT_RETRY_SECONDS)

    # Commands

    def _perform(self, commands: list[state.Command]) -> None:
        # Blobs are checked in batches, and by a loop, since a chain of rebuilds can be very long.
        while commands:
            requests: list[BlobRequest] = []
            for command in commands:
                match command:
                    case state.Settle(task):
                        self._resolver.settle(task)
                    case state.CheckBlobs(request):
                        if request.work:
                            self._policy.require_may_run(request.work.task.node)
                        requests.append(request)
                    case state.Queue(work):
                        self._dispatcher.submit(work)
                    case state.Start(work):
                        self._start(work)
                    case state.Record(work, replace):
                        self._record(work, replace=replace)
                    case state.Release(key):
                        self._locks.release(key)
                    case state.Requeue(work, pause_seconds):
                        self._dispatcher.requeue(work, pause_seconds)
                    case state.Resume(request):
                        if request.then:
                            request.then()
                    case state.Reuse(task):
                        log.debug("cache hit for %s, which another run has just made", task)
                        self._journal.reused([task.key])
                    case state.DeferEffect(task):
                        self._defer_effect(task)
                    case state.CancelEffect(task):
                        self._effects.cancel(execution_id(task.node.spec))
                    case state.ReportStale(task, reason):
                        how = _HOW_OUTPUTS_CHANGED[reason]
                        log.info("%s %s", task, how)
                        self._notify(f"{task.node.step.label} {how}, so what used it is redone")
                    case state.ReportMismatch(task):
                        self._failures.add(self._resolver.mismatch(task), is_fatal=True)
                    case _:
                        assert_never(command)
            commands = self._check_blobs(requests) if requests else []

    def _check_blobs(self, requests: list[BlobRequest]) -> list[state.Command]:
        lost = self._cache.lost(each for request in requests for each in request.artifacts)
        commands: list[state.Command] = []
        for request in requests:
            makers = self._resolver.makers(request.artifacts, lost) if lost else ()
            for maker in makers:
                if not self._table.may_rebuild(maker):
                    log.info("an output of %s is lost, and cannot be rebuilt", maker)
                elif maker.state is TaskState.DONE:
                    log.info("rebuilding %s, since an output that is needed is lost", maker)
            commands += self._table.blobs_checked(request, makers)
        return commands

    def _defer_effect(self, task: Task) -> None:
        def start() -> None:
            self._perform(self._table.effect_allowed(task))

        if self._policy.mode == "run":
            self._effects.deferred.append(start)
        elif self._policy.mode == "plan":
            start()  # A plan queues the effect to list it, and starts nothing.

    def _lock(self, work: WorkItem) -> bool:
        if work.purpose == "verify":
            return True
        if self._locks.acquire(work.task.key):
            self._table.lock_granted(work)
            return True
        self._dispatcher.notify_once(f"waiting for another run of {work.task.node.step.label}")
        self._dispatcher.unassign(work)
        self._perform(self._table.lock_refused(work, _LOCK_POLL_SECONDS))
        return False

    def _start(self, work: WorkItem) -> None:
        attempt = work.attempt = self._resolver.describe(work)
        self._dispatcher.mark_running(work, attempt)
        try:
            if work.purpose == "effect":
                effect_id = execution_id(work.task.node.spec)
                self._effects.start(effect_id, f"the effect {attempt.title}")
            future = self._dispatcher.launch(work)
        except DataspaceError as error:
            self._on_outcome(work, attempt, Outcome(error=error))
        else:
            self._events.when_done(future, partial(self._on_done, work, attempt))

    def _record(self, work: WorkItem, *, replace: bool) -> None:
        attempt = work.attempt
        assert attempt
        assert attempt.usage
        entry = CacheEntry(
            key=work.task.key,
            key_inputs=attempt.key_inputs,
            outputs=attempt.outputs,
            label=attempt.step.label,
            hermetic=work.task.hermetic,
            text_sources=attempt.text_sources,
        )
        self._cache.add(entry, attempt.usage.seconds, replace=replace)

    # The end of an attempt

    def _on_done(self, work: WorkItem, attempt: Attempt, future: Future[Outcome]) -> None:
        self._on_outcome(work, attempt, outcome_of(future))

    def _on_outcome(self, work: WorkItem, attempt: Attempt, outcome: Outcome) -> None:
        placement = self._dispatcher.finish(work, outcome)
        if outcome.error:
            pause_seconds = self._dispatcher.plan_retry(work, attempt, outcome, placement)
            if pause_seconds is None:
                self._on_failure(work, attempt, outcome)
            else:
                self._perform(self._table.retried(work, pause_seconds))
            return
        outputs = self._cache.load(outcome.outputs)
        self._dispatcher.note_success(work, attempt, placement.executor, outputs)
        if work.purpose == "effect":
            self._effects.finish(execution_id(work.task.node.spec), outcome.outputs)
        elif work.purpose == "verify":
            assert work.task.outputs is not None
            self.comparisons.append(Comparison(attempt, work.task.outputs, outputs))
        self._perform(self._table.succeeded(work, outputs))

    def _on_failure(self, work: WorkItem, attempt: Attempt, outcome: Outcome) -> None:
        task, error = work.task, outcome.error
        assert error
        may_repeat = work.purpose != "effect" or _lacked_an_input(outcome)
        if work.purpose == "effect" and may_repeat:
            self._effects.cancel(execution_id(task.node.spec))
        may_repair = may_repeat and task.retries.repairs < MAX_REPAIRS
        if may_repair and self.can_repair(error, list(task.node.spec.inputs())):
            log.info("%s found an input gone, and will run again once it is back", task)
            attempt.state = "retried"
            self._perform(self._table.input_lost(work))
            return
        log.info("%s failed, and will not be retried: %s", task, attempt.problem)
        self._perform(self._table.failed(work))
        self._failures.add_attempt(attempt, error, task.node.site)
        if self.is_busy:
            self._notify(f"failed: {attempt.title}: {attempt.problem}")


def _lacked_an_input(outcome: Outcome) -> bool:
    """Return whether an exec failed on a missing blob, before its script could do anything."""
    has_run = bool(outcome.usage.cpu_seconds or outcome.log)
    return isinstance(outcome.error, NotFoundError | DamagedError) and not has_run
