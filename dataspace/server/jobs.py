"""Turning a caller's request into a job, and showing a job to a caller."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest, digest_of
from dataspace_evaluator.core.errors import DamagedError, DataspaceError, ErrorInfo, NotFoundError
from dataspace_evaluator.language.eval.python_values import from_python
from dataspace_evaluator.model.artifacts import Artifact, ArtifactRef, File, Kind
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.tiered import TieredStore

from ..catalog.refs import parse_ref
from ..evaluation.job_results import digest_in, named_as_in, params_as_json, read_job_result
from ..evaluation.targets import Program, Target
from ..jobs.model import ExecLog, Job, JobRequest, Status
from .blobs import require_artifacts, require_citable
from .context import RequestContext

MAX_LOGS = 50
LOG_TAIL = 16 << 10


def submit_job(
    context: RequestContext,
    target: Target,
    params: Mapping[str, Any],
    through: Sequence[str] = (),
    *,
    command: Literal["get", "run"] = "get",
    cached_only: bool = False,
    frozen: bool = False,
) -> Job:
    """A caller who may not run anything can still have what needs no computing."""
    version = context.catalog.resolve(target.ref()).available()
    program = Program.described(target, version, context.catalog.interface(version.ref))
    program.member_type()
    program.require_params(params)
    cited: list[tuple[Kind, Digest]] = []

    def cite(data: Any, kind: Kind) -> Artifact | None:
        if not (digest := digest_in(data)):
            return None
        cited.append((kind, digest))
        return named_as_in(data, File(0, digest)) if kind == "file" else File(0, digest)

    values = {n: from_python(v, program.param_type(n), n, cite) for n, v in params.items()}
    inputs = _inputs(context, cited, through)
    plain = params_as_json(values, program.loaded.interface, lambda artifact: artifact.identity)
    question = JobRequest(str(version), program.member, target.selectors, plain, command, frozen)
    cached_only |= command == "get" and not context.principal.may("run")
    job = context.jobs.submit(question, inputs, cached_only=cached_only)
    if job.answer and _has_lost_bytes(context.stores.blobs, job.answer):
        context.jobs.delete([job.id])
        job = context.jobs.submit(question, inputs, cached_only=cached_only)
    return redacted_job(context, job)


def supply_params(
    context: RequestContext,
    version: str,
    params: Digest,
    encoded: bytes | None,
    through: Sequence[str],
) -> bool:
    """Let a caller see the results for params that it has, as if it had submitted a job.

    Returns whether there are any. A caller asks first without `encoded`, so that it never sends
    params that the server does not have already.
    """
    inputs = context.catalog.inputs_of_results(version, params)
    # Anyone can write down a reference, which shows nothing of being able to read it.
    if inputs is None or any(stored.has_remote_files for stored in inputs):
        return False
    try:
        _inputs(context, [(stored.kind, stored.digest) for stored in inputs], through)
    except DataspaceError:
        return False
    if encoded is not None and digest_of(encoded) == params:
        context.catalog.add_asker(version, params)
    return True


def redacted_job(context: RequestContext, job: Job) -> Job:
    """What a job prints may quote the sources and data of all that its version imports."""
    if not job.problem and job.status == Status():
        return job
    if _may_see_inside(context, job):
        redact = context.service.redactor.struct
        problem = job.problem and redact(job.problem)
        return replace(job, problem=problem, status=redact(job.status))
    hidden = "its details are hidden, since it imports a name that this token cannot read"
    if problem := job.problem:
        is_miss = problem.kind == "NotCached"
        cause = f"{job.question} has not been computed" if is_miss else f"job {job.id} failed"
        problem = ErrorInfo(problem.kind, cause, hidden)
    return replace(job, problem=problem, status=replace(job.status, activities=(), lines=()))


def job_logs(context: RequestContext, job: Job) -> list[ExecLog]:
    """The ends of its execs' logs: those that failed or are running, and then the latest."""
    if not (job.status.run and _may_see_inside(context, job)):
        return []
    history = context.stores.history
    with suppress(NotFoundError):
        attempts = history.telling_attempts(history.run(job.status.run), MAX_LOGS)
        return [ExecLog(a.id, a.title, a.state, _tail(context, a)) for a in attempts]
    return []


def _has_lost_bytes(store: TieredStore, answer: Digest) -> bool:
    """Return whether a job has to be run again before its value can be read."""
    try:
        artifacts = read_job_result(store, answer).artifacts
        digests = {stored.digest for stored in artifacts}
        # Looking up every file of a dir is slow, and is needless while nothing is damaged.
        if damaged := store.local.quarantined():
            blobs = (blob for stored in artifacts for blob in transfer.blobs_in(store, stored))
            digests |= damaged.intersection(blobs)
    except (NotFoundError, DamagedError):
        return True
    return len(store.sizes(digests)) < len(digests)


def _inputs(
    context: RequestContext, cited: list[tuple[Kind, Digest]], through: Sequence[str]
) -> list[ArtifactRef]:
    if not cited:
        return []
    # Before their sizes are looked at, which would show whether the store has them.
    require_citable(context, digests := {digest for _, digest in cited}, through)
    sizes = context.stores.blobs.sizes(digests)
    inputs = [ArtifactRef(kind, digest, sizes[digest]) for kind, digest in dict.fromkeys(cited)]
    require_artifacts(context, inputs, through)
    return inputs


def _may_see_inside(context: RequestContext, job: Job) -> bool:
    if candidate := job.question.candidate:
        return all(map(context.principal.may_see, candidate.imports))
    return not context.principal.prefixes or context.catalog.sees_all_imports(
        parse_ref(job.question.version)
    )


def _tail(context: RequestContext, attempt: Attempt) -> str:
    log, store = attempt.log, context.stores.blobs
    with (
        suppress(NotFoundError, FileNotFoundError),
        store.open_blob_ranged(log) if log else open(attempt.spool or os.devnull, "rb") as stream,
    ):
        # It is cut after it is redacted, so that the cut leaves no part of a path.
        stream.seek(max(stream.seek(0, os.SEEK_END) - 2 * LOG_TAIL, 0))
        text = context.service.redactor.text(stream.read(2 * LOG_TAIL).decode(errors="replace"))
        return printable(text.encode()[-LOG_TAIL:].decode(errors="ignore"))
    return ""
