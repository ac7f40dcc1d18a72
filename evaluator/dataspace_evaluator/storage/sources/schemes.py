"""Sources in S3 and on the web, by their schemes. Each reader is imported when it is needed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, BinaryIO

from ...model.artifacts import RemoteObject
from .. import ranges

if TYPE_CHECKING:
    from .http import WebObjects
    from .s3 import S3Objects


class RemoteReaders:
    """Reads a remote object with the reader for its URL's scheme."""

    @cached_property
    def s3(self) -> S3Objects:
        from .s3 import S3Objects

        return S3Objects()

    @cached_property
    def web(self) -> WebObjects:
        from .http import WebObjects

        return WebObjects()

    def pieces(self, source: RemoteObject) -> Iterator[bytes]:
        """Yield all the object's bytes, over several connections from S3 and one from the web."""
        whole = ranges.in_parts if _is_in_s3(source) else ranges.resumed
        return whole(partial(self._reader(source).read, source), 0, source.size)

    def open(self, source: RemoteObject) -> BinaryIO:
        """Return a seekable stream that fetches only what is read, and is not verified."""
        return ranges.seekable(partial(self._reader(source).read, source), source.size)

    def confirm(self, source: RemoteObject) -> None:
        """Raise SourceChangedError unless the object's URL still gives the same object."""
        self._reader(source).confirm(source)

    def _reader(self, source: RemoteObject) -> S3Objects | WebObjects:
        return self.s3 if _is_in_s3(source) else self.web


def _is_in_s3(source: RemoteObject) -> bool:
    return source.url.startswith("s3:")
