"""Evaluates a bundle on the server before it becomes a version.

The server records as computed only what such a job gave. It takes a member or a check from the
publisher only if the job has shown that it cannot compute it, and then marks it as a claim.
"""

import time

from msgspec import msgpack
from msgspec.structs import replace

from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.core.errors import RefusedError, UnavailableError, UsageError
from dataspace_evaluator.model.artifacts import ArtifactRef

from ..catalog.protocol import NO_PARAMS, Claim, Result, Submission, Version
from ..evaluation.job_results import read_job_result
from ..evaluation.targets import Program, Target
from ..jobs.model import Candidate, Job, JobRequest
from ..publishing.candidates import data_of, require_bool_exports
from .context import RequestContext
from .jobs import redacted_job

JOB_TIMEOUT_SECONDS = 60.0
"""How long a request to publish waits for a job that it had to start itself."""


def submit(
    context: RequestContext,
    submission: Submission,
    members: tuple[str, ...],
    *,
    cached_only: bool,
    is_probe: bool = False,
) -> Job:
    """Start the job for a submission that has been checked."""
    version = _next_version(context, submission)
    program = Program.described(Target(version.name), version, submission.interface)
    require_bool_exports(program, submission.checks)
    if unknown := set(members) - data_of(submission.interface).fields.keys():
        raise UsageError(f"{version.name} exports no data as {min(unknown)!r}")
    candidate = replace(_candidate(context, submission, members), is_probe=is_probe)
    question = JobRequest(str(version), "", candidate=candidate)
    inputs = [ArtifactRef("file", submission.bundle, 0)]
    return redacted_job(
        context, context.jobs.submit(question, inputs, cached_only=cached_only or is_probe)
    )


def with_verified_results(context: RequestContext, submission: Submission) -> Submission:
    """Return the submission with the server's own results, and the rest marked as a claim."""
    needs_job = not submission.dry_run and (submission.checks or submission.results)
    if not (submission.job or needs_job):
        return replace(submission, results=(), assumptions=())
    job = _named_job(context, submission) if submission.job else _awaited_job(context, submission)
    if job.is_active:
        remedy = f'repeat the request with `"job": "{job.id}"` once that has ended'
        raise UnavailableError(f"job {job.id} is still evaluating this bundle", remedy)
    own: tuple[Result, ...] = ()
    if job.answer:
        encoded = read_job_result(context.stores.blobs, job.answer).encoded
        own = msgpack.decode(encoded, type=tuple[Result, ...])
    if job.state == "done":
        return replace(submission, results=own, assumptions=())
    if not job.is_beyond_server:
        problem = redacted_job(context, job).problem
        raise problem.error() if problem else RefusedError(f"job {job.id} was cancelled")
    if any(result.params != NO_PARAMS for result in submission.results):
        raise UsageError("a publisher can claim results only for the default params")
    return _with_claim(submission, context.principal.name, job.status.computed, own)


def _with_claim(
    submission: Submission, user: str, computed: tuple[str, ...], own: tuple[Result, ...]
) -> Submission:
    """Add the server's own results, in place of any that the publisher offers for those members.

    A version's members come from the same executions. So if an exec behind the claim gave the
    server other bytes, the claim has to cover the server's members and checks too.
    """
    offered, members, checks = submission.results, _members_offered(submission), submission.checks
    if _have_same_exec_outputs(own, offered):
        members = tuple(member for member in members if member not in computed)
        parts = {result.part for result in own}
        results = (*(r for r in offered if r.member in members and r.part not in parts), *own)
        checks = tuple(check for check in checks if check not in computed)
    elif submission.dry_run or {r.member for r in own} <= {r.member for r in offered}:
        results = offered
    else:
        cause = "an exec behind these results gave the server other bytes for another member"
        raise RefusedError(cause, "offer the results of all the members")
    claim = Claim("", user, members, checks) if members or checks else None
    return replace(submission, results=results, claim=claim)


def _have_same_exec_outputs(own: tuple[Result, ...], offered: tuple[Result, ...]) -> bool:
    known = {each.id: each for result in own for each in result.executions or ()}
    theirs = (each for result in offered for each in result.executions or ())
    return all(known.get(each.id, each).gave(each.outputs) for each in theirs)


def _next_version(context: RequestContext, submission: Submission) -> Version:
    return context.catalog.publish(replace(submission, dry_run=True)).version


def _members_offered(submission: Submission) -> tuple[str, ...]:
    """Return the members that the publisher claims.

    Offering any result claims all the members, since their values must be consistent.
    """
    return tuple(data_of(submission.interface).fields) if submission.results else ()


def _candidate(
    context: RequestContext, submission: Submission, members: tuple[str, ...]
) -> Candidate:
    imports = tuple(sorted({each.version for each in submission.imports}))
    names = submission.ref.name, *(version.partition("@")[0] for version in imports)
    grants = [sorted(context.backend.grants_as_owner(name)) for name in names]
    fingerprint = digest_of(msgpack.encode(grants))
    return Candidate(
        bundle=submission.bundle,
        checks=submission.checks,
        members=tuple(sorted(members)),
        imports=imports,
        grants=fingerprint,
    )


def _named_job(context: RequestContext, submission: Submission) -> Job:
    job = context.jobs.get(submission.job)
    given = job.question.candidate
    members = _members_offered(submission) or (given.members if given else ())
    is_for_name = job.question.version.partition("@")[0] == submission.ref.name
    if not is_for_name or given != _candidate(context, submission, members):
        cause = f"job {job.id} did not evaluate this bundle, with these checks and today's grants"
        raise RefusedError(cause, "publish it again")
    return job


def _awaited_job(context: RequestContext, submission: Submission) -> Job:
    deadline, members = time.monotonic() + JOB_TIMEOUT_SECONDS, _members_offered(submission)
    for cached_only in (True, False):
        job = submit(context, submission, members, cached_only=cached_only)
        while job.is_active and time.monotonic() < deadline:
            time.sleep(0.03)
            job = context.jobs.get(job.id)
        if not job.is_cache_miss:
            break
    return job
