"""Performs the nodes that the graph cannot: imports, image look-ups, reads, copies and checks.

Execs are passed on to `TaskDriver`. Anything else that may take long runs on an I/O thread.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..clusters.protocol import Environments
from ..core.activity import Activity
from ..core.diagnostics import printable
from ..core.digests import Digest
from ..core.errors import DamagedError, DataspaceError, NotFoundError, RefusedError, explain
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
from ..language.eval.values import Value
from ..language.syntax.lexer import decode_text
from ..model.artifacts import Artifact, File, LocalPath, RemoteObject, files_of
from ..model.execs import HOST, ON_HOST, Host, RuntimeChoice
from ..model.grants import IMAGE
from ..storage.contents.protocol import Contents
from ..storage.sources.protocol import Sources
from .driver import TaskDriver
from .effects import Effects
from .events import Events
from .failures import Failures
from .graph import Graph
from .imports import Imports
from .policy import Policy
from .progress import Progress
from .remote_reads import ExecutorRead, LocalRead, PendingReads, unidentified
from .state import TaskTable
from .tasks import BlobRequest, ReadRequest

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

log = logging.getLogger(__name__)

_IO_THREADS = 4


class Operations:
    """The performer of the due nodes of one run's graph."""

    def __init__(
        self,
        *,
        table: TaskTable,
        driver: TaskDriver,
        environments: Environments,
        sources: Sources,
        contents: Contents,
        imports: Imports,
        effects: Effects,
        events: Events,
        failures: Failures,
        progress: Progress,
        policy: Policy,
        notify: Callable[[str], None],
    ) -> None:
        self.has_open_inputs = False
        """True once a bundle has read a URL that it did not freeze."""
        self.in_background = 0
        """The number of operations that have been handed to I/O threads and have not ended."""
        self._table = table
        self._driver = driver
        self._environments = environments
        self._sources = sources
        self._contents = contents
        self._imports = imports
        self._effects = effects
        self._events = events
        self._failures = failures
        self._progress = progress
        self._policy = policy
        self._notify = notify
        self._threads: ThreadPoolExecutor | None = None

    def begin(self, graph: Graph) -> None:
        """Start on a new evaluation of the program."""
        self._graph = graph
        self._reads = PendingReads()
        self.planned_reads: list[File] = []
        self.planned_copies: list[str] = []

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)

    def perform(self, nodes: list[Delayed]) -> None:
        """Perform a batch of due nodes together, so that each database is asked once."""
        execs: list[Exec] = []
        inspections: list[Inspect] = []
        node = nodes[0]  # An error is reported at the node that was reached last.
        try:
            self._imports.prepare(each for each in nodes if isinstance(each, Import))
            files = unidentified(nodes)
            self._sources.fill_known_digests(files)
            has_unread = bool(files and unidentified(nodes))
            for node in nodes:
                if has_unread and (reads := self._reads.needed_by(node)):
                    self._wait_for_reads(node, reads)
                elif isinstance(node, Exec):
                    execs.append(node)
                elif isinstance(node, Inspect):
                    inspections.append(node)
                else:
                    self._perform_one(node)
            if inspections:
                findings = self._contents.cached_findings([each.inspection for each in inspections])
                for node, finding in zip(inspections, findings, strict=True):
                    if finding is None:
                        self._perform_one(node)
                    else:
                        self._graph.settle(node, finding)
            if not self._failures.fatal:
                self._driver.resolve(execs)
        except (DataspaceError, OSError) as error:
            self._failures.add_at(node, error)

    def _wait_for_reads(self, node: Delayed, reads: list[Delayed]) -> None:
        self._graph.wait(node, reads)
        if self._policy.mode == "plan" and any(isinstance(read, ExecutorRead) for read in reads):
            self._graph.upcoming[node.site] += 1

    def _perform_one(self, node: Delayed) -> None:
        match node:
            case Import():
                if node.fixed_to == NEVER:
                    self._require_open_input(node, f"the {node.kind}")
                    self.has_open_inputs = True
                self._graph.settle(node, self._imports.artifact(node))
            case FindImage() if node.name == HOST:
                self._graph.settle(node, ON_HOST)
            case FindImage() if not self._environments.runtime.runs_images:
                node.fixed_to = NEVER
                self._graph.settle(node, RuntimeChoice(Host(), self._environments.runtime))
            case FindImage():
                self._find_image(node)
            case LocalRead(file=File(places=[LocalPath(path=path)], size=size)):
                activity = Activity(printable(decode_text(path)), "hashing", size)
                self._run_on_thread(node, activity, partial(self._sources.identify, node.file))
            case LocalRead(file=File(places=[RemoteObject(url=url)], size=size)):
                activity = Activity(printable(url), "reading", size)
                self._run_on_thread(node, activity, partial(self._sources.identify, node.file))
            case ExecutorRead() if self._policy.mode == "plan":
                self.planned_reads += node.files
            case ExecutorRead():
                on_read = partial(self._on_executor_read, self._graph, node)
                self._driver.read(node.exec, ReadRequest(node.files, on_read))
            case Export():
                self._reach_copy(node)
            case Inspect():
                inspect = partial(self._inspect, node)
                self._driver.provide(BlobRequest(list(node.inspection.files), inspect))
            case Notice():
                self._notify(node.text)
                self._graph.settle(node, ())
            case _:
                assert isinstance(node, Identify), node
                self._graph.settle(node, ())

    def _find_image(self, node: FindImage) -> None:
        """Resolve an image and check the grants for it, before any key is made from it."""
        if not (frozen := node.frozen()):
            self._require_open_input(node, "the image")
        permissions = node.origin.permissions
        grantees = permissions.grantees(IMAGE) if permissions else ()
        if frozen and not grantees:
            self._graph.settle(node, RuntimeChoice(frozen, self._environments.runtime))
        else:
            choose = partial(self._environments.choose, node.name, frozen, grantees)
            self._run_on_thread(node, Activity(node.name, "finding"), choose)

    def _require_open_input(self, node: Lookup, what: str) -> None:
        if self._policy.is_frozen and not node.is_callers_choice():
            cause = f"{what} `{node.name}` is an open input, and DATASPACE_FROZEN is set"
            raise RefusedError(cause, "pass it as a param, or publish it fixed")

    def _on_executor_read(
        self, graph: Graph, node: ExecutorRead, error: DataspaceError | None
    ) -> None:
        if graph is not self._graph:
            return  # The run has restarted since the read began.
        if error:
            self._failures.add_at(node, error)
        else:
            graph.settle(node, ())

    def _reach_copy(self, node: Export) -> None:
        if not self._policy.may_export:
            raise RefusedError("`get` never performs a `Copy`", "use `run` instead")
        if node.origin.permissions:
            node.origin.permissions.require("copy")
        effect_id = self._effects.id_of_copy(node.artifact, node.url)
        if self._policy.mode != "run":
            self._request_copy(node, effect_id)
        elif self._effects.reach(effect_id):
            self._graph.settle(node, ())
        else:
            self._effects.deferred.append(partial(self._request_copy, node, effect_id))

    def _request_copy(self, node: Export, effect_id: Digest) -> None:
        self._driver.provide(BlobRequest([node.artifact], partial(self._copy, node, effect_id)))

    def _copy(self, node: Export, effect_id: Digest) -> None:
        self._driver.commit_if_due()  # Another machine's result may replace this run's.
        url = printable(decode_text(node.url))

        def copy() -> None:
            self._effects.start(effect_id, f"the copy to {url}")
            try:
                self._sources.export(node.artifact, node.url)
            except (NotFoundError, DamagedError):
                self._effects.cancel(effect_id)  # The copy is repeated after a rebuild.
                raise
            self._effects.finish(effect_id)

        if self._policy.mode != "run":
            self.planned_copies.append(url)
            self._graph.settle(node, ())
        elif not (self._table.stale or self._failures.fatal):
            activity = Activity(url, "copying", sum(file.size for file in files_of(node.artifact)))
            repeat = partial(self._request_copy, node, effect_id)
            self._run_on_thread(node, activity, copy, [node.artifact], repeat)

    def _inspect(self, node: Inspect) -> None:
        inspection = node.inspection
        doing = "checking" if inspection.kind == "check" else "reading"
        activity = Activity(node.site.label or inspection.what, doing)
        inspect = partial(self._contents.inspect, inspection)
        repeat = partial(self._perform_one, node)
        self._run_on_thread(node, activity, inspect, inspection.files, repeat)

    def _run_on_thread(
        self,
        node: Delayed,
        activity: Activity,
        operation: Callable[[], Value],
        inputs: Sequence[Artifact] = (),
        repeat: Callable[[], None] | None = None,
    ) -> None:
        """Run an operation on an I/O thread, and settle the node with its result.

        If it finds one of its `inputs` lost, and that can be repaired, `repeat` is called instead.
        """

        def on_done(future: Future[Value]) -> None:
            self.in_background -= 1
            try:
                result = future.result()
            except (DataspaceError, OSError) as error:
                if repeat and self._driver.can_repair(explain(error), list(inputs)):
                    log.info("repeating an operation that found an input gone", exc_info=True)
                    repeat()
                else:
                    self._failures.add_at(node, error)
            else:
                self._graph.settle(node, () if result is None else result)

        if not self._threads:
            from concurrent.futures import ThreadPoolExecutor  # A cached run needs no threads.

            self._threads = ThreadPoolExecutor(_IO_THREADS, "io")
        self.in_background += 1
        future = self._threads.submit(self._progress.perform, activity, operation)
        self._events.when_done(future, on_done)
