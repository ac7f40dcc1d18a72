"""Runs attempts on executors, in the scheduler's order, and shows their progress.

The dispatcher knows nothing of locks or of the states of tasks. `TaskDriver` tells it what to do.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ..clusters.protocol import Cluster, Executor
from ..core.activity import Activity
from ..core.diagnostics import printable, show_duration, show_size
from ..core.digests import Digest
from ..core.errors import DataspaceError, explain
from ..language.eval.effects import Exec
from ..language.eval.values import Site
from ..model.artifacts import files_of
from ..model.attempts import Attempt
from ..model.execs import Outcome
from .cache_lookup import COMMIT_INTERVAL_SECONDS, Cache
from .events import Events
from .failures import Failures
from .oom_retry import memory_limit
from .progress import Backlog, Progress
from .protocols import Journal
from .retries import MAX_LOSSES, MAX_RETRIES, next_try
from .scheduling.estimates import ResourceEstimator
from .scheduling.placement import Placer
from .scheduling.scheduler import Placement
from .tasks import Outputs, ReadRequest, Task, WorkItem

if TYPE_CHECKING:
    from concurrent.futures import Future

log = logging.getLogger(__name__)

_ANNOUNCE_AFTER_SECONDS = 30.0
"""The end of an exec that took this long is announced."""
_VERBS = {"new": "running", "effect": "running", "rebuild": "rebuilding", "verify": "verifying"}


class _Running(Struct):
    attempt: Attempt
    activity: Activity
    placement: Placement[Executor]
    future: Future[Outcome] | None = None


class Dispatcher:
    """The queue of one run's work items, and its running attempts."""

    def __init__(
        self,
        *,
        cluster: Cluster,
        cache: Cache,
        journal: Journal,
        events: Events,
        failures: Failures,
        progress: Progress,
        max_running: float,
        notify: Callable[[str], None],
    ) -> None:
        self.running: dict[WorkItem, _Running] = {}
        self.reading: dict[WorkItem, Activity] = {}
        self.waiting: dict[WorkItem, None] = {}
        """The work that is queued, or pausing before it is queued again."""
        self._arrivals: list[WorkItem] = []
        """The waiting work that the scheduler does not have yet."""
        self._cluster = cluster
        self._cache = cache
        self._journal = journal
        self._events = events
        self._failures = failures
        self._progress = progress
        self._notify = notify
        self._estimator = ResourceEstimator(journal.usage)
        on_cluster_error = partial(failures.add, is_fatal=True)
        self._placer = Placer(cluster, self._estimator, events, max_running, on_cluster_error)
        self._shown: set[str] = set()

    # The queue

    def submit(self, work: WorkItem) -> None:
        inputs = work.task.node.spec.inputs()
        work.input_size = sum(file.size for artifact in inputs for file in files_of(artifact))
        self.requeue(work, 0)

    def submit_read(self, node: Exec, request: ReadRequest) -> None:
        """Queue a read of an exec's remote files, on an executor that could run the exec."""
        keyless = Task(Digest(""), node, hermetic=False)
        self.submit(WorkItem(keyless, "new", reading=request))

    def requeue(self, work: WorkItem, pause_seconds: float) -> None:
        """Queue a work item, after a pause unless that is zero."""
        self.waiting[work] = None
        if pause_seconds:
            self._events.after(pause_seconds, partial(self._arrive, work))
        else:
            self._arrivals.append(work)

    def withdraw_waiting(self) -> None:
        self._placer.withdraw_waiting()
        self.waiting = {}
        self._arrivals = []

    def assign(self) -> list[WorkItem]:
        """Start the reads that have room, and return the execs that have room.

        The caller must pass each of these to `mark_running` or to `unassign`.
        """
        while self.waiting:
            if self._arrivals and not self._schedule_arrivals():
                break
            if not (assigned := self._placer.assign()):
                break
            execs = []
            for work in assigned:
                if work.reading:
                    self._read(work, work.reading)
                else:
                    execs.append(work)
            if execs:
                return execs
        return []

    def unassign(self, work: WorkItem) -> None:
        """Give back the room of a work item that is not going to start now."""
        del self.waiting[work]
        self._placer.finish(work)

    # Attempts

    def mark_running(self, work: WorkItem, attempt: Attempt) -> None:
        """Show an assigned work item as running. The caller must later pass it to `finish`."""
        del self.waiting[work]
        activity = Activity(attempt.title)
        placement = self._placer.placement(work)
        self.running[work] = _Running(attempt, activity, placement)
        self._progress.activities[activity] = None
        attempt.started = time.time()
        attempt.size = placement.size
        self.notify_once(f"{_VERBS[work.purpose]} {attempt.step.label}")

    def launch(self, work: WorkItem) -> Future[Outcome]:
        """Hand a running work item to its executor."""
        spec, running = work.task.node.spec, self.running[work]
        executor, size = running.placement
        log.debug("starting %s (%s) with %s", work.task, work.purpose, size)
        limit = memory_limit(spec, size, executor.capacity)
        running.future = executor.submit(spec, size, limit, running.activity)
        running.attempt.spool = running.activity.spool
        self._note(running.attempt)
        return running.future

    def finish(self, work: WorkItem, outcome: Outcome) -> Placement[Executor]:
        """Record how an attempt ended, give back its room, and return where it ran."""
        running = self.running.pop(work)
        placement = self._placer.finish(work)
        del self._progress.activities[running.activity]
        attempt = running.attempt
        attempt.usage = outcome.usage
        attempt.log = outcome.log
        attempt.outputs = outcome.outputs
        attempt.spool = b""
        attempt.state = "failed" if outcome.error else "done"
        if outcome.error:
            attempt.problem = printable(outcome.error.diagnostics[0].cause)
        self._note(attempt)
        return placement

    def note_success(
        self, work: WorkItem, attempt: Attempt, executor: Executor, outputs: Outputs
    ) -> None:
        """Use a successful attempt to size and place later ones."""
        assert attempt.usage
        # Samples can miss the very peak that an earlier attempt was killed for.
        least_memory = 2 * work.retries.exceeded_memory_limit
        if attempt.usage.mem < least_memory:
            attempt.usage = replace(attempt.usage, mem=least_memory)
        self._estimator.add(attempt.step, attempt.usage)
        if attempt.usage.seconds >= _ANNOUNCE_AFTER_SECONDS:
            self._notify(f"finished {attempt.title} in {show_duration(attempt.usage.seconds)}")
        artifacts = (*work.task.node.spec.inputs(), *outputs)
        files = [file for artifact in artifacts for file in files_of(artifact)]
        self._placer.locations.note(executor, files)

    def plan_retry(
        self, work: WorkItem, attempt: Attempt, outcome: Outcome, placement: Placement[Executor]
    ) -> float | None:
        """Announce the retry of a failed attempt and return its pause, or None if it gets none."""
        if outcome.retry_reason == "lost":
            return self._plan_retry_after_loss(work, attempt)
        if not outcome.retry_reason:
            return None
        spec, retries = work.task.node.spec, work.retries
        executor, size = placement
        limit = memory_limit(spec, size, executor.capacity)
        if outcome.retry_reason == "memory" and limit:
            retries.exceeded_memory_limit = limit
            attempt.problem += f", at {show_size(limit)}"
        ceiling = self._cluster.ceiling(work.capability, executor.capacity)
        retry = next_try(spec, outcome.retry_reason, retries.failures, size, ceiling)
        if not retry:
            if retries.failures:
                attempt.problem += f" ({retries.failures + 1} tries)"
            return None
        retries.failures += 1
        retries.at_least = retry.at_least
        how = f"retry {retries.failures} of {MAX_RETRIES}, {retry.description}"
        self._announce_retry(work, attempt, how)
        return retry.pause_seconds

    def stop(self) -> list[tuple[WorkItem, Outcome]]:
        """End what is running, and return the outcomes of the attempts that have any.

        Their logs are kept, since a log may be why the run was stopped.
        """
        if self.running or self.reading:
            self._cluster.close()
        ended = []
        for work, running in self.running.items():
            attempt, future = running.attempt, running.future
            if future and future.done() and not future.exception():
                outcome = future.result()
                attempt.usage = outcome.usage
                attempt.log = outcome.log
                ended.append((work, outcome))
            attempt.state = "stopped"
            self._journal.note(attempt)
        return ended

    # Progress

    def backlog(self, upcoming: Counter[Site]) -> Backlog:
        """Estimate the work that is left. This is safe to call from any thread."""
        steps = Counter(work.task.node.step for work in list(self.waiting))
        for site, number in dict(upcoming).items():
            if site.step and number:
                steps[site.step] += number
        now = time.monotonic()
        running = list(self.running.values())
        ages = [(each.attempt.step, now - each.activity.started) for each in running]
        means = {step: self._estimator.seconds(step) for step in {*steps, *dict(ages)}}
        if not running:
            return Backlog(waiting=steps.total())
        left = [max((means[step] or 0) - age, 0) for step, age in ages]
        total = sum(left) + sum((means[step] or 0) * number for step, number in steps.items())
        return Backlog(
            running=len(running),
            waiting=steps.total(),
            seconds_left=max(total / len(running), *left),
            is_partial=None in means.values(),
        )

    def notify_once(self, line: str) -> None:
        """Show the user a line, unless it has been shown before."""
        if line not in self._shown:
            self._shown.add(line)
            self._notify(line)

    def _arrive(self, work: WorkItem) -> None:
        self._arrivals.append(work)

    def _schedule_arrivals(self) -> bool:
        """Give new work to the scheduler, and return False if some of it can never run."""
        arrivals, self._arrivals = self._arrivals, []
        for work in arrivals:
            if work not in self.waiting:
                continue  # It was withdrawn during its pause.
            try:
                self._placer.submit(work)
            except (DataspaceError, OSError) as error:
                self._failures.add_at(work.task.node, error)
                return False
        return True

    def _read(self, work: WorkItem, request: ReadRequest) -> None:
        executor = self._placer.placement(work).executor
        size = sum(file.size for file in request.files)
        activity = self.reading[work] = Activity(work.task.node.step.label, "reading sources", size)
        self._progress.activities[activity] = None
        del self.waiting[work]
        future = executor.read(request.files, activity)
        self._events.when_done(future, partial(self._on_read, work, request))

    def _on_read(self, work: WorkItem, request: ReadRequest, future: Future[Outcome]) -> None:
        outcome = outcome_of(future)
        executor = self._placer.finish(work).executor
        del self._progress.activities[self.reading.pop(work)]
        if outcome.retry_reason == "lost" and work.retries.losses < MAX_LOSSES:
            log.info("an executor was lost while it read for %s", work.task.node.step.label)
            work.retries.losses += 1
            self.requeue(work, 0)
            return
        if not outcome.error:
            self._placer.locations.note(executor, request.files)
        self._cache.commit_within(COMMIT_INTERVAL_SECONDS)
        request.then(outcome.error)

    def _plan_retry_after_loss(self, work: WorkItem, attempt: Attempt) -> float | None:
        if work.task.node.spec.effect:
            attempt.problem += "; it is an effect that may be half done, so it is not repeated"
            return None
        if work.retries.losses >= MAX_LOSSES:
            attempt.problem += f" ({work.retries.losses + 1} tries)"
            return None
        work.retries.losses += 1
        self._announce_retry(work, attempt, "starting again elsewhere")
        return 0.0

    def _announce_retry(self, work: WorkItem, attempt: Attempt, how: str) -> None:
        log.info("retrying %s: %s; %s", work.task, attempt.problem, how)
        attempt.state = "retried"
        self._notify(f"{attempt.title}: {attempt.problem}; {how}")

    def _note(self, attempt: Attempt) -> None:
        self._journal.note(attempt)
        self._cache.commit_within(COMMIT_INTERVAL_SECONDS)


def outcome_of(future: Future[Outcome]) -> Outcome:
    """Return a finished future's outcome, turning an error that it raises into a failed one."""
    try:
        return future.result()
    except (DataspaceError, OSError) as error:
        log.debug("an executor raised an error", exc_info=True)
        return Outcome(error=explain(error))
