"""Turns a caller's request into a job, and redacts a job for a caller."""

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
from .blobs import require_accessible, require_artifacts
from .context import RequestContext

MAX_LOGS = 50
LOG_TAIL_BYTES = 16 << 10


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
    """Check a request and submit its job. A caller who may only read gets a cache-only job."""
    version = context.catalog.resolve(target.ref()).available()
    program = Program.described(target, version, context.catalog.interface(version.ref))
    program.member_type()
    program.require_params(params)
    referenced: list[tuple[Kind, Digest]] = []

    def reference(data: Any, kind: Kind) -> Artifact | None:
        if not (digest := digest_in(data)):
            return None
        referenced.append((kind, digest))
        return named_as_in(data, File(0, digest)) if kind == "file" else File(0, digest)

    values = {n: from_python(v, program.param_type(n), n, reference) for n, v in params.items()}
    inputs = _inputs(context, referenced, through)
    plain = params_as_json(values, program.loaded.interface, lambda artifact: artifact.identity)
    question = JobRequest(str(version), program.member, target.selectors, plain, command, frozen)
    if command == "get" and not context.principal.may("run"):
        cached_only = True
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

    Return whether there are any. A caller asks first without `encoded`, so that it never sends
    params that the server does not have already.
    """
    inputs = context.catalog.inputs_of_results(version, params)
    # Anyone can name a remote file, so naming one does not show that the caller can read it.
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
    """Return a job without the server's paths, and without details that the caller may not see.

    A job's output may quote the sources and data of everything that its version imports.
    """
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
    """Return the ends of the execs' logs: failed and running execs first, and then the latest."""
    if not (job.status.run and _may_see_inside(context, job)):
        return []
    history = context.stores.history
    with suppress(NotFoundError):
        attempts = history.notable_attempts(history.run(job.status.run), MAX_LOGS)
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
    context: RequestContext, referenced: list[tuple[Kind, Digest]], through: Sequence[str]
) -> list[ArtifactRef]:
    if not referenced:
        return []
    digests = {digest for _, digest in referenced}
    # Access is checked first, because a size would show whether the store has the blob.
    require_accessible(context, digests, through)
    sizes = context.stores.blobs.sizes(digests)
    inputs = [
        ArtifactRef(kind, digest, sizes[digest]) for kind, digest in dict.fromkeys(referenced)
    ]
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
        # The text is cut after it is redacted, so that the cut leaves no part of a path.
        stream.seek(max(stream.seek(0, os.SEEK_END) - 2 * LOG_TAIL_BYTES, 0))
        text = context.service.redactor.text(
            stream.read(2 * LOG_TAIL_BYTES).decode(errors="replace")
        )
        return printable(text.encode()[-LOG_TAIL_BYTES:].decode(errors="ignore"))
    return ""
