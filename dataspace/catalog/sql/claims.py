"""Records the claims that a server has accepted, and what they assume about their imports."""

from collections.abc import Sequence

from msgspec import msgpack
from sqlalchemy import select

from dataspace_evaluator.core.errors import RefusedError

from ..protocol import Result, Submission, Version, late_claim
from ..refs import parse_ref
from . import lifecycle
from .rows import Rows
from .tables import assumptions, results


def require_nothing_new(version: Version, submission: Submission) -> None:
    """Refuse a claim about a version that exists, since others may already rely on it."""
    claim = submission.claim
    if claim and (claim.members or set(claim.checks) - set(version.checks)):
        raise late_claim(version)


def record(rows: Rows, version: Version, submission: Submission) -> None:
    """Log the claim of a version that has just been made, and keep what it assumes."""
    for claim in version.claims:
        rows.log("claim", version, text=claim.subject())
    imported = {each.version for each in submission.imports}
    for each in {(each.version, each.part): each for each in submission.assumptions}.values():
        if each.version not in imported:
            cause = f"the claim assumes a result of {each.version}, which it does not import"
            raise RefusedError(cause)
        key = {"version": each.version, "part": each.part}
        served = rows.execute(select(results.c.result).filter_by(**key)).scalar()
        if served and msgpack.decode(served, type=Result).fingerprint != each.fingerprint:
            cause = f"{each.version} has served another result than the one that this rests on"
            raise RefusedError(cause, "publish it again")
        row = key | {"importer": str(version), "fingerprint": each.fingerprint}
        rows.execute(assumptions.insert(), row)


def deprecate_contradicted(rows: Rows, new: Sequence[Result]) -> None:
    """Deprecate each version whose claim assumed another value for one of these results.

    Neither result may change once it has been served, and the server's own is the right one.
    """
    fresh = {result.key: result for result in new}
    versions = {result.version for result in new}
    for row in rows.execute(select(assumptions).where(assumptions.c.version.in_(versions))).all():
        result = fresh.get((row.version, row.part))
        if result and result.fingerprint != row.fingerprint:
            ref = parse_ref(row.importer)
            found = rows.find(ref)
            if found and not found[1].state:
                reason = f"its publisher's claim rests on another result than {row.version} serves"
                lifecycle.deprecate(rows, ref, reason)
