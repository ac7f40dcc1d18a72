"""Decompresses a gzipped table, and limits how far any compressed file may expand."""

import gzip
import os
import zlib
from functools import partial

from dataspace_evaluator.core.activity import advance
from dataspace_evaluator.core.errors import ContentError

from .context import ImportContext

MAX_EXPANSION_RATIO = 200
EXTRA_ALLOWED_BYTES = 256 << 20
"""A compressed file may unpack to this much more than the ratio allows."""


def require_bounded_expansion(unpacked_bytes: int, packed_bytes: int) -> None:
    """Raise `ContentError` for a file that expands as a decompression bomb does."""
    if unpacked_bytes > MAX_EXPANSION_RATIO * packed_bytes + EXTRA_ALLOWED_BYTES:
        cause = f"it unpacks to more than {MAX_EXPANSION_RATIO} times its size"
        raise ContentError(cause, "unpack it yourself, if that is right")


def decompressed(path: str, context: ImportContext) -> str:
    """Return the path of a decompressed copy if the file is gzipped, and otherwise its own."""
    with open(path, "rb") as packed:
        if packed.peek(2)[:2] != b"\x1f\x8b":
            return path
        copy = context.new_path()
        with gzip.open(packed) as stream, open(copy, "wb") as out:
            try:
                for chunk in iter(partial(stream.read, 1 << 20), b""):
                    require_bounded_expansion(out.tell(), os.path.getsize(path))
                    advance(out.write(chunk))
            except (EOFError, zlib.error, gzip.BadGzipFile):
                cause = "its gzip stream is damaged or cut short"
                raise ContentError(cause, "copy it again") from None
    return copy
