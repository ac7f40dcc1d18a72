"""The `forget` command."""

import click

from dataspace_evaluator.core.diagnostics import counted
from dataspace_evaluator.core.errors import NotFoundError

from ..backends.protocol import Backend
from .exec_lookup import only_exec
from .output import notify


@click.command(short_help="Drop an exec's cached result.")
@click.argument("text", metavar="EXEC")
@click.option(
    "--all", "wants_all", is_flag=True, help="Drop the result of every exec that EXEC matches."
)
@click.pass_obj
def forget(backend: Backend, text: str, wants_all: bool) -> None:
    """Drop the cached result of EXEC, so that it runs again when it is next needed.

    EXEC is an id, a label or the digest of an output. The execs that used the result run again only
    if the new result differs.

    \b
    dataspace forget download.Genome
    """
    found = list({a.key: (run, a) for run, a in backend.stores.history.find(text)}.values())
    if not wants_all:
        only_exec(found, "give one of their ids, or `--all`")
    titles = {attempt.key: attempt.title for _, attempt in found}
    if not (forgotten := list(backend.stores.action_cache.get(titles))):
        raise NotFoundError(f"`{text}` has no cached result")
    backend.stores.action_cache.delete(forgotten)
    what = titles[forgotten[0]] if len(forgotten) == 1 else counted(len(forgotten), "result")
    notify(f"forgot {what}")
