"""Writes a command's output. Results go to stdout, and everything else to stderr."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from dataspace_evaluator.core.digests import CHUNK_SIZE
from dataspace_evaluator.core.errors import RunError, UsageError
from dataspace_evaluator.language.eval.printing import show
from dataspace_evaluator.language.eval.python_values import to_python
from dataspace_evaluator.language.eval.selectors import named_members
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.syntax.lexer import encode_text
from dataspace_evaluator.language.types.model import Type
from dataspace_evaluator.model.artifact_json import to_json
from dataspace_evaluator.model.artifacts import Artifact, Dir, File, inline_file, path_segments
from dataspace_evaluator.storage.blobs import transfer

from ..stores import Stores


def emit(text: str) -> None:
    """Print a line of the command's result to stdout."""
    sys.stdout.buffer.write(encode_text(text) + b"\n")
    sys.stdout.buffer.flush()


def emit_json(data: Any) -> None:
    emit(json.dumps(data, indent=2 if sys.stdout.isatty() else None))


def notify(text: str) -> None:
    """Print a line to stderr."""
    # The line is written in one call, because other threads print lines too.
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()


def as_json(value: Value, type: Type) -> Any:
    return to_python(value, type, lambda artifact, _: to_json(artifact), for_json=True)


def write_value(stores: Stores, value: Value, type: Type, path: str) -> None:
    """Save a value at a path, or stream it to stdout if the path is `-`."""
    artifact = _as_artifact(value, type)
    if path != "-":
        for note in stores.sources().save(artifact, os.fsencode(path)):
            stores.notify(f"note: {note}")
    elif isinstance(artifact, File):
        transfer.fetch(stores.blobs, [] if artifact.places and not artifact.remote else [artifact])
        with stores.blobs.open_verified(artifact) as stream:
            shutil.copyfileobj(stream, sys.stdout.buffer, CHUNK_SIZE)
        sys.stdout.buffer.flush()
    else:
        remedy = "select one file, as in `:Main/PATH`, or write it all with `-o DIR`"
        raise UsageError(f"`-o -` streams a file, and this is {type}", remedy)


def _as_artifact(value: Value, type: Type) -> Artifact:
    """Convert a value to the file or dir that `-o` writes.

    A collection becomes a dir, a string becomes its bytes, and any other value becomes its printed
    form.
    """
    if isinstance(value, File | Dir):
        return value
    if (members := named_members(value, type)) is None:
        if isinstance(value, bytes):
            return inline_file(value)
        return inline_file(encode_text(show(value, type, exact=True)) + b"\n")
    parts = []
    for key, member in members.items():
        path, artifact = encode_text(key), _as_artifact(*member)
        if not path_segments(path):
            raise RunError(f"the key {key!r} cannot be a path", "print the value instead")
        if isinstance(artifact, File):
            parts.append(Dir({path: artifact}))
        else:
            parts += [artifact.moved(b"", path + b"/"), Dir({}, empty=[path])]
    tree = Dir.union(parts)
    if len(tree.files) < sum(len(part.files) for part in parts):
        raise RunError("two members would be written to one path", "select one of them")
    return tree


def emit_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    emit("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
