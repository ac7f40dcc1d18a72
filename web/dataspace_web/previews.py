"""Previews of files and dirs, which read a bounded number of bytes however large those are."""

import codecs
import csv
import gzip
import io
import zlib
from contextlib import suppress
from typing import BinaryIO, Literal

from msgspec import Struct

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.model.listings import EMPTY_DIRECTORY, ListingEntry, ListingReader

WINDOW_BYTES = 32 << 10
MAX_GZIP_OFFSET = 32 << 20
"""How far into gzipped text a preview may go, since it must be decompressed from its start."""
PAGE_SIZE = 100
MAX_COLUMNS = 60

_HEX_DUMP_BYTES = 512
_IMAGE_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


class Window(Struct, frozen=True):
    """A part of a file, as a preview shows it."""

    kind: Literal["text", "binary", "image"]
    text: str = ""
    """The text itself, or a hex dump if the file is binary."""
    start: int = 0
    end: int = 0
    has_more: bool = False
    is_gzipped: bool = False
    """Whether the text was decompressed. If so, `start` and `end` count uncompressed bytes."""
    table: list[list[str]] | None = None


def image_media_type(start: bytes) -> str | None:
    """Return an image's type from its first kilobyte, since a name may be absent or false."""
    if start[:4] == b"RIFF" and start[8:12] == b"WEBP":
        return "image/webp"
    if start.lstrip().startswith((b"<?xml", b"<svg", b"<!DOCTYPE svg")) and b"<svg" in start:
        return "image/svg+xml"
    return next(
        (kind for magic, kind in _IMAGE_SIGNATURES.items() if start.startswith(magic)), None
    )


def read_window(stream: BinaryIO, offset: int, size: int = WINDOW_BYTES) -> Window:
    """Return a preview of about `size` bytes from `offset`. Gzipped text is decompressed."""
    start = stream.read(1024)
    if image_media_type(start):
        return Window("image")
    if start.startswith(b"\x1f\x8b"):
        # A stream of empty members could otherwise be read to its end for no text at all.
        offset = min(offset, MAX_GZIP_OFFSET)
        stream.seek(0)
        compressed = io.BytesIO(stream.read(offset + offset // 100 + 2 * size))
        # A file that is not valid gzip is previewed as the bytes that it has.
        with suppress(OSError, EOFError, zlib.error), gzip.open(compressed) as text:
            found = _decode_window(text, offset, size, is_gzipped=True)
            if found.kind == "text":
                return found
    return _decode_window(stream, offset, size, is_gzipped=False)


def _decode_window(
    stream: BinaryIO | gzip.GzipFile, offset: int, size: int, *, is_gzipped: bool
) -> Window:
    """Return a window that splits no character, and no line unless lines are very long."""
    stream.seek(offset)
    data = stream.read(size + 1)
    has_more = len(data) > size
    data = data[:size]
    if b"\0" in data:
        shown = data[:_HEX_DUMP_BYTES]
        return Window(
            "binary",
            text=_hex_dump(shown, offset),
            start=offset,
            end=offset + len(shown),
            has_more=has_more or len(data) > _HEX_DUMP_BYTES,
        )
    if has_more and (last_newline := data.rfind(b"\n", size // 2)) >= 0:
        data = data[: last_newline + 1]
    text, length = codecs.utf_8_decode(data, "replace", not has_more)
    text = printable(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    end = offset + length
    return Window(
        "text",
        text=text,
        start=offset,
        end=end,
        has_more=has_more and not (is_gzipped and end > MAX_GZIP_OFFSET),
        is_gzipped=is_gzipped,
        table=None if offset else _as_table(text),
    )


def _hex_dump(data: bytes, offset: int) -> str:
    lines = []
    for start in range(0, len(data), 16):
        row = data[start : start + 16]
        characters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines.append(f"{offset + start:08x}  {row.hex(' '):<47}  {characters}")
    return "\n".join(lines)


def _as_table(text: str) -> list[list[str]] | None:
    """Return the text's rows if it looks like a table: a header, and rows of the same width."""
    for delimiter in "\t,":
        with suppress(csv.Error):
            rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, strict=True))
            width = len(rows[0]) if rows else 0
            is_even = 1 < width <= MAX_COLUMNS and all(len(row) == width for row in rows)
            if is_even and len(rows) > 1 and all(cell[:1].isalpha() for cell in rows[0][1:]):
                return rows
    return None


def list_directory(
    listing: ListingReader, directory: bytes, start: bytes
) -> tuple[list[ListingEntry], bytes | None]:
    """Return a page of a directory's own entries from `start`, and where the next page starts.

    The name of a subdirectory ends with a slash.
    """
    page: list[ListingEntry] = []
    entries = listing.entries(directory + start)
    while (entry := next(entries, None)) and entry.path.startswith(directory):
        name, slash, _ = entry.path[len(directory) :].partition(b"/")
        is_empty_directory = entry.mark == EMPTY_DIRECTORY
        if len(page) == PAGE_SIZE:
            # An empty directory is listed under its bare name, which sorts before the slash.
            return page, name if is_empty_directory else name + slash
        if slash:
            # Skip the subdirectory's contents. The byte `0` is the one after a slash.
            entries = listing.entries(directory + name + b"0")
        page.append(entry._replace(path=name + b"/" if slash or is_empty_directory else name))
    return page, None
