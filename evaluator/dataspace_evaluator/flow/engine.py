"""Evaluates a delayed value: performs the effects that the graph says are due, until it settles.

One thread owns the graph, the interpreter and the scheduler. Execs, and hashing or copying that
would take long, run elsewhere and report back through one queue.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from ..diagnostics import Diagnostic
from ..digests import Digest, digest_of
from ..errors import DataspaceError, ExecError, RefusedError, explain
from ..language.eval.delayed import Delayed
from ..language.eval.effects import Exec, Export, FindImage, Identify, Import, Notice
from ..language.eval.values import Site, Value
from ..protocols import Alloc, Assoc, Repository, Sources
from ..tasks import HOST, Record
from ..tokens import Dir, File, Stored, Token
from .cache import Cache
from .graph import Graph
from .imports import Imports
from .keys import ingredients_of
from .scheduler import Scheduler

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

MAX_LISTED_FAILURES = 10
_IO_THREADS = 4


class Policy(Struct, frozen=True):
    max_running: int = 256
    use_images: bool = True
    may_export: bool = True
    fail_fast: bool = False


class Counts(Struct):
    """Of execs."""

    executed: int = 0
    cached: int = 0
    failed: int = 0
    cached_on_host: int = 0


class _Task(Struct, eq=False):
    """All the nodes of this run that have one key."""

    key: Digest
    ingredients: bytes
    hermetic: bool
    nodes: list[Exec]
    outputs: tuple[Token, ...] | None = None


class _Read(Delayed):
    """Settles once a large file has been hashed."""

    __slots__ = ("file",)

    def __init__(self, site: Site, file: File) -> None:
        super().__init__(site)
        self.file = file


class Engine:
    """Serves one run."""

    def __init__(
        self,
        repository: Repository,
        assoc: Assoc,
        sources: Sources,
        alloc: Alloc,
        policy: Policy,
        counts: Counts,
        notify: Callable[[str], None],
    ) -> None:
        self._cache = Cache(repository, assoc, sources)
        self._sources = sources
        self._alloc = alloc
        self._policy = policy
        self._counts = counts
        self._notify = notify
        self._graph = Graph(self._abort)
        self._imports = Imports(sources)
        self._reads: dict[int, _Read] = {}
        self._tasks: dict[Digest, _Task] = {}
        self._announced: set[str] = set()
        self._failures: list[Diagnostic] = []
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._in_flight = 0
        self._cleanup = ExitStack()

    def evaluate(self, value: Value) -> Value:
        """The value's head. When an exec fails, those that do not depend on it still finish."""
        if not isinstance(value, Delayed):
            return value
        self._graph.demand(value)
        with self._cleanup:
            self._cleanup.callback(self._cache.commit)
            while True:
                while effects := self._graph.advance():
                    self._perform(effects)
                if not self._in_flight:
                    break
                self._handle_next_event()
        if self._failures:
            raise ExecError.of(self._listed_failures())
        return value.value

    def _handle_next_event(self) -> None:
        """Waits for one, but no longer than finished work may go unrecorded."""
        try:
            event = self._events.get(timeout=self._cache.commit_if_due())
        except Empty:
            return
        self._in_flight -= 1
        event()

    def _abort(self, node: Delayed, error: DataspaceError | OSError) -> NoReturn:
        explained = explain(error).at(node.site.span)
        raise type(explained).of([*self._listed_failures(), *explained.diagnostics]) from None

    def _listed_failures(self) -> list[Diagnostic]:
        listed = self._failures[:MAX_LISTED_FAILURES]
        unlisted = len(self._failures) - len(listed)
        return [*listed, Diagnostic(f"{unlisted:,} more failed")] if unlisted else listed

    # Effects

    def _perform(self, effects: list[Delayed]) -> None:
        """Works on a whole batch, so that each database is asked once."""
        fresh: list[_Task] = []
        node = effects[0]
        try:
            self._sources.recall(_unidentified(t for each in effects for t in _tokens_of(each)))
            for node in effects:
                if unread := _unidentified(_tokens_of(node)):
                    self._graph.wait(node, [self._read(node.site, file) for file in unread])
                elif isinstance(node, Exec):
                    self._enrol(node, fresh)
                else:
                    self._perform_one(node)
        except (DataspaceError, OSError) as error:
            self._abort(node, error)
        if fresh:
            self._look_up(fresh)

    def _perform_one(self, node: Delayed) -> None:
        match node:
            case Import():
                self._graph.settle(node, self._imports.token(node))
            case FindImage() if node.name == HOST or not self._policy.use_images:
                self._graph.settle(node, False)
            case FindImage():
                self._graph.settle(node, node.frozen() or self._alloc.resolve(node.name))
            case _Read():
                self._in_background(node, partial(self._sources.identify, node.file))
            case Export() if self._policy.may_export:
                self._in_background(node, partial(self._sources.export, node.token, node.url))
            case Export():
                raise RefusedError("`get` never performs a `Copy`", "use `run` instead")
            case Notice():
                self._notify(node.text)
                self._graph.settle(node, ())
            case _:
                assert isinstance(node, Identify), node
                self._graph.settle(node, ())

    def _read(self, site: Site, file: File) -> _Read:
        return self._reads.setdefault(id(file), _Read(site, file))

    def _in_background(self, node: Delayed, work: Callable[[], None]) -> None:
        def done(future: Future[None]) -> None:
            try:
                future.result()
            except (DataspaceError, OSError) as error:
                self._abort(node, error)
            self._graph.settle(node, ())

        self._expect(self._io_threads.submit(work), done)

    def _expect(self, future: Future[Any], done: Callable[[Future[Any]], None]) -> None:
        """Have `done` called on the engine's own thread."""
        self._in_flight += 1
        future.add_done_callback(lambda _: self._events.put(partial(done, future)))

    @cached_property
    def _io_threads(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(_IO_THREADS, "io")
        self._cleanup.callback(threads.shutdown, wait=False, cancel_futures=True)
        return threads

    # Execs

    def _enrol(self, node: Exec, fresh: list[_Task]) -> None:
        """Join the node to the task with its key. A new task is added to `fresh`."""
        environment = self._alloc.environment(node.spec)
        ingredients = ingredients_of(node.spec, environment)
        key = digest_of(ingredients)
        if (task := self._tasks.get(key)) is None:
            task = self._tasks[key] = _Task(key, ingredients, environment.hermetic, [])
            fresh.append(task)
        if task.outputs is None:
            task.nodes.append(node)
        else:
            self._graph.settle(node, task.outputs)

    def _look_up(self, tasks: list[_Task]) -> None:
        hits = self._cache.look_up([task.key for task in tasks])
        for task in tasks:
            if task.key in hits:
                self._counts.cached += 1
                self._counts.cached_on_host += not task.hermetic
                self._complete(task, hits[task.key])
            else:
                self._scheduler.submit(task, task.nodes[0].spec.resources)
        if len(hits) < len(tasks):
            self._start()

    @cached_property
    def _scheduler(self) -> Scheduler[_Task]:
        return Scheduler(self._alloc.capacity, self._policy.max_running)

    def _start(self) -> None:
        for task in self._scheduler.assign():
            node = task.nodes[0]
            if node.site.label not in self._announced:
                self._announced.add(node.site.label)
                self._notify(f"running {node.site.label}")
            self._expect(self._alloc.submit(node.spec), partial(self._finished, task))

    def _finished(self, task: _Task, future: Future[tuple[Stored, ...]]) -> None:
        node = task.nodes[0]
        self._scheduler.finish(task)
        try:
            outputs = future.result()
        except (DataspaceError, OSError) as error:
            self._failed(node, error)
        else:
            self._counts.executed += 1
            # A label holds a file's name, which need not be UTF-8.
            label = node.site.label.encode(errors="replace").decode()
            record = Record(task.key, task.ingredients, outputs, label, task.hermetic)
            self._cache.add(record)
            self._complete(task, self._cache.outputs(record))
        self._start()

    def _failed(self, node: Exec, error: DataspaceError | OSError) -> None:
        """A script's failure is its own. Any other, such as a full disk, ends the run."""
        self._counts.failed += 1
        if not isinstance(error, ExecError):
            self._abort(node, error)
        [found] = error.diagnostics
        labelled = ExecError.of([replace(found, cause=f"{node.site.label}: {found.cause}")])
        if self._policy.fail_fast:
            self._abort(node, labelled)
        self._failures += labelled.at(node.site.span).diagnostics

    def _complete(self, task: _Task, outputs: tuple[Token, ...]) -> None:
        for node in task.nodes:
            self._graph.settle(node, outputs)
        task.outputs, task.nodes, task.ingredients = outputs, [], b""


def _tokens_of(node: Delayed) -> Iterable[Token]:
    """Those that need digests before the effect can go ahead."""
    if isinstance(node, Exec):
        return node.spec.inputs()
    if isinstance(node, Identify):
        return node.files
    return (node.token,) if isinstance(node, Export) else ()


def _unidentified(tokens: Iterable[Token]) -> list[File]:
    distinct = {id(token): token for token in tokens}.values()
    files = (file for t in distinct for file in (t.unidentified() if isinstance(t, Dir) else (t,)))
    return [file for file in files if file.digest is None]
