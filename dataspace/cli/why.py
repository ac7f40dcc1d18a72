"""The `why` command, and the listing of execs with reasons that `plan` and `verify` share."""

from typing import Any

import click

from dataspace_evaluator.core.diagnostics import first_few
from dataspace_evaluator.model.attempts import Attempt

from ..backends.protocol import Backend
from ..runs.explain import explain_run
from . import options
from .exec_lookup import (
    names_an_exec,
    nothing_ran_message,
    run_number,
)
from .output import emit, emit_json

Explained = list[tuple[Attempt, list[str]]]
_MAX_GROUPS_PER_STEP = 20


@click.command(short_help="Show which change made each exec run.")
@click.argument("text", metavar="[RUN or EXEC]", default="")
@options.as_json
@click.pass_obj
def why(backend: Backend, text: str, wants_json: bool) -> None:
    """Show which change made each exec run, in RUN or else in the latest run.

    Given EXEC, which is an id, a label or the digest of an output, show why it last ran.

    \b
    dataspace why
    dataspace why 'align.Sorted (HG00100)'
    """
    history = backend.stores.history
    found = history.find(text) if names_an_exec(text) else []
    selected = {(run.id, attempt.id) for run, attempt in found}
    explained = []
    for run in {run.id: run for run, _ in found}.values() or [history.run(run_number(text))]:
        attempts, used = history.attempts(run), history.ids_used(run)
        for attempt, reasons in explain_run(history, backend.stores.blobs, run, attempts, used):
            if not selected or (run.id, attempt.id) in selected:
                explained.append((attempt, reasons))
    if wants_json:
        emit_json(reasons_as_json(explained))
    else:
        emit("\n".join(reason_lines(explained)) or nothing_ran_message(run))


def reason_lines(explained: Explained) -> list[str]:
    """Format execs with their reasons, grouping those of one step that have the same reasons."""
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
            many = f"{label}, {len(others) + 1:,} execs"
            if subjects:
                many += f" ({subjects})"
            lines += [many if others else first.title, *(f"  {reason}" for reason in why)]
        if more := sum(map(len, list(groups.values())[_MAX_GROUPS_PER_STEP:])):
            lines.append(f"{label}, {more:,} more; `--json` lists them all")
    return lines


def identity_as_json(attempt: Attempt) -> dict[str, Any]:
    return {"id": attempt.id, "label": attempt.step.label, "subject": attempt.subject}


def reasons_as_json(explained: Explained) -> list[dict[str, Any]]:
    return [identity_as_json(attempt) | {"reasons": reasons} for attempt, reasons in explained]
