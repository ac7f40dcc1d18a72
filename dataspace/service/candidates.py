"""Evaluating a bundle on the server before it becomes a version.

The server records as computed only what such a job gave. It takes a publisher's results and checks
only if the job has shown that it cannot compute them, and then marks them as a claim.
"""

import io
import time
from collections.abc import Callable

from msgspec import Raw, msgpack
from msgspec.structs import replace

from dataspace_evaluator.digests import Digest, digest_of
from dataspace_evaluator.errors import NotCachedError, RefusedError, UnavailableError, UsageError
from dataspace_evaluator.language.eval.rights import Rights
from dataspace_evaluator.language.types.model import UNIT
from dataspace_evaluator.tokens import Stored

from ..catalog.jobs import Candidate, Job, Question
from ..catalog.protocol import NO_PARAMS, Claim, Result, Submission, Version
from ..workspace.answers import Answer, read_answer
from ..workspace.candidates import data_of, evaluate_candidate, require_bool_exports
from ..workspace.evaluation import Evaluation, Request
from ..workspace.session import RunOptions, Session
from ..workspace.targets import Program, Target
from .asking import shown
from .blobs import GRANT_REMEDY
from .visits import Visit

PATIENCE = 60.0
"""Seconds for which a request to publish waits for a job that it had to start itself."""


def submit(
    visit: Visit,
    submission: Submission,
    members: tuple[str, ...],
    *,
    cached_only: bool,
    is_probe: bool = False,
) -> Job:
    """Start the job for a submission that has been checked."""
    version = _next_version(visit, submission)
    program = Program.described(Target(version.name), version, submission.interface)
    require_bool_exports(program, submission.checks)
    for member in set(members) - data_of(submission.interface).fields.keys():
        raise UsageError(f"{version.name} exports no data as {member!r}")
    candidate = replace(_candidate(visit, submission, members), is_probe=is_probe)
    question = Question(str(version), "", candidate=candidate)
    inputs = [Stored("file", submission.bundle, 0)]
    return shown(visit, visit.jobs.submit(question, inputs, cached_only=cached_only or is_probe))


def settled(visit: Visit, submission: Submission) -> Submission:
    """Return the submission with the server's own results, or else marked as a claim."""
    if submission.dry_run or not (submission.job or submission.checks or submission.results):
        return replace(submission, results=(), assumptions=())
    job = _named_job(visit, submission) if submission.job else _awaited_job(visit, submission)
    if job.is_active:
        remedy = f'repeat the request with `"job": "{job.id}"` once that has ended'
        raise UnavailableError(f"job {job.id} is still evaluating this bundle", remedy)
    if job.answer:
        encoded = read_answer(visit.session.repository, job.answer).encoded
        results = msgpack.decode(encoded, type=tuple[Result, ...])
        return replace(submission, results=results, assumptions=())
    if not job.is_beyond_server:
        problem = shown(visit, job).problem
        raise problem.error() if problem else RefusedError(f"job {job.id} was cancelled")
    if any(result.params != NO_PARAMS for result in submission.results):
        raise UsageError("a publisher can claim results only for the default params")
    members = _members_offered(submission)
    claim = Claim("", visit.principal.name, members, submission.checks)
    return replace(submission, claim=claim if members or submission.checks else None)


def perform(session: Session, job: Job, start: Callable[[Request], Evaluation]) -> Digest:
    """Evaluate a candidate, and return an answer that holds its results in place of a value."""
    version, candidate = job.question.version, job.question.candidate
    assert candidate
    name = version.partition("@")[0]
    loaded = replace(session.loader().load_bundle(candidate.bundle, name), version=version)
    options = RunOptions(allow_aws=True, cached_only=job.cached_only)
    rights = Rights(session.own_access.grants_of, GRANT_REMEDY)
    program = Program(Target(name), loaded)
    request = Request("get", program, {}, options, rights=rights, is_unpublished=True)
    try:
        outcome = evaluate_candidate(start, request, candidate.checks, candidate.members)
    except NotCachedError:
        if candidate.is_probe and not session.settings.cluster:
            _require_images(session, candidate.bundle)
        raise
    tokens = [stored for result in outcome.results for stored in result.tokens]
    answer = Answer(UNIT, tokens, Raw(msgpack.encode(outcome.results)))
    return session.repository.put(io.BytesIO(msgpack.encode(answer))).identity


def _require_images(session: Session, bundle: Digest) -> None:
    if images := session.manifest(bundle).images:
        with session.alloc(RunOptions()) as alloc:
            for image in images:
                alloc.require_obtainable(image)


def _next_version(visit: Visit, submission: Submission) -> Version:
    return visit.catalog.publish(replace(submission, dry_run=True)).version


def _members_offered(submission: Submission) -> tuple[str, ...]:
    """A result's `member` is only a label, so whoever offers any result offers them all."""
    return tuple(data_of(submission.interface).fields) if submission.results else ()


def _candidate(visit: Visit, submission: Submission, members: tuple[str, ...]) -> Candidate:
    imports = tuple(sorted({each.version for each in submission.imports}))
    names = submission.ref.name, *(version.partition("@")[0] for version in imports)
    grants = [sorted(visit.session.own_access.grants_of(name)) for name in names]
    fingerprint = digest_of(msgpack.encode(grants))
    return Candidate(
        submission.bundle, submission.checks, tuple(sorted(members)), imports, fingerprint
    )


def _named_job(visit: Visit, submission: Submission) -> Job:
    job = visit.jobs.get(submission.job)
    given = job.question.candidate
    members = _members_offered(submission) or (given.members if given else ())
    is_for_name = job.question.version.partition("@")[0] == submission.ref.name
    if not is_for_name or given != _candidate(visit, submission, members):
        cause = f"job {job.id} did not evaluate this bundle, with these checks and today's grants"
        raise RefusedError(cause, "publish it again")
    return job


def _awaited_job(visit: Visit, submission: Submission) -> Job:
    deadline, members = time.monotonic() + PATIENCE, _members_offered(submission)
    for cached_only in (True, False):
        job = submit(visit, submission, members, cached_only=cached_only)
        while job.is_active and time.monotonic() < deadline:
            time.sleep(0.03)
            job = visit.jobs.get(job.id)
        if not job.is_cache_miss:
            break
    return job
