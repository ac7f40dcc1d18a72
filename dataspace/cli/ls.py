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
    """List the newest version of each name, or of those under PREFIX.

    \b
    dataspace ls penguins
    """
    versions = backend.catalog.newest(prefix := parse_prefix(prefix))
    otherwise = f"nothing is published {f'under `{prefix}`' if prefix else 'yet'}"
    if backend.empty_catalog_hint and not prefix:
        otherwise += f"; {backend.empty_catalog_hint}"
    _list(versions, wants_json, otherwise)


@click.command(short_help="Find names by their docs, members or any part of the name.")
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@options.as_json
@click.pass_obj
def search(backend: Backend, words: tuple[str, ...], wants_json: bool) -> None:
    """List the names whose newest version has every WORD in its name, members, types or docs.

    \b
    dataspace search penguin mass
    """
    text = " ".join(words).encode(errors="replace").decode()
    _list(backend.catalog.search(text), wants_json, "nothing was found")


def _list(versions: list[Version], wants_json: bool, otherwise: str) -> None:
    if wants_json:
        emit_json([version_as_json(version) for version in versions])
    elif versions:
        about = (f"({v.state}) " * bool(v.state) + (v.summary or v.message) for v in versions)
        pairs = zip(versions, about, strict=True)
        emit_table([(str(v), v.published[:10], abbreviate(text, 80)) for v, text in pairs])
    else:
        notify(otherwise)


def version_as_json(version: Version) -> dict[str, Any]:
    return dict(msgspec.to_builtins(VersionInfo.of(version)))
