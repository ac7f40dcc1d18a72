"""Running what has to run: in the scheduler's order, under a claim, and again if that may help."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct
from msgspec.structs import replace

from ..clusters.protocol import Cluster, Executor
from ..core.activity import Activity
from ..core.diagnostics import printable, show_duration, show_size
from ..core.errors import DataspaceError, explain
from ..language.eval.values import Site
from ..model.artifacts import Artifact, files_of
from ..model.attempts import Attempt
from ..model.execs import Outcome, Resources, Usage
from .cache_lookup import COMMIT_INTERVAL, Cache
from .events import Events
from .progress import Backlog, Progress
from .protocols import Journal
from .retries import MAX_LOSSES, MAX_RETRIES, memory_limit, next_try
from .scheduling.estimates import ResourceEstimator
from .scheduling.placement import Placer
from .tasks import WorkItem

if TYPE_CHECKING:
    from concurrent.futures import Future

WORTH_A_LINE = 30.0
"""Seconds. The end of an exec that took this long is announced."""
_CLAIM_INTERVAL = 0.05


class Owner(Protocol):
    """Whoever submits the work."""

    def check_moot(self, works: list[WorkItem]) -> Iterator[bool]:
        """Asked under their claims, just before they would start."""

    def describe(self, work: WorkItem) -> Attempt: ...

    def starting(self, work: WorkItem, attempt: Attempt) -> None:
        """Hear that a try is about to start. Raising an error prevents it."""

    def stopped(self, work: WorkItem, outcome: Outcome) -> None:
        """Hear of an exec that had ended unnoticed when the run was stopped."""

    def ended(
        self, work: WorkItem, attempt: Attempt, outcome: Outcome, outputs: tuple[Artifact, ...]
    ) -> None:
        """For good: there will be no retry."""

    def halt(self, error: DataspaceError) -> None:
        """Nothing more can be started."""


class _Running(Struct):
    attempt: Attempt
    activity: Activity
    future: Future[Outcome] | None = None


class Dispatcher:
    def __init__(
        self,
        owner: Owner,
        cluster: Cluster,
        cache: Cache,
        journal: Journal,
        events: Events,
        progress: Progress,
        max_running: float,
        notify: Callable[[str], None],
    ) -> None:
        self.running: dict[WorkItem, _Running] = {}
        self.reading: dict[WorkItem, Activity] = {}
        self.waiting: dict[WorkItem, None] = {}
        """Queued or pausing."""
        self._arrivals: list[WorkItem] = []
        self._owner = owner
        self._cluster = cluster
        self._cache = cache
        self._journal = journal
        self._events = events
        self._progress = progress
        self._notify = notify
        self._estimator = ResourceEstimator(journal.usage)
        self._placer = Placer(cluster, self._estimator, events, max_running, owner.halt)
        self._said: set[str] = set()

    def submit(self, work: WorkItem) -> None:
        inputs = work.task.node.spec.inputs()
        work.input_size = sum(file.size for artifact in inputs for file in files_of(artifact))
        self._queue(work)

    def withdraw_waiting(self) -> None:
        for work in self.waiting:
            if work.retries or work.losses:
                self._cache.claims.release(work.task.key)
        self._placer.withdraw_waiting()
        self.waiting, self._arrivals = {}, []

    def start_what_fits(self) -> None:
        while self.waiting and self._place_arrivals() and (assigned := self._placer.assign()):
            for work in (work for work in assigned if work.reading):
                self._read(work)
            claimed = [work for work in assigned if not work.reading and self._claim(work)]
            for work, is_moot in zip(claimed, self._owner.check_moot(claimed), strict=True):
                del self.waiting[work]
                self._placer.finish(work) if is_moot else self._start(work)

    def stop(self) -> None:
        """End what is still running. Its log is kept, since that may be why it was stopped."""
        if self.running or self.reading:
            self._cluster.close()
        for work, running in self.running.items():
            attempt, future = running.attempt, running.future
            if future and future.done() and not future.exception():
                attempt.usage, attempt.log = future.result().usage, future.result().log
                self._owner.stopped(work, future.result())
            attempt.state = "stopped"
            self._journal.note(attempt)

    def backlog(self, upcoming: Counter[Site]) -> Backlog:
        """Safe to call from any thread."""
        steps = Counter(work.task.node.step for work in list(self.waiting))
        for site, number in dict(upcoming).items():
            if site.step and number:
                steps[site.step] += number
        now, running = time.monotonic(), list(self.running.values())
        ages = [(each.attempt.step, now - each.activity.started) for each in running]
        means = {step: self._estimator.seconds(step) for step in {*steps, *(s for s, _ in ages)}}
        if not running:
            return Backlog(len(running), steps.total())
        left = [max((means[step] or 0) - age, 0) for step, age in ages]
        work = sum(left) + sum((means[step] or 0) * number for step, number in steps.items())
        return Backlog(
            len(running), steps.total(), max(work / len(running), *left), None in means.values()
        )

    def _queue(self, work: WorkItem, pause: float = 0.0) -> None:
        def arrive() -> None:
            self._arrivals.append(work)

        self.waiting[work] = None
        self._events.after(pause, arrive) if pause else arrive()

    def _place_arrivals(self) -> bool:
        arrivals, self._arrivals = self._arrivals, []
        for work in (work for work in arrivals if work in self.waiting):
            try:
                self._placer.submit(work)
            except (DataspaceError, OSError) as error:
                self._owner.halt(explain(error).at(work.task.node.site.span))
                return False
        return True

    def _claim(self, work: WorkItem) -> bool:
        if work.purpose == "verify" or self._cache.claims.claim(work.task.key):
            return True
        self._say_once(f"waiting for another run of {work.task.node.step.label}")
        self._placer.finish(work)
        self._queue(work, _CLAIM_INTERVAL)
        return False

    def _read(self, work: WorkItem) -> None:
        assert work.reading
        files, (executor, _) = work.reading.files, self._placer.placement(work)
        size = sum(file.size for file in files)
        activity = self.reading[work] = Activity(work.task.node.step.label, "reading sources", size)
        self._progress.activities[activity] = None
        del self.waiting[work]
        self._events.when_done(executor.read(files, activity), partial(self._has_read, work))

    def _has_read(self, work: WorkItem, future: Future[Outcome]) -> None:
        assert work.reading
        outcome, (executor, _) = _outcome_of(future), self._placer.placement(work)
        self._placer.finish(work)
        del self._progress.activities[self.reading.pop(work)]
        if outcome.retry_reason == "lost" and work.losses < MAX_LOSSES:
            work.losses += 1
            self._queue(work)
            return
        self._placer.whereabouts.note(executor, [] if outcome.error else work.reading.files)
        self._cache.commit_within(COMMIT_INTERVAL)
        work.reading.then(outcome.error)

    def _start(self, work: WorkItem) -> None:
        spec, (executor, size) = work.task.node.spec, self._placer.placement(work)
        attempt = self._owner.describe(work)
        activity = Activity(attempt.title)
        self.running[work] = _Running(attempt, activity)
        self._progress.activities[activity] = None
        attempt.started, attempt.size = time.time(), size
        verb = {"rebuild": "rebuilding", "verify": "verifying"}.get(work.purpose, "running")
        self._say_once(f"{verb} {attempt.step.label}")
        try:
            self._owner.starting(work, attempt)
            future = executor.submit(
                spec, size, memory_limit(spec, size, executor.capacity), activity
            )
        except DataspaceError as error:
            self._ended(work, Outcome(error=error))
            return
        self.running[work].future, attempt.spool = future, activity.spool
        self._note(attempt)
        self._events.when_done(future, lambda future: self._ended(work, _outcome_of(future)))

    def _ended(self, work: WorkItem, outcome: Outcome) -> None:
        running, (executor, size) = self.running.pop(work), self._placer.placement(work)
        self._placer.finish(work)
        del self._progress.activities[running.activity]
        attempt = running.attempt
        attempt.usage, attempt.log, attempt.outputs = outcome.usage, outcome.log, outcome.outputs
        attempt.state, attempt.spool = "failed" if outcome.error else "done", b""
        self._note(attempt)
        outputs = self._cache.load(outcome.outputs)
        if not outcome.error:
            self._learn(work, attempt, outcome.usage)
            artifacts = (*work.task.node.spec.inputs(), *outputs)
            self._placer.whereabouts.note(
                executor, (f for artifact in artifacts for f in files_of(artifact))
            )
        else:
            attempt.problem = printable(outcome.error.diagnostics[0].cause)
            if outcome.retry_reason == "lost" and self._start_again(work, attempt):
                return
            if outcome.retry_reason not in (None, "lost") and self._retry(
                work, attempt, outcome, executor, size
            ):
                return
        self._owner.ended(work, attempt, outcome, outputs)

    def _start_again(self, work: WorkItem, attempt: Attempt) -> bool:
        """An effect may have been half done, so it is not."""
        if work.task.node.spec.effect:
            attempt.problem += "; it is an effect that may be half done, so it is not repeated"
            return False
        if work.losses >= MAX_LOSSES:
            attempt.problem += f" ({work.losses + 1} tries)" * bool(work.losses)
            return False
        work.losses += 1
        self._again(work, attempt, "starting again elsewhere", 0)
        return True

    def _learn(self, work: WorkItem, attempt: Attempt, usage: Usage) -> None:
        # Samples can miss the very peak that it was killed for.
        attempt.usage = replace(usage, mem=max(usage.mem, 2 * work.killed_at))
        self._estimator.learn(attempt.step, attempt.usage)
        if usage.seconds >= WORTH_A_LINE:
            self._notify(f"finished {attempt.title} in {show_duration(usage.seconds)}")

    def _retry(
        self,
        work: WorkItem,
        attempt: Attempt,
        outcome: Outcome,
        executor: Executor,
        size: Resources,
    ) -> bool:
        spec, ceiling = work.task.node.spec, self._cluster.ceiling(work.need, executor.capacity)
        if outcome.retry_reason == "memory" and (
            limit := memory_limit(spec, size, executor.capacity)
        ):
            work.killed_at = limit
            attempt.problem += f", at {show_size(limit)}"
        if not (retry := next_try(spec, outcome.retry_reason, work.retries, size, ceiling)):
            attempt.problem += f" ({work.retries + 1} tries)" * bool(work.retries)
            return False
        work.retries, work.at_least = work.retries + 1, retry.at_least
        self._again(
            work, attempt, f"retry {work.retries} of {MAX_RETRIES}, {retry.how}", retry.pause
        )
        return True

    def _again(self, work: WorkItem, attempt: Attempt, how: str, pause: float) -> None:
        attempt.state = "retried"
        self._progress.counts.retried += 1
        self._notify(f"{attempt.title}: {attempt.problem}; {how}")
        self._queue(work, pause)

    def _note(self, attempt: Attempt) -> None:
        self._journal.note(attempt)
        self._cache.commit_within(COMMIT_INTERVAL)

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._notify(line)


def _outcome_of(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except (DataspaceError, OSError) as error:
        return Outcome(error=explain(error))
