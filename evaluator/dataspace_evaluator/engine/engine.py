"""The event loop that evaluates a delayed value, by performing its nodes as they become due.

One thread owns the graph, the interpreter and the scheduler. Execs, and hashing or copying that
would take long, run elsewhere and report back through one queue.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NoReturn

from msgspec import Struct

from ..clusters.protocol import Cluster, Environments
from ..core.diagnostics import counted, printable
from ..core.errors import DataspaceError, explain
from ..language.eval.delayed import Delayed
from ..language.eval.forcing import files_in
from ..language.eval.values import Site, Value
from ..model.artifacts import Artifact, File
from ..model.attempts import Attempt
from ..model.execs import Step
from ..storage.action_cache.protocol import ActionCache
from ..storage.blobs.protocol import BlobStore
from ..storage.contents.protocol import Contents
from ..storage.sources.protocol import Sources
from .cache_lookup import Cache
from .dispatch import Dispatcher
from .driver import Comparison, TaskDriver
from .effects import Effects
from .events import Events
from .failures import Failures
from .graph import Graph
from .imports import Imports
from .operations import Operations
from .pending import artifacts_awaiting_use
from .policy import Policy
from .progress import Progress
from .protocols import ExecLocks, Journal, Versions
from .resolver import TaskResolver
from .restarts import Restart, RestartReason
from .state import TaskTable
from .tasks import BlobRequest, TaskState


class EngineServices(Struct, frozen=True):
    """The services that an engine runs on."""

    blobs: BlobStore
    action_cache: ActionCache
    locks: ExecLocks
    journal: Journal
    sources: Sources
    environments: Environments
    cluster: Cluster
    contents: Contents


class Plan(Struct, frozen=True):
    """What a run would do."""

    cached: list[tuple[str, Step]]
    """The key and the step of each exec that is cached."""
    would_run: list[Attempt]
    would_copy: list[str]
    would_read: list[File]
    """Remote files that have never been read, without which their execs have no keys."""
    unknown: dict[Site, int]
    """How many execs, or choices of what to evaluate, wait at each site for what would run."""

    def summary(self) -> str:
        text = f"execs: {len(self.cached):,} cached, {len(self.would_run):,} would run"
        if execs := sum(number for site, number in self.unknown.items() if site.step):
            text += f", {execs:,} not known yet"
        if any(not site.step for site in self.unknown):
            text += ", and perhaps more"
        return text


class Engine:
    """The evaluator of one program, which must be closed after use.

    `evaluate` and `verify` may raise `Restart`, so call them through `run_with_restarts`. Their
    `build` argument makes the program's value afresh for each evaluation.
    """

    def __init__(
        self,
        services: EngineServices,
        policy: Policy,
        progress: Progress,
        notify: Callable[[str], None],
        versions: Versions | None,
        effects: Effects,
    ) -> None:
        self._policy = policy
        self._progress = progress
        self._notify = notify
        self._effects = effects
        self._events = Events()
        self._failures = Failures(fail_fast=policy.fail_fast)
        self._table = TaskTable(progress.counts)
        self._cache = Cache(services.blobs, services.action_cache, services.sources)
        imports = Imports(services.sources)
        self._resolver = TaskResolver(
            table=self._table,
            cache=self._cache,
            environments=services.environments,
            sources=services.sources,
            imports=imports,
            journal=services.journal,
            versions=versions,
            effects=effects,
            policy=policy,
        )
        self._dispatcher = Dispatcher(
            cluster=services.cluster,
            cache=self._cache,
            journal=services.journal,
            events=self._events,
            failures=self._failures,
            progress=progress,
            max_running=policy.max_running,
            notify=notify,
        )
        self._driver = TaskDriver(
            table=self._table,
            resolver=self._resolver,
            dispatcher=self._dispatcher,
            cache=self._cache,
            locks=services.locks,
            journal=services.journal,
            effects=effects,
            events=self._events,
            failures=self._failures,
            policy=policy,
            notify=notify,
        )
        self._operations = Operations(
            table=self._table,
            driver=self._driver,
            environments=services.environments,
            sources=services.sources,
            contents=services.contents,
            imports=imports,
            effects=effects,
            events=self._events,
            failures=self._failures,
            progress=progress,
            policy=policy,
            notify=notify,
        )
        self._undelivered: Value = None
        """A value whose delivery failed, and which is to be repaired without evaluating again."""
        self._cleanup = ExitStack()  # These run last to first, even if one of them fails.
        self._cleanup.callback(self._driver.commit)
        self._cleanup.callback(self._driver.stop)
        self._cleanup.callback(self._driver.commit_if_due)  # Stopping takes a while.
        self._cleanup.callback(self._operations.close)

    @property
    def has_open_inputs(self) -> bool:
        """Return whether a bundle has read a URL that it did not freeze."""
        return self._operations.has_open_inputs

    def evaluate(
        self, build: Callable[[], Value], deliver: Callable[[Value], None] = lambda _: None
    ) -> Value:
        """Evaluate a value, bring its files into the store, pass it to `deliver` and return it.

        If `deliver` finds a file damaged that can be repaired, it is called again after a restart.
        """
        if self._table.generation < 0:
            self._effects.require_all_finished()
        value, self._undelivered = self._undelivered, None
        if value is None:
            value = self._settle(build)
        if value is None:
            self._restart_or_fail()
        files: list[Artifact] = list(files_in(value)) if self._table.tasks else []
        if not self._obtain(files):
            self._restart_or_fail()
        self._driver.commit_if_due()  # Delivering may take long, or block for good.
        if self._table.stale:
            self._restart_or_fail()
        try:
            deliver(value)
        except DataspaceError as error:
            if not self._driver.can_repair(error, files):
                raise
            self._undelivered = value
            raise Restart(RestartReason.DELIVERY_FAILED) from error
        return value

    def plan(self, build: Callable[[], Value]) -> Plan:
        """Return what evaluating a value would do, without starting any exec."""
        if (value := self._settle(build)) is not None:
            self._obtain(list(files_in(value)))
        self._failures.raise_any()
        tasks = self._table.tasks.values()
        cached = [task for task in tasks if task.state is TaskState.DONE and task.source == "cache"]
        return Plan(
            cached=[(task.key, task.node.step) for task in cached],
            would_run=[self._resolver.describe(task.work) for task in tasks if task.work],
            would_copy=self._operations.planned_copies,
            would_read=self._operations.planned_reads,
            unknown={site: number for site, number in self._graph.upcoming.items() if number > 0},
        )

    def verify(self, build: Callable[[], Value]) -> list[Comparison]:
        """Evaluate a value, run each of its execs once more, and return both sets of outputs."""
        self._settle(build)
        if not self._table.stale:
            self._driver.verify_all()
            self._run_until_idle()
        self._failures.raise_any()
        if self._table.stale:
            raise Restart(self._table.stale)
        return self._driver.comparisons

    def close(self) -> None:
        """Stop what is running, and record what has finished. Closing again does nothing."""
        for activity in list(self._progress.activities):
            activity.is_cancelled = True
        self._cleanup.close()

    def _restart_or_fail(self) -> NoReturn:
        if self._table.stale and not self._failures.fatal:
            raise Restart(self._table.stale)
        self._failures.raise_any()
        raise AssertionError("only a failure can leave a value unsettled")

    def _settle(self, build: Callable[[], Value]) -> Value:
        """Evaluate the program afresh, and return the head of its value.

        Return None if something failed, is only planned, or has made the evaluation stale.
        """
        graph = self._graph = Graph(self._failures.add_at)
        self._driver.begin()
        self._effects.begin_evaluation()
        self._resolver.begin(graph)
        self._operations.begin(graph)
        self._progress.backlog = partial(self._dispatcher.backlog, graph.upcoming)
        self._effect_batches = 0
        value = self._root = build()
        if isinstance(value, Delayed):
            graph.demand(value)
            self._run_until_idle()
            if self._table.stale:
                return None
            value = value.value
        if not self._effects.may_start_more:
            self._failures.raise_any()
            self._effects.require_all_reached()
        return value

    def _obtain(self, artifacts: list[Artifact]) -> bool:
        """Rebuild the lost blobs of these artifacts, and return whether they came back the same."""
        request = BlobRequest(artifacts)
        self._driver.provide(request)
        self._run_until_idle()
        return not (request.unmet or self._table.stale)

    def _run_until_idle(self) -> None:
        """Handle events until nothing more can be done with the current graph."""
        table, driver, failures = self._table, self._driver, self._failures
        has_warned = False
        while True:
            driver.commit_if_due(by=time.monotonic())
            while not (table.stale or failures.fatal) and (due := self._graph.advance()):
                self._operations.perform(due)
            if failures.fatal:
                driver.halt()
                if not driver.is_busy:
                    return
                if not has_warned:
                    has_warned = True
                    self._warn_of(failures.fatal)
            elif self._policy.mode != "plan":
                if self._effects.deferred:
                    self._start_effects()
                driver.start_what_fits()
                may_advance = self._graph.has_ready or self._may_start_effects()
                if failures.fatal or (may_advance and not table.stale):
                    continue
            if not (self._operations.in_background or self._awaits_execs()):
                return
            self._events.handle_next(self._cache.commit_due)

    def _may_start_effects(self) -> bool:
        # Effects wait for rebuilds, because a rebuild may change their inputs.
        if self._table.stale or self._table.rebuilds or self._failures.fatal:
            return False
        return bool(self._effects.deferred) and self._effects.may_start_more

    def _start_effects(self) -> None:
        if not self._may_start_effects():
            return
        try:
            # Looking ahead before each of a long series of effects would take quadratic time, so
            # it is done only when the number of batches is zero or a power of two.
            if self._effect_batches.bit_count() <= 1 and not self._policy.cached_only:
                self._driver.provide(BlobRequest(list(artifacts_awaiting_use([self._root]))))
            self._driver.commit_if_due()  # Another machine's result may replace this run's.
            if self._may_start_effects():
                self._effect_batches += 1
                self._effects.start_deferred()
        except (DataspaceError, OSError) as error:
            self._failures.add(explain(error), is_fatal=True)

    def _awaits_execs(self) -> bool:
        if self._table.stale and not self._failures.fatal:
            return not self._table.may_restart()
        return self._policy.mode != "plan" and self._driver.is_busy

    def _warn_of(self, error: DataspaceError) -> None:
        running = counted(len(self._dispatcher.running), "running exec")
        self._notify(f"failed: {printable(error.diagnostics[0].cause)}; waiting for {running}")
