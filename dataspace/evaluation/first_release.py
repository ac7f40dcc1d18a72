"""Finding the executions behind results that release 0.1 served, since it did not record them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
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

_SMALL_OUTPUT = 1 << 20


class OldExecution(NamedTuple):
    id: Digest
    key: Digest
    key_inputs: bytes
    outputs: tuple[ArtifactRef, ...]


class Trace(NamedTuple):
    executions: dict[Digest, OldExecution]
    is_complete: bool
    """This is false if a result that came of an exec could not be followed to one."""


class FirstRelease:
    """This reads the store's old records and runs, but only once it is asked about them."""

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
            for record in self._storage.action_cache.get([first_release_key(spec)]).values():
                return OldExecution(id, record.key, record.key_inputs, record.outputs)
        return self._latest.get(id)

    def outputs_to_keep(self, results: list[Result]) -> Iterator[ArtifactRef]:
        """Yield what their versions' other members may need: every output of the execs that made
        these results, and the small outputs of the execs behind those."""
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
                if is_served or self._size(stored) <= _SMALL_OUTPUT:
                    yield stored

    def _size(self, stored: ArtifactRef) -> int:
        with suppress(NotFoundError, DamagedError):
            return sum(file.size for file in files_of(load(self._store, stored)))
        return 0

    def _behind(self, artifacts: Iterable[ArtifactRef]) -> dict[Digest, OldExecution]:
        digests = set(self._blobs(artifacts))
        waiting, reached = list(digests), dict[OldExecution, None]()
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
        """A run's attempts outlast a record that was forgotten or replaced."""
        from ..runs.history import History

        attempts = (
            a for a in History(self._storage.database).all_attempts() if a.purpose != "verify"
        )
        records = (record for _, record in self._storage.local_action_cache.scan() if record)
        return [
            OldExecution(id, each.key, each.key_inputs, each.outputs)
            for source in (attempts, records)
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
            with suppress(NotFoundError, DamagedError):
                yield from blobs_in(self._store, stored)
