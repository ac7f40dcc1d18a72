"""The `refresh` command."""

from contextlib import closing
from typing import Any

import click

from dataspace_evaluator.engine.progress import Progress

from ..catalog.refs import parse_ref
from ..publishing.refresh import Refresher
from . import options
from .output import emit, notify
from .progress import Display, summarise
from .publish import materialize_option, message_option, split_options


@click.command(short_help="Publish again on newer imports, sources and images.")
@options.argument("name", "references")
@click.option("--downstream", is_flag=True, help="Then refresh every name that imports NAME.")
@click.option(
    "--only", multiple=True, metavar="NAME or URL", help="Update only this import or source."
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show what would change and how many execs would run.",
)
@message_option
@materialize_option
@options.for_running
@click.pass_context
def refresh(
    context: click.Context, /, name: str, downstream: bool, only: tuple[str, ...], **given: Any
) -> None:
    """Publish NAME again with its imports and sources as they are now, and print the version.

    The module comes from the name's own bundle, so its files are not needed. Images are updated
    only with --pull. The name's checks must pass again.

    \b
    dataspace refresh penguins/summary
    dataspace refresh penguins/raw --downstream --dry-run
    """
    publish_options, run_options = split_options(given)
    progress = Progress()
    refresher = Refresher(
        context.obj.stores, context.obj.publish, only, publish_options, run_options, progress
    )
    with closing(Display(progress)):
        outcomes = list(refresher.refresh(parse_ref(name), downstream=downstream))
    summarise(progress)
    for each in outcomes:
        for note in each.notes:
            notify(f"note: {note}")
        if each.error:
            notify(f"{each.before} could not be refreshed:\n{each.error}")
        elif not each.after:
            notify(f"{each.before} is up to date")
        else:
            notify(f"{each.before} -> {each.after.number}: {'; '.join(each.changes)}")
            if each.plan:
                notify(f"  {each.plan.summary()}")
            emit(str(each.after))
    if publish_options.dry_run:
        notify("dry run: nothing was published")
    if any(each.error for each in outcomes):
        context.exit(1)
