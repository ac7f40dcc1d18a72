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
@click.option("--downstream", is_flag=True, help="Then do the same for all that import it.")
@click.option(
    "--only", multiple=True, metavar="NAME or URL", help="Move this import or source, and no other."
)
@click.option(
    "--dry-run", is_flag=True, help="Say what would change, and how many execs would run."
)
@message_option
@materialize_option
@options.for_running
@click.pass_context
def refresh(
    context: click.Context, /, name: str, downstream: bool, only: tuple[str, ...], **given: Any
) -> None:
    """Publish NAME again from its own bundle, on what its imports and sources are now.

    It prints each new version. Its module's files are not needed. Images move only with --pull.
    The name's checks have to hold again.

    \b
    dataspace refresh penguins/summary
    dataspace refresh penguins/raw --downstream --dry-run
    """
    (how, run_options), progress, has_failed = split_options(given), Progress(), False
    refresher = Refresher(context.obj.stores, context.obj.publish, only, how, run_options, progress)
    with closing(Display(progress)):
        outcomes = list(refresher.refresh(parse_ref(name), downstream=downstream))
    summarise(progress)
    for each in outcomes:
        for note in each.notes:
            notify(f"note: {note}")
        if each.error:
            notify(f"{each.before} could not be refreshed:\n{each.error}")
            has_failed = True
        elif not each.after:
            notify(f"{each.before} is up to date")
        else:
            notify(f"{each.before} -> {each.after.number}: {'; '.join(each.changes)}")
            if each.plan:
                notify(f"  {each.plan.summary()}")
            emit(str(each.after))
    if how.dry_run:
        notify("dry run: nothing was published")
    context.exit(has_failed)
