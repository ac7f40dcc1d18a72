"""Records the parts that a run has evaluated, with the executions behind them, in the catalog."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError
from dataspace_evaluator.engine.read_records import ReadRecorder
from dataspace_evaluator.engine.restarts import Restart, RestartReason
from dataspace_evaluator.language.eval.effects import Exec
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef, File, remote_files_in
from dataspace_evaluator.model.executions import Execution
from dataspace_evaluator.model.text_sources import NO_TEXT
from dataspace_evaluator.storage.blobs.protocol import BlobStore
from dataspace_evaluator.storage.blobs.transfer import blobs_in
from dataspace_evaluator.storage.sources.protocol import Sources

from ...catalog.cache import CatalogCache
from ...catalog.protocol import Result
from ..executions import Executions
from .parts import EvaluatedPart, ImportedPart, PartKey
from .reader import ResultReader
from .scopes import Scopes


class ResultRecorder:
    """The writer of one run's results.

    `unpublished` is a version that is about to be published, or "". Its results are not recorded,
    but gathered in `offered` for its publisher to submit.
    """

    def __init__(
        self,
        *,
        reader: ResultReader,
        scopes: Scopes,
        executions: Executions,
        catalog_cache: CatalogCache,
        blobs: BlobStore,
        sources: Sources,
        preserve: Callable[[Iterable[Digest]], None],
        unpublished: str,
    ) -> None:
        self.offered: list[Result] = []
        self.imported: list[ImportedPart] = []
        """The parts of imports that `offered` depends on, and that had not been served before."""
        self._reader = reader
        self._scopes = scopes
        self._executions = executions
        self._catalog_cache = catalog_cache
        self._blobs = blobs
        self._sources = sources
        self._preserve = preserve
        self._unpublished = unpublished
        self._read_recorder = ReadRecorder(sources)

    def artifacts_to_record(self) -> list[Artifact]:
        """Return the files and dirs that have to be in the store before `commit` is called."""
        return [artifact for part in self._reader.evaluated.values() for artifact in part.artifacts]

    def commit(self, wanted: Iterable[File]) -> None:
        """Record the evaluated parts, once the run has its value, which has the `wanted` files.

        Raise `Restart` if one of those files is lost, or if another run recorded first.
        """
        reader = self._reader
        if reader.read and self._blobs.missing([f.identity for f in wanted if not f.places]):
            reader.restart_if_bytes_lost()
        unrecorded = self._executions.unrecorded()
        if reader.evaluated:
            self._commit_results(reader.evaluated, unrecorded)
            reader.evaluated = {}
        elif unrecorded:
            self._commit_executions(unrecorded)

    def _commit_results(self, parts: dict[PartKey, EvaluatedPart], unrecorded: list[Exec]) -> None:
        scopes = {part.scope for part in parts.values()}
        inputs = {scope: tuple(map(self._ref_to_input, scope.inputs)) for scope in scopes}
        results = [self._result(id, part, inputs[part.scope]) for (_, id), part in parts.items()]
        computed = [part.computed for part in parts.values()]
        replays = self._reader.replays
        self._executions.require_traced(computed, replays.differing)
        executions = self._executions.behind(
            [*computed, *replays.matching, *unrecorded], self._reader.unserved_parts()
        )
        results = _with_executions(results, executions)
        self._preserve_outputs(executions)
        artifacts = (stored for result in results for stored in result.artifacts)
        self._preserve(blob for stored in artifacts for blob in blobs_in(self._blobs, stored))
        published = [result for result in results if result.version != self._unpublished]
        if self._unpublished:
            self.offered = [result for result in results if result.version == self._unpublished]
            self.imported = [
                ImportedPart(result, parts[result.key].path, parts[result.key].scope.given)
                for result in published
            ]
        if not self._catalog_cache.record(published):
            for scope in scopes:
                self._scopes.refresh(scope)
            for result in results:
                self._require_same_if_lost(result, parts[result.key])
            raise Restart(RestartReason.RESULT_RECORDED_ELSEWHERE)

    def _commit_executions(self, nodes: list[Exec]) -> None:
        executions = self._executions.behind(nodes, self._reader.unserved_parts())
        self._preserve_outputs(executions)
        if not self._catalog_cache.record_executions(executions):
            raise Restart(RestartReason.EXECUTION_RECORDED_ELSEWHERE)

    def _require_same_if_lost(self, result: Result, part: EvaluatedPart) -> None:
        """Raise DamagedError if a result whose bytes were lost has come out different."""
        first = part.scope.recorded.get(result.part, result)
        if result.key in self._reader.lost and not result.agrees_with(first):
            raise DamagedError(
                f"bytes that {result.version} served are lost, and it now gives others",
                "restore the store from a backup, or publish a new version",
            )

    def _preserve_outputs(self, executions: list[Execution]) -> None:
        """Make the store durable, and preserve the kept outputs and the listings of the others."""
        self._blobs.sync()
        self._preserve(self._blobs_to_keep(executions))

    def _blobs_to_keep(self, executions: list[Execution]) -> Iterable[Digest]:
        # This is a generator, so that it costs nothing where `preserve` has nothing to do.
        blobs: set[Digest] = set()
        for execution in executions:
            for stored in execution.outputs:
                if execution.is_kept:
                    blobs.update(blobs_in(self._blobs, stored))
                elif stored.is_index:
                    blobs.add(stored.digest)
        yield from blobs - self._blobs.missing(blobs)

    def _result(self, id: Digest, part: EvaluatedPart, inputs: tuple[ArtifactRef, ...]) -> Result:
        scope = part.scope
        return Result(
            version=scope.version,
            bundle=scope.bundle,
            params=scope.params,
            part=id,
            member=part.path[0],
            value=part.value,
            artifacts=tuple(map(self._sources.store, part.artifacts)),
            inputs=inputs,
            maker=part.maker,
            text_sources=self._read_recorder.of_params(part.reads) if scope.given else NO_TEXT,
            executions=(),
        )

    def _ref_to_input(self, artifact: Artifact) -> ArtifactRef:
        """Return a reference to a param's file or dir. A listing is stored, but no local file."""
        if remote_files_in(artifact):
            return self._sources.store(artifact)
        if isinstance(artifact, File):
            return ArtifactRef("file", artifact.identity, artifact.size)
        self._sources.store_listing(artifact)
        return ArtifactRef("dir", artifact.identity, 0)


def _with_executions(results: list[Result], executions: list[Execution]) -> list[Result]:
    """Attach each execution to the first result of its version, or else to the first of all."""
    first = {result.version: result.key for result in reversed(results)}
    attached: dict[PartKey, list[Execution]] = {}
    for execution in executions:
        attached.setdefault(first.get(execution.version, results[0].key), []).append(execution)
    return [
        replace(result, executions=tuple(attached[result.key]))
        if result.key in attached
        else result
        for result in results
    ]
