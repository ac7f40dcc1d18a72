"""The `publish` command."""

import os
import re
from contextlib import closing
from functools import partial
from typing import Any

import click

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.values import Value

from ..backends.protocol import Backend
from ..catalog.refs import parse_ref
from ..evaluation.options import RunOptions
from ..evaluation.targets import Program
from ..publishing.publish import PublishOptions, PublishRequest, load_publishable
from . import options
from .bundle import freeze_and_report
from .flags import ModuleCommand
from .output import emit, notify
from .progress import Display, summarise
from .table_options import report_table, table_options, take_table_options

message_option = click.option(
    "-m", "--message", default="", metavar="TEXT", help="Describe the new version."
)
materialize_option = click.option(
    "--materialize/--no-materialize",
    default=None,
    help="Choose whether to compute and record the exports now.",
)


@click.command(
    cls=ModuleCommand,
    open=lambda backend, path: load_publishable(backend.stores, path),
    short_help="Publish a program or data under a name.",
)
@options.argument("name", "references")
@options.argument("path", "paths", expose_value=False)
@message_option
@click.option("--breaking", is_flag=True, help="Start the next major version.")
@click.option(
    "--dry-run", is_flag=True, help="Print the version that would be created, and publish nothing."
)
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="MEMBER",
    help="Refuse this version, and later ones, unless MEMBER is true.",
)
@click.option(
    "--drop-check",
    "dropped_checks",
    multiple=True,
    metavar="MEMBER",
    help="Stop requiring this check.",
)
@materialize_option
@options.copy_sources
@table_options
@options.for_running
@click.pass_obj
def publish(
    backend: Backend,
    /,
    name: str,
    program: Program | str,
    params: dict[str, Value],
    copy_sources: bool,
    **given: Any,
) -> None:
    """Publish PATH under NAME, and print the new version.

    PATH is a module, a bundle, a file, a directory or a URL. A CSV, TSV, Excel or Parquet file gets
    a type that names its columns.

    An update that keeps the interface gets the next minor version. Any other update is refused
    unless you pass --breaking. NAME@MAJOR updates an older major version.

    \b
    dataspace publish penguins/raw penguins.csv
    dataspace publish genomics/reads s3://lab-data/run17/
    dataspace publish penguins/summary summary.rf -island Dream --check Sane
    """
    if isinstance(program, str) and _are_swapped(name, program):
        raise UsageError("the name comes first, and then the path", f"write `{program} {name}`")
    ref, table, progress = parse_ref(name), take_table_options(given), Progress()
    publish_options, run_options = split_options(given)
    freeze = partial(freeze_and_report, backend, program, params, run_options, copy_sources)
    request = PublishRequest(ref, freeze, publish_options, run_options, table, report_table)
    with closing(Display(progress)):
        result = backend.publish(request, progress)
    summarise(progress)
    for note in result.notes:
        notify(f"note: {note}")
    if backend.stores.settings.has_unused_token:
        notify("note: this is this machine's own catalog; to use a server, also set DATASPACE_URL")
    if not result.is_new:
        notify("unchanged: this is already the newest version")
        if publish_options.message not in ("", result.version.message):
            notify("note: the message was not kept, since a version never changes")
    elif publish_options.dry_run:
        notify("dry run: nothing was published")
    emit(str(result.version))


def _are_swapped(name: str, path: str) -> bool:
    """Return whether the user seems to have given the path first and the name second."""
    is_a_name = re.fullmatch(r"[\w-]+(/[\w-]+)*", path) and not os.path.lexists(path)
    return bool(is_a_name) and os.path.exists(name)


def split_options(given: dict[str, Any]) -> tuple[PublishOptions, RunOptions]:
    """Divide a command's options into those for publishing and those for running."""
    running = {name: given.pop(name) for name in RunOptions.__struct_fields__ if name in given}
    return PublishOptions(**given), RunOptions(**running)
