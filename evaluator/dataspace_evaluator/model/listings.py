"""The encoding of a dir, which is stored as a blob and gives the dir its digest.

    dir/1 FILES BYTES  then, in order of path:  NUL MARK DIGEST SIZE PATH

No path holds a NUL, so the next entry can be found from any offset, and a listing of any size can
be searched without reading it through.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from ..core.digests import Digest

FILE, EXECUTABLE, EMPTY_DIRECTORY = b"f", b"x", b"e"
NO_DIGEST = Digest("0" * 64)

_HEADER = re.compile(rb"dir/1 ([0-9]+) ([0-9]+)(?=\0|\Z)")
_ENTRY = re.compile(rb"\0([fxe]) ([0-9a-f]{64}) ([0-9]{1,19}) ([^\0]*)")
_BLOCK = 4096


class ListingEntry(NamedTuple):
    path: bytes
    mark: bytes
    digest: Digest
    size: int


def encode(entries: Iterable[tuple[bytes, bytes, Digest, int]]) -> bytes:
    ordered = sorted(entries)
    sizes = [size for _, mark, _, size in ordered if mark != EMPTY_DIRECTORY]
    lines = (b"\0%s %s %d %s" % (mark, d.encode(), size, path) for path, mark, d, size in ordered)
    return b"dir/1 %d %d%s" % (len(sizes), sum(sizes), b"".join(lines))


def decode(data: bytes) -> list[tuple[bytes, bytes, bytes, bytes]]:
    """The mark, digest, size and path of each entry, as they are written. Raises ValueError."""
    entries = _ENTRY.findall(data)
    if not _HEADER.match(data) or len(entries) != data.count(b"\0"):
        raise ValueError("not a listing")
    return entries


class ListingReader:
    """Reads no more of the stream than it is asked for. Raises ValueError."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        if not (header := _HEADER.match(stream.read(64))):
            raise ValueError("not a listing")
        self.files, self.size = int(header[1]), int(header[2])
        self._end = stream.seek(0, os.SEEK_END)

    def entries(self, start: bytes = b"") -> Iterator[ListingEntry]:
        """From the first whose path is not before `start`."""
        low, high = 0, self._end
        while high - low > _BLOCK:
            middle = (low + high) // 2
            found = next(self._from_offset(middle), None)
            low, high = (middle, high) if found and found.path < start else (low, middle)
        return (entry for entry in self._from_offset(low) if entry.path >= start)

    def find(self, path: bytes) -> ListingEntry | None:
        found = next(self.entries(path), None)
        return found if found and found.path == path else None

    def _from_offset(self, offset: int) -> Iterator[ListingEntry]:
        rest = b""
        while offset < self._end:
            self._stream.seek(offset)
            text = rest + self._stream.read(_BLOCK)
            offset += _BLOCK
            whole = len(text) if offset >= self._end else max(text.rfind(b"\0"), 0)
            for mark, digest, size, path in _ENTRY.findall(text, 0, whole):
                yield ListingEntry(path, mark, Digest(digest.decode()), int(size))
            rest = text[whole:]
