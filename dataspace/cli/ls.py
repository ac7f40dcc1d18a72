"""The `ls` and `search` commands, which list names."""

from typing import Any

import click
import msgspec

from dataspace_evaluator.language.types.modules import abbreviate

from ..api_types import VersionInfo
from ..backends.protocol import Backend
from ..catalog.protocol import Version
from ..catalog.refs import parse_prefix
from . import options
from .output import emit_json, emit_table, notify


@click.command(short_help="List the published names.")
@options.argument("prefix", "references", default="")
@options.as_json
@click.pass_obj
def ls(backend: Backend, prefix: str, wants_json: bool) -> None:
    """List the newest version of each published name, or of each name under PREFIX.

    \b
    dataspace ls penguins
    """
    prefix = parse_prefix(prefix)
    versions = backend.catalog.newest(prefix)
    if_empty = f"nothing is published {f'under `{prefix}`' if prefix else 'yet'}"
    if backend.empty_catalog_hint and not prefix:
        if_empty += f"; {backend.empty_catalog_hint}"
    _list(versions, wants_json, if_empty)


@click.command(short_help="Find names by their docs, members or any part of the name.")
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@options.as_json
@click.pass_obj
def search(backend: Backend, words: tuple[str, ...], wants_json: bool) -> None:
    """List the names whose newest version matches every WORD.

    A word may be in the name, a member's name, a type or the docs.

    \b
    dataspace search penguin mass
    """
    text = " ".join(words).encode(errors="replace").decode()
    _list(backend.catalog.search(text), wants_json, "nothing was found")


def _list(versions: list[Version], wants_json: bool, if_empty: str) -> None:
    if wants_json:
        emit_json([version_as_json(version) for version in versions])
    elif versions:
        emit_table([(str(v), v.published[:10], _about(v)) for v in versions])
    else:
        notify(if_empty)


def _about(version: Version) -> str:
    text = version.summary or version.message
    return abbreviate(f"({version.state}) {text}" if version.state else text, 80)


def version_as_json(version: Version) -> dict[str, Any]:
    return dict(msgspec.to_builtins(VersionInfo.of(version)))
