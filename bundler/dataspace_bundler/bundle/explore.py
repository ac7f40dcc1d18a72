"""Finds every path and image that a module could ask for, by running it on unknown values.

It runs twice: once with the params as given or defaulted, where a missing input is an error, and
once with every param open. The second follows both sides of each condition that it cannot
decide, so an input that is missing there may be one that no caller can reach; it is left open.
"""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import (
    DataspaceError,
    NotFoundError,
    RunError,
    UnavailableError,
    explain,
)
from dataspace_evaluator.engine.graph import Graph
from dataspace_evaluator.engine.imports import Imports, placeholder
from dataspace_evaluator.language.eval.delayed import Delayed, Unknown, one_value
from dataspace_evaluator.language.eval.effects import (
    Exec,
    Export,
    FindImage,
    Identify,
    Import,
    Inspect,
    OpenLookup,
)
from dataspace_evaluator.language.eval.forcing import typed_members
from dataspace_evaluator.language.eval.interpreter import Interpreter
from dataspace_evaluator.language.eval.path_conditions import (
    CERTAIN,
    IMPOSSIBLE,
    Guard,
    both,
    either,
    implies,
    widened,
)
from dataspace_evaluator.language.eval.values import Function, Site, Value
from dataspace_evaluator.language.syntax.lexer import decode_text
from dataspace_evaluator.language.types.model import TOP, FuncType, ListType, Type
from dataspace_evaluator.language.types.modules import FrozenInputs, Loaded, Module
from dataspace_evaluator.model.artifacts import (
    Artifact,
    ArtifactRef,
    Dir,
    File,
    Kind,
    files_of,
    is_remote,
)
from dataspace_evaluator.model.execs import HOST, ON_HOST, Image
from dataspace_evaluator.model.inspections import Inspection
from dataspace_evaluator.storage.contents.protocol import Contents
from dataspace_evaluator.storage.sources.protocol import Sources

log = logging.getLogger(__name__)

_MAX_EXACT_VISITS = 4
"""A value that is reached in more ways than this is visited under weaker guards."""
_MAX_GUARDED_VISITS = 12
"""A value that is reached in more ways than this is visited with no guard."""

_Visit = tuple[Value, Type | None, Guard]


class Discovered(Struct):
    """The inputs that a module could ask for."""

    data: dict[tuple[Kind, bytes], ArtifactRef] = {}
    images: dict[str, Image] = {}
    open_inputs: list[tuple[Site, str, str]] = []
    """The site and kind of each input that cannot be frozen, and the reason."""
    runs_on_host: bool = False
    withheld: dict[bytes, dict[bytes, int]] = {}
    """The paths and sizes of the files whose bytes no run can reach, by their dir's path."""
    read_files: set[Digest] = set()
    """The files that frozen paths were read from."""


def explore(
    loaded: Loaded,
    params: Mapping[str, Value],
    sources: Sources,
    contents: Contents,
    resolve: Callable[[str], Image] | None,
    store: Callable[[Artifact], ArtifactRef],
    *,
    copy_sources: bool = False,
) -> Discovered:
    """Find a module's inputs, and pass its data to `store`. Without `resolve`, images stay open."""
    interpreter = Interpreter(lambda _: None, memoise=True)
    explorer = _Explorer(sources, contents, resolve, store, copy_sources)
    # A module may well refuse its own defaults. If it fails for every param, so does `explore`.
    exports = None
    type = loaded.interface.exports
    try:
        exports = interpreter.run(loaded, params)
    except RunError:
        log.debug("the module fails with its defaults, so it is explored with open params only")
    if exports is not None:
        explorer.visit(exports, type, is_speculative=False)
        explorer.visit(exports, type, is_speculative=True)
    if exports is None or loaded.interface.params:
        explorer.visit(interpreter.explore(loaded, params), type, is_speculative=True)
    explorer.store_dirs(loaded.module.frozen if isinstance(loaded.module, Module) else None)
    return explorer.discovered


