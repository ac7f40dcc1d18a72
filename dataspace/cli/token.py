"""The `token` commands: `create`, `list` and `revoke`."""

import click
import msgspec

from ..auth.model import Token
from ..backends.protocol import Backend
from ..catalog.refs import parse_prefix
from ..principal import ROLES, Role
from . import options
from .output import emit, emit_json, emit_table, notify


@click.group(short_help="Create, list and revoke a server's tokens.")
def token() -> None:
    """Create, list and revoke a server's tokens.

    Run these commands on the server's machine, or anywhere with an admin's token.
    """


@token.command()
@click.option(
    "--role",
    type=click.Choice(ROLES),
    required=True,
    help="Give the token this role. Each role includes the ones before it.",
)
@click.option(
    "--prefix",
    "prefixes",
    multiple=True,
    metavar="P",
    help="Limit the token to the names under P. It may be repeated.",
)
@click.option("--expires", metavar="AGE", help="Make the token expire after AGE, such as `90d`.")
@click.option("--label", default="", metavar="TEXT", help="Record who or what the token is for.")
@click.pass_obj
def create(
    backend: Backend, role: Role, prefixes: tuple[str, ...], expires: str | None, label: str
) -> None:
    """Create a token, and print it. It is shown only this once.

    \b
    dataspace token create --role publish --prefix genomics --label ada --expires 90d
    """
    lifetime = None if expires is None else options.parse_seconds(expires)
    emit(backend.access.create_token(label, role, tuple(map(parse_prefix, prefixes)), lifetime))


@token.command("list")
@options.as_json
@click.pass_obj
def list_tokens(backend: Backend, wants_json: bool) -> None:
    """List the tokens, without their secrets.

    \b
    dataspace token list --json
    """
    found = backend.access.tokens()
    if wants_json:
        emit_json(msgspec.to_builtins(found))
    elif found:
        emit_table(
            [("ID", "ROLE", "PREFIXES", "CREATED", "EXPIRES", "LABEL"), *map(_token_row, found)]
        )
    else:
        notify("there are no tokens")


@token.command()
@click.argument("id")
@click.pass_obj
def revoke(backend: Backend, id: str) -> None:
    """Stop a token from working, at once.

    ID is the id that `token list` shows, or the token itself.

    \b
    dataspace token revoke 3f9a1c2e
    """
    id = id.removeprefix("ds_").partition("_")[0]
    backend.access.revoke_token(id)
    notify(f"revoked {id}")


def _token_row(token: Token) -> tuple[str, ...]:
    expires = "revoked" if token.is_revoked else (token.expires or "never")[:16].replace("T", " ")
    prefixes = ",".join(token.prefixes) or "(all)"
    return token.id, token.role, prefixes, token.created[:10], expires, token.label
