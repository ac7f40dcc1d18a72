"""The `grant` command."""

import click
import msgspec

from ..auth.model import Grant, parse_grant
from ..backends.protocol import Backend
from ..catalog.refs import parse_prefix
from . import options
from .output import emit_json, emit_table, notify


@click.command(short_help="Let the modules under a prefix do more on a server.")
@click.argument("prefix", required=False)
@click.argument("grants", metavar="[GRANT]...", nargs=-1)
@click.option("--revoke", is_flag=True, help="Revoke the grants instead of giving them.")
@options.as_json
@click.pass_obj
def grant(
    backend: Backend, prefix: str | None, grants: tuple[str, ...], revoke: bool, wants_json: bool
) -> None:
    """Give each GRANT to the modules under PREFIX, for when the server runs them.

    A GRANT is host, network, copy, aws, secret:NAME, source:URL or image:PREFIX. source:URL covers
    everything under the URL. image:PREFIX covers the private images under a registry or repository.

    The PREFIX `/` means every name. With no GRANT, list the grants.

    \b
    dataspace grant genomics network secret:NCBI_KEY
    dataspace grant genomics network --revoke
    """
    under = parse_prefix(prefix or "")
    for each in [Grant(under, parse_grant(text)) for text in grants]:
        backend.access.set_grant(each, is_given=not revoke)
    given = [each for each in backend.access.grants() if prefix is None or each.prefix == under]
    if wants_json:
        emit_json(msgspec.to_builtins(given))
    elif given:
        emit_table([(each.prefix or "/", each.grant) for each in given])
    elif prefix is None:
        notify("nothing is granted")
    else:
        notify(f"nothing is granted to `{prefix}`")
