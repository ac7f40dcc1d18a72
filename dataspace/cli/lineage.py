"""The `lineage` command, for a version or for a file."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import click
import msgspec

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.model.attempts import ID_LENGTH, CallRecord

from ..api_types import Lineage
from ..backends.protocol import Backend
from ..catalog.protocol import LineageEdge
from ..evaluation.targets import parse_target
from ..runs.lineage import FileLineage, Source
from . import options
from .output import emit, emit_json, notify

_MAX_DEPTH = 50


@click.command(short_help="Show what a version is built on, and what is built on it.")
@options.argument("text", "references", metavar="REF")
@options.as_json
@click.pass_obj
def lineage(backend: Backend, text: str, wants_json: bool) -> None:
    """Show the versions that REF imports, and the versions that import REF.

    REF may also be `sha256:` and the first digits of a file's digest. The command then shows the
    execs that made the file.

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
        emit(
            "\n  ".join(
                [f"{title}:", *(_edge_lines(str(version), links, near, far) or ["nothing"])]
            )
        )


def _edge_lines(root: str, links: list[LineageEdge], near: str, far: str) -> list[str]:
    """Draw the edges as a tree. `near` and `far` name the fields of an edge's two ends."""
    neighbors: dict[str, dict[str, None]] = {}
    for link in links:
        neighbors.setdefault(getattr(link, near), {})[getattr(link, far)] = None
    return list(_tree(root, lambda node: [(each, each) for each in neighbors.get(node, ())], set()))


def _tree(
    node: str, children: Callable[[str], list[tuple[str, str]]], seen: set[str], depth: int = 0
) -> Iterator[str]:
    """Yield the indented lines below a node, expanding each node only once.

    `children` returns pairs of a child and its line.
    """
    for child, line in children(node):
        is_expanded = child not in seen and depth < _MAX_DEPTH
        yield "  " * depth + line + ("" if is_expanded or not children(child) else " ...")
        if is_expanded:
            seen.add(child)
            yield from _tree(child, children, seen, depth + 1)


def _lineage_of_output(backend: Backend, text: str, wants_json: bool) -> None:
    finder = FileLineage(backend.stores.history)
    makers = finder.makers(text.removeprefix("sha256:"))
    calls, sources = {maker.id: maker for maker in makers}, {}
    waiting = list(makers)
    for call in waiting:  # The list grows as the loop finds the makers of inputs.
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


def _call_as_json(call: CallRecord, sources: list[Source]) -> dict[str, Any]:
    inputs = [source.maker.key[:ID_LENGTH] if source.maker else source.text for source in sources]
    id = call.key[:ID_LENGTH]
    return {"id": id, "label": call.label, "subject": call.subject, "inputs": inputs}
