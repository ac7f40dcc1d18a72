"""Formats a module's interface for `doc` and for `-h`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from dataspace_bundler.bundle.manifest import Manifest
from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import with_algorithm
from dataspace_evaluator.language.types.model import SCALARS, Type, kind_of, refinement_of
from dataspace_evaluator.language.types.modules import Interface, Loaded, Param

_WIDTH = 80
_QUOTE = '"'
_LITERAL = re.compile(r'"([^"\\]*)(?:"|\.\.\.)|(-?[0-9.]+(?:[eE][+-]?[0-9]+)?|true|false)')


def documentation(interface: Interface, only: str, manifest: Manifest | None) -> str:
    """Return the text that `doc` prints, for the member `only` or else for all members.

    A source file is laid out as Reflow lays it out. A bundle also shows its doc comment, images and
    open inputs, and gives each column of a wide table its own line.
    """

    def declaration(line: str, type: Type) -> str:
        table = refinement_of(type)
        if not (manifest and table and table.columns and len(line) > _WIDTH):
            return line
        columns = "".join(f"  {column},\n" for column in table.columns)
        return line.replace(str(table), f"{table.format}{{\n{columns}}}", 1)

    lines = [interface.doc, ""] if manifest and interface.doc else []
    if interface.params:
        lines += ["Parameters", ""]
        for name, param in interface.params.items():
            default = "(required)" if param.default is None else f"= {param.default}"
            lines += [declaration(f"val {name} {param.type} {default}", param.type)]
            lines += _indented(param.doc)
        lines.append("")
    lines += ["Declarations", ""]
    for keyword, types, docs in (
        ("type", interface.exports.aliases, interface.alias_docs),
        ("val", interface.exports.fields, interface.value_docs),
    ):
        for name, type in types.items():
            if only in ("", name):
                lines += [declaration(f"{keyword} {name} {type}", type), *_indented(docs[name]), ""]
    if manifest and manifest.images:
        lines += [
            "Images",
            "",
            *(f"{image.name} {image.digest} {image.platform}" for image in manifest.images),
            "",
        ]
    if manifest and manifest.open_inputs:
        lines += ["Open inputs", "", *manifest.open_input_lines(), ""]
    return printable("\n".join(lines))


def bundle_as_json(loaded: Loaded, manifest: Manifest) -> dict[str, Any]:
    return {
        "version": loaded.version or None,
        "digest": loaded.bundle and with_algorithm(loaded.bundle),
        "data": [data.url for data in manifest.data],
        "images": {image.name: image.digest for image in manifest.images},
        "open_inputs": msgspec.to_builtins(manifest.open_inputs),
    }


def usage(params: Mapping[str, Param]) -> str:
    """Return the text that lists the flags of a module's params."""
    lines = ["Usage:"]
    for name, param in sorted(params.items()):
        kind, note = kind_of(param.type), ""
        if param.default is None:
            note = "" if kind == "bool" else "(required)"
        elif (literal := _LITERAL.fullmatch(param.default)) and any(literal.groups()):
            note = f"(default {literal[0].strip(_QUOTE)})"
        if kind in SCALARS:
            lines.append(f"  -{name}" if kind == "bool" else f"  -{name} value")
            lines += _indented(f"{param.doc} {note}".strip())
    return printable("\n".join(lines))


def _indented(doc: str) -> Iterator[str]:
    import textwrap

    for line in doc.splitlines():
        yield from textwrap.wrap(
            line,
            _WIDTH,
            initial_indent="    ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
