"""Finds the recorded results of a version for one choice of params, by a digest of the params."""

import logging

from msgspec import Struct, msgpack

from dataspace_evaluator.core.digests import Digest, digest_of
from dataspace_evaluator.core.errors import NotFoundError
from dataspace_evaluator.language.eval.delayed import Pending
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.forcing import map_members
from dataspace_evaluator.language.eval.interpreter import Defaults
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import RecordType, Type
from dataspace_evaluator.language.types.modules import Loaded, Module
from dataspace_evaluator.model.artifacts import Artifact, File
from dataspace_evaluator.storage.sources.protocol import Sources

from ...catalog.cache import CatalogCache
from ...catalog.protocol import Result
from ..encoding import Path, encode

log = logging.getLogger(__name__)


class Scope(Struct, eq=False, kw_only=True):
    """One version, with one choice of params."""

    version: str
    bundle: Digest
    params: Digest
    """The digest of `encoded_params`."""
    encoded_params: bytes
    given: dict[str, Value]
    """The params that differ from their defaults."""
    inputs: list[Artifact]
    """The files and dirs in those params."""
    recorded: dict[Digest, Result]
    """The results that are known to be recorded, by the id of their part."""
    has_asked_catalog: bool = False
    without_names: "Scope | None" = None
    """The scope that release 0.1 used for these params, since it knew a file by its bytes alone."""

    def part_id(self, path: Path) -> Digest:
        steps = list(map(_step_key, path))
        return digest_of(msgpack.encode(("part/1", self.bundle, self.params, steps)))


class Scopes:
    """The scopes that one run has read."""

    def __init__(self, catalog_cache: CatalogCache, sources: Sources) -> None:
        self._catalog_cache = catalog_cache
        self._sources = sources
        self._scopes: dict[tuple[str, Digest, Digest], Scope] = {}

    def find(
        self, loaded: Loaded, types: RecordType, find_defaults: Defaults, given: dict[str, Value]
    ) -> Scope:
        """Return the scope of a version with these params, whose values must be complete.

        A param that is given its default counts as not given. Defaults are found only now, so that
        it makes no difference whether the other params were delayed.
        """
        defaults = find_defaults(given) if given else {}
        scope = self._scope(loaded, types, defaults, given, with_names=True)
        frozen = loaded.module.frozen if isinstance(loaded.module, Module) else None
        has_files = any(isinstance(artifact, File) for artifact in scope.inputs)
        if has_files and frozen and frozen.is_first_format and not scope.without_names:
            scope.without_names = self._scope(loaded, types, defaults, given, with_names=False)
        return self._scopes.setdefault((scope.version, scope.bundle, scope.params), scope)

    def result_at(self, scope: Scope, path: Path) -> Result | None:
        """Return the recorded result of a part, if any. The catalog is asked once for a scope."""
        part_id = scope.part_id(path)
        if part_id not in scope.recorded and not scope.has_asked_catalog:
            self._ask_catalog(scope)
        return scope.recorded.get(part_id)

    def refresh(self, scope: Scope) -> None:
        """Add the results that other runs have recorded since the scope was read."""
        scope.recorded |= self._cached_results(scope.version, scope.bundle, scope.params)
        self._ask_catalog(scope)

    def clear(self) -> None:
        """Forget every scope, so that its results are looked up again."""
        self._scopes.clear()

    def params_of(self, version: str) -> Digest | None:
        """Return the digest of the params that the version was first read with, if it was read."""
        scopes = self._scopes.values()
        return next((scope.params for scope in scopes if scope.version == version), None)

    def _scope(
        self,
        loaded: Loaded,
        types: RecordType,
        defaults: dict[str, Value],
        given: dict[str, Value],
        *,
        with_names: bool,
    ) -> Scope:
        assert loaded.bundle
        inputs: list[Artifact] = []
        chosen = []
        for name, type in sorted(types.fields.items()):
            encoded, artifacts = _param_key(given[name], type, with_names)
            default = self._with_frozen_files(defaults[name], type) if name in defaults else None
            if default is None or encoded != _param_key(default, type, with_names)[0]:
                chosen.append((name, encoded))
                inputs += artifacts
        encoded_params = msgpack.encode(("params/1", chosen))
        params = digest_of(encoded_params)
        return self._scopes.get((loaded.version, loaded.bundle, params)) or Scope(
            version=loaded.version,
            bundle=loaded.bundle,
            params=params,
            encoded_params=encoded_params,
            given={name: given[name] for name, _ in chosen},
            inputs=inputs,
            recorded=self._cached_results(loaded.version, loaded.bundle, params),
        )

    def _with_frozen_files(self, value: Value, type: Type) -> Value:
        """Fill in the files and dirs that the value's bundle holds, which take no work to find."""
        if isinstance(value, Import):
            try:
                if stored := value.frozen():
                    return self._sources.load(stored)
            except NotFoundError:
                log.debug("a param's frozen default is not in the store", exc_info=True)
        if isinstance(value, Pending):
            return value
        return map_members(value, type, lambda _, *member: self._with_frozen_files(*member))

    def _cached_results(self, version: str, bundle: Digest, params: Digest) -> dict[Digest, Result]:
        results = self._catalog_cache.results(version, bundle, params)
        return {result.part: result for result in results}

    def _ask_catalog(self, scope: Scope) -> None:
        results = self._catalog_cache.fetch_results(
            scope.version, scope.bundle, scope.params, scope.encoded_params
        )
        scope.recorded |= {result.part: result for result in results}
        scope.has_asked_catalog = True


def _param_key(value: Value, type: Type, with_names: bool) -> tuple[bytes, list[Artifact]]:
    """Return the encoding that identifies a param's value, and the files and dirs in the value."""
    artifacts: list[Artifact] = []

    def identify(artifact: Artifact) -> str:
        artifacts.append(artifact)
        text: str = artifact.remote_identity
        if isinstance(artifact, File):
            if artifact.remote and artifact.remote.as_url:
                text += " as a URL"
            if with_names:
                text += f" named {artifact.suffix}/{artifact.name}"
        return text

    return msgpack.encode(encode(value, type, identify, as_key=True)), artifacts


def _step_key(step: Value) -> object:
    if isinstance(step, File):
        return step.remote_identity
    if isinstance(step, bytes):
        return bytes(step)
    return hex(step) if isinstance(step, int) else step