class _Explorer:
    """Walks a module's exports, and performs only the effects that look up an input."""

    def __init__(
        self,
        sources: Sources,
        contents: Contents,
        resolve: Callable[[str], Image] | None,
        store: Callable[[Artifact], ArtifactRef],
        copy_sources: bool,
    ) -> None:
        self.discovered = Discovered()
        self._sources = sources
        self._contents = contents
        self._store = store
        self._copy_sources = copy_sources
        self._resolve_image = resolve
        self._imports = Imports(sources)
        self._dirs: dict[tuple[bytes, int], tuple[Dir, Import]] = {}
        """The dirs, by path and by the id of their bundle, since two bundles may use one path."""
        self._reachable: set[Hashable] = set()
        self._graph = Graph(lambda node, _: self._graph.settle(node, Unknown(is_open=False)))

    def visit(self, root: Value, root_type: Type, *, is_speculative: bool) -> None:
        """Demand everything that a caller could demand of a value.

        Only a speculative visit goes into unknowns and functions. A value is visited at a type, so
        that its hidden fields are skipped. At the type None, its members are skipped too.
        """
        stack: list[_Visit] = [(root, root_type, CERTAIN)]
        visited = _Visited()
        while stack:
            value, type, guard = stack.pop()
            if not (guard := visited.guard_for(value, type, guard)):
                continue
            if isinstance(value, Delayed):
                self._resolve_delayed(value, is_speculative)
                stack.append((value.value, type, guard))
            elif isinstance(value, Unknown):
                if is_speculative:
                    stack += _visits_within(value, type, guard)
            elif isinstance(value, File) or (type and isinstance(value, Dir)):
                self._mark_reachable([value])
            elif isinstance(value, Function) and type and is_speculative:
                with suppress(RunError):
                    args = [one_value(Unknown()) for _ in range(value.arity)]
                    result_type = type.result if isinstance(type, FuncType) else TOP
                    stack.append((value.call(Site(), args), result_type, guard))
            elif type:
                members = zip(*typed_members(value, type), strict=False)
                stack += reversed([(*member, guard) for member in members])

    def store_dirs(self, own: FrozenInputs | None) -> None:
        """Store those files of each dir that a run can read, or give to its caller.

        `own` is what the module held, if it is being frozen again.
        """
        for (url, _), (whole, node) in self._dirs.items():
            files = {
                p: file for p, file in whole.files.items() if _identity(file) in self._reachable
            }
            withheld = {p: file.size for p, file in whole.files.items() if p not in files}
            try:
                if holder := node.holder():
                    _require_held(files)
                if not holder or (holder is own and is_remote(url)):
                    held = Dir(files, whole.executable & files.keys(), whole.empty)
                    self.discovered.data["dir", url] = self._store(held)
                    self.discovered.withheld[url] = withheld
            except (DataspaceError, OSError) as error:
                raise explain(error).at(node.site.span) from None

    def _mark_reachable(self, artifacts: Iterable[Artifact]) -> None:
        self._reachable.update(
            _identity(file) for artifact in artifacts for file in files_of(artifact)
        )

    def _resolve_delayed(self, root: Delayed, is_speculative: bool) -> None:
        self._graph.demand(root)
        while effects := self._graph.advance():
            self._imports.prepare(node for node in effects if isinstance(node, Import))
            for node in effects:
                try:
                    value = self._perform(node)
                except (DataspaceError, OSError) as error:
                    explained = explain(error).at(node.site.span)
                    if not is_speculative or isinstance(explained, UnavailableError):
                        raise explained from None
                    log.debug("%s failed in a branch that may never be taken", type(node).__name__)
                    value = self._unknown_after_failure(node, explained.diagnostics[0].cause)
                self._graph.settle(node, value)

    def _perform(self, node: Delayed) -> Value:
        match node:
            case Import():
                return self._import(node)
            case FindImage():
                return self._image(node)
            case OpenLookup():
                return self._leave_open(node, node.kind, "depends on a caller or an exec's result")
            case Inspect():
                self._mark_reachable(node.inspection.files)
                return self._inspect(node.inspection)
            case Identify():
                self._mark_reachable(node.files)
                self._identify(node.files)
            case Exec() | Export():
                self._mark_reachable(
                    node.spec.inputs() if isinstance(node, Exec) else [node.artifact]
                )
                return Unknown()
        return ()

    def _import(self, node: Import) -> Artifact:
        self.discovered.read_files |= node.read_from
        artifact, key = self._imports.artifact(node), (node.kind, node.url)
        if isinstance(artifact, Dir) and (self._copy_sources or not is_remote(node.url)):
            self._dirs.setdefault((node.url, id(node.holder())), (artifact, node))
        elif not node.frozen() and key not in self.discovered.data:
            self.discovered.data[key] = self._store(artifact)
        return artifact

    def _image(self, node: FindImage) -> Value:
        self.discovered.runs_on_host |= node.name == HOST
        if node.name != HOST and not node.frozen():
            if not self._resolve_image:
                self._leave_open(node, "image", f"`{node.name}` was not looked up")
            elif node.name not in self.discovered.images:
                self.discovered.images[node.name] = self._resolve_image(node.name)
        return ON_HOST  # No exec runs here, so any runtime will do.

    def _inspect(self, inspection: Inspection) -> Value:
        """Read a file's rows or text, which may name more paths.

        A remote file is not read merely to be checked or joined, which a run will do.
        """
        if inspection.kind not in ("rows", "text") and any(f.remote for f in inspection.files):
            return {"check": True, "suffix": ""}.get(inspection.kind, Unknown())
        self._identify(inspection.files)
        return self._contents.cached_findings([inspection])[0] or self._contents.inspect(inspection)

    def _identify(self, files: Iterable[File]) -> None:
        unread = [file for file in files if not file.digest]
        self._sources.fill_known_digests(unread)
        for file in unread:
            if not file.digest:
                self._sources.identify(file)

    def _unknown_after_failure(self, node: Delayed, reason: str) -> Unknown:
        """Return the value of an effect that failed in a branch that no caller may ever take."""
        if isinstance(node, Inspect | Identify):
            return Unknown(is_open=False)
        return self._leave_open(node, node.kind if isinstance(node, Import) else "image", reason)

    def _leave_open(self, node: Delayed, kind: str, reason: str) -> Unknown:
        self.discovered.open_inputs.append((node.site, kind, reason))
        return Unknown()


