"""Evaluates a bundle's checks and members in a job, before the bundle becomes a version."""

import io
from collections.abc import Callable
from contextlib import suppress

from msgspec import Raw, msgpack
from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError, NotCachedError
from dataspace_evaluator.language.eval.permissions import Permissions
from dataspace_evaluator.language.types.model import UNIT

from ..auth.model import GRANT_REMEDY
from ..catalog.protocol import Result
from ..evaluation.evaluate import Evaluation
from ..evaluation.job_results import JobResult
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Program, Target
from ..jobs.model import Job
from ..maintenance.owner_stores import OwnerStores
from ..publishing.candidates import OBSTACLES, evaluate_candidate
from .probe import require_runnable


class PartlyComputed(Exception):
    """The server computed some of a candidate's members and checks, and cannot compute the rest."""

    def __init__(self, obstacle: DataspaceError, computed: tuple[str, ...], answer: Digest) -> None:
        self.obstacle = obstacle
        self.computed = computed
        self.answer = answer


def run_candidate(stores: OwnerStores, job: Job, start: Callable[[Request], Evaluation]) -> Digest:
    """Evaluate a candidate, and return an answer that holds its results in place of a value."""
    version, candidate = job.question.version, job.question.candidate
    assert candidate
    name = version.partition("@")[0]
    loaded = replace(stores.loader().load_bundle(candidate.bundle, name), version=version)
    options = RunOptions(allow_aws=True, cached_only=job.cached_only)
    permissions = Permissions(stores.access.grants_of, GRANT_REMEDY)
    program = Program(Target(name), loaded)
    request = Request("get", program, {}, options, permissions=permissions, is_unpublished=True)

    def evaluate(checks: tuple[str, ...], members: tuple[str, ...]) -> tuple[Result, ...]:
        return evaluate_candidate(start, request, checks, members).results

    if candidate.is_probe:
        if candidate.members:
            with suppress(NotCachedError):
                return _store_answer(stores, evaluate((), candidate.members))
        require_runnable(stores, loaded, permissions)
        return _store_answer(stores, ())
    try:
        return _store_answer(stores, evaluate(candidate.checks, candidate.members))
    except OBSTACLES as obstacle:
        exports = dict.fromkeys([*candidate.checks, *candidate.members])
        if len(exports) == 1:
            raise
        computed = []
        for export in exports:
            with suppress(*OBSTACLES):
                if export in candidate.checks:
                    evaluate((export,), ())
                else:
                    evaluate((), (export,))
                computed.append(export)
        members = tuple(member for member in candidate.members if member in computed)
        checks = tuple(check for check in candidate.checks if check in computed)
        answer = _store_answer(stores, evaluate(checks, members))
        stores.blobs.sync()
        raise PartlyComputed(obstacle, tuple(computed), answer) from obstacle


def _store_answer(stores: OwnerStores, results: tuple[Result, ...]) -> Digest:
    artifacts = [stored for result in results for stored in result.artifacts]
    answer = JobResult(UNIT, artifacts, Raw(msgpack.encode(results)))
    return stores.blobs.put(io.BytesIO(msgpack.encode(answer))).identity
