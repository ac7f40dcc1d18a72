"""`ls`, `search`, `history`, `diff` and `lineage`."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import click
import msgspec

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.language.types.modules import abbreviate
from dataspace_evaluator.model.attempts import ID_LENGTH, CallRecord

from ..api_types import Lineage, VersionInfo
from ..backends.protocol import Backend
from ..catalog.protocol import LineageEdge, Version
from ..catalog.refs import parse_prefix, parse_ref
from ..evaluation.options import RunOptions
from ..evaluation.targets import parse_target
from ..publishing import publish
from ..publishing.diff import Side, compare
from ..runs import lineage as file_lineage
from . import options
from .output import emit, emit_json, emit_table, notify

_MAX_LINES = 50
"""For a topic of `diff`, other than the source."""
_MAX_DEPTH = 50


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


@click.command(short_help="List a name's versions, tags and pins, and what happened to them.")
@options.argument("name", "references")
@options.as_json
@click.pass_obj
def history(backend: Backend, name: str, wants_json: bool) -> None:
    """List what has happened to NAME, oldest first, and then its tags and pins.

    With --json, list its versions, each with its tags, pins and events.

    \b
    dataspace history penguins/summary
    """
    catalog, ref = backend.catalog, parse_ref(name)
    versions = {v.number: v for v in catalog.versions(ref.name) if ref.covers(v.major, v.minor)}
    events = [
        e for e in catalog.history(ref.name) if e.version in versions and ref.tag in ("", e.tag)
    ]
    if not events:
        catalog.resolve(ref)  # It says what there is instead.
    tags = {tag: number for tag, number in catalog.tags(ref.name).items() if number in versions}
    holders: dict[str, dict[str, None]] = {number: {} for number in versions}
    for pin in catalog.pins(ref.name):
        holders.get(pin.version.partition("@")[2], {})[pin.holder] = None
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


@click.command(short_help="Compare two versions, bundles or modules.")
@options.argument("old", "targets")
@options.argument("new", "targets")
@options.as_json
@options.runtime
@click.pass_obj
def diff(backend: Backend, /, old: str, new: str, wants_json: bool, **given: Any) -> None:
    """Say how NEW differs from OLD: interface, docs, imports, images, inputs and source.

    Each is a name, a bundle or a module, which is frozen as `publish` would freeze it.

    \b
    dataspace diff penguins/summary@1.0 penguins/summary@1.1
    dataspace diff penguins/summary@prod summary.rf
    """

    def frozen(text: str) -> Side:
        program = backend.describe(parse_target(text))
        if not (program.version and (bundle := program.loaded.bundle)):
            bundle = publish.bundle(backend.stores, program, {}, RunOptions(**given))
            return Side(
                program.name,
                bundle,
                backend.stores.loader().load_bundle(bundle, program.name).interface,
            )
        return Side(program.name, bundle, program.loaded.interface)

    found = compare(backend.stores, frozen(old), frozen(new))
    if wants_json:
        emit_json(found)
        return
    if not any(found.values()):
        notify("they are the same")
    for topic, lines in found.items():
        if topic != "source" and (more := len(lines) - _MAX_LINES) > 0:
            lines = [*lines[:_MAX_LINES], f"and {more:,} more; `--json` lists them all"]
        if lines:
            emit("\n  ".join([f"{topic}:", *lines]))


@click.command(short_help="Show what a version is built on, and what is built on it.")
@options.argument("text", "references", metavar="REF")
@options.as_json
@click.pass_obj
def lineage(backend: Backend, text: str, wants_json: bool) -> None:
    """Show the versions that REF imports, and those that import it.

    Given a file's digest, as `sha256:` and its first digits, show the execs that made it.

    \b
    dataspace lineage penguins/raw@1.0
    dataspace lineage sha256:f204db2c
    """
    if re.fullmatch("sha256:[0-9a-f]{6,64}", text):
        _lineage_of_output(backend, text, wants_json)
        return
    target = parse_target(text)
    if target.member:
        raise UsageError("lineage is of a whole version, or of a file", "give the file's digest")
    version = backend.resolve(target.ref(), even_if_gone=True)
    upstream, downstream = backend.catalog.lineage(version.ref)
    if wants_json:
        emit_json(msgspec.to_builtins(Lineage(str(version), upstream, downstream)))
        return
    emit(str(version))
    for title, links, near, far in (
        ("imports", upstream, "importer", "imported"),
        ("imported by", downstream, "imported", "importer"),
    ):
        emit("\n  ".join([f"{title}:", *(_linked(str(version), links, near, far) or ["nothing"])]))


def _linked(root: str, links: list[LineageEdge], near: str, far: str) -> list[str]:
    beyond: dict[str, dict[str, None]] = {}
    for link in links:
        beyond.setdefault(getattr(link, near), {})[getattr(link, far)] = None
    return list(_tree(root, lambda node: [(each, each) for each in beyond.get(node, ())], set()))


def _tree(
    node: str, children: Callable[[str], list[tuple[str, str]]], seen: set[str], depth: int = 0
) -> Iterator[str]:
    """`children` gives pairs of a node and its line. A node's own are shown only once."""
    for child, line in children(node):
        is_shown = child not in seen and depth < _MAX_DEPTH
        yield "  " * depth + line + ("" if is_shown or not children(child) else " ...")
        if is_shown:
            seen.add(child)
            yield from _tree(child, children, seen, depth + 1)


def _lineage_of_output(backend: Backend, text: str, wants_json: bool) -> None:
    finder = file_lineage.Lineage(backend.stores.history)
    makers = finder.makers(text.removeprefix("sha256:"))
    calls, sources = {maker.id: maker for maker in makers}, {}
    for call in (waiting := list(makers)):
        sources[call.id] = finder.sources(call)
        for maker in (source.maker for source in sources[call.id]):
            if maker and maker.id not in calls:
                calls[maker.id] = maker
                waiting.append(maker)
    if wants_json:
        emit_json([_call_as_json(call, sources[id]) for id, call in calls.items()])
        return
    lines: dict[str, list[tuple[str, str]]] = {
        id: [(s.maker.id if s.maker else "", s.text) for s in of] for id, of in sources.items()
    }
    if len(makers) > 1:
        notify(f"these bytes were made in {len(makers):,} ways")
    seen: set[str] = {maker.id for maker in makers}
    for maker in makers:
        emit("\n  ".join([maker.title, *_tree(maker.id, lambda id: lines.get(id, []), seen)]))


def _call_as_json(call: CallRecord, sources: list[file_lineage.Source]) -> dict[str, Any]:
    inputs = [source.maker.key[:ID_LENGTH] if source.maker else source.text for source in sources]
    id = call.key[:ID_LENGTH]
    return {"id": id, "label": call.label, "subject": call.subject, "inputs": inputs}
