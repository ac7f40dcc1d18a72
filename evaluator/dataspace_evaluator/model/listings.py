"""A listing is the encoding of a dir, which is stored as a blob and gives the dir its digest.

    dir/1 FILES BYTES  then, in order of path:  NUL MARK DIGEST SIZE PATH

No path holds a NUL, so the next entry can be found from any offset, and a listing of any size can
be searched without reading all of it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from ..core.digests import Digest

FILE = b"f"
EXECUTABLE = b"x"
EMPTY_DIRECTORY = b"e"
NO_DIGEST = Digest("0" * 64)

_HEADER = re.compile(rb"dir/1 ([0-9]+) ([0-9]+)(?=\0|\Z)")
_ENTRY = re.compile(rb"\0([fxe]) ([0-9a-f]{64}) ([0-9]{1,19}) ([^\0]*)")
_BLOCK_BYTES = 4096


class ListingEntry(NamedTuple):
    path: bytes
    mark: bytes
    digest: Digest
    size: int


def encode(entries: Iterable[tuple[bytes, bytes, Digest, int]]) -> bytes:
    """Return the listing of these entries, each of which is a path, mark, digest and size."""
    ordered = sorted(entries)
    sizes = [size for _, mark, _, size in ordered if mark != EMPTY_DIRECTORY]
    lines = (b"\0%s %s %d %s" % (mark, d.encode(), size, path) for path, mark, d, size in ordered)
    return b"dir/1 %d %d%s" % (len(sizes), sum(sizes), b"".join(lines))


def decode(data: bytes) -> list[tuple[bytes, bytes, bytes, bytes]]:
    """Return the raw mark, digest, size and path of each entry, or raise ValueError."""
    entries = _ENTRY.findall(data)
    if not _HEADER.match(data) or len(entries) != data.count(b"\0"):
        raise ValueError("not a listing")
    return entries


class ListingReader:
    """A reader that takes only what it needs from a stream. A bad header raises ValueError."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        if not (header := _HEADER.match(stream.read(64))):
            raise ValueError("not a listing")
        self.files = int(header[1])
        """The number of files in the dir."""
        self.size = int(header[2])
        """The total size of those files."""
        self._end = stream.seek(0, os.SEEK_END)

    def entries(self, start: bytes = b"") -> Iterator[ListingEntry]:
        """Iterate over the entries whose paths sort at or after `start`, found by bisection."""
        low, high = 0, self._end
        while high - low > _BLOCK_BYTES:
            middle = (low + high) // 2
            found = next(self._from_offset(middle), None)
            if found and found.path < start:
                low = middle
            else:
                high = middle
        return (entry for entry in self._from_offset(low) if entry.path >= start)

    def find(self, path: bytes) -> ListingEntry | None:
        found = next(self.entries(path), None)
        return found if found and found.path == path else None

    def _from_offset(self, offset: int) -> Iterator[ListingEntry]:
        """Yield the entries that start at or after this offset in the stream."""
        rest = b""
        while offset < self._end:
            self._stream.seek(offset)
            text = rest + self._stream.read(_BLOCK_BYTES)
            offset += _BLOCK_BYTES
            whole = len(text) if offset >= self._end else max(text.rfind(b"\0"), 0)
            for mark, digest, size, path in _ENTRY.findall(text, 0, whole):
                yield ListingEntry(path, mark, Digest(digest.decode()), int(size))
            rest = text[whole:]
