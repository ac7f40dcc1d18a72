"""The rules by which a bundle becomes a version."""

import msgspec
from sqlalchemy import func, select

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import RefusedError, UsageError
from dataspace_evaluator.language.types.modules import Interface

from ..compatibility import breaks, changed_defaults
from ..protocol import Publication, Submission, Version
from ..refs import Ref, parse_ref
from . import claims, lifecycle
from .checks import inherited_checks, require_checked, updated_checks
from .rows import NEWEST_FIRST, VERSIONS, Rows, now
from .tables import imports, versions


def publish(rows: Rows, submission: Submission) -> Publication:
    ref = submission.ref
    if ref.tag or ref.minor is not None or (ref.major is not None and submission.breaking):
        remedy = "publish to `NAME`, or to `NAME@MAJOR` for a compatible update of that major"
        raise UsageError("the catalog assigns version numbers", remedy)
    is_first = ref.major == 1 and not _highest(rows, ref.name)[0]
    found = rows.find(ref) if ref.major is None or is_first else rows.require(ref)
    id, previous = found or (0, None)
    if previous and previous.bundle == submission.bundle and not previous.is_gone:
        claims.require_nothing_new(previous, submission)
        return Publication(_with_checks_updated(rows, id, previous, submission), is_new=False)
    if submission.based_on not in (None, previous and previous.bundle):
        raise RefusedError(f"{ref} was published again meanwhile", "try again")
    imported = _imported(rows, submission)
    notes: list[str] = []
    if previous and (old := rows.interface(id)) != lifecycle.NO_INTERFACE:
        notes = _compare(rows, previous, old, submission)
    checks = updated_checks(inherited_checks(_last_versions(rows, ref), submission), submission)
    require_checked(checks, submission)
    if previous and not submission.breaking:
        major, minor = previous.major, _highest(rows, ref.name, previous.major)[1] + 1
    else:
        major, minor = _highest(rows, ref.name)[0] + 1, 0
    version = Version(
        name=ref.name,
        major=major,
        minor=minor,
        bundle=submission.bundle,
        summary=_summary(submission.interface) or _inherited_summary(previous, submission),
        message=printable(submission.message),
        published=now(),
        checks=checks,
        content=submission.content,
        format=submission.format,
    )
    if submission.claim:
        claim = msgspec.structs.replace(submission.claim, version=str(version))
        version = msgspec.structs.replace(version, claims=(claim,))
    if not submission.dry_run:
        _insert(rows, version, submission.interface, imported)
        claims.record(rows, version, submission)
        if previous and previous.state == "withdrawn":
            lifecycle.redact_withdrawn(rows, ref.name)
        _log_dropped_checks(rows, version, submission)
    return Publication(version, is_new=True, notes=tuple(notes))


def _last_versions(rows: Rows, ref: Ref) -> list[Version]:
    """Return the name's last version, and that of the major in `ref`, even if they are gone."""
    last = VERSIONS.where(versions.c.name == ref.name).order_by(*NEWEST_FIRST).limit(1)
    found = rows.versions(last)
    if ref.major is not None:
        found += rows.versions(last.where(versions.c.major == ref.major))
    return found


def _with_checks_updated(rows: Rows, id: int, version: Version, submission: Submission) -> Version:
    """Update the checks of a version whose bundle is published again. Nothing else can change."""
    checks = updated_checks(version.checks, submission)
    if checks != version.checks and not submission.dry_run:
        rows.execute(versions.update().where(versions.c.id == id), {"checks": checks})
        _log_dropped_checks(rows, version, submission)
    return msgspec.structs.replace(version, checks=checks)


def _log_dropped_checks(rows: Rows, version: Version, submission: Submission) -> None:
    for check in submission.dropped_checks:
        rows.log("drop check", version, text=check)


def _inherited_summary(previous: Version | None, submission: Submission) -> str:
    """Return the previous summary for plain data that is updated with no message.

    Plain data is described only by a message, which an update need not repeat.
    """
    if submission.message or not (submission.content and previous) or previous.is_gone:
        return ""
    return previous.summary or previous.message


def _highest(rows: Rows, name: str, major: int | None = None) -> tuple[int, int]:
    """Return the highest major and the highest minor, counting versions that are gone."""
    query = select(func.max(versions.c.major), func.max(versions.c.minor))
    query = query.where(versions.c.name == name)
    found = rows.execute(query if major is None else query.where(versions.c.major == major)).one()
    return found[0] or 0, found[1] or 0


def _compare(rows: Rows, previous: Version, old: Interface, submission: Submission) -> list[str]:
    """Refuse an undeclared break, and return notes about the new interface for the publisher."""
    has_defaults = previous.state != "withdrawn"
    notes = list(changed_defaults(old, submission.interface)) if has_defaults else []
    broken = list(breaks(old, submission.interface))
    if not (broken or submission.breaking):
        return notes
    dependents = rows.dependents(
        versions.c.name == previous.name, versions.c.major == previous.major
    )
    if not submission.breaking:
        remedy = "keep the old interface, or start the next major version with `--breaking`"
        raise RefusedError(
            f"this would break {previous}", remedy, detail="\n".join(broken + dependents)
        )
    still_used = [f"{previous.name}@{previous.major} is still {line}" for line in dependents]
    return [*(f"breaks {line}" for line in broken), *notes, *still_used]


def _imported(rows: Rows, submission: Submission) -> set[tuple[int, str]]:
    """Return the row id and the reference of each import, refusing a cycle or a withdrawn one.

    A bundle from elsewhere may import versions that this catalog lacks, and those are skipped.
    """
    name, found = submission.ref.name, set()
    for each in submission.imports:
        ref = parse_ref(each.version)
        if ref.name == name:
            how = f"it imports {each.version}"
            if not each.asked:
                direct = [other.version for other in submission.imports if other.asked]
                how += f", through {', '.join(direct)}"
            raise RefusedError(
                f"a name cannot depend on itself: {how}", "publish under another name"
            )
        if (match := rows.find(ref)) and match[1].bundle == each.bundle:
            if match[1].state == "withdrawn":
                raise RefusedError(f"the bundle imports {each.version}, which was withdrawn")
            found.add((match[0], each.asked))
    return found


def _insert(
    rows: Rows, version: Version, interface: Interface, imported: set[tuple[int, str]]
) -> None:
    row = msgspec.to_builtins(version) | {"interface": msgspec.to_builtins(interface)}
    del row["warnings"]
    id = rows.execute(versions.insert().returning(versions.c.id), row).scalar_one()
    if links := [{"importer": id, "imported": other, "asked": asked} for other, asked in imported]:
        rows.execute(imports.insert(), links)
    rows.index(version.name)
    rows.log("publish", version, text=version.message)


def _summary(interface: Interface) -> str:
    doc = interface.doc or interface.value_docs.get("Main", "")
    return printable(" ".join(doc.partition("\n\n")[0].split()))
