"""Reading parts of a server's blob: from its bucket if this machine can, or else from it."""

import time
from collections.abc import Iterator

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError
from dataspace_evaluator.storage import ranges
from dataspace_evaluator.storage.sources.http import body_of, range_of
from dataspace_evaluator.storage.sources.schemes import RemoteReaders

from ...api_types import SIGNED_FOR, Signed
from .connection import Connection


class BlobReader:
    def __init__(
        self, server: Connection, remote: RemoteReaders, digest: Digest, through: str
    ) -> None:
        self._server, self._remote = server, remote
        self._path, self._through = f"blobs/{digest}", through
        self._link: str | None = None
        self._expires = 0.0

    def whole(self, size: int) -> Iterator[bytes]:
        """A download holds one of the server's threads, so it gets one connection."""
        return (ranges.in_parts if self._signed_url() else ranges.resumed)(self.read, 0, size)

    def read(self, start: int, end: int) -> Iterator[bytes]:
        if url := self._signed_url():
            try:
                yield from self._remote.web.read_range(url, start, end)
            except ranges.CutShortError:
                raise
            except DataspaceError:
                self._link, self._expires = None, float("inf")  # The caller resumes.
            return
        span = {"Range": ranges.header_for(start, end)}
        with self._server.stream("GET", self._path, headers=span, through=self._through) as answer:
            yield from range_of(answer, start, body_of(self._server.url, answer))

    def checksums(self) -> bytes:
        """Fetch the checksums by which the parts that are read can be verified."""
        with self._server.stream("GET", f"{self._path}/checksums", through=self._through) as answer:
            return answer.content

    def _signed_url(self) -> str | None:
        if time.monotonic() > self._expires:
            self._link = self._server.call(
                "GET", f"{self._path}/link", Signed, through=self._through
            ).url
            self._expires = time.monotonic() + SIGNED_FOR / 2
        return self._link
