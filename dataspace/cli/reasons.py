"""How `why` and `plan` show execs with their reasons."""

from typing import Any

from dataspace_evaluator.core.diagnostics import first_few
from dataspace_evaluator.model.attempts import Attempt

Explained = list[tuple[Attempt, list[str]]]

_MAX_GROUPS_PER_STEP = 20


def reason_lines(explained: Explained) -> list[str]:
    """Execs of one step that have the same reasons are listed together."""
    steps: dict[str, dict[tuple[str, ...], list[Attempt]]] = {}
    for attempt, reasons in explained:
        steps.setdefault(attempt.step.label, {}).setdefault(tuple(reasons), []).append(attempt)
    lines = []
    for label, groups in steps.items():
        for why, (first, *others) in list(groups.items())[:_MAX_GROUPS_PER_STEP]:
            each = [a.subject for a in (first, *others) if a.subject]
            if any(", " in subject for subject in each):
                each = [f"({subject})" for subject in each]
            subjects = first_few(each, 3)
            many = f"{label}, {len(others) + 1:,} execs" + f" ({subjects})" * bool(subjects)
            lines += [many if others else first.title, *(f"  {reason}" for reason in why)]
        if more := sum(map(len, list(groups.values())[_MAX_GROUPS_PER_STEP:])):
            lines.append(f"{label}, {more:,} more; `--json` lists them all")
    return lines


def identity_as_json(attempt: Attempt) -> dict[str, Any]:
    return {"id": attempt.id, "label": attempt.step.label, "subject": attempt.subject}


def reasons_as_json(explained: Explained) -> list[dict[str, Any]]:
    return [identity_as_json(attempt) | {"reasons": reasons} for attempt, reasons in explained]
