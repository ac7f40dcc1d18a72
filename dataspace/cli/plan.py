"""`plan` and `verify`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import click

from dataspace_evaluator.core.diagnostics import counted, first_few, printable, show_size
from dataspace_evaluator.core.errors import RunError
from dataspace_evaluator.engine.engine import Plan
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.engine.resolver import Comparison
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.model.artifact_json import to_json
from dataspace_evaluator.model.artifacts import Dir, File
from dataspace_evaluator.model.attempts import ID_LENGTH

from ..backends.protocol import Backend
from ..evaluation.evaluate import Evaluation, Request
from ..evaluation.options import RunOptions
from ..evaluation.targets import Program
from ..evaluation.verify import verify_target
from ..runs.differences import compare_dirs, first_reasons
from ..runs.explain import explain_run
from . import options
from .flags import ModuleCommand
from .output import emit, emit_json, notify
from .progress import Display
from .reasons import reason_lines, reasons_as_json


@click.command(cls=ModuleCommand, short_help="Say what a run would do, and why.")
@options.argument("target", "targets", expose_value=False)
@options.as_json
@options.runtime
@options.pull
@options.allow_aws
@options.trust
@click.pass_obj
def plan(
    backend: Backend, /, program: Program, params: dict[str, Value], wants_json: bool, **given: Any
) -> None:
    """Say which execs are cached, which would run and why, and which cannot be known yet.

    Nothing is run. An exec whose input has yet to be made may still turn out to be cached.

    \b
    dataspace plan align.rf -quality 30
    """
    progress = Progress()
    with closing(Display(progress)):
        found, run = Evaluation(
            backend.stores, Request("plan", program, params, RunOptions(**given)), progress
        ).plan()
    cached = (key[:ID_LENGTH] for key, _ in found.cached)
    explained = explain_run(
        backend.stores.history, backend.stores.repository, run, found.would_run, cached
    )
    unknown, choices = _unknown(found)
    if wants_json:
        emit_json({
            "cached": len(found.cached),
            "would_run": len(explained),
            "unknown": unknown.total(),
            "execs": reasons_as_json(explained),
            "unknown_execs": unknown,
            "undecided": choices,
            "copies": found.would_copy,
            "reads": [to_json(file) for file in found.would_read],
        })  # fmt: skip
        return
    sections = {
        "would run": reason_lines(explained),
        "would read, for the first time": _sources(found.would_read),
        "would copy to": found.would_copy,
        "cannot be known until then": [
            *(label + f", {number:,} execs" * (number > 1) for label, number in unknown.items()),
            *(f"whatever {position} leads to" for position in choices),
        ],
    }
    for title, lines in sections.items():
        if lines:
            emit("\n  ".join([f"{title}:", *lines]))
    emit(found.summary())


def _sources(files: list[File]) -> list[str]:
    urls = [printable(file.remote.url) for file in files if file.remote]
    return [f"{first_few(urls, 3)} ({show_size(sum(file.size for file in files))})"] * bool(urls)


def _unknown(found: Plan) -> tuple[Counter[str], list[str]]:
    """Execs by label, and the positions of conditions and loops, that wait for a result."""
    execs: Counter[str] = Counter()
    for site, number in reversed(found.unknown.items()):
        if site.step:
            execs[site.step.label] += number
    return execs, [str(site.span) for site in found.unknown if not site.step]


@click.command(cls=ModuleCommand, short_help="Run each exec again, and compare.")
@options.argument("target", "targets", expose_value=False)
@options.as_json
@options.for_running
@click.pass_obj
def verify(
    backend: Backend, /, program: Program, params: dict[str, Value], wants_json: bool, **given: Any
) -> None:
    """Run each of the target's execs once more, and fail if any gives other bytes.

    Each gets the inputs that it had before, so a difference is its own. The cache keeps the first
    result. Effects, `Copy` and execs marked nondeterministic are left out. For a published name,
    it also fails if the value is not the one that the version has served.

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
