"""A server's blobs, as an upstream of the local store, and uploading to the server.

A server gives a blob only through a version that holds it. So the client remembers which version
each blob was *offered* by, and names that version when it asks for the blob.
"""

import io
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from math import inf
from typing import BinaryIO, cast

from msgspec import msgpack

from dataspace_bundler.bundle.manifest import read_manifest
from dataspace_evaluator.core.activity import advance, current_activity
from dataspace_evaluator.core.batching import batched
from dataspace_evaluator.core.digests import CHUNK_SIZE, Digest, with_algorithm
from dataspace_evaluator.core.errors import (
    DamagedError,
    DataspaceError,
    DeniedError,
    NotFoundError,
    UnavailableError,
)
from dataspace_evaluator.model.artifacts import ArtifactRef, File
from dataspace_evaluator.storage import ranges
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.disk import PACKED_SIZE
from dataspace_evaluator.storage.blobs.protocol import Put
from dataspace_evaluator.storage.blobs.tiered import TieredStore
from dataspace_evaluator.storage.sources.http import body_of, range_of
from dataspace_evaluator.storage.sources.schemes import RemoteReaders

from ...api_types import SIGNED_URL_SECONDS, Digests, Signed
from ...catalog.protocol import Submission, Version
from .connection import Connection

log = logging.getLogger(__name__)

BATCH_COUNT = 200
"""The number of small blobs in one request."""
MAX_THROUGH = 100
"""The number of versions that one request may name."""
_DIGESTS_PER_REQUEST = 50_000


class ServerBlobs:
    """The `Upstream` of a store whose catalog is a server's."""

    max_downloads = 1
    """A download holds one of the server's threads."""

    def __init__(self, server: Connection, store: TieredStore) -> None:
        self._server = server
        self._store = store
        self._lock = threading.RLock()
        self._offered: dict[Digest, str] = {}
        """The version through which the server gives each blob."""
        self._unexpanded: dict[Digest, ArtifactRef | None] = {}
        """The offered indexes, and with None the manifests, whose contents are not offered yet."""

    # Offers

    def offer_version(self, version: Version) -> None:
        """Note that the server gives the version's bundle and content through that version."""
        self._offer(version.bundle, str(version))
        if version.content:
            self.offer([version.content], str(version))

    def offer(self, artifacts: Iterable[ArtifactRef], through: str) -> None:
        """Note that the server gives these artifacts through the version `through`."""
        for stored in artifacts:
            self._offer(stored.digest, through, stored)

    def offers_of(self, digests: Collection[Digest]) -> dict[Digest, str]:
        """Return the version through which the server gives each of these blobs, if it does."""
        self._expand_offers()
        return {digest: self._offered[digest] for digest in digests if digest in self._offered}

    def versions_on_offer(self) -> list[str]:
        """Return the versions through which this process has been offered blobs."""
        with self._lock:
            return list(dict.fromkeys(reversed(self._offered.values())))[:MAX_THROUGH]

    def accept_offers(self, offers: Mapping[Digest, str]) -> None:
        """Take over what `offers_of` returned in another process."""
        with self._lock:
            self._offered |= offers

    def inherit_offers(self, parent: "ServerBlobs") -> None:
        """Take over all the offers of the process that this one is a fork of."""
        self._offered = dict(parent._offered)
        self._unexpanded = dict(parent._unexpanded)

    # As an upstream

    def may_have(self, digest: Digest) -> bool:
        return not self.missing([digest])

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        if any(digest not in self._offered for digest in digests):
            self._expand_offers()
        return {digest for digest in digests if digest not in self._offered}

    def download(self, digest: Digest, size: int | None, put: Put) -> File:
        if size and size > ranges.PART_SIZE:
            return put(ranges.as_stream(self._reader(digest).read_all(size)))
        try:
            return self._download_in_one_request(digest, put)
        except UnavailableError:
            # A server breaks off at a damaged block, and can say why only if it is asked again.
            log.debug("the download of %s broke off", digest, exc_info=True)
            return self._download_in_one_request(digest, put)

    def read_in_bulk(self, files: Collection[File]) -> Iterator[bytes]:
        small = {file.identity for file in files if file.size <= PACKED_SIZE}
        if len(small) < 2:
            return
        by_version: dict[str, list[Digest]] = defaultdict(list)
        for digest, through in self.offers_of(small).items():
            by_version[through].append(digest)
        for through, digests in by_version.items():
            for batch in batched(digests, BATCH_COUNT):
                body = msgpack.encode(batch)
                with self._server.stream("POST", "blobs", body, through=through) as response:
                    blobs = msgpack.decode(response.content, type=list[bytes])
                yield from blobs

    def open_ranged(self, file: File) -> BinaryIO:
        return ranges.seekable(self._reader(file.identity).read, file.size)

    def read_checksums(self, digest: Digest) -> bytes:
        path = f"blobs/{digest}/checksums"
        with self._server.stream("GET", path, through=self._offered[digest]) as response:
            return response.content

    def report_damage(self, digest: Digest) -> DataspaceError:
        cause = f"the server's copy of {with_algorithm(digest)} is damaged"
        remedy = "its operator can repair it with `dataspace fsck --repair`"
        return DamagedError(cause, remedy).about_blob(digest)

    # Uploads

    def upload_submission(self, submission: Submission) -> list[str]:
        """Upload the blobs of a submission, and return what `upload` does."""
        return self.upload(set(submission.blobs(self._store)), submission.ref.name)

    def upload(self, digests: Collection[Digest], name: str | None = None) -> list[str]:
        """Upload the blobs that the server neither has under `name` nor offered to begin with.

        Return the names and versions through which the server is to find the others.
        """
        known_under = [name] if name else []
        known_under += self.offers_of(digests).values()
        through = list(dict.fromkeys(known_under))[:MAX_THROUGH]
        small: list[bytes] = []
        current_activity().begin("uploading")
        for batch in batched(digests, _DIGESTS_PER_REQUEST):
            body = {"digests": batch, "through": through, "name": name}
            absent = self._server.call("POST", "uploads/missing", Digests, body).digests
            log.debug("the server lacks %d of %d blobs", len(absent), len(batch))
            for digest in absent:
                with self._open_verified(digest) as stream:
                    start = stream.read(PACKED_SIZE + 1)
                    if len(start) > PACKED_SIZE:
                        self._send("PUT", f"uploads/{digest}", _RequestBody(stream))
                    else:
                        small.append(start)
                if len(small) == BATCH_COUNT:
                    self._send("POST", "uploads", msgpack.encode(small))
                    small = []
        if small:
            self._send("POST", "uploads", msgpack.encode(small))
        return through

    def _download_in_one_request(self, digest: Digest, put: Put) -> File:
        through = self._offered[digest]
        with self._server.stream("GET", f"blobs/{digest}", through=through) as response:
            response.raw.decode_content = True
            return put(cast(BinaryIO, response.raw))

    def _reader(self, digest: Digest) -> "_RangeReader":
        return _RangeReader(self._server, self._store.remote.readers, digest, self._offered[digest])

    def _open_verified(self, digest: Digest) -> BinaryIO:
        stream = self._store.open(digest)
        return self._store.verified(File(stream.seek(0, io.SEEK_END), digest), stream)

    def _send(self, method: str, path: str, body: object) -> None:
        with self._server.stream(method, path, body) as response:
            response.raw.drain_conn()  # The connection can then be used again.

    def _offer(self, digest: Digest, through: str, stored: ArtifactRef | None = None) -> None:
        with self._lock:
            if (not stored or stored.is_index) and self._offered.get(digest) != through:
                self._unexpanded[digest] = stored
            self._offered[digest] = through

    def _expand_offers(self) -> None:
        """Offer whatever is cited by the offered manifests and indexes that have been fetched."""
        local = self._store.local
        with self._lock:
            while fetched := self._unexpanded.keys() - local.missing(list(self._unexpanded)):
                for digest in fetched:
                    try:
                        self._expand_offer(digest, self._unexpanded[digest], self._offered[digest])
                    except (NotFoundError, DamagedError, DeniedError):
                        log.debug("cannot read what the blob %s cites", digest, exc_info=True)
                    # This comes last, or a fork made meanwhile would never learn of its contents.
                    self._unexpanded.pop(digest, None)

    def _expand_offer(self, digest: Digest, stored: ArtifactRef | None, through: str) -> None:
        if stored:
            self._offered |= dict.fromkeys(transfer.blobs_in(self._store.local, stored), through)
            return
        manifest = read_manifest(self._store.local, digest, through)
        self.offer([*(module.source for module in manifest.modules), *manifest.inputs()], through)
        for _, entry in manifest.bundle_imports():
            self._offer(entry.bundle, entry.version or through)


