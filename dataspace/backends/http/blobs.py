"""The local store as a cache of a server's. A blob is fetched when it is first read.

A server gives a blob only through a version that holds it, so this remembers which version each
was *offered* by. Whatever arrives is stored under its own digest, so a wrong blob is never used.
"""

import io
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import BinaryIO, cast

from msgspec import msgpack

from dataspace_bundler.bundle.manifest import read_manifest
from dataspace_evaluator.core.activity import advance, current_activity
from dataspace_evaluator.core.batching import batched
from dataspace_evaluator.core.digests import CHUNK_SIZE, Digest, with_algorithm
from dataspace_evaluator.core.errors import (
    DamagedError,
    DeniedError,
    NotFoundError,
    UnavailableError,
)
from dataspace_evaluator.model.artifacts import ArtifactRef, File
from dataspace_evaluator.storage import ranges
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.disk import PACKED_SIZE
from dataspace_evaluator.storage.blobs.tiered import Store
from dataspace_evaluator.storage.database import Database

from ...api_types import Digests
from ...catalog.protocol import Submission, Version
from .connection import Connection
from .ranges import BlobReader

BATCH_COUNT = 200
"""Of small blobs in one request."""
MAX_THROUGH = 100
_ASKED_AT_ONCE = 50_000


class RemoteRepository(Store):
    def __init__(self, database: Database, server: Connection, url: str, table: str) -> None:
        super().__init__(database, url, table)
        self._server = server
        self._offered: dict[Digest, str] = {}
        self._unopened: dict[Digest, ArtifactRef | None] = {}
        """Indexes, and with None manifests, whose contents are yet to be offered."""
        self._offering = threading.RLock()

    def offer_version(self, version: Version) -> None:
        self._offer(version.bundle, str(version))
        self.offer([version.content] if version.content else [], str(version))

    def offer(self, artifacts: Iterable[ArtifactRef], through: str) -> None:
        for stored in artifacts:
            self._offer(stored.digest, through, stored)

    def offers_of(self, digests: Collection[Digest]) -> dict[Digest, str]:
        """Return the version through which the server gives each of these blobs, if it does."""
        self._open_offers()
        return {digest: self._offered[digest] for digest in digests if digest in self._offered}

    def versions_on_offer(self) -> list[str]:
        """Return the versions through which this process has been offered blobs."""
        with self._offering:
            return list(dict.fromkeys(reversed(self._offered.values())))[:MAX_THROUGH]

    def accept_offers(self, offers: Mapping[Digest, str]) -> None:
        """Take over what `offers_of` returned in another process."""
        with self._offering:
            self._offered |= offers

    def inherit_offers(self, parent: "RemoteRepository") -> None:
        """Take over all offers from the repository of the process that this one is a fork of."""
        self._offered, self._unopened = dict(parent._offered), dict(parent._unopened)

    def open(self, digest: Digest) -> BinaryIO:
        try:
            return super().open(digest)
        except NotFoundError:
            if not (through := self._source_of(digest)):
                raise
        try:
            found = self._download_from_server(digest, through)
        except UnavailableError:
            # A server breaks off at a damaged block, and can say why only if it is asked again.
            found = self._download_from_server(digest, through)
        _require_digest(found, digest)
        self.flush()
        return super().open(digest)

    def stream_uncached(self, file: File) -> BinaryIO | None:
        """What comes from a server is kept, so that it is not asked again."""
        self.prefetch([file])
        return None

    def open_ranged(self, file: File) -> BinaryIO:
        if reader := self._reader_of(file):
            return transfer.checked(self, file, ranges.seekable(reader.read, file.size))
        return super().open_ranged(file)

    def checksums(self, file: File) -> bytes | None:
        if not (known := super().checksums(file)) and (reader := self._reader_of(file)):
            return reader.checksums()
        return known

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        if (absent := super().missing(digests)) - self._offered.keys():
            self._open_offers()
        return absent - self._offered.keys()

    def prefetch(self, files: Collection[File]) -> None:
        small = [file.identity for file in files if not file.places and file.size <= PACKED_SIZE]
        wanted: dict[str, list[Digest]] = defaultdict(list)
        if len(small) > 1 and (absent := self.missing_here(small)):
            self._open_offers()
            for digest in absent & self._offered.keys():
                wanted[self._offered[digest]].append(digest)
        for through, digests in wanted.items():
            for batch in batched(digests, BATCH_COUNT):
                body = msgpack.encode(batch)
                with self._server.stream("POST", "blobs", body, through=through) as response:
                    for data in msgpack.decode(response.content, type=list[bytes]):
                        self.put(io.BytesIO(data))
        for file in files:
            if reader := self._reader_of(file):
                found = self.put(ranges.as_stream(reader.whole(file.size)))
                _require_digest(found, file.identity)
        super().prefetch(files)
        self.sync()

    def upload_submission(self, submission: Submission) -> list[str]:
        """Returns the names through which the server is to find what was not uploaded."""
        return self.upload_to_server(set(submission.blobs(self)), submission.ref.name)

    def upload_to_server(self, digests: Collection[Digest], name: str | None = None) -> list[str]:
        """Skips what the server has under the name that they are for, or offered to begin with."""
        self._open_offers()
        offering = (self._offered[digest] for digest in digests if digest in self._offered)
        through = list(dict.fromkeys(filter(None, [name, *offering])))[:MAX_THROUGH]
        small: list[bytes] = []
        current_activity().begin("uploading")
        for batch in batched(digests, _ASKED_AT_ONCE):
            body = {"digests": batch, "through": through, "name": name}
            for digest in self._server.call("POST", "uploads/missing", Digests, body).digests:
                with self._open_checked(digest) as stream:
                    if len(start := stream.read(PACKED_SIZE + 1)) > PACKED_SIZE:
                        self._send("PUT", f"uploads/{digest}", _Body(stream))
                    else:
                        small.append(start)
                if len(small) == BATCH_COUNT:
                    self._send("POST", "uploads", msgpack.encode(small))
                    small = []
        if small:
            self._send("POST", "uploads", msgpack.encode(small))
        return through

    def _download_from_server(self, digest: Digest, through: str) -> File:
        with self._server.stream("GET", f"blobs/{digest}", through=through) as response:
            response.raw.decode_content = True
            return self.put(cast(BinaryIO, response.raw))

    def _open_checked(self, digest: Digest) -> BinaryIO:
        stream = self.open(digest)
        return transfer.checked(self, File(stream.seek(0, io.SEEK_END), digest), stream)

    def _send(self, method: str, path: str, body: object) -> None:
        with self._server.stream(method, path, body) as response:
            response.raw.drain_conn()  # So that the connection can be used again.

    def _offer(self, digest: Digest, through: str, stored: ArtifactRef | None = None) -> None:
        with self._offering:
            if (not stored or stored.is_index) and self._offered.get(digest) != through:
                self._unopened[digest] = stored
            self._offered[digest] = through

    def _reader_of(self, file: File) -> BlobReader | None:
        """For a large blob that only the server has."""
        if file.places or file.size <= ranges.PART_SIZE or not self.missing_here([file.identity]):
            return None
        through = self._source_of(file.identity)
        return BlobReader(self._server, self.remote, file.identity, through) if through else None

    def _source_of(self, digest: Digest) -> str | None:
        if digest not in self._offered:
            self._open_offers()
        return self._offered.get(digest)

    def _open_offers(self) -> None:
        """Whatever a manifest or a listing that has been fetched cites is on offer too."""
        with self._offering:
            while here := self._unopened.keys() - self.missing_here(list(self._unopened)):
                for digest in here:
                    with suppress(NotFoundError, DamagedError, DeniedError):
                        self._open_offer(digest, self._unopened[digest], self._offered[digest])
                    # Only now, or a fork made meanwhile would never learn of its contents.
                    self._unopened.pop(digest, None)

    def _open_offer(self, digest: Digest, stored: ArtifactRef | None, through: str) -> None:
        if stored:
            self._offered |= dict.fromkeys(transfer.blobs_in(self, stored), through)
            return
        manifest = read_manifest(self, digest, through)
        self.offer([*(module.source for module in manifest.modules), *manifest.inputs()], through)
        for _, entry in manifest.bundle_imports():
            self._offer(entry.bundle, entry.version or through)


def _require_digest(found: File, digest: Digest) -> None:
    if found.digest != digest:
        cause = f"the server's copy of {with_algorithm(digest)} is damaged"
        remedy = "its operator can mend it with `dataspace fsck --repair`"
        raise DamagedError(cause, remedy).about_blob(digest)


class _Body:
    """A stream that `requests` sends in large pieces, and with its length."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._size = stream, stream.seek(0, io.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        self._stream.seek(0)
        while chunk := self._stream.read(CHUNK_SIZE):
            advance(len(chunk))
            yield chunk
