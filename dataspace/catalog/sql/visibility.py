"""Conditions for queries that select the jobs and results that a principal may see.

All of a version's readers may see its results for the default params. Any other result may reveal a
caller's params, so only the callers who asked for it, and admins of the whole server, may see it.
"""

from sqlalchemy import ColumnElement, Text, and_, cast, exists, or_, select, true

from ...principal import Principal
from ..protocol import NO_PARAMS
from .rows import under_any
from .tables import askers, imports, jobs, submitters, versions

_IMPORTER, _IMPORTED, _OWN = versions.alias(), versions.alias(), submitters.alias()
_IMPORTS_OF_JOB = (
    select(imports.c.imported)
    .join_from(imports, _IMPORTER, imports.c.importer == _IMPORTER.c.id)
    .join(_IMPORTED, imports.c.imported == _IMPORTED.c.id)
    .where(
        _IMPORTER.c.name == jobs.c.name,
        jobs.c.version
        == _IMPORTER.c.name
        + "@"
        + cast(_IMPORTER.c.major, Text)
        + "."
        + cast(_IMPORTER.c.minor, Text),
    )
    .correlate(jobs)
)


def readable_jobs(principal: Principal) -> ColumnElement[bool]:
    """Select the jobs that the principal may read if it knows their ids."""
    if sees_everything(principal):
        return true()
    allowed = jobs.c.is_public | _was_submitted_by(principal)
    return under_any(jobs.c.name, principal.prefixes) & allowed


def listed_jobs(principal: Principal) -> ColumnElement[bool]:
    """Select the jobs that are listed for the principal.

    Callers with no token cannot be told apart, so none of them is shown the jobs that they
    submitted.
    """
    if sees_everything(principal):
        return true()
    allowed: list[ColumnElement[bool]] = [jobs.c.is_public & _sees_imports(principal)]
    if not principal.is_anonymous:
        allowed.append(_was_submitted_by(principal))
    return under_any(jobs.c.name, principal.prefixes) & or_(*allowed)


def readable_params(
    principal: Principal, version: str, params: ColumnElement[str]
) -> ColumnElement[bool]:
    """Select the params for which the principal may read a version's results and executions."""
    if sees_everything(principal):
        return true()
    supplied = select(askers.c.params).filter_by(version=version, token=principal.token)
    of_jobs = select(jobs.c.params).where(jobs.c.version == version, readable_jobs(principal))
    return or_(params == NO_PARAMS, params.in_(supplied), params.in_(of_jobs))


def sees_everything(principal: Principal) -> bool:
    return principal.may("admin") and not principal.prefixes


def _was_submitted_by(principal: Principal) -> ColumnElement[bool]:
    own = and_(_OWN.c.job == jobs.c.id, _OWN.c.token == principal.token)
    return exists().where(own).correlate(jobs)


def _sees_imports(principal: Principal) -> ColumnElement[bool]:
    if not principal.prefixes:
        return true()
    return ~_IMPORTS_OF_JOB.where(~under_any(_IMPORTED.c.name, principal.prefixes)).exists()
