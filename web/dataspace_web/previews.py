"""Showing a part of a file or a dir. However large it is, a bounded number of bytes are read."""

import codecs
import csv
import gzip
import io
import zlib
from contextlib import suppress
from itertools import islice
from typing import BinaryIO, Literal

from msgspec import Struct

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.model.listings import EMPTY_DIRECTORY, ListingEntry, ListingReader

WINDOW = 32 << 10
MAX_GZIP_OFFSET = 32 << 20
"""Compressed text can be read only from its start."""
PAGE = 100
MAX_COLUMNS = 60

_DUMPED = 512
_IMAGES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


class Window(Struct, frozen=True):
    kind: Literal["text", "binary", "image"]
    text: str = ""
    """For a binary file, a hex dump."""
    start: int = 0
    end: int = 0
    has_more: bool = False
    is_gzipped: bool = False
    """If so, `start` and `end` count uncompressed bytes."""
    table: list[list[str]] | None = None


def media_type(start: bytes) -> str | None:
    """Of an image, from its first kilobyte. No name is trusted, and a file may have none."""
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    if start.lstrip().startswith((b"<?xml", b"<svg", b"<!DOCTYPE svg")) and b"<svg" in start:
        return "image/svg+xml"
    return next((kind for magic, kind in _IMAGES.items() if start.startswith(magic)), None)


def window(stream: BinaryIO, offset: int, size: int = WINDOW) -> Window:
    start = stream.read(1024)
    if media_type(start):
        return Window("image")
    if start.startswith(b"\x1f\x8b"):
        # A stream of empty members could otherwise be read to its end for no text at all.
        offset = min(offset, MAX_GZIP_OFFSET)
        stream.seek(0)
        compressed = io.BytesIO(stream.read(offset + offset // 100 + 2 * size))
        with suppress(OSError, EOFError, zlib.error), gzip.open(compressed) as text:
            found = _window(text, offset, size, is_gzipped=True)
            if found.kind == "text":
                return found
    return _window(stream, offset, size, is_gzipped=False)


def _window(
    stream: BinaryIO | gzip.GzipFile, offset: int, size: int, *, is_gzipped: bool
) -> Window:
    """It ends with a line, unless lines are very long, and never within a character."""
    stream.seek(offset)
    data = stream.read(size + 1)
    has_more, data = len(data) > size, data[:size]
    if b"\0" in data:
        shown = data[:_DUMPED]
        more = has_more or len(data) > _DUMPED
        return Window("binary", _hex_dump(shown, offset), offset, offset + len(shown), more)
    if has_more:
        data = data[: data.rfind(b"\n", size // 2) + 1 or size]
    text, length = codecs.utf_8_decode(data, "replace", not has_more)
    text, end = printable(text.removeprefix("\ufeff").replace("\r\n", "\n")), offset + length
    has_more &= not (is_gzipped and end > MAX_GZIP_OFFSET)
    return Window("text", text, offset, end, has_more, is_gzipped, None if offset else _table(text))


def _hex_dump(data: bytes, offset: int) -> str:
    rows = ((offset + at, data[at : at + 16]) for at in range(0, len(data), 16))
    return "\n".join(
        f"{at:08x}  {row.hex(' '):<47}  {''.join(chr(b) if 32 <= b < 127 else '.' for b in row)}"
        for at, row in rows
    )


def _table(text: str) -> list[list[str]] | None:
    """The rows, if they all have as many cells as the first, and that has a name in each."""
    for delimiter in "\t,":
        with suppress(csv.Error):
            rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, strict=True))
            width = len(rows[0]) if rows else 0
            is_even = 1 < width <= MAX_COLUMNS and all(len(row) == width for row in rows)
            if is_even and len(rows) > 1 and all(cell[:1].isalpha() for cell in rows[0][1:]):
                return rows
    return None


def children(
    listing: ListingReader, directory: bytes, start: bytes
) -> tuple[list[ListingEntry], bytes | None]:
    """A page of what is directly in a directory, and where the next starts. A subdirectory's name
    ends with a slash."""
    found: list[ListingEntry] = []
    entries = listing.entries(directory + start)
    while (
        len(found) <= PAGE and (entry := next(entries, None)) and entry.path.startswith(directory)
    ):
        name, slash, _ = entry.path[len(directory) :].partition(b"/")
        if slash:
            entries = listing.entries(directory + name + b"0")  # The byte after a slash.
        is_directory = slash or entry.mark == EMPTY_DIRECTORY
        found.append(entry._replace(path=name + b"/" * bool(is_directory)))
    following = next(islice(found, PAGE, None), None)
    return found[:PAGE], following and following.path.removesuffix(
        b"/" * (following.mark == EMPTY_DIRECTORY)
    )
