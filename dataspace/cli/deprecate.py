"""The `deprecate` command. It changes the catalog, so no lock file applies."""

import click

from ..backends.protocol import Backend
from ..catalog.refs import parse_ref
from . import options
from .output import notify


@click.command(short_help="Mark a version as wrong.")
@options.argument("ref", "references")
@options.reason
@click.option("--undo", is_flag=True, help="Remove the mark.")
@click.pass_obj
def deprecate(backend: Backend, ref: str, reason: str, undo: bool) -> None:
    """Mark the version that REF names as wrong.

    The version is still served. Anyone who reads it gets a warning, and so does anyone who reads a
    version that imports it. `pin --check` fails for a project that pins it.

    \b
    dataspace deprecate penguins/raw@1.1 -m "masses are in pounds"
    """
    version = backend.catalog.deprecate(parse_ref(ref), None if undo else reason)
    notify(f"{version} is not deprecated" if undo else version.status())
