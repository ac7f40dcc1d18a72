"""Pins, deprecates, retires and withdraws versions."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace
from sqlalchemy import Text, bindparam, cast, select

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import DeniedError, RefusedError, UsageError
from dataspace_evaluator.language.types.model import ModuleType
from dataspace_evaluator.language.types.modules import Interface, Param

from ..protocol import Action, Claim, State, Version
from ..refs import Ref
from .rows import NEWEST_FIRST, VERSIONS, Rows, version_of
from .tables import askers, assumptions, executions, imports, pins, results, versions

MAX_HOLDER_BYTES = 2000
"""PostgreSQL cannot index a much longer value."""

NO_INTERFACE = Interface(ModuleType({}))

_IMPORTED = select(imports.c.imported).where(imports.c.importer == bindparam("id"))
_NOTABLE_IMPORTS = VERSIONS.where(
    versions.c.id.in_(_IMPORTED),
    (versions.c.state == "deprecated") | (cast(versions.c.claims, Text) != "[]"),
).order_by(versions.c.id)


def with_warnings(rows: Rows, id: int, version: Version) -> Version:
    """Return the version with the deprecations and claims of itself and its imports."""
    warnings = [version.status()] if version.state == "deprecated" else []
    claims = list(version.claims)
    for each in map(version_of, rows.execute(_NOTABLE_IMPORTS, {"id": id})):
        is_seen = rows.principal.may_see(each.name)
        if each.state == "deprecated":
            status = each.status() if is_seen else "an import is deprecated"
            warnings.append(f"{status}; {version} is built on it")
        claims += (claim if is_seen else Claim("") for claim in each.claims if claim.members)
    return replace(version, warnings=tuple(warnings), claims=tuple(dict.fromkeys(claims)))


def set_pins(rows: Rows, holder: str, pinned: Mapping[str, Version]) -> None:
    """Replace a holder's pins, skipping versions that are unknown or hidden from this token.

    Anyone can claim to be any holder, so only an admin replaces what another token pinned.
    """
    principal, holder = rows.principal, printable(holder)
    if principal.is_anonymous:
        raise DeniedError("registering a pin needs a token")
    if len(holder.encode()) > MAX_HOLDER_BYTES:
        remedy = f"with its user and machine, it may have {MAX_HOLDER_BYTES:,} bytes"
        raise UsageError("the lock file's path is too long", remedy)
    readable = select(versions.c.id).where(rows.visible(versions.c.name))
    held = pins.delete().where(pins.c.holder == holder, pins.c.version.in_(readable))
    rows.execute(held if principal.may("admin") else held.filter_by(token=principal.token))
    for asked, version in pinned.items():
        found = rows.find(version.ref) if principal.may_see(version.name) else None
        if found and found[1].bundle == version.bundle:
            row = {"holder": holder, "token": principal.token, "asked": asked, "version": found[0]}
            rows.execute(pins.insert(), row)


def deprecate(rows: Rows, ref: Ref, reason: str | None) -> Version:
    id, version = rows.require(ref)
    if reason is None:
        return (
            _set_state(rows, id, version.available(), "reinstate", "", "")
            if version.state
            else version
        )
    return _set_state(rows, id, version.available(), "deprecate", "deprecated", reason)


def retire(rows: Rows, ref: Ref, reason: str) -> Version:
    id, version = rows.require(ref)
    if version.state == "retired":
        return version
    if held := rows.dependents(versions.c.id == id):
        remedy = "first retire its importers, move its pins, and move or delete its tags"
        raise RefusedError(f"{version} is in use", remedy, detail="\n".join(held))
    return _set_state(rows, id, version, "retire", "retired", reason or version.reason)


def withdraw(rows: Rows, ref: Ref, reason: str) -> None:
    id, version = rows.require(ref)
    if version.state != "withdrawn":
        _set_state(rows, id, version, "withdraw", "withdrawn", reason)
    redact_withdrawn(rows, ref.name)


def redact_withdrawn(rows: Rows, name: str) -> None:
    """Remove what the name's withdrawn versions say of their data, in docs, defaults and types.

    A version keeps its types while an update of a major that is in use would be compared with it.
    """
    all_versions = rows.execute(
        VERSIONS.where(versions.c.name == name).order_by(*NEWEST_FIRST)
    ).all()
    in_use = {
        all_versions[0].major,
        *(row.major for row in all_versions if row.state != "withdrawn"),
    }
    for row in all_versions:
        is_compared = row.major in in_use
        if row.state != "retired":
            in_use.discard(row.major)
        if row.state == "withdrawn":
            kept = _only_types(rows.interface(row.id)) if is_compared else NO_INTERFACE
            changes = {"summary": "", "interface": msgspec.to_builtins(kept)}
            rows.execute(versions.update().where(versions.c.id == row.id), changes)


def _only_types(interface: Interface) -> Interface:
    params = {name: Param(p.type, p.default and "...") for name, p in interface.params.items()}
    return Interface(interface.exports, params)


def _set_state(
    rows: Rows, id: int, version: Version, action: Action, state: State, reason: str
) -> Version:
    version = replace(version, state=state, reason=printable(reason))
    changes = {"state": state, "reason": version.reason}
    rows.execute(versions.update().where(versions.c.id == id), changes)
    if version.is_gone:
        rows.execute(results.delete().filter_by(version=str(version)))
        rows.execute(askers.delete().filter_by(version=str(version)))
        rows.execute(assumptions.delete().filter_by(importer=str(version)))
        rows.execute(executions.delete().filter_by(version=str(version)))
    rows.index(version.name)
    rows.log(action, version, text=reason)
    return version
