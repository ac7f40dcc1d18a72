"""`run` and `get`."""

import os
from collections.abc import Callable
from typing import Any

import click
import msgspec

from dataspace_evaluator.errors import UsageError
from dataspace_evaluator.flow.engine import Counts
from dataspace_evaluator.language.eval.printing import show
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.storage import transfer
from dataspace_evaluator.tokens import inline_file

from ..workspace.session import RunOptions, Session
from ..workspace.targets import Program, parse_target
from . import options
from .flags import ModuleCommand
from .output import as_json, emit, emit_json, notify, write_value


def _evaluation_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed([
        click.option("-o", "--output", metavar="PATH", help="Write it to PATH; `-` is stdout."),
        options.as_json,
        click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Use N cores."),
        options.runtime,
        options.pull,
        click.option("--fail-fast", is_flag=True, help="Stop all execs once one fails."),
        click.option("--allow-aws", is_flag=True, help="Give `$aws` images your credentials."),
        click.option("--report", metavar="FILE", help="Write the counts of execs there, as JSON."),
    ]):  # fmt: skip
        command = option(command)
    return command


@click.command(cls=ModuleCommand, short_help="Evaluate a module, bundle or name.")
@click.argument("target", expose_value=False)
@_evaluation_options
@click.pass_obj
def run(session: Session, /, **given: Any) -> None:
    """Evaluate a module, a bundle or a published name, and print the value.

    TARGET is FILE or NAME[@VERSION], then optionally :Member and /SELECTORs. The member defaults to
    Main. `-h` after the target lists its params.

    \b
    dataspace run align.rf -reads sample.fq -o sample.bam
    dataspace run cohort.rf:Bams/S17 -o S17.bam
    """
    _evaluate(session, may_export=True, **given)


@click.command(
    cls=ModuleCommand,
    open=lambda session, text: session.open(parse_target(text).published()),
    short_help="Fetch a published name's value.",
)
@click.argument("ref", expose_value=False)
@_evaluation_options
@click.pass_obj
def get(session: Session, /, **given: Any) -> None:
    """Fetch a published name's value, computing only what is not cached.

    REF is NAME[@VERSION][:Member[/SELECTOR...]]. `-h` after it lists its params.

    \b
    dataspace get penguins/raw -o -
    dataspace get penguins/summary@1:BySpecies -island Biscoe -o biscoe.csv
    """
    _evaluate(session, may_export=False, **given)


def _evaluate(
    session: Session,
    program: Program,
    params: dict[str, Value],
    output: str | None,
    wants_json: bool,
    report: str | None,
    may_export: bool,
    **run_options: Any,
) -> None:
    if output == "" or (output == "-" and wants_json):
        raise UsageError("`-o` needs a path" + ", since `--json` takes stdout" * wants_json)
    counts = Counts()
    try:
        value, type = session.evaluate(
            program, params, RunOptions(**run_options), counts, may_export=may_export
        )
    finally:
        if counts != Counts():
            notify(_summary(counts))
        if report:
            content = inline_file(msgspec.json.encode(counts) + b"\n")
            transfer.save(session.repository, content, os.fsencode(report))
    if output:
        write_value(session.repository, value, type, output)
    if wants_json:
        emit_json(as_json(value, type))
    elif not output:
        emit(show(value, type))


def _summary(counts: Counts) -> str:
    text = f"execs: {counts.executed:,} executed, {counts.cached:,} cached"
    text += f" ({counts.cached_on_host:,} from this host, not hermetic)" * bool(
        counts.cached_on_host
    )
    return text + f", {counts.failed:,} failed" * bool(counts.failed)
