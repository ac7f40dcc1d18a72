"""The `audit` command."""

import click
import msgspec

from ..backends.protocol import Backend
from ..catalog.refs import parse_prefix
from . import options
from .output import emit_json, emit_table, notify


@click.command(short_help="List who changed what.")
@click.argument("prefix", default="")
@options.as_json
@click.pass_obj
def audit(backend: Backend, prefix: str, wants_json: bool) -> None:
    """List every change to the names under PREFIX, and to their tokens and grants, oldest first.

    \b
    dataspace audit genomics
    """
    events = backend.access.audit(parse_prefix(prefix))
    if wants_json:
        emit_json(msgspec.to_builtins(events))
    elif events:
        subjects = (f"{e.name}@{e.version}" if e.version else e.name or "/" for e in events)
        emit_table(
            [(e.minute, e.user, what, e.what()) for e, what in zip(events, subjects, strict=True)]
        )
    else:
        notify("nothing has happened yet")
