"""Evaluates a delayed value: performs the effects that the graph says are due, until it settles.

One thread owns the graph, the interpreter and the scheduler. Execs, and hashing or copying that
would take long, run elsewhere and report back through one queue.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import Struct

from ..clusters.protocol import Cluster, Environments
from ..core.activity import Activity
from ..core.diagnostics import counted, printable
from ..core.digests import Digest
from ..core.errors import (
    DamagedError,
    DataspaceError,
    NotFoundError,
    RefusedError,
    UnavailableError,
    explain,
)
from ..language.eval.delayed import NEVER, Delayed
from ..language.eval.effects import (
    Exec,
    Export,
    FindImage,
    Identify,
    Import,
    Inspect,
    Lookup,
    Notice,
)
from ..language.eval.forcing import files_in
from ..language.eval.values import Site, Value
from ..language.syntax.lexer import decode_text
from ..model.artifacts import Artifact, File, LocalPath, RemoteObject, files_of
from ..model.attempts import Attempt
from ..model.execs import HOST, Step
from ..model.grants import IMAGE
from ..storage.action_cache.protocol import ActionCache
from ..storage.blobs.protocol import BlobStore
from ..storage.contents.protocol import Contents
from ..storage.sources.protocol import Sources
from .attempts import AttemptBuilder
from .cache_lookup import Cache
from .effects import Effects
from .events import Events
from .failures import Failures
from .graph import Graph
from .imports import Imports
from .pending import artifacts_awaiting_use
from .progress import Progress
from .protocols import Claims, Journal
from .provenance import Origins
from .remote_reads import Fetch, Read, Reads, unidentified
from .resolver import Comparison, TaskResolver
from .tasks import BlobRequest, Policy, ReadRequest, Versions

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_IO_THREADS = 4
_COMMIT_RETRY = 1.0


class Backends(Struct, frozen=True):
    blobs: BlobStore
    action_cache: ActionCache
    claims: Claims
    journal: Journal
    sources: Sources
    environments: Environments
    cluster: Cluster
    contents: Contents


class Plan(Struct, frozen=True):
    cached: list[tuple[str, Step]]
    """By key."""
    would_run: list[Attempt]
    would_copy: list[str]
    would_read: list[File]
    """References that have never been read, without which their execs have no keys."""
    unknown: dict[Site, int]
    """How many execs, or choices of what to evaluate, wait at each site for what would run."""

    def summary(self) -> str:
        execs = sum(number for site, number in self.unknown.items() if site.step)
        text = f"execs: {len(self.cached):,} cached, {len(self.would_run):,} would run"
        text += f", {execs:,} not known yet" * bool(execs)
        return text + ", and perhaps more" * any(not site.step for site in self.unknown)


class Engine:
    """Serves one run. `build` makes the value afresh, since a run may have to start over."""

    def __init__(
        self,
        backends: Backends,
        policy: Policy,
        progress: Progress,
        notify: Callable[[str], None],
        versions: Versions | None = None,
        effects: Effects | None = None,
    ) -> None:
        self.has_open_inputs = False
        """Whether a bundle has read a URL that it did not freeze."""
        self._sources, self._environments = backends.sources, backends.environments
        self._journal, self._contents = backends.journal, backends.contents
        self._policy = policy
        self._progress = progress
        self._notify = notify
        self._cache = Cache(
            backends.blobs, backends.action_cache, backends.claims, backends.sources
        )
        self._imports = Imports(backends.sources)
        self._events = Events()
        self._effects = effects or Effects()
        self._failures = Failures(fail_fast=policy.fail_fast)
        origins = Origins(self._imports, versions)
        self._resolver = TaskResolver(
            self._environments,
            backends.cluster,
            self._cache,
            self._journal,
            origins,
            AttemptBuilder(origins, backends.sources),
            self._events,
            self._failures,
            progress,
            policy,
            notify,
            versions,
            self._effects,
        )
        self._in_background = 0
        self._cleanup = ExitStack()

    def evaluate(
        self, build: Callable[[], Value], deliver: Callable[[Value], None] = lambda _: None
    ) -> Value:
        """The value, with its files in the store. `deliver` is called again if one is damaged."""

        def hand_over(value: Value) -> bool:
            files: list[Artifact] = list(files_in(value)) if self._resolver.tasks else []
            while self._obtain(files):
                self._commit_if_due(by=math.inf)  # Delivering may take long, or block for good.
                if self._resolver.is_stale:
                    break
                try:
                    deliver(value)
                    return True
                except DataspaceError as error:
                    if not self._resolver.can_repair(error, files):
                        raise
            return False

        self._effects.require_all_finished()
        with self._running():
            while (value := self._settle(build)) is None or not hand_over(value):
                if self._failures.fatal or not self._resolver.is_stale:
                    self._failures.raise_any()
                    raise AssertionError("only a failure can leave a value unsettled")
        return value

    def plan(self, build: Callable[[], Value]) -> Plan:
        with self._running():
            if (value := self._settle(build)) is not None:
                self._obtain(list(files_in(value)))
            self._failures.raise_any()
            tasks = self._resolver.tasks.values()
            return Plan(
                [(task.key, task.node.step) for task in tasks if task.is_cached and not task.work],
                [self._resolver.describe(task.work) for task in tasks if task.work],
                self._copies,
                self._unread,
                +self._graph.upcoming,
            )

    def verify(self, build: Callable[[], Value]) -> list[Comparison]:
        with self._running():
            while True:
                self._settle(build)
                if not self._resolver.is_stale:
                    self._resolver.comparisons.clear()
                    self._resolver.verify_all()
                    self._work()
                self._failures.raise_any()
                if not self._resolver.is_stale:
                    return self._resolver.comparisons

    # The loop

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._cleanup:
            self._cleanup.callback(self._commit)
            self._cleanup.callback(self._resolver.dispatcher.stop)
            self._cleanup.callback(self._commit_if_due, by=math.inf)  # Stopping takes a while.
            try:
                yield
            finally:
                for activity in list(self._progress.activities):
                    activity.is_cancelled = True

    def _settle(self, build: Callable[[], Value]) -> Value:
        """The value's head; None if something failed, is only planned, or has been outdated."""
        self._graph = graph = Graph(self._fail)
        self._reads = Reads()
        self._unread: list[File] = []
        self._copies: list[str] = []
        self._resolver.begin(graph)
        self._progress.backlog = partial(self._resolver.dispatcher.backlog, graph.upcoming)
        self._effect_batches = 0
        self._root = value = build()
        if isinstance(value, Delayed):
            graph.demand(value)
            self._work()
            if self._resolver.is_stale:
                return None
            value = value.value
        if not self._effects.may_start_more:
            self._failures.raise_any()
            self._effects.require_all_reached()
        return value

    def _obtain(self, artifacts: list[Artifact]) -> bool:
        need = BlobRequest(artifacts, lambda: None)
        self._resolver.provide([need])
        self._work()
        return not (need.unmet or self._resolver.is_stale)

    def _work(self) -> None:
        """Until nothing more can be done with this graph."""
        search, has_warned = self._resolver, False
        while True:
            self._commit_if_due(by=time.monotonic())
            while not (search.is_stale or self._failures.fatal) and (due := self._graph.advance()):
                self._perform(due)
            if self._failures.fatal:
                search.dispatcher.withdraw_waiting()
                if not search.is_busy:
                    return
                if not has_warned:
                    has_warned = True
                    self._warn_of(self._failures.fatal)
            elif self._policy.mode != "plan":
                self._start_effects()
                search.dispatcher.start_what_fits()
                may_advance = self._graph.has_ready or self._may_start_effects()
                if self._failures.fatal or (may_advance and not search.is_stale):
                    continue
            if not (self._in_background or self._awaits_execs()):
                return
            self._events.handle_next(self._cache.due)

    def _may_start_effects(self) -> bool:
        """Effects wait for rebuilds, because a rebuild may change their inputs."""
        search = self._resolver
        must_wait = search.is_stale or search.is_rebuilding or self._failures.fatal
        return bool(search.due_effects) and self._effects.may_start_more and not must_wait

    def _start_effects(self) -> None:
        search = self._resolver
        if not self._may_start_effects():
            return
        try:
            # Looking ahead before each of a long series of effects would take quadratic time.
            if self._effect_batches.bit_count() <= 1 and not self._policy.cached_only:
                search.provide(
                    [BlobRequest(list(artifacts_awaiting_use([self._root])), lambda: None)]
                )
            self._commit_if_due(by=math.inf)  # Another machine's result may take the place of ours.
            if self._may_start_effects():
                self._effect_batches += 1
                due, search.due_effects = search.due_effects, []
                for start in due:
                    start()
        except (DataspaceError, OSError) as error:
            self._failures.add(explain(error), is_fatal=True)

    def _awaits_execs(self) -> bool:
        if self._resolver.is_stale and not self._failures.fatal:
            return not self._resolver.may_start_over
        return self._policy.mode != "plan" and self._resolver.is_busy

    def _warn_of(self, error: DataspaceError) -> None:
        running = counted(len(self._resolver.dispatcher.running), "running exec")
        self._notify(f"failed: {printable(error.diagnostics[0].cause)}; waiting for {running}")

    def _commit_if_due(self, by: float) -> None:
        if self._cache.due and self._cache.due <= by:
            try:
                self._commit()
            except (UnavailableError, OSError):
                # A script may have filled the disk, for now. The last commit reports what lasts.
                self._cache.commit_within(_COMMIT_RETRY)

    def _commit(self) -> None:
        self._resolver.adopt(self._cache.commit())
        self._journal.commit()

    def _fail(self, node: Delayed, error: DataspaceError | OSError) -> None:
        self._failures.add(explain(error).at(node.site.span), is_fatal=True)

    # Effects

    def _perform(self, effects: list[Delayed]) -> None:
        """Works on a whole batch, so that each database is asked once."""
        execs: list[Exec] = []
        inspections: list[Inspect] = []
        node = effects[0]
        try:
            self._imports.prepare(each for each in effects if isinstance(each, Import))
            self._sources.recall(files := unidentified(effects))
            has_unread = bool(files and unidentified(effects))
            for node in effects:
                if has_unread and (reads := self._reads.needed_by(node)):
                    self._graph.wait(node, reads)
                    if self._policy.mode == "plan" and any(isinstance(r, Fetch) for r in reads):
                        self._graph.upcoming[node.site] += 1
                elif isinstance(node, Exec):
                    execs.append(node)
                elif isinstance(node, Inspect):
                    inspections.append(node)
                else:
                    self._perform_one(node)
            known = (
                self._contents.recall([n.inspection for n in inspections]) if inspections else ()
            )
            for node, finding in zip(inspections, known, strict=True):
                self._perform_one(node) if finding is None else self._graph.settle(node, finding)
            if not self._failures.fatal:
                self._resolver.find(execs)
        except (DataspaceError, OSError) as error:
            self._fail(node, error)

    def _perform_one(self, node: Delayed) -> None:
        match node:
            case Import():
                if node.fixed_to == NEVER:
                    self._require_open_input(node, f"the {node.kind}")
                    self.has_open_inputs = True
                self._graph.settle(node, self._imports.artifact(node))
            case FindImage() if node.name == HOST:
                self._graph.settle(node, False)
            case FindImage() if not self._policy.use_images:
                node.fixed_to = NEVER
                self._graph.settle(node, False)
            case FindImage():
                self._find_image(node)
            case Read(file=File(places=[LocalPath(path=path)], size=size)):
                activity = Activity(printable(decode_text(path)), "hashing", size)
                self._hand_off(node, activity, partial(self._sources.identify, node.file))
            case Read(file=File(places=[RemoteObject(url=url)], size=size)):
                activity = Activity(printable(url), "reading", size)
                self._hand_off(node, activity, partial(self._sources.identify, node.file))
            case Fetch() if self._policy.mode == "plan":
                self._unread += node.files
            case Fetch():
                fetched = partial(self._fetched, self._graph, node)
                self._resolver.read(node.exec, ReadRequest(node.files, fetched))
            case Export() if not self._policy.may_export:
                raise RefusedError("`get` never performs a `Copy`", "use `run` instead")
            case Export():
                if node.origin.permissions:
                    node.origin.permissions.require("copy")
                self._reach_copy(node)
            case Inspect():
                inspect = partial(self._inspect, self._graph, node)
                self._resolver.provide([BlobRequest(list(node.inspection.files), inspect)])
            case Notice():
                self._notify(node.text)
                self._graph.settle(node, ())
            case _:
                assert isinstance(node, Identify), node
                self._graph.settle(node, ())

    def _find_image(self, node: FindImage) -> None:
        """Grants are checked here, before any exec's key is made from the image."""
        if not (frozen := node.frozen()):
            self._require_open_input(node, "the image")
        activity, permissions = Activity(node.name, "finding"), node.origin.permissions
        if permissions and (grantees := permissions.grantees(IMAGE)):
            find = partial(self._environments.resolve_for, node.name, frozen, grantees)
            self._hand_off(node, activity, find)
        elif frozen:
            self._graph.settle(node, frozen)
        else:
            self._hand_off(node, activity, partial(self._environments.resolve, node.name))

    def _require_open_input(self, node: Lookup, what: str) -> None:
        if self._policy.is_frozen and not node.is_callers_choice():
            cause = f"{what} `{node.name}` is an open input, and DATASPACE_FROZEN is set"
            raise RefusedError(cause, "pass it as a param, or publish it fixed")

    def _fetched(self, graph: Graph, node: Fetch, error: DataspaceError | None) -> None:
        if graph is self._graph:
            self._fail(node, error) if error else graph.settle(node, ())

    def _reach_copy(self, node: Export) -> None:
        id = self._effects.id_of_copy(node.artifact, node.url)
        need = BlobRequest([node.artifact], partial(self._copy, node, id))
        if self._policy.mode != "run":
            self._resolver.provide([need])
        elif self._effects.reach(id):
            self._graph.settle(node, ())
        else:
            self._resolver.due_effects.append(partial(self._resolver.provide, [need]))

    def _copy(self, node: Export, id: Digest) -> None:
        self._commit_if_due(by=math.inf)  # Another machine's result may take the place of ours.
        url = printable(decode_text(node.url))

        def copy() -> None:
            self._effects.start(id, f"the copy to {url}")
            try:
                self._sources.export(node.artifact, node.url)
            except (NotFoundError, DamagedError):
                self._effects.cancel(id)  # It is made once the lost bytes have been rebuilt.
                raise
            self._effects.finish(id)

        def again() -> None:
            self._resolver.provide([BlobRequest([node.artifact], partial(self._copy, node, id))])

        if self._policy.mode != "run":
            self._copies.append(url)
            self._graph.settle(node, ())
        elif not (self._resolver.is_stale or self._failures.fatal):
            activity = Activity(url, "copying", sum(file.size for file in files_of(node.artifact)))
            self._hand_off(node, activity, copy, [node.artifact], again)

    def _inspect(self, graph: Graph, node: Inspect) -> None:
        if graph is self._graph:
            doing = "checking" if node.inspection.kind == "check" else "reading"
            activity = Activity(node.site.label or node.inspection.what, doing)
            work = partial(self._contents.inspect, node.inspection)
            self._hand_off(node, activity, work, node.inspection.files)

    def _hand_off(
        self,
        node: Delayed,
        activity: Activity,
        work: Callable[[], Value],
        inputs: Sequence[Artifact] = (),
        again: Callable[[], None] | None = None,
    ) -> None:
        """If one of the `inputs` turns out to be lost, it is made again, and so is the node."""

        def done(future: Future[Value]) -> None:
            self._in_background -= 1
            try:
                self._graph.settle(node, () if (result := future.result()) is None else result)
            except (DataspaceError, OSError) as error:
                if inputs and self._resolver.can_repair(explain(error), list(inputs)):
                    again() if again else self._perform_one(node)
                else:
                    self._fail(node, error)

        self._in_background += 1
        self._events.when_done(
            self._io_threads.submit(self._progress.perform, activity, work), done
        )

    @cached_property
    def _io_threads(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(_IO_THREADS, "io")
        self._cleanup.callback(threads.shutdown, wait=False, cancel_futures=True)
        return threads
