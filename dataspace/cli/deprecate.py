"""The `deprecate` command. It changes the catalog, so no lock file applies."""

import click

from ..backends.protocol import Backend
from ..catalog.refs import parse_ref
from . import options
from .output import notify


@click.command(short_help="Mark a version as wrong.")
@options.argument("ref", "references")
@options.reason
@click.option("--undo", is_flag=True, help="Take the mark off.")
@click.pass_obj
def deprecate(backend: Backend, ref: str, reason: str, undo: bool) -> None:
    """Mark a version as wrong. It is still served, but its readers, and those of all that import
    it, are warned, and `pin --check` fails.

    \b
    dataspace deprecate penguins/raw@1.1 -m "masses are in pounds"
    """
    version = backend.catalog.deprecate(parse_ref(ref), None if undo else reason)
    notify(f"{version} is not deprecated" if undo else version.status())
