"""The `audit` command."""

import click
import msgspec

from ..backends.protocol import Backend
from ..catalog.protocol import Event
from ..catalog.refs import parse_prefix
from . import options
from .output import emit_json, emit_table, notify


@click.command(short_help="List who changed what.")
@click.argument("prefix", default="")
@options.as_json
@click.pass_obj
def audit(backend: Backend, prefix: str, wants_json: bool) -> None:
    """List every change to the names under PREFIX, and to their tokens and grants.

    The oldest change is first. With no PREFIX, list the changes to all names.

    \b
    dataspace audit genomics
    """
    events = backend.access.audit(parse_prefix(prefix))
    if wants_json:
        emit_json(msgspec.to_builtins(events))
    elif events:
        emit_table([(e.minute, e.user, _subject(e), e.what()) for e in events])
    else:
        notify("nothing has happened yet")


def _subject(event: Event) -> str:
    return f"{event.name}@{event.version}" if event.version else event.name or "/"
