"""A name's checks, which apply to every later publish until one drops them."""

from collections.abc import Iterable

from dataspace_evaluator.core.diagnostics import choose_from
from dataspace_evaluator.core.errors import RefusedError, UsageError
from dataspace_evaluator.language.types.model import kind_of
from dataspace_evaluator.language.types.modules import Interface

from ..protocol import Submission, Version


def bool_exports(interface: Interface) -> set[str]:
    return {name for name, type in interface.exports.fields.items() if kind_of(type) == "bool"}


def inherited_checks(versions: Iterable[Version], submission: Submission) -> list[str]:
    """Return the checks that the submission takes over from these versions of its name.

    They are those of the last version of the major that it follows, even if that one is gone. An
    update of an older major also takes those of the newest major that it has the exports for.
    """
    last = {v.major: v.checks for v in sorted(versions, key=lambda v: (v.major, v.minor))}
    newest = last[max(last)] if last else ()
    if submission.ref.major is None:
        return list(newest)
    exported = bool_exports(submission.interface)
    own = last.get(submission.ref.major, ())
    return [*own, *(check for check in newest if check in exported and check not in own)]


def updated_checks(inherited: Iterable[str], submission: Submission) -> tuple[str, ...]:
    """Return the checks that a version has once the submission has added and dropped its own."""
    name, inherited = submission.ref.name, list(inherited)
    for check in submission.dropped_checks:
        if check in submission.checks:
            raise UsageError(f"the check `{check}` cannot be both added and dropped")
        if check not in inherited:
            remedy = choose_from(check, inherited, "checks") or "it has none"
            raise UsageError(f"{name} has no check `{check}` to drop", remedy)
    kept = (check for check in inherited if check not in submission.dropped_checks)
    return tuple(dict.fromkeys([*kept, *submission.checks]))


def require_checked(checks: Iterable[str], submission: Submission) -> None:
    """Refuse a new version for which one of these checks was not, or could not be, evaluated."""
    name, exported = submission.ref.name, bool_exports(submission.interface)
    for check in checks:
        if check in submission.checks:
            continue
        if check not in exported:
            cause = f"{name} has the check `{check}`, and this version exports no such bool"
            raise RefusedError(cause, f"export it, or remove the check with `--drop-check {check}`")
        if not submission.dry_run:
            cause = f"{name} has the check `{check}`, which was not evaluated for this version"
            raise RefusedError(cause, f"publish again with `--check {check}`")
