"""Gives each part of a version's exports its recorded result, or else has the part evaluated."""

import logging
from collections.abc import Iterator
from functools import partial

from msgspec import DecodeError, msgpack

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RunError
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.engine.restarts import Restart, RestartReason
from dataspace_evaluator.language.eval.casts import with_suffixes_of_types
from dataspace_evaluator.language.eval.delayed import Continuation, Delayed, when
from dataspace_evaluator.language.eval.effects import Exec, Import
from dataspace_evaluator.language.eval.forcing import complete, map_members
from dataspace_evaluator.language.eval.interpreter import Defaults
from dataspace_evaluator.language.eval.python_values import collect_into
from dataspace_evaluator.language.eval.read_sets import current_reads, note_reads
from dataspace_evaluator.language.eval.selectors import key_text
from dataspace_evaluator.language.eval.values import Origin, Site, Value, Variant, members_of
from dataspace_evaluator.language.syntax import tree
from dataspace_evaluator.language.types.model import FuncType, RecordType, Type, kind_of
from dataspace_evaluator.language.types.modules import Loaded, Module
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef, File, files_of
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.sources.protocol import Sources

from ...catalog.protocol import Result
from ..encoding import Path, decode, encode, is_data
from ..executions import Executions, Owner
from ..shared_values import has_endless_results
from .parts import EvaluatedPart, Instance, Part, PartKey, WantedPart
from .replay import Replays
from .scopes import Scope, Scopes

log = logging.getLogger(__name__)

_SITE = Site()


