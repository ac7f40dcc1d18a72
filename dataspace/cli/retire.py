"""The `retire` command. It changes the catalog, so no lock file applies."""

import click

from dataspace_evaluator.core.errors import UsageError

from ..backends.protocol import Backend
from ..catalog.refs import parse_ref
from . import options
from .output import notify


@click.command(short_help="Stop serving a version that nothing uses.")
@options.argument("ref", "references")
@options.reason
@click.pass_obj
def retire(backend: Backend, ref: str, reason: str) -> None:
    """Stop serving a version, so that `gc` can free its data and results.

    This cannot be undone. A version that is tagged, pinned or imported cannot be retired.

    \b
    dataspace retire penguins/raw@1.0
    """
    if (parsed := parse_ref(ref)).minor is None:
        raise UsageError(
            "name the exact version to retire", f"`{ref}` means {backend.catalog.resolve(parsed)}"
        )
    notify(backend.catalog.retire(parsed, reason).status())