class _RangeReader:
    """Reads parts of a blob: from the server's bucket if this machine can, or else from it."""

    def __init__(
        self, server: Connection, readers: RemoteReaders, digest: Digest, through: str
    ) -> None:
        self._server = server
        self._readers = readers
        self._path = f"blobs/{digest}"
        self._through = through
        self._url: str | None = None
        self._url_expires = 0.0

    def read_all(self, size: int) -> Iterator[bytes]:
        if self._signed_url():
            return ranges.in_parts(self.read, 0, size)
        # A download holds one of the server's threads, so it gets one connection.
        return ranges.resumed(self.read, 0, size)

    def read(self, start: int, end: int) -> Iterator[bytes]:
        """Yield the bytes between two offsets. It may stop short, as any `ReadRange` may."""
        if url := self._signed_url():
            try:
                yield from self._readers.web.read_range(url, start, end)
            except ranges.CutShortError:
                raise
            except DataspaceError as error:
                # The caller resumes. The message is not logged, since it may hold the signed URL.
                log.info("reading from the server, since its bucket gave %s", type(error).__name__)
                self._url = None
                self._url_expires = inf
            return
        span = {"Range": ranges.header_for(start, end)}
        with self._server.stream("GET", self._path, headers=span, through=self._through) as answer:
            yield from range_of(answer, start, body_of(self._server.url, answer))

    def _signed_url(self) -> str | None:
        if time.monotonic() > self._url_expires:
            signed = self._server.call("GET", f"{self._path}/link", Signed, through=self._through)
            self._url = signed.url
            self._url_expires = time.monotonic() + SIGNED_URL_SECONDS / 2
        return self._url


class _RequestBody:
    """A stream that `requests` sends in large pieces, and with its length."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._size = stream.seek(0, io.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        self._stream.seek(0)
        while chunk := self._stream.read(CHUNK_SIZE):
            advance(len(chunk))
            yield chunk