def _require_held(files: Mapping[bytes, File]) -> None:
    """Raise `NotFoundError` if one of the files was withheld when its bundle was frozen."""
    if path := next((p for p, file in files.items() if file == placeholder(p, 0)), None):
        cause = f"the bundle does not hold `{decode_text(path)}`, which is now needed"
        raise NotFoundError(cause, "publish it again, from its sources")


def _identity(file: File) -> Hashable:
    """Return what a file has in common with its renamed copies, without reading it."""
    if file.remote:
        return file.remote.url
    return file.places[0] if file.places else file.digest


class _Visited:
    """Remembers under which guards each value has been visited at each type."""

    def __init__(self) -> None:
        # The value and the type are kept, so that their ids are not used again.
        self._visits: dict[tuple[int, int], tuple[Value, Type | None, Guard, int]] = {}

    def guard_for(self, value: Value, type: Type | None, guard: Guard) -> Guard:
        """Return the guard under which to visit the value, or IMPOSSIBLE if there is no need."""
        key = id(value), id(type)
        *_, earlier, times = self._visits.get(key, (IMPOSSIBLE, 0))
        if implies(guard, earlier):
            return IMPOSSIBLE
        guard = either(earlier, guard)
        if times >= _MAX_EXACT_VISITS:
            guard = widened(guard) if times < _MAX_GUARDED_VISITS else CERTAIN
        self._visits[key] = value, type, guard, times + 1
        return guard


def _visits_within(value: Unknown, type: Type | None, guard: Guard) -> Iterator[_Visit]:
    guard = both(guard, value.guard)
    for option, own_guard in zip(value.options, value.guards, strict=True):
        yield option, type, both(guard, own_guard)
    yield from ((need, None, guard) for need in value.needs)
    yield from ((part, TOP, guard) for part in value.parts)
    element_type = type.element if isinstance(type, ListType) else TOP
    if type:
        yield from ((element, element_type, guard) for element in value.elements or ())
