"""`token`, `grant` and `audit`."""

import click
import msgspec

from ..auth.model import Grant, Token, parse_grant
from ..backends.protocol import Backend
from ..catalog.refs import parse_prefix
from ..principal import ROLES, Role
from . import options
from .output import emit, emit_json, emit_table, notify


@click.group(short_help="Create, list and revoke a server's tokens.")
def token() -> None:
    """Create, list and revoke a server's tokens: on its machine, or with an admin's token."""


@token.command()
@click.option(
    "--role", type=click.Choice(ROLES), required=True, help="Each includes those before it."
)
@click.option("--prefix", "prefixes", multiple=True, metavar="P", help="Only the names under P.")
@click.option("--expires", metavar="AGE", help="It stops working after, say, `90d`.")
@click.option("--label", default="", metavar="TEXT", help="Who or what it is for.")
@click.pass_obj
def create(
    backend: Backend, role: Role, prefixes: tuple[str, ...], expires: str | None, label: str
) -> None:
    """Print a new token. It is shown only this once.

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
    """Stop a token from working, at once. ID is what `token list` shows, or the token itself.

    \b
    dataspace token revoke 3f9a1c2e
    """
    backend.access.revoke_token(id := id.removeprefix("ds_").partition("_")[0])
    notify(f"revoked {id}")


def _token_row(token: Token) -> tuple[str, ...]:
    expires = "revoked" if token.is_revoked else (token.expires or "never")[:16].replace("T", " ")
    prefixes = ",".join(token.prefixes) or "(all)"
    return token.id, token.role, prefixes, token.created[:10], expires, token.label


@click.command(short_help="Let the modules under a prefix do more on a server.")
@click.argument("prefix", required=False)
@click.argument("grants", metavar="[GRANT]...", nargs=-1)
@click.option("--revoke", is_flag=True, help="Take them away.")
@options.as_json
@click.pass_obj
def grant(
    backend: Backend, prefix: str | None, grants: tuple[str, ...], revoke: bool, wants_json: bool
) -> None:
    """Give the modules under PREFIX each GRANT when the server runs them. With no GRANT, list them.

    A GRANT is host, network, copy, aws, secret:NAME, source:URL for all that is under a URL, or
    image:PREFIX for the private images under a registry or a repository.
    The PREFIX `/` means every name.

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
    else:
        notify("nothing is granted" + f" to `{prefix}`" * (prefix is not None))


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
