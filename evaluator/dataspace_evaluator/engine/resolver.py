"""Maps the exec nodes of the graph to tasks, and gives each node its task's outputs."""

import logging
from collections.abc import Container, Hashable, Sequence

from msgspec.structs import replace

from ..clusters.protocol import Environments
from ..core.digests import digest_of
from ..core.errors import DataspaceError, RefusedError
from ..language.eval.effects import Exec
from ..language.eval.read_sets import files_read
from ..model.artifacts import Artifact, Dir, File
from ..model.attempts import Attempt
from ..model.executions import Execution
from ..storage.sources.protocol import Sources
from .attempts import AttemptBuilder
from .cache_lookup import Cache
from .effects import Effects
from .graph import Graph
from .imports import Imports
from .keys import execution_id, key_inputs_of
from .lineage import LineageRecorder
from .policy import Policy
from .protocols import Journal, Versions
from .provenance import Origins
from .state import Command, Settle, TaskTable
from .tasks import Call, Task, TaskState, WorkItem

log = logging.getLogger(__name__)


class TaskResolver:
    """The link between the graph of the current evaluation and the tasks of the run."""

    def __init__(
        self,
        *,
        table: TaskTable,
        cache: Cache,
        environments: Environments,
        sources: Sources,
        imports: Imports,
        journal: Journal,
        versions: Versions | None,
        effects: Effects,
        policy: Policy,
    ) -> None:
        self._table = table
        self._cache = cache
        self._environments = environments
        self._journal = journal
        self._versions = versions
        self._effects = effects
        self._policy = policy
        self._origins = Origins(imports, versions)
        self._attempts = AttemptBuilder(self._origins, sources)
        self._new_calls: list[Call] = []

    def begin(self, graph: Graph) -> None:
        """Start on a new evaluation of the program."""
        self._graph = graph
        self._unsettled: dict[Task, list[tuple[Exec, Call]]] = {}
        self._attempts.begin()
        self._lineage = LineageRecorder(self._origins, self._attempts, self._journal)

    def resolve(self, nodes: Sequence[Exec]) -> list[Command]:
        """Join each node to its task, look up the new tasks, and return what has to be done."""
        executions = self._versions.executions_for(nodes) if self._versions else {}
        commands: list[Command] = []
        new: list[Task] = []
        for node in nodes:
            task, is_first = self._register(node, executions.get(node))
            if is_first and node.spec.effect:
                commands += self._reuse_effect(task)
            if task.outputs is not None:
                commands.append(Settle(task))
            elif is_first and task.state is TaskState.NEW:
                new.append(task)
        self._label_new_calls()
        hits = self._cache.known_outputs(new)
        if log.isEnabledFor(logging.DEBUG):
            _log_lookups(new, hits)
        self._journal.reused([task.node.key for task in hits])
        return commands + self._table.looked_up(new, hits)

    def settle(self, task: Task) -> None:
        """Give the task's outputs to the nodes that wait for them."""
        outputs = task.outputs
        assert outputs is not None
        for node, call in self._unsettled.pop(task, ()):
            if call.outputs is None:
                is_first = call.node is task.node
                call.outputs = outputs if is_first else tuple(map(_copy, outputs))
                self._origins.add(call, call.outputs)
                self._lineage.settled(call)
            self._graph.settle(node, call.outputs)

    def makers(self, artifacts: list[Artifact], lost: dict[int, list[File]]) -> list[Task]:
        """Return the tasks that made the lost files of these artifacts."""
        files = (file for artifact in artifacts for file in lost.get(id(artifact), ()))
        return [task for task in dict.fromkeys(map(self._origins.maker, files)) if task]

    def describe(self, work: WorkItem) -> Attempt:
        """Return the record of a new attempt at the work item."""
        spec = work.task.node.spec
        key_inputs = key_inputs_of(spec, self._environments.fingerprint(spec))
        return self._attempts.attempt(work, key_inputs)

    def mismatch(self, task: Task) -> DataspaceError:
        """Return the error for a task whose exec no longer gives what its version is bound to."""
        assert self._versions
        assert task.execution
        return self._versions.mismatch(task.node, task.execution).at(task.node.site.span)

    def _register(self, node: Exec, execution: Execution | None) -> tuple[Task, bool]:
        """Compute a node's key. Return its task, and whether it is the task's first node."""
        try:
            if node.spec.effect and not self._policy.may_export:
                raise RefusedError("`get` never runs an exec that is an `effect`", "use `run`")
            fingerprint = self._environments.fingerprint(node.spec)
        except DataspaceError as error:
            raise error.at(node.site.span) from None
        key = digest_of(key_inputs_of(node.spec, fingerprint))
        node.key = execution.key if execution else key
        task, is_first = self._table.register(node, key, execution, hermetic=fingerprint.hermetic)
        self._unsettled.setdefault(task, []).append((node, self._call_for(task, node)))
        return task, is_first

    def _call_for(self, task: Task, node: Exec) -> Call:
        # Nearly every task has one node, so origins are not compared until there are two.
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

    def _label_new_calls(self) -> None:
        for attempt in self._attempts.add_calls(self._new_calls):
            if attempt.started:
                self._journal.note(attempt)
        self._new_calls = []

    def _reuse_effect(self, task: Task) -> list[Command]:
        """Give an effect its outputs if this run or job has already performed it."""
        effect = self._effects.reach(execution_id(task.node.spec))
        if effect and effect.outputs is not None and task.state is TaskState.NEW:
            return self._table.effect_already_done(task, self._cache.load(effect.outputs))
        return []


def _log_lookups(tasks: list[Task], hits: Container[Task]) -> None:
    for task in tasks:
        if task in hits:
            log.debug("cache hit for %s", task)
        elif not task.node.spec.effect:
            log.debug("cache miss for %s", task)


def _copy(output: Artifact) -> Artifact:
    """Return an equal artifact that is another object, and so can have another origin."""
    if isinstance(output, File):
        return replace(output, original=None)
    files = {path: replace(file, original=None) for path, file in output.files.items()}
    copy = Dir(files, output.executable, output.empty)
    copy.attributes = output.attributes
    return copy
