"""A version's result, once served, never changes.

Whoever reads a version, with `get` or by importing it, sees each pending part of its exports
through a *ledger*. A part that is on record is read from there, and its execs are not even looked
up. Any other is evaluated, and recorded if the run succeeds. A collection's record has holes for
its pending members, which are parts of their own, so nothing is computed that was not asked for.
`executions.py` sees to it that parts which are computed at different times fit together.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest, digest_of
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RunError
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.engine.read_records import ReadRecorder
from dataspace_evaluator.engine.restarts import Restart, RestartReason
from dataspace_evaluator.language.eval.casts import with_suffixes_of_types
from dataspace_evaluator.language.eval.delayed import ALWAYS, Continuation, Delayed, Pending, when
from dataspace_evaluator.language.eval.effects import Exec, Import
from dataspace_evaluator.language.eval.forcing import complete, map_members
from dataspace_evaluator.language.eval.interpreter import Defaults
from dataspace_evaluator.language.eval.permissions import Permissions
from dataspace_evaluator.language.eval.python_values import collect_into
from dataspace_evaluator.language.eval.read_sets import ReadSet, current_reads, note_reads
from dataspace_evaluator.language.eval.selectors import key_text
from dataspace_evaluator.language.eval.values import Origin, Site, Value, Variant, members_of
from dataspace_evaluator.language.syntax import tree
from dataspace_evaluator.language.types.model import FuncType, RecordType, Type, kind_of
from dataspace_evaluator.language.types.modules import Loaded, Module
from dataspace_evaluator.model.artifacts import (
    Artifact,
    ArtifactRef,
    File,
    files_of,
    remote_files_in,
)
from dataspace_evaluator.model.executions import Execution
from dataspace_evaluator.model.text_sources import NO_TEXT
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.blobs.transfer import blobs_in
from dataspace_evaluator.storage.sources.protocol import Sources

from ..catalog.cache import CatalogCache
from ..catalog.protocol import Result
from .encoding import Path, decode, encode, is_data
from .executions import Executions, Owner
from .shared_values import has_endless_results

_SITE = Site()
_Key = tuple[str, Digest]
"""A version, and a part."""


class _Scope(Struct, eq=False):
    """One version, with one choice of params."""

    version: str
    bundle: Digest
    params: Digest
    inputs: list[Artifact]
    recorded: dict[Digest, Result]
    given: dict[str, Value]
    """The params that differ from their defaults."""
    encoded: bytes
    """What `params` is the digest of."""
    has_asked_catalog: bool = False
    unnamed: "_Scope | None" = None
    """This is where release 0.1 recorded these params, since it knew a file by its bytes alone."""


class _Reader(Struct, eq=False):
    """One instance of a version."""

    scope: Delayed
    owner: Owner
    permissions: Permissions | None
    exports: dict[str, Value]
    type: Type
    replay: Delayed | None = None
    """This settles once the parts that release 0.1 served have been evaluated again."""


class _Part(Struct, frozen=True):
    """This is a pending part of an export, as it is evaluated and as its readers see it."""

    reader: _Reader
    path: Path
    real: Delayed
    seen: Delayed


class WantedPart(Struct, frozen=True):
    version: str
    path: Path
    params: dict[str, Value]


class _Fresh(Struct, frozen=True):
    scope: _Scope
    path: Path
    value: bytes
    artifacts: list[Artifact]
    maker: str
    reads: ReadSet
    real: Delayed


class ImportedPart(Struct, frozen=True):
    """A part of an import that was evaluated in this run, because it was not on record."""

    result: Result
    path: Path
    params: dict[str, Value]


class ResultRecorder:
    """Serves one run."""

    def __init__(
        self,
        catalog_cache: CatalogCache,
        blobs: BlobStore,
        sources: Sources,
        counts: Counts,
        preserve: Callable[[Iterable[Digest]], None],
        executions: Executions,
    ) -> None:
        self._executions = executions
        self._preserve = preserve
        self._catalog_cache = catalog_cache
        self._blobs = blobs
        self._sources = sources
        self._counts = counts
        self._read_recorder = ReadRecorder(sources)
        self._has_execs: dict[Module, bool] = {}
        self._lost: set[_Key] = set()
        self._scopes: dict[tuple[str, Digest, Digest], _Scope] = {}
        self.unpublished = ""
        """A version whose results are only gathered, in `offered`, for its publisher to submit."""
        self.offered: list[Result] = []
        self.imported: list[ImportedPart] = []
        """What `offered` rests on, beyond what its imports had served."""
        self.begin()

    def begin(self) -> None:
        """For each evaluation of the program."""
        self.is_final = True
        """Whether every part that was read is, or will be, on record."""
        self._read: dict[_Key, list[Artifact]] = {}
        self._fresh: dict[_Key, _Fresh] = {}
        self._makers_read = {""}
        self._makers: dict[Exec, str] = {}
        self._parts: list[_Part] = []
        self._repeated: list[Delayed] = []
        self._unrepeated: dict[Delayed, str] = {}
        self._executions.begin()

    def serve(
        self,
        loaded: Loaded,
        origin: Origin,
        defaults: Defaults,
        exports: dict[str, Value],
    ) -> dict[str, Value]:
        module = loaded.module
        assert isinstance(module, Module)
        if not self._may_vary(module):
            return exports
        types = RecordType({name: module.interface.params[name].type for name in origin.given})
        if not is_data(types):
            self.is_final = False
            return exports
        assert loaded.bundle
        owner = Owner(loaded.version, loaded.bundle, origin.depth, has_endless_results(module))
        self._executions.add_owner(origin, owner)

        def find_scope(given: dict[str, Value]) -> _Scope:
            found = self._scope(loaded, types, defaults, given)
            owner.params = found.params
            return found

        scope = Continuation(
            _SITE,
            (),
            lambda: when(_SITE, (complete(_SITE, dict(origin.given), types),), find_scope),
        )
        reader = _Reader(scope, owner, origin.permissions, exports, module.interface.exports)
        return dict(self._wrap(reader, (), exports, reader.type))

    def parts_in_doubt(self) -> list[WantedPart]:
        """Return the parts that the run wanted of a version whose execution it could not repeat."""
        return [
            WantedPart(scope.version, part.path, scope.given)
            for part in self._parts
            if part.seen.waiters is not None and (scope := part.reader.scope.value)
            if scope.version == self._executions.lost and not scope.inputs
            if _part_id(scope, part.path) not in scope.recorded
        ]

    def forget_what_was_recorded(self) -> None:
        self._scopes.clear()

    def params_of(self, version: str) -> Digest | None:
        """Return the digest of the params that the version was first read with, if it was read."""
        return next((s.params for s in self._scopes.values() if s.version == version), None)

    def artifacts_to_record(self) -> list[Artifact]:
        return [artifact for fresh in self._fresh.values() for artifact in fresh.artifacts]

    def commit(self, wanted: list[File]) -> None:
        """Once the run has its value, which has these files."""
        if self._read and self._blobs.missing([f.identity for f in wanted if not f.places]):
            self.distrust_lost()
        unrecorded = self._executions.unrecorded()
        if not self._fresh:
            self._commit_without_results(unrecorded)
            return
        scopes = {fresh.scope for fresh in self._fresh.values()}
        inputs = {scope: tuple(map(self._cite, scope.inputs)) for scope in scopes}
        results = [
            self._result(part, each, inputs[each.scope]) for (_, part), each in self._fresh.items()
        ]
        reals = [fresh.real for fresh in self._fresh.values()]
        self._executions.require_traced(reals, self._unrepeated)
        executions = self._executions.behind(
            [*reals, *self._repeated, *unrecorded], self._unserved()
        )
        results = _with_executions(results, executions)
        self._blobs.sync()
        self._preserve(self._blobs_to_keep(executions))
        artifacts = (stored for result in results for stored in result.artifacts)
        self._preserve(blob for stored in artifacts for blob in blobs_in(self._blobs, stored))
        self.offered = [result for result in results if result.version == self.unpublished]
        self.imported = [
            ImportedPart(result, fresh.path, fresh.scope.given)
            for result, fresh in zip(results, self._fresh.values(), strict=True)
            if self.unpublished not in ("", result.version)
        ]
        if self._catalog_cache.record([r for r in results if r.version != self.unpublished]):
            self._fresh = {}
            return
        for scope in scopes:
            scope.recorded |= self._known_here(scope.version, scope.bundle, scope.params)
            self._ask_catalog(scope)
        for result in results:
            scope = self._fresh[result.key].scope
            first = scope.recorded.get(result.part, result)
            if result.key in self._lost and not result.agrees_with(first):
                cause = f"bytes that {scope.version} served are lost, and it now gives others"
                raise DamagedError(
                    cause, "restore the store from a backup, or publish a new version"
                )
        raise Restart(RestartReason.RESULT_RECORDED_ELSEWHERE)

    def _commit_without_results(self, nodes: list[Exec]) -> None:
        if nodes:
            executions = self._executions.behind(nodes, self._unserved())
            self._blobs.sync()
            self._preserve(self._blobs_to_keep(executions))
            if not self._catalog_cache.record_executions(executions):
                raise Restart(RestartReason.EXECUTION_RECORDED_ELSEWHERE)

    def distrust_lost(self) -> None:
        """If the bytes of parts that were read are gone, start over and make them again."""
        files = {
            p: {f.identity for t in artifacts for f in files_of(t) if not f.remote}
            for p, artifacts in self._read.items()
        }
        gone = self._blobs.missing(set().union(*files.values()))
        if lost := {part for part, digests in files.items() if digests & gone}:
            self._lost |= lost
            raise Restart(RestartReason.SERVED_BYTES_LOST) from None

    def _unserved(self) -> Iterator[tuple[Owner, str, Delayed]]:
        """Yield the parts that will not be on record, or that may have such parts inside."""
        for part in self._parts:
            if part.seen.value is None or part.real.fixed_to < part.reader.owner.depth:
                scope = part.reader.scope.value
                result = scope and scope.recorded.get(_part_id(scope, part.path))
                if not (result and result.maker):
                    yield part.reader.owner, part.path[0], part.real

    def _blobs_to_keep(self, executions: list[Execution]) -> Iterator[Digest]:
        """Yield the outputs that are kept and the listings of the rest, if they are still here."""
        blobs: set[Digest] = set()
        for execution in executions:
            for stored in execution.outputs:
                if execution.is_kept:
                    blobs.update(blobs_in(self._blobs, stored))
                elif stored.is_index:
                    blobs.add(stored.digest)
        yield from blobs - self._blobs.missing(blobs)

    def _may_vary(self, module: Module) -> bool:
        """Without an exec, the bundle itself is all the record that is needed."""
        if module not in self._has_execs:
            imported = (i.module for i in module.imports.values() if isinstance(i.module, Module))
            has_own = any(isinstance(node, tree.Exec) for node in module.types)
            self._has_execs[module] = has_own or any(map(self._may_vary, imported))
        return self._has_execs[module]

    def _scope(
        self, loaded: Loaded, types: RecordType, find_defaults: Defaults, given: dict[str, Value]
    ) -> _Scope:
        """A param that is given its default counts as not given. Defaults are found only now, so
        that it makes no difference whether the other params were delayed."""
        assert loaded.bundle
        defaults = find_defaults(given) if given else {}
        scope = self._keyed_scope(loaded, types, defaults, given, with_names=True)
        frozen = loaded.module.frozen if isinstance(loaded.module, Module) else None
        has_files = any(isinstance(artifact, File) for artifact in scope.inputs)
        if has_files and frozen and frozen.is_first_format and not scope.unnamed:
            scope.unnamed = self._keyed_scope(loaded, types, defaults, given, with_names=False)
        return self._scopes.setdefault((scope.version, scope.bundle, scope.params), scope)

    def _recorded(self, scope: _Scope, path: Path) -> Result | None:
        part = _part_id(scope, path)
        if part not in scope.recorded and not scope.has_asked_catalog:
            self._ask_catalog(scope)
        return scope.recorded.get(part)

    def _keyed_scope(
        self,
        loaded: Loaded,
        types: RecordType,
        defaults: dict[str, Value],
        given: dict[str, Value],
        *,
        with_names: bool,
    ) -> _Scope:
        assert loaded.bundle
        inputs: list[Artifact] = []
        chosen = []
        for name, type in sorted(types.fields.items()):
            encoded, artifacts = _param_key(given[name], type, with_names)
            default = self._thawed(defaults[name], type) if name in defaults else None
            if default is None or encoded != _param_key(default, type, with_names)[0]:
                chosen.append((name, encoded))
                inputs += artifacts
        encoded = msgpack.encode(("params/1", chosen))
        key = loaded.version, loaded.bundle, digest_of(encoded)
        values = {name: given[name] for name, _ in chosen}
        return self._scopes.get(key) or _Scope(
            *key, inputs, self._known_here(*key), values, encoded
        )

    def _thawed(self, value: Value, type: Type) -> Value:
        """With the files and dirs that its bundle holds, which take no work to find."""
        if isinstance(value, Import):
            with suppress(NotFoundError):
                if stored := value.frozen():
                    return self._sources.load(stored)
        if isinstance(value, Pending):
            return value
        return map_members(value, type, lambda _, *member: self._thawed(*member))

    def _wrap(self, reader: _Reader, path: Path, value: Value, type: Type) -> Value:
        if isinstance(type, FuncType):
            return value
        if not isinstance(value, Delayed):
            return self._wrap_members(reader, path, value, type)
        seen = Continuation(_SITE, (reader.scope,), partial(self._part, reader, path, value, type))
        self._parts.append(_Part(reader, path, value, seen))
        return seen

    def _wrap_members(self, reader: _Reader, path: Path, head: Value, type: Type) -> Value:
        return map_members(
            head, type, lambda step, *member: self._wrap(reader, (*path, step), *member)
        )

    def _part(self, reader: _Reader, path: Path, real: Delayed, type: Type, scope: _Scope) -> Value:
        result = self._recorded(scope, path)
        if not result and scope.unnamed:
            # What that release served stands, whatever the suffix. Nothing later is shared so.
            earlier = self._recorded(scope.unnamed, path)
            if earlier and earlier.executions is None:
                scope, result = scope.unnamed, earlier
        part = _part_id(scope, path)
        if result and result.member != path[0]:  # A server tells by the member what is a claim.
            raise DamagedError(f"a result of {scope.version} is recorded for another member")
        if result and (artifacts := self._artifacts(result, path)) is not None:
            if reader.permissions:
                reader.permissions.require_sources(artifacts)
            if kind_of(type) not in ("file", "dir"):
                # Its text may come from anything in its bundle, or in any file of its params.
                digests = [scope.bundle, *(stored.digest for stored in result.inputs)]
                note_reads(ArtifactRef("file", digest, 0) for digest in digests)

            def fill(inner: Path, type: Type) -> Value:
                return self._wrap(reader, path + inner, _member(scope, real, inner), type)

            try:
                head = decode(msgpack.decode(result.value), type, artifacts, fill)
            except (TypeError, ValueError, LookupError, DecodeError):
                raise DamagedError(f"a result of {scope.version} does not have its type") from None
            # A record of release 0.1 has no suffixes, but a frozen path or a type may tell them.
            if isinstance(real, Import) and isinstance(head, File) and (stored := real.frozen()):
                return head.named_like(stored)
            return with_suffixes_of_types(head, type)

        def note(head: Value) -> Value:
            if real.fixed_to < reader.owner.depth:
                self.is_final = False
                return head
            has_holes = any(isinstance(member, Delayed) for member in members_of(head))
            maker = "" if has_holes else self._maker_of(real, part)
            cited: list[Artifact] = []
            encoded = encode(head, type, collect_into(cited))
            self._fresh[scope.version, part] = _Fresh(
                scope, path, msgpack.encode(encoded), cited, maker, current_reads.get(), real
            )
            return self._wrap_members(reader, path, head, type)

        evaluated = Continuation(_SITE, (real,), note)
        reader.replay = reader.replay or self._replay(reader, scope.unnamed or scope)
        return Continuation(_SITE, (reader.replay,), lambda _: evaluated)

    def _replay(self, reader: _Reader, scope: _Scope) -> Delayed:
        """Evaluate again the parts that release 0.1 served, to learn which execs are behind them.

        The records of that release stand in for the execs, so usually nothing runs.
        """

        def repeat(path: Path, value: Value, type: Type) -> Value:
            if isinstance(type, FuncType):
                return ()
            if not isinstance(value, Delayed):
                members: list[Value] = []
                map_members(value, type, lambda s, *m: members.append(repeat((*path, s), *m)))
                return when(_SITE, members, lambda *_: ())
            result = scope.recorded.get(_part_id(scope, path))
            if not result or result.executions is not None:
                return ()
            return when(_SITE, (value,), partial(compare, path, value, type, result))

        def compare(path: Path, real: Delayed, type: Type, result: Result, head: Value) -> Value:
            if _is_like(head, type, result):
                self._repeated.append(real)
                return repeat(path, head, type)
            self._unrepeated[real] = f"{scope.version}:{path[0]}"
            return ()

        def finish(_: object) -> Value:
            self._executions.replaying.discard(scope.version)
            # The parts that wait for this do not come of what it evaluated.
            replay.behind, replay.fixed_to = None, ALWAYS
            return ()

        repeated = ()
        if any(result.executions is None for result in scope.recorded.values()):
            self._executions.replaying.add(scope.version)
            repeated = repeat((), reader.exports, reader.type)
        replay = Continuation(_SITE, (repeated,), finish)
        return replay

    def _maker_of(self, real: Delayed, part: Digest) -> str:
        last = real.behind
        while isinstance(last, tuple):
            last = last[-1]
        return self._makers.setdefault(last, part[:16]) if isinstance(last, Exec) else ""

    def _artifacts(self, result: Result, path: Path) -> list[Artifact] | None:
        """None if they are lost."""
        if (key := result.key) not in self._read and key not in self._lost:
            with suppress(NotFoundError, DamagedError):
                self._read[key] = [self._sources.load(stored) for stored in result.artifacts]
                name = printable(f"{result.version}:{'/'.join(selectors_of(path))}")
                self._executions.artifacts_read += [
                    (artifact, name) for artifact in self._read[key]
                ]
                self._counts.cached += result.maker not in self._makers_read
                self._makers_read.add(result.maker)
        if key not in self._read:
            self._lost.add(key)
        return self._read.get(key)

    def _known_here(self, version: str, bundle: Digest, params: Digest) -> dict[Digest, Result]:
        return {
            result.part: result for result in self._catalog_cache.results(version, bundle, params)
        }

    def _ask_catalog(self, scope: _Scope) -> None:
        found = self._catalog_cache.fetch_results(
            scope.version, scope.bundle, scope.params, scope.encoded
        )
        scope.recorded |= {result.part: result for result in found}
        scope.has_asked_catalog = True

    def _result(self, part: Digest, fresh: _Fresh, inputs: tuple[ArtifactRef, ...]) -> Result:
        scope, artifacts = (
            fresh.scope,
            tuple[ArtifactRef, ...](map(self._sources.store, fresh.artifacts)),
        )
        return Result(
            scope.version,
            scope.bundle,
            scope.params,
            part,
            fresh.path[0],
            fresh.value,
            artifacts,
            inputs,
            fresh.maker,
            self._read_recorder.of_params(fresh.reads) if scope.given else NO_TEXT,
            executions=(),
        )

    def _cite(self, artifact: Artifact) -> ArtifactRef:
        if remote_files_in(artifact):
            return self._sources.store(artifact)
        if isinstance(artifact, File):
            return ArtifactRef("file", artifact.identity, artifact.size)
        self._sources.store_listing(artifact)
        return ArtifactRef("dir", artifact.identity, 0)


def selectors_of(path: Path) -> list[str]:
    return [step if isinstance(step, str) else key_text(step) for step in path]


def _part_id(scope: _Scope, path: Path) -> Digest:
    steps = list(map(_step_key, path))
    return digest_of(msgpack.encode(("part/1", scope.bundle, scope.params, steps)))


def _with_executions(results: list[Result], executions: list[Execution]) -> list[Result]:
    """Attach each execution to a result of its version, or else to any."""
    first = {result.version: result.key for result in reversed(results)}
    attached: dict[_Key, list[Execution]] = {}
    for execution in executions:
        attached.setdefault(first.get(execution.version, results[0].key), []).append(execution)
    return [
        replace(r, executions=tuple(attached[r.key])) if r.key in attached else r for r in results
    ]


def _is_like(head: Value, type: Type, result: Result) -> bool:
    """Tell whether a value is the one on record, as far as the outputs of execs go."""
    cited: list[Artifact] = []
    if msgpack.encode(encode(head, type, collect_into(cited))) != result.value:
        return False
    return all(
        any(file.places for file in files_of(artifact)) or artifact.identity == stored.digest
        for artifact, stored in zip(cited, result.artifacts, strict=True)
    )


def _param_key(value: Value, type: Type, with_names: bool) -> tuple[bytes, list[Artifact]]:
    """With the files and dirs that it holds."""
    artifacts: list[Artifact] = []

    def cite(artifact: Artifact) -> str:
        artifacts.append(artifact)
        is_link = isinstance(artifact, File) and artifact.remote and artifact.remote.as_url
        cited = f"{artifact.remote_identity} as a URL" if is_link else artifact.remote_identity
        if with_names and isinstance(artifact, File):
            cited += f" named {artifact.suffix}/{artifact.name}"
        return cited

    return msgpack.encode(encode(value, type, cite, as_key=True)), artifacts


def _step_key(step: Value) -> object:
    if isinstance(step, File):
        return step.remote_identity
    return bytes(step) if isinstance(step, bytes) else hex(step) if isinstance(step, int) else step


def _member(scope: _Scope, value: Value, path: Path) -> Value:
    """Of the value as it is evaluated now, which may not be as it was when it was recorded."""
    if not path:
        return value

    def descend(head: Value) -> Value:
        try:
            inner = {head.tag: head.value}[path[0]] if isinstance(head, Variant) else head[path[0]]
        except LookupError:
            cause = f"{scope.version} no longer gives a member that it once said it had"
            raise RunError(
                cause, "one of its execs is not deterministic; publish a new version"
            ) from None
        return _member(scope, inner, path[1:])

    return when(_SITE, (value,), descend)
