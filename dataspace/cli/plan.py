"""The `plan` command."""

from collections import Counter
from contextlib import closing
from typing import Any

import click

from dataspace_evaluator.core.diagnostics import first_few, printable, show_size
from dataspace_evaluator.engine.engine import Plan
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.model.artifact_json import to_json
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.model.attempts import ID_LENGTH

from ..backends.protocol import Backend
from ..evaluation.evaluate import Evaluation
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Program
from ..runs.explain import explain_run
from . import options
from .flags import ModuleCommand
from .output import emit, emit_json
from .progress import Display
from .why import reason_lines, reasons_as_json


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
    """Show which execs are cached, which would run and why, and which cannot be known yet.

    Nothing is run. An exec whose input has not been made yet may still turn out to be cached.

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
        backend.stores.history, backend.stores.blobs, run, found.would_run, cached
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
            *(f"{label}, {n:,} execs" if n > 1 else label for label, n in unknown.items()),
            *(f"whatever {position} leads to" for position in choices),
        ],
    }
    for title, lines in sections.items():
        if lines:
            emit("\n  ".join([f"{title}:", *lines]))
    emit(found.summary())


def _sources(files: list[File]) -> list[str]:
    urls = [printable(file.remote.url) for file in files if file.remote]
    if not urls:
        return []
    return [f"{first_few(urls, 3)} ({show_size(sum(file.size for file in files))})"]


def _unknown(found: Plan) -> tuple[Counter[str], list[str]]:
    """Return what waits for a result: execs by label, and positions of conditions and loops."""
    execs: Counter[str] = Counter()
    for site, number in reversed(found.unknown.items()):
        if site.step:
            execs[site.step.label] += number
    return execs, [str(site.span) for site in found.unknown if not site.step]