class ResultReader:
    """One run's view of the exports of published versions."""

    def __init__(
        self,
        *,
        scopes: Scopes,
        executions: Executions,
        blobs: BlobStore,
        sources: Sources,
        counts: Counts,
    ) -> None:
        self.lost: set[PartKey] = set()
        """The recorded parts whose bytes are gone, so that they have to be evaluated again."""
        self._scopes = scopes
        self._executions = executions
        self._blobs = blobs
        self._sources = sources
        self._counts = counts
        self._has_execs_by_module: dict[Module, bool] = {}
        self.begin()

    def begin(self) -> None:
        """Start on a new evaluation of the program."""
        self.is_final = True
        """True if every part that was read is recorded, or will be."""
        self.read: dict[PartKey, list[Artifact]] = {}
        """The files and dirs of each recorded result that was read."""
        self.evaluated: dict[PartKey, EvaluatedPart] = {}
        self.replays = Replays(self._executions)
        self._parts: list[Part] = []
        self._makers: dict[Exec, str] = {}
        self._counted_makers: set[str] = set()
        self._executions.begin()

    def serve(
        self, loaded: Loaded, origin: Origin, defaults: Defaults, exports: dict[str, Value]
    ) -> dict[str, Value]:
        """Return a version's exports, with each pending part replaced by what its readers get."""
        module = loaded.module
        assert isinstance(module, Module)
        if not self._has_execs(module):
            return exports  # The bundle alone fixes its results, so they need no record.
        types = RecordType({name: module.interface.params[name].type for name in origin.given})
        if not is_data(types):
            self.is_final = False
            return exports
        assert loaded.bundle
        owner = Owner(loaded.version, loaded.bundle, origin.depth, has_endless_results(module))
        self._executions.add_owner(origin, owner)

        def find_scope(given: dict[str, Value]) -> Scope:
            scope = self._scopes.find(loaded, types, defaults, given)
            owner.params = scope.params
            return scope

        def complete_params() -> Value:
            return when(_SITE, (complete(_SITE, dict(origin.given), types),), find_scope)

        instance = Instance(
            scope=Continuation(_SITE, (), complete_params),
            owner=owner,
            permissions=origin.permissions,
            exports=exports,
            type=module.interface.exports,
        )
        return dict(self._wrap(instance, (), exports, instance.type))

    def unrepeatable_parts(self) -> list[WantedPart]:
        """Return the parts that the run wanted of a version whose execution it could not repeat."""
        wanted = []
        for part in self._parts:
            scope = part.instance.scope.value
            is_demanded = part.served.waiters is not None
            if not (is_demanded and scope) or scope.version != self._executions.unrepeatable:
                continue
            if not scope.inputs and scope.part_id(part.path) not in scope.recorded:
                wanted.append(WantedPart(scope.version, part.path, scope.given))
        return wanted

    def unserved_parts(self) -> Iterator[tuple[Owner, str, Delayed]]:
        """Yield the parts that will not be recorded, or that may have such parts inside.

        Each is given as its instance's owner, its export's name, and the node that evaluates it.
        """
        for part in self._parts:
            owner, scope = part.instance.owner, part.instance.scope.value
            if part.served.value is None or part.computed.fixed_to < owner.depth:
                result = scope and scope.recorded.get(scope.part_id(part.path))
                if not (result and result.maker):
                    yield owner, part.path[0], part.computed

    def restart_if_bytes_lost(self) -> None:
        """Raise `Restart` if the bytes of a result that was read are gone, to make them again."""
        digests_by_part = {
            key: {file.identity for each in artifacts for file in files_of(each) if not file.remote}
            for key, artifacts in self.read.items()
        }
        gone = self._blobs.missing(set().union(*digests_by_part.values()))
        if lost := {key for key, digests in digests_by_part.items() if digests & gone}:
            self.lost |= lost
            raise Restart(RestartReason.SERVED_BYTES_LOST) from None

    def _has_execs(self, module: Module) -> bool:
        """Return whether the module, or one that it imports, has an exec."""
        if module not in self._has_execs_by_module:
            has_own = any(isinstance(node, tree.Exec) for node in module.types)
            imported = (each.module for each in module.imports.values())
            self._has_execs_by_module[module] = has_own or any(
                self._has_execs(each) for each in imported if isinstance(each, Module)
            )
        return self._has_execs_by_module[module]

    def _wrap(self, instance: Instance, path: Path, value: Value, type: Type) -> Value:
        """Replace each pending part of a value by a node that looks for its result first."""
        if isinstance(type, FuncType):
            return value
        if not isinstance(value, Delayed):
            return self._wrap_members(instance, path, value, type)
        serve_part = partial(self._serve_part, instance, path, value, type)
        served = Continuation(_SITE, (instance.scope,), serve_part)
        self._parts.append(Part(instance, path, computed=value, served=served))
        return served

    def _wrap_members(self, instance: Instance, path: Path, head: Value, type: Type) -> Value:
        return map_members(
            head, type, lambda step, *member: self._wrap(instance, (*path, step), *member)
        )

    def _serve_part(
        self, instance: Instance, path: Path, computed: Delayed, type: Type, scope: Scope
    ) -> Value:
        """Return a part's recorded value, or else a node that evaluates the part."""
        result = self._scopes.result_at(scope, path)
        if not result and scope.without_names:
            # What release 0.1 served holds for a file of any suffix. No later result does.
            earlier = self._scopes.result_at(scope.without_names, path)
            if earlier and earlier.executions is None:
                scope, result = scope.without_names, earlier
        # A server goes by the member to tell which results are only their publisher's claim.
        if result and result.member != path[0]:
            raise DamagedError(f"a result of {scope.version} is recorded for another member")
        if result and (artifacts := self._load_artifacts(result, path)) is not None:
            return self._recorded_value(instance, path, computed, type, scope, result, artifacts)
        log.debug("evaluating a part of %s:%s, which has no usable result", scope.version, path[0])
        on_evaluated = partial(self._on_evaluated, instance, path, computed, type, scope)
        evaluated = Continuation(_SITE, (computed,), on_evaluated)
        if not instance.replay:
            instance.replay = self.replays.start(instance, scope.without_names or scope)
        return Continuation(_SITE, (instance.replay,), lambda _: evaluated)

    def _load_artifacts(self, result: Result, path: Path) -> list[Artifact] | None:
        """Return the files and dirs of a result, or None if they are lost."""
        key = result.key
        if key in self.read or key in self.lost:
            return self.read.get(key)
        name = printable(f"{result.version}:{'/'.join(_selectors_of(path))}")
        try:
            artifacts = self.read[key] = [self._sources.load(each) for each in result.artifacts]
        except (NotFoundError, DamagedError):
            log.info("the recorded result of %s cannot be loaded", name, exc_info=True)
            self.lost.add(key)
            return None
        log.debug("reading the recorded result of %s", name)
        self._executions.artifacts_read += [(artifact, name) for artifact in artifacts]
        if result.maker and result.maker not in self._counted_makers:
            self._counted_makers.add(result.maker)
            self._counts.cached += 1
        return artifacts

    def _recorded_value(
        self,
        instance: Instance,
        path: Path,
        computed: Delayed,
        type: Type,
        scope: Scope,
        result: Result,
        artifacts: list[Artifact],
    ) -> Value:
        if instance.permissions:
            instance.permissions.require_sources(artifacts)
        if kind_of(type) not in ("file", "dir"):
            # The value's text may come from anything in its bundle, or in any file of its params.
            digests = [scope.bundle, *(stored.digest for stored in result.inputs)]
            note_reads(ArtifactRef("file", digest, 0) for digest in digests)

        def fill_hole(inner: Path, inner_type: Type) -> Value:
            return self._wrap(instance, path + inner, _member(scope, computed, inner), inner_type)

        try:
            head = decode(msgpack.decode(result.value), type, artifacts, fill_hole)
        except (TypeError, ValueError, LookupError, DecodeError) as error:
            raise DamagedError(f"a result of {scope.version} does not have its type") from error
        # A result of release 0.1 has no suffixes, but a frozen path or a type may give them.
        if isinstance(computed, Import) and isinstance(head, File) and (ref := computed.frozen()):
            return head.named_like(ref)
        return with_suffixes_of_types(head, type)

    def _on_evaluated(
        self,
        instance: Instance,
        path: Path,
        computed: Delayed,
        type: Type,
        scope: Scope,
        head: Value,
    ) -> Value:
        """Keep a part's value to be recorded, unless it depends on more than its version fixes."""
        if computed.fixed_to < instance.owner.depth:
            self.is_final = False
            return head
        part_id = scope.part_id(path)
        has_holes = any(isinstance(member, Delayed) for member in members_of(head))
        maker = "" if has_holes else self._maker_of(computed, part_id)
        artifacts: list[Artifact] = []
        encoded = encode(head, type, collect_into(artifacts))
        self.evaluated[scope.version, part_id] = EvaluatedPart(
            scope=scope,
            path=path,
            computed=computed,
            value=msgpack.encode(encoded),
            artifacts=artifacts,
            maker=maker,
            reads=current_reads.get(),
        )
        return self._wrap_members(instance, path, head, type)

    def _maker_of(self, computed: Delayed, part_id: str) -> str:
        """Return a name for the last exec behind a part, or "" if no exec is behind it."""
        last = computed.behind
        while isinstance(last, tuple):
            last = last[-1]
        return self._makers.setdefault(last, part_id[:16]) if isinstance(last, Exec) else ""


def _selectors_of(path: Path) -> list[str]:
    return [step if isinstance(step, str) else key_text(step) for step in path]


def _member(scope: Scope, value: Value, path: Path) -> Value:
    """Return a member of the value as it is evaluated now, which may differ from its record."""
    if not path:
        return value

    def descend(head: Value) -> Value:
        members = {head.tag: head.value} if isinstance(head, Variant) else head
        try:
            member = members[path[0]]
        except LookupError:
            raise RunError(
                f"{scope.version} no longer gives a member that it once said it had",
                "one of its execs is not deterministic; publish a new version",
            ) from None
        return _member(scope, member, path[1:])

    return when(_SITE, (value,), descend)
