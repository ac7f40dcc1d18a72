"""Makes sure that all of a version's results come from the same executions.

With each result, a version records what every exec behind it gave. From then on those execs give
the version the same outputs, whatever the cache holds. Outputs that `gc` has removed are rebuilt,
and the run fails if they come out different.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError, RunError
from dataspace_evaluator.engine.keys import execution_id
from dataspace_evaluator.engine.pending import artifacts_awaiting_use, execs_behind
from dataspace_evaluator.language.eval.delayed import Delayed
from dataspace_evaluator.language.eval.effects import Exec
from dataspace_evaluator.language.eval.values import Origin, Value
from dataspace_evaluator.model.artifacts import Artifact, files_of
from dataspace_evaluator.model.executions import Execution, short_forms

from ..catalog.cache import CatalogCache
from ..catalog.protocol import NO_PARAMS, Result
from .legacy_executions import LegacyExecutions, OldExecution
from .shared_values import values_for_later_results

SPARE_BYTES = 64 << 20
"""One run keeps this much of the outputs that no unserved result is seen to need."""


class Owner(Struct, eq=False):
    """An instance of a version whose results are recorded."""

    version: str
    bundle: Digest
    depth: int
    has_endless_results: bool
    params: str = ""
    """The digest of its params, once they are known."""


class Executions:
    """The bindings of one run's execs to the executions that its versions have recorded."""

    def __init__(self, catalog_cache: CatalogCache, legacy: LegacyExecutions) -> None:
        self._catalog_cache = catalog_cache
        self._legacy = legacy
        self.artifacts_read: list[tuple[Artifact, str]] = []
        self.begin()

    def begin(self) -> None:
        """Forget what was looked up, for a new evaluation of the program."""
        self.replaying: set[str] = set()
        """The versions that are replaying what release 0.1 served, to find the execs behind it."""
        self.unrepeatable = ""
        """A version with an execution that could not be repeated, if there is one."""
        self._owners: dict[Origin, Owner] = {}
        self._ids: dict[Exec, Digest] = {}
        self._found: dict[tuple[str, Digest], Execution | None] = {}
        self._guessed: set[tuple[str, Digest]] = set()
        self._has_any: Callable[[str, Digest], bool] = cache(
            self._catalog_cache.may_have_executions
        )
        self._untraced: Callable[[str, Digest], list[Result]] = cache(
            self._catalog_cache.untraced_results
        )

    def add_owner(self, origin: Origin, owner: Owner) -> None:
        self._owners[origin] = owner
        if not origin.given:
            owner.params = NO_PARAMS

    def executions_for(self, nodes: Sequence[Exec]) -> dict[Exec, Execution]:
        """Return the recorded execution that each node has to use, for those that have one."""
        owners = {node: found for node in nodes if (found := self._owners_of(node))}
        wanted: dict[tuple[str, Digest], dict[Digest, Exec]] = defaultdict(dict)
        for node, candidates in owners.items():
            id = self._ids[node] = execution_id(node.spec)
            for owner in candidates:
                if (owner.version, id) not in self._found:
                    wanted[owner.version, owner.bundle][id] = node
        for (version, bundle), execs in wanted.items():
            self._look_up(version, bundle, execs)
        return {
            node: execution
            for node, candidates in owners.items()
            for owner in reversed(candidates)
            if (execution := self._found[owner.version, self._ids[node]])
        }

    def mismatch(self, node: Exec, execution: Execution) -> DataspaceError:
        """Return the error for an exec that no longer gives its recorded outputs."""
        self.unrepeatable = execution.version
        return RunError(
            f"{execution.version} has served results that rest on an output of {node.step.label}. "
            "That output is not in this store, and the exec now gives other bytes",
            "get this result from a store that has the output, "
            "or publish a new version with `--materialize`",
        )

    def require_traced(self, results: Iterable[Delayed], unrepeated: dict[Delayed, str]) -> None:
        """Refuse new results that share an exec with an old result that now comes out different.

        `unrepeated` has each such result of release 0.1, with its `VERSION:MEMBER`.
        """
        suspects = {
            key: unrepeated[result]
            for node, result in execs_behind(unrepeated)
            if (key := self._key_of(node)) and (key in self._guessed or not self._found[key])
        }
        if not suspects:
            return
        for node, _ in execs_behind(results):
            if (key := self._key_of(node)) in suspects:
                self.unrepeatable = key[0]
                raise RunError(
                    f"{suspects[key]} was served by an earlier release and now comes out "
                    f"different. It shares {node.step.label} with this result, "
                    "so the two might not match",
                    "publish a new version",
                )

    def unrecorded(self) -> list[Exec]:
        """Return the finished execs that a version, with its default params, has yet to record.

        An exported function or a `Copy` may have used them, though neither leaves a result.
        """
        return [
            node
            for node, id in self._ids.items()
            if node.value is not None
            and (owner := self._owners_of(node)[0]).params == NO_PARAMS
            and not (self._found[owner.version, id] or self._untraced(owner.version, owner.bundle))
        ]

    def behind(
        self, results: Iterable[Delayed], unserved: Iterable[tuple[Owner, str, Delayed]]
    ) -> list[Execution]:
        """Return the executions behind these results, saying which outputs `gc` has to keep.

        `unserved` has each part that is still to be served, with its instance and its member.
        """
        nodes = [node for node, _ in execs_behind(results)]
        members: dict[Owner, set[str]] = defaultdict(set)
        parts: list[Value] = []
        for owner, member, part in unserved:
            members[owner].add(member)
            parts.append(part)
        needed = self._digests_needed_later(nodes, members, parts)
        unfinished = {owner.version for owner in members}
        executions: dict[tuple[str, Digest], Execution] = {}
        spare: dict[tuple[str, Digest], int] = {}
        for node in nodes:
            if node not in self._ids:
                continue
            owner = self._owners_of(node)[0]
            key = owner.version, self._ids[node]
            if first := executions.get(key):
                if first.params != owner.params:
                    executions[key] = replace(first, is_shared=True)
                continue
            known = self._found[key]
            files = [file for artifact in node.value for file in files_of(artifact)]
            is_kept = bool(known and known.is_kept and owner.has_endless_results)
            if not is_kept and (owner.has_endless_results or owner.version in unfinished):
                is_kept = not node.spec.deterministic or any(f.digest in needed for f in files)
                if not is_kept:
                    spare[key] = sum(file.size for file in files)
            params = known.params if known and owner.params != NO_PARAMS else ""
            executions[key] = Execution(
                version=owner.version,
                bundle=owner.bundle,
                id=self._ids[node],
                key=node.key,
                outputs=short_forms(node.value),
                params=params or owner.params,
                is_kept=is_kept,
                is_shared=bool(known and (known.is_shared or known.params != owner.params)),
            )
        room = SPARE_BYTES
        for key in sorted(spare, key=spare.__getitem__):
            room -= spare[key]
            if room >= 0:
                executions[key] = replace(executions[key], is_kept=True)
        return list(executions.values())

    def _digests_needed_later(
        self, nodes: list[Exec], members: dict[Owner, set[str]], parts: list[Value]
    ) -> set[Digest | None]:
        """Return the digests of the files that unserved parts and later results will use."""
        values = list(parts)
        for instance in {node.instance for node in nodes}:
            if instance and (owner := self._owners.get(instance.origin)):
                values += values_for_later_results(instance, members.get(owner, ()))
        awaited = artifacts_awaiting_use(values)
        return {file.digest for artifact in awaited for file in files_of(artifact)}

    def _owners_of(self, node: Exec) -> list[Owner]:
        """Return the version that records the exec, and then those inside it that may have.

        They differ if an importer has taken the network away from its import.
        """
        if node.spec.effect or not (node.spec.runtime.is_hermetic or node.spec.is_for_this_machine):
            return []
        inner: list[Owner] = []
        instance = node.instance
        while instance:
            if owner := self._owners.get(instance.origin):
                if owner.depth <= node.fixed_to:
                    return [owner, *inner]
                inner.append(owner)
            instance = instance.outer
        return []

    def _key_of(self, node: Exec) -> tuple[str, Digest] | None:
        return (self._owners_of(node)[0].version, self._ids[node]) if node in self._ids else None

    def _look_up(self, version: str, bundle: Digest, execs: dict[Digest, Exec]) -> None:
        recorded = {}
        if self._has_any(version, bundle):
            recorded = {
                each.id: each for each in self._catalog_cache.executions(version, bundle, execs)
            }
        for id, node in execs.items():
            execution = recorded.get(id)
            if not execution and (old := self._old_execution(version, bundle, node)):
                execution = Execution(version, bundle, id, old.key, old.outputs)
            self._found[version, id] = execution

    def _old_execution(self, version: str, bundle: Digest, node: Exec) -> OldExecution | None:
        """Find the execution of release 0.1 that the version's results depend on, or may."""
        results = self._untraced(version, bundle)
        if not results and version not in self.replaying:
            return None
        id = execution_id(node.spec, as_first_release=True)
        trace = self._legacy.trace(version, results)
        if id in trace.executions:
            return trace.executions[id]
        if version in self.replaying or not trace.is_complete:
            self._guessed.add((version, self._ids[node]))
            return self._legacy.guess(id, node.spec)
        return None
