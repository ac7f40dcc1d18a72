"""The `diff` command."""

from typing import Any

import click

from ..backends.protocol import Backend
from ..evaluation.options import RunOptions
from ..evaluation.targets import parse_target
from ..publishing import publish
from ..publishing.diff import Side, compare
from . import options
from .output import emit, emit_json, notify

_MAX_LINES_PER_TOPIC = 50
"""The difference in the source is always printed whole."""


@click.command(short_help="Compare two versions, bundles or modules.")
@options.argument("old", "targets")
@options.argument("new", "targets")
@options.as_json
@options.runtime
@click.pass_obj
def diff(backend: Backend, /, old: str, new: str, wants_json: bool, **given: Any) -> None:
    """Show how NEW differs from OLD in interface, docs, imports, images, inputs and source.

    OLD and NEW are each a published name, a bundle or a module. A module is first frozen as
    `publish` would freeze it.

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
        if topic != "source" and (more := len(lines) - _MAX_LINES_PER_TOPIC) > 0:
            lines = [*lines[:_MAX_LINES_PER_TOPIC], f"and {more:,} more; `--json` lists them all"]
        if lines:
            emit("\n  ".join([f"{topic}:", *lines]))
