"""Finding each exec's result with the least work.

A record is enough to go on with, even if its blobs are gone. A blob is rebuilt only when its bytes
are needed. If it then comes out different, everything computed from the old one is *outdated*, and
the program is evaluated again: one result never mixes two generations. If a version's results rest
on the old one, the run fails instead.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ..clusters.protocol import Cluster, Environments
from ..core.batching import batched
from ..core.digests import Digest, digest_of
from ..core.errors import (
    DamagedError,
    DataspaceError,
    NotCachedError,
    NotFoundError,
    RefusedError,
    UnavailableError,
)
from ..language.eval.effects import Exec
from ..language.eval.read_sets import files_read
from ..model.artifacts import Artifact, Dir, File, files_of
from ..model.attempts import Attempt, Purpose
from ..model.execs import CacheEntry, Outcome
from ..model.executions import Execution
from .attempts import AttemptBuilder
from .cache_lookup import Cache
from .dispatch import Dispatcher
from .effects import Effects
from .events import Events
from .failures import Failures
from .graph import Graph
from .keys import execution_id, key_inputs_of
from .lineage import LineageRecorder
from .progress import Progress
from .protocols import Journal
from .provenance import Origins
from .tasks import BlobRequest, Call, Policy, ReadRequest, Task, Versions, WorkItem

MAX_REBUILDS = 3
"""Of one exec in one run. More would mean a disk that loses whatever it is given."""
MAX_REPAIRS = 10
"""How often one exec may start only to find an input gone."""
_BATCH = 2000


class Comparison(Struct, frozen=True):
    """What an exec gave before, and what it gave when it was verified."""

    attempt: Attempt
    before: tuple[Artifact, ...]
    again: tuple[Artifact, ...]


class TaskResolver:
    def __init__(
        self,
        environments: Environments,
        cluster: Cluster,
        cache: Cache,
        journal: Journal,
        origins: Origins,
        accounts: AttemptBuilder,
        events: Events,
        failures: Failures,
        progress: Progress,
        policy: Policy,
        notify: Callable[[str], None],
        versions: Versions | None,
        effects: Effects,
    ) -> None:
        self.tasks: dict[str, Task] = {}
        self.is_stale = False
        self.comparisons: list[Comparison] = []
        self.due_effects: list[Callable[[], None]] = []
        """Each of these starts an effect. The engine decides when that is safe."""
        self.dispatcher = Dispatcher(
            self, cluster, cache, journal, events, progress, policy.max_running, notify
        )
        self._environments = environments
        self._cache = cache
        self._journal = journal
        self._origins = origins
        self._accounts = accounts
        self._failures = failures
        self._counts = progress.counts
        self._policy = policy
        self._notify = notify
        self._versions = versions
        self._effects = effects
        self._generation = -1
        self._rebuilding: set[WorkItem] = set()
        self._new_calls: list[Call] = []
        self._enrolled: list[Task] = []

    def begin(self, graph: Graph) -> None:
        """Serve a new evaluation of the program. What is running goes on, as it may be wanted."""
        self._graph, self.is_stale = graph, False
        self._generation += 1
        self._counts.cached = self._counts.cached_on_host = 0
        for work in self.dispatcher.waiting:
            if work.purpose == "effect":  # It has yet to start, or has asked to be tried again.
                self._effects.cancel(execution_id(work.task.node.spec))
        self._effects.begin_evaluation()
        self._accounts.begin()
        self._lineage = LineageRecorder(self._origins, self._accounts, self._journal)
        self.due_effects.clear()
        self.dispatcher.withdraw_waiting()
        self._rebuilding.clear()
        for task in self.tasks.values():
            task.waiting = None
            if task.work in self.dispatcher.running:
                task.work.needed_by = []
            else:
                task.work = None

    @property
    def is_busy(self) -> bool:
        running = (work.task.generation == self._generation for work in self.dispatcher.running)
        return bool(self.dispatcher.waiting or self.dispatcher.reading) or any(running)

    @property
    def is_rebuilding(self) -> bool:
        return bool(self._rebuilding)

    @property
    def may_start_over(self) -> bool:
        """Doing so after each of a thousand rebuilds would take quadratic time. And an effect must
        not be cut short, or end after the one that takes its place."""
        return not (
            any(work in self.dispatcher.waiting for work in self._rebuilding)
            or any(work.purpose == "effect" for work in self.dispatcher.running)
        )

    def find(self, nodes: Sequence[Exec]) -> None:
        """Settle each node now, or when its exec has run."""
        for batch in batched(nodes, _BATCH):
            bound = self._versions.executions_for(batch) if self._versions else {}
            fresh = [task for node in batch if (task := self._enrol(node, bound.get(node)))]
            self._meet_new_calls()
            known = self._known_outputs(fresh)
            self._journal.reused([task.node.key for task in known])
            for task in dict.fromkeys(self._enrolled):
                if task.outputs is not None:
                    self._complete(task, task.outputs)
            self._enrolled.clear()
            wanted = []
            for task in fresh:
                if task in known:
                    self._count_as_cached(task)
                    self._complete(task, known[task])
                elif not task.node.spec.effect:
                    wanted.append(self._want(task, "new"))
                elif self._policy.mode == "plan":
                    wanted.append(self._want(task, "effect"))
                elif self._policy.mode == "run":
                    self.due_effects.append(partial(self._start_effect, task))
            self.provide(wanted)

    def read(self, node: Exec, reading: ReadRequest) -> None:
        """Have an executor read an exec's references, without which it has no key."""
        self._fail_if_cached_only(node)
        self.dispatcher.submit(WorkItem(Task(Digest(""), node, False), "new", reading=reading))

    def adopt(self, winners: dict[Digest, tuple[Artifact, ...]]) -> None:
        """Another machine recorded these first, and every machine has to go on from the same."""
        for key, outputs in winners.items():
            if (task := self.tasks.get(key)) and task.outputs and _differ(task.outputs, outputs):
                self._outdate(task, outputs, "was also run elsewhere, with another result")

    def provide(self, needs: list[BlobRequest]) -> None:
        """Rebuild what these need and the store lacks, and what that needs in turn."""
        while needs:
            lost = self._cache.lost(artifact for need in needs for artifact in need.artifacts)
            deeper = []
            for need in needs:
                for maker in self._makers(need.artifacts, lost) if lost else ():
                    need.unmet += 1
                    if not (maker.work or maker.has_failed):
                        maker.rebuilds += 1
                        deeper.append(self._want(maker, "rebuild"))
                    if maker.work:
                        maker.work.needed_by.append(need)
                if not need.unmet:
                    need.then()
            needs = deeper

    def verify_all(self) -> None:
        """Run each exec that the program used once more, unless it is known to vary."""
        tasks = (t for t in self.tasks.values() if t.generation == self._generation)
        known = [t for t in tasks if t.outputs is not None and t.node.spec.deterministic]
        self.provide([self._want(task, "verify") for task in known])

    def can_repair(self, error: DataspaceError, artifacts: list[Artifact]) -> bool:
        """Whether using these artifacts failed for want of a blob that an exec can make again, or
        that another exec or run has made again since."""
        if not isinstance(error, NotFoundError | DamagedError):
            return False
        if self._makers(artifacts, self._cache.lost(artifacts)):
            return True
        stored = (file for artifact in artifacts for file in files_of(artifact) if not file.places)
        wanted = [file for file in stored if file.identity == error.diagnostics[0].blob]
        return bool(wanted) and self._cache.can_read(wanted)

    # What the dispatcher asks and tells

    def halt(self, error: DataspaceError) -> None:
        self._failures.add(error, is_fatal=True)

    def check_moot(self, works: list[WorkItem]) -> Iterator[bool]:
        """Each may have outdated inputs, or another run may have done it."""
        found = self._cache.look_up([w.task.key for w in works if w.purpose in ("new", "rebuild")])
        return (self._is_moot(work, found.get(work.task.key)) for work in works)

    def _is_moot(self, work: WorkItem, outputs: tuple[Artifact, ...] | None) -> bool:
        task = work.task
        if self.is_stale and work.purpose in ("new", "effect"):
            self._cache.claims.release(task.key)
            return True
        if work.purpose in ("effect", "verify"):
            return self.is_stale
        if outputs is None or not task.accepts(outputs):
            return False
        if work.purpose == "rebuild" and self._cache.lost(outputs):
            return False
        self._cache.claims.release(task.key)
        if work.purpose == "new":
            self._journal.reused([task.key])
            self._count_as_cached(task)
        self._fulfil(work, outputs)
        return True

    def describe(self, work: WorkItem) -> Attempt:
        spec = work.task.node.spec
        return self._accounts.attempt(
            work, key_inputs_of(spec, self._environments.fingerprint(spec))
        )

    def starting(self, work: WorkItem, attempt: Attempt) -> None:
        if work.purpose == "effect":
            self._effects.start(execution_id(work.task.node.spec), f"the effect {attempt.title}")

    def stopped(self, work: WorkItem, outcome: Outcome) -> None:
        if work.purpose == "effect" and not outcome.error:
            self._effects.finish(execution_id(work.task.node.spec), outcome.outputs)

    def ended(
        self, work: WorkItem, attempt: Attempt, outcome: Outcome, outputs: tuple[Artifact, ...]
    ) -> None:
        task, is_recorded = work.task, work.purpose in ("new", "rebuild") and not outcome.error
        if work.purpose == "effect" and not outcome.error:
            self._effects.finish(execution_id(task.node.spec), outcome.outputs)
        if task.execution and is_recorded and not task.accepts(outputs):
            self._cache.claims.release(task.key)
            self._refuse(work, task.execution)
            return
        # A version's execution never takes the place of what the key gives to everyone else.
        if is_recorded and not (task.execution and task.key in self.tasks):
            label, seconds = attempt.step.label, outcome.usage.seconds
            made = attempt.key_inputs, outcome.outputs
            record = CacheEntry(task.key, *made, label, task.hermetic, attempt.text_sources)
            self._cache.add(
                record, seconds, replace=work.purpose == "rebuild" and not task.execution
            )
        elif work.purpose != "verify":
            self._cache.claims.release(task.key)
        if outcome.error:
            self._failed(work, attempt, outcome)
        elif work.purpose == "verify":
            assert task.outputs is not None
            self.comparisons.append(Comparison(attempt, task.outputs, outputs))
        else:
            self._counts.executed += 1
            task.has_run = True
            if task.is_cached:
                self._count_as_cached(task, -1)
            self._fulfil(work, outputs)

    # Tasks

    def _enrol(self, node: Exec, execution: Execution | None) -> Task | None:
        """Join the node to the task with its key, and return that if it has to be looked up."""
        try:
            if node.spec.effect and not self._policy.may_export:
                raise RefusedError("`get` never runs an exec that is an `effect`", "use `run`")
            fingerprint = self._environments.fingerprint(node.spec)
        except DataspaceError as error:
            raise error.at(node.site.span) from None
        key = digest_of(key_inputs_of(node.spec, fingerprint))
        node.key = execution.key if execution else key
        name = " ".join([key, *(each.digest for each in execution.outputs)]) if execution else key
        if (task := self.tasks.get(name)) is None:
            task = self.tasks[name] = Task(key, node, fingerprint.hermetic, execution)
        if is_first := task.generation != self._generation:
            task.generation, task.node, task.calls = self._generation, node, {}
            if task.is_cached:
                self._count_as_cached(task)
            if node.spec.effect:
                self._recall_effect(task)
        task.waiting = task.waiting or []
        task.waiting.append((node, self._call_for(task, node)))
        if task.outputs is not None:
            self._enrolled.append(task)
            return None
        return task if is_first and not (task.work or task.has_failed) else None

    def _call_for(self, task: Task, node: Exec) -> Call:
        """Nearly every task has one node, so origins are not compared until there are two."""
        if None in task.calls:
            first = task.calls.pop(None)
            task.calls[self._origins_of(first.node)] = first
        origins = self._origins_of(node) if task.calls else None
        if origins not in task.calls:
            task.calls[origins] = Call(task, node)
            self._new_calls.append(task.calls[origins])
        return task.calls[origins]

    def _origins_of(self, node: Exec) -> Hashable:
        version = node.instance.loaded.version if node.instance else ""
        inputs = map(self._origins.fingerprint, node.spec.inputs())
        return version, node.step, files_read(node.reads), *inputs

    def _meet_new_calls(self) -> None:
        for attempt in self._accounts.meet(self._new_calls):
            if attempt.started:
                self._journal.note(attempt)
        self._new_calls = []

    def _recall_effect(self, task: Task) -> None:
        effect = self._effects.reach(execution_id(task.node.spec))
        if effect and effect.outputs is not None and task.outputs is None:
            task.outputs = self._cache.load(effect.outputs)

    def _known_outputs(self, tasks: list[Task]) -> dict[Task, tuple[Artifact, ...]]:
        """Return the outputs that a version or the cache has for each task that has any."""
        known = {}
        for task in tasks:
            if task.execution and task.execution.is_trusted:
                with suppress(NotFoundError, DamagedError):
                    known[task] = self._cache.load(task.execution.outputs)
        self._cache.hold(known.values())
        others = [task for task in tasks if task not in known and not task.node.spec.effect]
        hits = self._cache.look_up([task.key for task in others])
        return known | {t: hits[t.key] for t in others if t.key in hits and t.accepts(hits[t.key])}

    def _refuse(self, work: WorkItem, execution: Execution) -> None:
        assert self._versions
        task = work.task
        task.work, task.has_failed = None, True
        self._rebuilding.discard(work)
        self._counts.failed += 1
        error = self._versions.mismatch(task.node, execution)
        self._failures.add(error.at(task.node.site.span), is_fatal=True)

    def _start_effect(self, task: Task) -> None:
        self.provide([self._want(task, "effect")])

    def _count_as_cached(self, task: Task, change: int = 1) -> None:
        task.is_cached = change > 0
        if task.generation == self._generation:
            self._counts.cached += change
            self._counts.cached_on_host += change * (not task.hermetic)

    def _fail_if_cached_only(self, node: Exec) -> None:
        if self._policy.cached_only:
            cause = f"it is not cached: {node.step.label} would have to run"
            remedy = (
                "drop any `--cached-only`; on a server, use a token that may `run`, or `--here`"
            )
            raise NotCachedError(cause, remedy)

    def _want(self, task: Task, purpose: Purpose) -> BlobRequest:
        self._fail_if_cached_only(task.node)
        work = WorkItem(task, purpose)
        if purpose != "verify":
            task.work = work
        if purpose == "rebuild":
            self._rebuilding.add(work)
        return self._inputs_of(work)

    def _inputs_of(self, work: WorkItem) -> BlobRequest:
        return BlobRequest(
            list(work.task.node.spec.inputs()), partial(self.dispatcher.submit, work)
        )

    def _makers(self, artifacts: list[Artifact], lost: dict[int, list[File]]) -> list[Task]:
        """A lost file that no exec can make is left for whoever reads it to report."""
        makers = (self._origins.maker(file) for t in artifacts for file in lost.get(id(t), ()))
        return [
            maker
            for maker in dict.fromkeys(makers)
            if maker
            and not maker.node.spec.effect
            and (maker.work or maker.rebuilds < MAX_REBUILDS)
        ]

    def _fulfil(self, work: WorkItem, outputs: tuple[Artifact, ...]) -> None:
        task = work.task
        task.work = None
        self._rebuilding.discard(work)
        if task.outputs is None:
            self._complete(task, outputs)
        elif _differ(outputs, task.outputs):
            self._outdate(task, outputs, "came out different this time")
        else:
            for need in work.needed_by:
                need.unmet -= 1
                if not need.unmet:
                    need.then()

    def _outdate(self, task: Task, outputs: tuple[Artifact, ...], why: str) -> None:
        if not self.is_stale:
            self._notify(f"{task.node.step.label} {why}, so what used it is redone")
        task.outputs, self.is_stale = outputs, True

    def _complete(self, task: Task, outputs: tuple[Artifact, ...]) -> None:
        for node, call in task.waiting or ():
            if call.outputs is None:
                is_first = call.node is task.node
                call.outputs = outputs if is_first else tuple(map(_copy, outputs))
                self._origins.add(call, call.outputs)
                self._lineage.settled(call)
            self._graph.settle(node, call.outputs)
        task.outputs, task.waiting = outputs, None

    def _failed(self, work: WorkItem, attempt: Attempt, outcome: Outcome) -> None:
        task, again, error = work.task, self._inputs_of(work), outcome.error
        assert error
        may_repeat = work.purpose != "effect" or _lacked_an_input(outcome)
        if work.purpose == "effect" and may_repeat:
            self._effects.cancel(execution_id(task.node.spec))
        is_wanted = task.generation == self._generation and not self.is_stale
        if may_repeat and task.repairs < MAX_REPAIRS and self.can_repair(error, again.artifacts):
            attempt.state, task.repairs = "retried", task.repairs + 1
            if is_wanted:
                self.provide([again])
            elif task.work is work:
                task.work = None
            return
        if work.purpose != "verify":
            task.work, task.has_failed = None, True
        self._rebuilding.discard(work)
        self._counts.failed += 1
        found, cause = error.diagnostics[0], f"{attempt.title}: {attempt.problem}"
        detail = f"{found.detail}\nits id, for `dataspace logs` and `shell`, is {attempt.id}"
        error = type(error).of([replace(found, cause=cause, detail=detail.lstrip())])
        # With no Docker or no store, every other exec would only fail the same way.
        self._failures.add(
            error.at(task.node.site.span), is_fatal=isinstance(error, UnavailableError)
        )
        if self.is_busy:
            self._notify(f"failed: {cause}")


def _differ(these: tuple[Artifact, ...], those: tuple[Artifact, ...]) -> bool:
    return [artifact.identity for artifact in these] != [artifact.identity for artifact in those]


def _copy(output: Artifact) -> Artifact:
    if isinstance(output, File):
        return replace(output, original=None)
    files = {path: replace(file, original=None) for path, file in output.files.items()}
    copy = Dir(files, output.executable, output.empty)
    copy.attributes = output.attributes
    return copy


def _lacked_an_input(outcome: Outcome) -> bool:
    """Tell whether an exec failed for want of a blob, before its script could do anything."""
    has_run = bool(outcome.usage.cpu_seconds or outcome.log)
    return isinstance(outcome.error, NotFoundError | DamagedError) and not has_run
