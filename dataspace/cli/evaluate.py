"""The `run` and `get` commands."""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Literal

import click
import msgspec

from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.diagnostics import show_size
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.forcing import files_in
from dataspace_evaluator.language.eval.printing import show
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.streams import open_target

from ..backends.protocol import Backend, Deliver, Evaluated
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Program, parse_target
from . import options
from .flags import ModuleCommand
from .output import as_json, emit, emit_json, notify, write_value
from .progress import Display, summarise

_MAX_BYTES_CHECKED_BEFORE_STREAMING = 1 << 30
_OUTPUT = click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="PATH",
    help="Write the value to PATH. `-` means stdout.",
)
_REPORT = click.option(
    "--report", type=options.PATH, metavar="FILE", help="Write the counts of execs to FILE as JSON."
)
_HERE = click.option("--here", is_flag=True, help="Compute on this machine, not on the server.")
_DETACH = click.option(
    "--detach", is_flag=True, help="Submit a job to the server, print its id, and do not wait."
)
_CACHED_ONLY = click.option(
    "--cached-only", is_flag=True, help="Fail if any exec would have to run."
)


def _evaluation_options(command: options.Command) -> options.Command:
    with_server = _HERE(_DETACH(_CACHED_ONLY(command)))
    return _OUTPUT(options.as_json(options.for_running(_REPORT(with_server))))


@click.command(
    cls=ModuleCommand,
    open=lambda backend, text: backend.describe(parse_target(text)),
    short_help="Evaluate a module, bundle or name.",
)
@options.argument("target", "targets", expose_value=False)
@_evaluation_options
@click.pass_obj
def run(backend: Backend, /, **given: Any) -> None:
    """Evaluate a module, a bundle or a published name, and print the value.

    TARGET is FILE or NAME[@VERSION], optionally followed by :Member and /SELECTORs. The member
    defaults to Main. Put `-h` after the target to list its params.

    \b
    dataspace run align.rf -reads sample.fq -o sample.bam
    dataspace run cohort.rf:Bams/S17 -o S17.bam
    """
    _evaluate("run", backend, **given)


@click.command(
    cls=ModuleCommand,
    open=lambda backend, text: backend.describe(parse_target(text).published()),
    short_help="Fetch a published name's value.",
)
@options.argument("ref", "references", expose_value=False)
@_evaluation_options
@click.pass_obj
def get(backend: Backend, /, **given: Any) -> None:
    """Fetch the value of a published name, computing only what is not cached.

    REF is NAME[@VERSION][:Member[/SELECTOR...]]. Put `-h` after REF to list its params.

    \b
    dataspace get penguins/raw -o -
    dataspace get penguins/summary@1:BySpecies -island Biscoe -o biscoe.csv
    """
    _evaluate("get", backend, **given)


def _evaluate(
    command: Literal["run", "get"],
    backend: Backend,
    program: Program,
    params: dict[str, Value],
    output: str | None,
    wants_json: bool,
    report: str | None,
    detach: bool,
    **run_options: Any,
) -> None:
    request = Request(command, program, params, RunOptions(**run_options))
    if detach:
        if output or report or request.options.is_here:
            raise UsageError("`--detach` leaves the work to the server, and fetches nothing")
        if not program.target.is_published:
            raise UsageError("a server runs only published names", "publish it, or drop `--detach`")
        job = backend.jobs.submit(request)
        if wants_json:
            emit_json(msgspec.to_builtins(job))
        else:
            emit(job.id)
    else:
        show_value(backend, partial(backend.evaluate, request), output, wants_json, report)


def show_value(
    backend: Backend,
    evaluate: Callable[[Progress, Deliver], Evaluated],
    output: str | None = None,
    wants_json: bool = False,
    report: str | None = None,
) -> None:
    """Call `evaluate` while showing its progress, and then print or save the value."""
    if output == "" or (output == "-" and wants_json):
        reason = ", since `--json` takes stdout" if wants_json else ""
        raise UsageError(f"`-o` needs a path{reason}")
    progress = Progress()

    def deliver(value: Value, type: Type) -> None:
        if output == "-":
            transfer.check(
                backend.stores.blobs, files_in(value), _MAX_BYTES_CHECKED_BEFORE_STREAMING
            )
        elif output:
            activity = Activity(output, "writing", sum(file.size for file in files_in(value)))
            progress.perform(activity, partial(write_value, backend.stores, value, type, output))

    try:
        with closing(Display(progress)):
            value, type, _ = evaluate(progress, deliver)
    finally:
        summarise(progress)
        if report:
            os.makedirs(os.path.dirname(report) or ".", exist_ok=True)
            with open_target(os.fsencode(report)) as out:
                out.write(msgspec.json.encode(progress.counts) + b"\n")
    if output == "-":
        write_value(backend.stores, value, type, output)
    elif wants_json:
        emit_json(as_json(value, type))
    elif not output:
        emit(show(value, type))
        if isinstance(value, File) and sys.stdout.isatty():
            about = f"a file of {show_size(value.size)}"
            notify(f"note: that is {about}; `-o PATH` saves it, and `-o -` prints it")
