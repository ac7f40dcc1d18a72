"""The `history` command."""

import click
import msgspec

from ..backends.protocol import Backend
from ..catalog.refs import parse_ref
from . import options
from .ls import version_as_json
from .output import emit, emit_json, emit_table


@click.command(short_help="List a name's versions, tags and pins, and what happened to them.")
@options.argument("name", "references")
@options.as_json
@click.pass_obj
def history(backend: Backend, name: str, wants_json: bool) -> None:
    """List what has happened to NAME, oldest first, and then its tags and pins.

    With --json, list the versions of NAME, each with its tags, pins and events.

    \b
    dataspace history penguins/summary
    """
    catalog, ref = backend.catalog, parse_ref(name)
    versions = {v.number: v for v in catalog.versions(ref.name) if ref.covers(v.major, v.minor)}
    events = [
        e for e in catalog.history(ref.name) if e.version in versions and ref.tag in ("", e.tag)
    ]
    if not events:
        catalog.resolve(ref)  # This raises an error that lists the versions that exist.
    tags = {tag: number for tag, number in catalog.tags(ref.name).items() if number in versions}
    holders: dict[str, dict[str, None]] = {number: {} for number in versions}
    for pin in catalog.pins(ref.name):
        number = pin.version.partition("@")[2]
        if number in holders:
            holders[number][pin.holder] = None
    if wants_json:
        listed = {number: version_as_json(version) for number, version in versions.items()}
        for number, entry in listed.items():
            entry["tags"] = [tag for tag, tagged in tags.items() if tagged == number]
            entry["pins"] = list(holders[number])
            entry["events"] = []
        for event in events:
            listed[event.version]["events"].append(msgspec.structs.asdict(event))
        emit_json(list(listed.values()))
        return
    emit_table([(e.minute, e.user, e.version, e.what()) for e in events])
    for tag, number in tags.items():
        emit(f"`{tag}` is {ref.name}@{number}")
    for number in versions:
        for holder in holders[number]:
            emit(f"{ref.name}@{number} is pinned by {holder}")
