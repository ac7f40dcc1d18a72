"""Decides what a server computes for a new version, and what its publisher claims instead."""

from functools import partial

from msgspec.structs import replace

from dataspace_evaluator.core.errors import RefusedError
from dataspace_evaluator.engine.progress import Progress

from ...catalog.protocol import Submission, late_claim
from ...catalog.refs import Ref
from ...evaluation.request import Request
from ...publishing.candidates import data_of
from ...publishing.publish import evaluate_here, members_to_materialize
from . import claims
from .claims import Server


def with_server_results(
    server: Server,
    submission: Submission,
    request: Request,
    materialize: bool | None,
    progress: Progress,
) -> Submission:
    """Have the server evaluate the checks and results, or else evaluate them here, as a claim."""
    is_explicit = materialize is not None
    if not (materialize or submission.dry_run or submission.content):
        if not request.program.required_params():
            materialize = _must_materialize(server, submission, is_explicit, progress)
        elif submission.based_on and not request.options.trust:
            _require_computable(server, submission)
    members = members_to_materialize(submission, materialize=bool(materialize))
    if not (members or submission.checks):
        return submission
    job = claims.evaluate_on_server(server, submission, members, progress)
    if not job.is_beyond_server:
        return replace(submission, job=job.id)
    planned = server.catalog.publish(replace(submission, dry_run=True))
    if not planned.is_new:
        if members and is_explicit and not _claimed_members(server, planned.version.ref):
            raise late_claim(planned.version)
        return replace(submission, job=job.id)
    if not (members or is_explicit or submission.dry_run):
        # A check that passes here says nothing of what the server's own executions would give.
        return with_server_results(server, submission, request, True, progress)
    assert job.problem
    uncomputed = dict.fromkeys(
        e for e in (*members, *submission.checks) if e not in job.status.computed
    )
    server.stores.notify(
        f"note: the server cannot compute {', '.join(uncomputed)}, so this machine does: "
        f"{job.problem.message}"
    )
    here = partial(evaluate_here, server.stores, submission, request, progress)
    return claims.claim(server, submission, members, job, here, request, progress)


def _require_computable(server: Server, submission: Submission) -> None:
    """Refuse a module that has no results to materialize, if the server could compute none."""
    if obstacle := claims.obstacle_on_server(server, submission, ()):
        cause = f"the server could not compute this version for anybody: {obstacle}"
        remedy = (
            "ask the operator for what it lacks, or pass `--trust` if its readers run it themselves"
        )
        raise RefusedError(cause, remedy)


def _must_materialize(
    server: Server, submission: Submission, is_forbidden: bool, progress: Progress
) -> bool:
    """Return whether the version may be unreadable unless it is computed as it is published."""
    if not is_forbidden and server.stores.manifest(submission.bundle).runs_on_host:
        return True
    if not submission.based_on:
        return False
    # A refresh replaces a version that is in use, with contents that the user did not choose.
    claimed = _claimed_members(server, submission.ref)
    if claimed and not is_forbidden:
        return True
    members = tuple(data_of(submission.interface).fields)
    needed = tuple(m for m in members if m in ("Main", *claimed)) if "Main" in members else members
    obstacle = claims.obstacle_on_server(server, submission, needed)
    if claimed and not obstacle:  # The earlier obstacle may show only after an exec has run.
        obstacle = claims.obstacle_when_run(server, submission, needed, progress)
    if obstacle and is_forbidden:
        cause = f"nobody could read this version unless it is materialized: {obstacle}"
        raise RefusedError(cause, "leave out `--no-materialize`")
    return bool(obstacle)


def _claimed_members(server: Server, ref: Ref) -> set[str]:
    version = server.catalog.resolve(ref)
    return {m for claim in version.claims if claim.version == str(version) for m in claim.members}
