"""Finds the executions behind the results that release 0.1 served, which it did not record."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.engine.keys import first_release_id, first_release_key, inputs_in
from dataspace_evaluator.model.artifacts import ArtifactRef, files_of
from dataspace_evaluator.model.execs import ExecSpec
from dataspace_evaluator.storage.blobs.transfer import blobs_in, load
from dataspace_evaluator.storage.wiring import Storage

from ..catalog.protocol import Result

log = logging.getLogger(__name__)

_SMALL_OUTPUT_BYTES = 1 << 20


class OldExecution(NamedTuple):
    id: Digest
    key: Digest
    key_inputs: bytes
    outputs: tuple[ArtifactRef, ...]


class Trace(NamedTuple):
    executions: dict[Digest, OldExecution]
    is_complete: bool
    """False if a result that an exec made could not be traced to that exec."""


class LegacyExecutions:
    """The store's old cache entries and runs, which are read only when they are needed."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._store = storage.blobs
        self._traces: dict[str, Trace] = {}

    def trace(self, version: str, results: list[Result]) -> Trace:
        """Follow the files of a version's results back through the execs that made them."""
        if version not in self._traces:
            is_complete = all(
                any(stored.digest in self._makers for stored in result.artifacts)
                for result in results
                if result.maker
            )
            served = (stored for result in results for stored in result.artifacts)
            self._traces[version] = Trace(self._behind(served), is_complete)
        return self._traces[version]

    def guess(self, id: Digest, spec: ExecSpec) -> OldExecution | None:
        """Return the last execution of an exec, which in a shared store may be anyone's."""
        if id not in self._latest and spec.runtime.is_hermetic:
            key = first_release_key(spec)
            if entry := self._storage.action_cache.get([key]).get(key):
                return OldExecution(id, entry.key, entry.key_inputs, entry.outputs)
        return self._latest.get(id)

    def outputs_to_keep(self, results: list[Result]) -> Iterator[ArtifactRef]:
        """Yield the outputs that other members of these results' versions may need.

        They are every output of the execs that made the results, and the small outputs of the execs
        behind those.
        """
        served: dict[str, list[ArtifactRef]] = defaultdict(list)
        for result in results:
            served[result.version] += result.artifacts
        for artifacts in served.values():
            yield from self._outputs_near(artifacts)

    def _outputs_near(self, served: list[ArtifactRef]) -> Iterator[ArtifactRef]:
        digests = set(self._blobs(served))
        for execution in self._behind(served).values():
            is_served = not digests.isdisjoint(self._blobs(execution.outputs))
            for stored in execution.outputs:
                if is_served or self._size(stored) <= _SMALL_OUTPUT_BYTES:
                    yield stored

    def _size(self, stored: ArtifactRef) -> int:
        try:
            return sum(file.size for file in files_of(load(self._store, stored)))
        except (NotFoundError, DamagedError):
            log.debug("the size of the old output %s is unknown", stored.digest, exc_info=True)
            return 0

    def _behind(self, artifacts: Iterable[ArtifactRef]) -> dict[Digest, OldExecution]:
        digests = set(self._blobs(artifacts))
        waiting = list(digests)
        reached: dict[OldExecution, None] = {}
        while waiting:
            for maker in self._makers.get(waiting.pop(), ()):
                if maker not in reached:
                    reached[maker] = None
                    inputs = set(self._blobs(inputs_in(maker.key_inputs))) - digests
                    digests |= inputs
                    waiting += inputs

        def outputs_used(execution: OldExecution) -> int:
            return len(digests.intersection(self._blobs(execution.outputs)))

        # Two executions of one exec may have an output in common, such as an empty file.
        return {execution.id: execution for execution in sorted(reached, key=outputs_used)}

    @cached_property
    def _all(self) -> list[OldExecution]:
        """Every old execution. Attempts count too, since they outlast a removed cache entry."""
        from ..runs.history import History

        attempts = (
            a for a in History(self._storage.database).all_attempts() if a.purpose != "verify"
        )
        entries = (entry for _, entry in self._storage.local_action_cache.scan() if entry)
        return [
            OldExecution(id, each.key, each.key_inputs, each.outputs)
            for source in (attempts, entries)
            for each in source
            if each.outputs and (id := first_release_id(each.key_inputs))
        ]

    @cached_property
    def _latest(self) -> dict[Digest, OldExecution]:
        return {execution.id: execution for execution in self._all}

    @cached_property
    def _makers(self) -> dict[Digest, list[OldExecution]]:
        makers = defaultdict(list)
        for execution in dict.fromkeys(self._all):
            for digest in self._blobs(execution.outputs):
                makers[digest].append(execution)
        return dict(makers)

    def _blobs(self, artifacts: Iterable[ArtifactRef]) -> Iterator[Digest]:
        for stored in artifacts:
            try:
                yield from blobs_in(self._store, stored)
            except (NotFoundError, DamagedError) as error:
                log.debug("the old dir %s cannot be listed: %s", stored.digest, error)
