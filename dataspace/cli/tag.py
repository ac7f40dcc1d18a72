"""The `tag` command. It changes the catalog, so no lock file applies."""

import click

from dataspace_evaluator.core.errors import UsageError

from ..backends.protocol import Backend
from ..catalog.protocol import Version
from ..catalog.refs import parse_ref, parse_tag
from . import options
from .output import emit, emit_json, emit_table, notify


@click.command(short_help="Give a version a tag, such as `prod`.")
@options.argument("ref", "references")
@click.argument("tag", required=False)
@click.option("--back", is_flag=True, help="Undo the tag's last move.")
@click.option("-d", "--delete", is_flag=True, help="Delete the tag.")
@click.option("--breaking", is_flag=True, help="Let the tag move to another major version.")
@options.as_json
@click.pass_obj
def tag(
    backend: Backend,
    ref: str,
    tag: str | None,
    back: bool,
    delete: bool,
    breaking: bool,
    wants_json: bool,
) -> None:
    """Point TAG at the version that REF means now, and print that version.

    NAME@TAG then means that version. With no TAG, list the name's tags.

    \b
    dataspace tag penguins/summary@1.2 prod
    dataspace tag penguins/summary prod --back
    """
    catalog, parsed = backend.catalog, parse_ref(ref)
    name, chosen = parsed.name, parse_tag(tag) if tag is not None else parsed.tag
    if (back and delete) or ((back or delete) and not chosen):
        raise UsageError("give a tag, and either `--back` or `--delete`")
    if delete:
        catalog.untag(name, chosen)
    elif back:
        version = catalog.tag_back(name, chosen, breaking=breaking)
        _show_tagged(chosen, version, wants_json)
    elif tag is not None:
        version = catalog.tag(parsed, chosen, breaking=breaking)
        _show_tagged(chosen, version, wants_json)
        if version.state:
            notify(f"warning: {version.status()}")
    else:
        tags = catalog.tags(catalog.resolve(parsed).name)
        if wants_json:
            emit_json(tags)
        elif tags:
            emit_table([(each, f"{name}@{number}") for each, number in tags.items()])
        else:
            notify(f"{name} has no tags")


def _show_tagged(tag: str, version: Version, wants_json: bool) -> None:
    if wants_json:
        emit_json({tag: version.number})
    else:
        emit(str(version))
