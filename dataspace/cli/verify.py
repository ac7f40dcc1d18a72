"""The `verify` command."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import click

from dataspace_evaluator.core.diagnostics import counted
from dataspace_evaluator.core.errors import RunError
from dataspace_evaluator.engine.driver import Comparison
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.model.artifacts import Dir

from ..backends.protocol import Backend
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Program
from ..evaluation.verify import verify_target
from ..runs.differences import compare_dirs, first_reasons
from . import options
from .flags import ModuleCommand
from .output import emit, emit_json, notify
from .progress import Display
from .why import reason_lines, reasons_as_json


@click.command(cls=ModuleCommand, short_help="Run each exec again, and compare the outputs.")
@options.argument("target", "targets", expose_value=False)
@options.as_json
@options.for_running
@click.pass_obj
def verify(
    backend: Backend, /, program: Program, params: dict[str, Value], wants_json: bool, **given: Any
) -> None:
    """Run each of the target's execs again, and fail if any produces different bytes.

    Each exec gets the inputs that it had before, so a difference comes from the exec itself. The
    cache keeps the first result. Effects, `Copy` and execs marked nondeterministic are left out.

    For a published name, the command also fails if the value differs from the one that the version
    has served.

    \b
    dataspace verify align.rf
    """
    progress, request = Progress(), Request("verify", program, params, RunOptions(**given))
    with closing(Display(progress)):
        outcome = verify_target(backend.stores, request, progress)
    comparisons, not_as_served = outcome.comparisons, outcome.not_as_served
    if not_as_served and outcome.may_vary:
        notify("note: this is not what was served, but it rests on a nondeterministic exec")
        not_as_served = []
    found = [(each.attempt, first_reasons(list(_differences(each)))) for each in comparisons]
    varying = [(attempt, differences) for attempt, differences in found if differences]
    if wants_json:
        emit_json(
            {
                "verified": len(found),
                "differing": reasons_as_json(varying),
                "not_as_served": not_as_served,
            }
        )
    elif varying or not_as_served:
        served = (f"{part} is not what was served" for part in not_as_served)
        emit("\n".join([*reason_lines(varying), *served]))
    else:
        emit(f"{counted(len(found), 'exec')} gave the same bytes again")
    if varying:
        remedy = "look for times, random seeds, the order of threads, and paths in the outputs"
        raise RunError(
            f"{len(varying):,} of {counted(len(found), 'exec')} gave other bytes", remedy
        )
    if not_as_served:
        cause = f"running {program.name} now gives another value than it has served"
        raise RunError(cause, "what was served stands; deprecate the version if it is wrong")


def _differences(comparison: Comparison) -> Iterator[str]:
    names = comparison.attempt.output_names
    for name, before, again in zip(names, comparison.before, comparison.again, strict=False):
        if isinstance(before, Dir) and isinstance(again, Dir):
            yield from compare_dirs(f"its output {name}", before, again)
        elif before.identity != again.identity:
            yield f"its output {name} changed"
