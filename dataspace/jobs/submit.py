"""Turning a caller's request into a job, and showing a job to a caller."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest, digest_of, parse_digest
from dataspace_evaluator.core.errors import DamagedError, DataspaceError, NotFoundError
from dataspace_evaluator.language.eval.plain import from_plain
from dataspace_evaluator.model.artifacts import File, Kind, Stored, Token
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.tiered import Store

from ..catalog.refs import parse_ref
from ..evaluation.job_results import named_as_in, params_as_json, read_answer
from ..evaluation.targets import Program, Target
from ..server.blobs import require_citable, require_tokens
from ..server.context import Visit
from .model import ExecLog, Job, Problem, Question, Status

MAX_LOGS = 50
LOG_TAIL = 16 << 10


def ask(
    visit: Visit,
    target: Target,
    params: Mapping[str, Any],
    through: Sequence[str] = (),
    *,
    command: Literal["get", "run"] = "get",
    cached_only: bool = False,
    frozen: bool = False,
) -> Job:
    """A caller who may not run anything can still have what needs no computing."""
    version = visit.catalog.resolve(target.ref()).available()
    program = Program.described(target, version, visit.catalog.interface(version.ref))
    program.member_type()
    program.require_params(params)
    cited: list[tuple[Kind, Digest]] = []

    def cite(data: Any, kind: Kind) -> Token | None:
        if not (digest := digest_in(data)):
            return None
        cited.append((kind, digest))
        return named_as_in(data, File(0, digest)) if kind == "file" else File(0, digest)

    values = {n: from_plain(v, program.param_type(n), n, cite) for n, v in params.items()}
    inputs = _inputs(visit, cited, through)
    plain = params_as_json(values, program.loaded.interface, lambda token: token.identity)
    question = Question(str(version), program.member, target.selectors, plain, command, frozen)
    cached_only |= command == "get" and not visit.principal.may("run")
    job = visit.jobs.submit(question, inputs, cached_only=cached_only)
    if job.answer and _has_lost_bytes(visit.session.repository, job.answer):
        visit.jobs.delete([job.id])
        job = visit.jobs.submit(question, inputs, cached_only=cached_only)
    return shown(visit, job)


def supply_params(
    visit: Visit, version: str, params: Digest, encoded: bytes | None, through: Sequence[str]
) -> bool:
    """Let a caller see the results for params that it has, as if it had submitted a job.

    Returns whether there are any. A caller asks first without `encoded`, so that it never sends
    params that the server does not have already.
    """
    inputs = visit.catalog.inputs_of_results(version, params)
    # Anyone can write down a reference, which shows nothing of being able to read it.
    if inputs is None or any(stored.by_reference for stored in inputs):
        return False
    try:
        _inputs(visit, [(stored.kind, stored.digest) for stored in inputs], through)
    except DataspaceError:
        return False
    if encoded is not None and digest_of(encoded) == params:
        visit.catalog.add_asker(version, params)
    return True


def digest_in(data: Any) -> Digest | None:
    text = data.get("digest") if isinstance(data, Mapping) else None
    return parse_digest(text) if isinstance(text, str) else None


def shown(visit: Visit, job: Job) -> Job:
    """What a job prints may quote the sources and data of all that its version imports."""
    if not job.problem and job.status == Status():
        return job
    if _may_see_inside(visit, job):
        redact = visit.service.redactor.struct
        problem = job.problem and redact(job.problem)
        return replace(job, problem=problem, status=redact(job.status))
    hidden = "its details are hidden, since it imports a name that this token cannot read"
    if problem := job.problem:
        is_miss = problem.kind == "NotCached"
        cause = f"{job.question} has not been computed" if is_miss else f"job {job.id} failed"
        problem = Problem(problem.kind, cause, hidden)
    return replace(job, problem=problem, status=replace(job.status, activities=(), lines=()))


def logs(visit: Visit, job: Job) -> list[ExecLog]:
    """The ends of its execs' logs: those that failed or are running, and then the latest."""
    if not (job.status.run and _may_see_inside(visit, job)):
        return []
    history = visit.session.history
    with suppress(NotFoundError):
        attempts = history.telling_attempts(history.run(job.status.run), MAX_LOGS)
        return [ExecLog(a.id, a.title, a.state, _tail(visit, a)) for a in attempts]
    return []


def _has_lost_bytes(repository: Store, answer: Digest) -> bool:
    """Return whether a job has to be run again before its value can be read."""
    try:
        tokens = read_answer(repository, answer).tokens
        digests = {stored.digest for stored in tokens}
        # Looking up every file of a dir is slow, and is needless while nothing is damaged.
        if damaged := repository.quarantined():
            blobs = (blob for stored in tokens for blob in transfer.blobs_in(repository, stored))
            digests |= damaged.intersection(blobs)
    except (NotFoundError, DamagedError):
        return True
    return len(repository.sizes_of(digests)) < len(digests)


def _inputs(visit: Visit, cited: list[tuple[Kind, Digest]], through: Sequence[str]) -> list[Stored]:
    if not cited:
        return []
    # Before their sizes are looked at, which would show whether the store has them.
    require_citable(visit, digests := {digest for _, digest in cited}, through)
    sizes = visit.session.repository.sizes_of(digests)
    inputs = [Stored(kind, digest, sizes[digest]) for kind, digest in dict.fromkeys(cited)]
    require_tokens(visit, inputs, through)
    return inputs


def _may_see_inside(visit: Visit, job: Job) -> bool:
    if candidate := job.question.candidate:
        return all(map(visit.principal.may_see, candidate.imports))
    return not visit.principal.prefixes or visit.catalog.sees_all_imports(
        parse_ref(job.question.version)
    )


def _tail(visit: Visit, attempt: Attempt) -> str:
    log, repository = attempt.log, visit.session.repository
    with (
        suppress(NotFoundError, FileNotFoundError),
        repository.peek_blob(log) if log else open(attempt.spool or os.devnull, "rb") as stream,
    ):
        # It is cut after it is redacted, so that the cut leaves no part of a path.
        stream.seek(max(stream.seek(0, os.SEEK_END) - 2 * LOG_TAIL, 0))
        text = visit.service.redactor.text(stream.read(2 * LOG_TAIL).decode(errors="replace"))
        return printable(text.encode()[-LOG_TAIL:].decode(errors="ignore"))
    return ""
