"""The blob store that machines share. It lives in an `ObjectStore`, under these names:

store.json    blobs/DIGEST    records/KEY    banned/DIGEST    leases/    roots/    collecting/

Beside a blob may be its checksums, or a damaged copy. They are under `blobs/` too, since that is
where a cluster's machines may write.
"""

import io
import logging
import os
import threading
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, NamedTuple, cast

from msgspec import DecodeError, Struct, json

from ...core.digests import Digest, with_algorithm
from ...core.errors import DamagedError, DataspaceError, DeniedError, NotFoundError, newer_format
from ...core.parallel import REQUESTS
from ...model.artifacts import File
from .. import ranges
from ..gc.shared_leases import SharedLease
from ..gc.tombstones import SharedTombstones
from ..object_store import ObjectStore
from ..registry import open_object_store
from ..streams import hashed, hashed_copy
from .damage import RESTORE, quarantined
from .protocol import Put

log = logging.getLogger(__name__)

FORMAT = 1
HEADER = "store.json"
BLOBS = "blobs/"
CHECKSUMS = ".checksums"
QUARANTINED = ".quarantined"
VERIFIED_AS = "sha256"
"""The name of the metadata that gives the digest that a blob had when it was uploaded."""


class _Header(Struct):
    format: int
    id: str = ""


class _Connection(NamedTuple):
    objects: ObjectStore
    lease: SharedLease


class SharedBlobStore:
    """A `BlobStore` that is also an `Upstream`.

    It connects on first use, so a command that finds all it needs locally loads no client library.
    """

    max_downloads = REQUESTS

    def __init__(self, url: str) -> None:
        self.url = url
        self.tombstones = SharedTombstones(lambda: self.objects)
        self._connecting = threading.Lock()
        self._connection: _Connection | None = None
        self._held_unconnected: set[Digest] = set()
        """The blobs to lease if a connection is ever made."""
        self._known_sizes: dict[Digest, int] = {}
        """The sizes of the blobs that are held, and known to be present."""

    @property
    def objects(self) -> ObjectStore:
        """Return the store's objects, or raise unless the store is in a known format."""
        _ = self.id
        return self._connect().objects

    @property
    def lease(self) -> SharedLease:
        return self._connect().lease

    @cached_property
    def id(self) -> str:
        """Return a random id, which tells this store from another service's at the same URL."""
        if (found := self.existing_id()) is None:
            header = _Header(FORMAT, os.urandom(8).hex())
            try:
                self._connect().objects.create(HEADER, json.encode(header))
            except DeniedError:
                log.debug("cannot write the header of %s", self.url, exc_info=True)
            found = self.existing_id()
        return found or ""

    def existing_id(self) -> str | None:
        """Return the store's id, or None if nobody has created the store yet."""
        if (data := self._connect().objects.read(HEADER)) is None:
            return None
        try:
            header = json.decode(data, type=_Header)
        except DecodeError as error:
            cause = f"{self.url} has a {HEADER} that is not Dataspace's"
            raise DamagedError(cause, "give the store a prefix of its own") from error
        if header.format > FORMAT:
            raise newer_format(f"the store at {self.url}", header.format)
        return header.id

    def connect(self) -> None:
        """Set up the client now, so that whatever is held is leased. This writes nothing."""
        self._connect()

    def close(self) -> None:
        if self._connection:
            self._connection.lease.close()

    # As a blob store

    def put(self, data: BinaryIO) -> File:
        with SpooledTemporaryFile(ranges.PART_SIZE) as spool:
            file = hashed_copy(data, spool.write)
            if self.missing([file.identity]):
                spool.seek(0)
                self.upload(file, cast(BinaryIO, spool))
        return file

    def open(self, digest: Digest) -> BinaryIO:
        return ranges.seekable(partial(self._read_range, digest), self._size(digest))

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        return set(digests) - self.sizes(digests).keys()

    def sizes(self, digests: Collection[Digest]) -> dict[Digest, int]:
        if self.lease.has_lapsed():
            self.forget_sizes()
        if unknown := {digest for digest in digests if digest not in self._known_sizes}:
            objects = self.objects
            self.lease.hold(unknown)
            self.lease.flush()
            self._known_sizes.update(cast(dict[Digest, int], objects.sizes(BLOBS, unknown)))
        return {d: size for d in digests if (size := self._known_sizes.get(d)) is not None}

    def delete(self, digests: Collection[Digest]) -> None:
        self.objects.delete([BLOBS + digest for digest in digests])
        for digest in digests:
            self._known_sizes.pop(digest, None)

    def hold(self, digests: Collection[Digest]) -> None:
        with self._connecting:
            if self._connection:
                self._connection.lease.hold(digests)
            else:
                self._held_unconnected.update(digests)

    def sync(self) -> None:
        if self._connection:
            self._connection.lease.flush_if_due()

    def is_intact(self, file: File) -> bool:
        return hashed(self.open_sequential(file.identity)).has_bytes_of(file)

    def quarantine(self, digest: Digest) -> None:
        log.info("quarantining the damaged blob %s in %s", digest, self.url)
        self.objects.upload(BLOBS + digest + QUARANTINED, self.open(digest), self._size(digest))
        self.delete([digest])

    # As an upstream

    def may_have(self, digest: Digest) -> bool:
        return True

    def download(self, digest: Digest, size: int | None, put: Put) -> File:
        return put(self.open_sequential(digest, size))

    def read_in_bulk(self, files: Collection[File]) -> Iterable[bytes]:
        return ()  # An object store gives one object to a request.

    def open_ranged(self, file: File) -> BinaryIO:
        return self.open(file.identity)

    def read_checksums(self, digest: Digest) -> bytes | None:
        return self.objects.read(BLOBS + digest + CHECKSUMS)

    def report_damage(self, digest: Digest) -> DataspaceError:
        """Quarantine the blob if this user may, so that it is made again."""
        try:
            self.quarantine(digest)
        except (DeniedError, NotFoundError):
            log.debug("cannot quarantine the blob %s in %s", digest, self.url, exc_info=True)
        return quarantined(digest, self.url)

    # For uploaders, workers and maintenance

    def upload(self, file: File, stream: BinaryIO) -> None:
        """Store a stream that the caller has verified to hold the file's bytes."""
        self.tombstones.refuse(file.identity)
        log.debug("uploading %s (%d bytes) to %s", file.identity, file.size, self.url)
        self.objects.upload(BLOBS + file.identity, stream, file.size, {VERIFIED_AS: file.identity})
        self._known_sizes[file.identity] = file.size

    def write_checksums(self, digest: Digest, checksums: bytes) -> None:
        self.objects.write(BLOBS + digest + CHECKSUMS, checksums)

    def open_sequential(self, digest: Digest, expected_size: int | None = None) -> BinaryIO:
        """Return an unverified stream of the whole blob, to be read once from start to end.

        A read may return more bytes than were asked for.
        """
        if expected_size is None or expected_size > ranges.PART_SIZE:
            size = self._size(digest)
            if size > ranges.PART_SIZE:
                return ranges.as_stream(ranges.in_parts(partial(self._read_range, digest), 0, size))
        if (data := self.objects.read(BLOBS + digest)) is None:
            raise self._absent(digest)
        return io.BytesIO(data)

    def signed_url(self, digest: Digest, seconds: int) -> str | None:
        return self.objects.signed_url(BLOBS + digest, seconds)

    def is_known(self, digest: Digest) -> bool:
        """Return whether the blob is known to be present, without making a request."""
        return digest in self._known_sizes

    def has_now(self, digest: Digest) -> bool:
        """Return whether the blob is present, without holding it."""
        return self.objects.size(BLOBS + digest) is not None

    def note_uploaded(self, files: Collection[File]) -> None:
        """Hold blobs that a worker has just uploaded, and take them to be present."""
        self.lease.hold([file.identity for file in files])
        self._known_sizes.update({file.identity: file.size for file in files})

    def forget_sizes(self) -> None:
        """Forget which blobs are present, since one that was thought to be may be gone."""
        self._known_sizes = {}

    def digests(self) -> Iterator[Digest]:
        """Yield the digest of every blob."""
        names = (entry.name for entry in self.objects.entries(BLOBS))
        return (Digest(name) for name in names if "." not in name)

    def erase(self, digests: Collection[Digest]) -> None:
        """Delete the blobs for good, with their checksums, damaged copies and old versions."""
        suffixes = "", CHECKSUMS, QUARANTINED
        self.objects.erase([BLOBS + digest + suffix for digest in digests for suffix in suffixes])
        self.forget_sizes()

    def _connect(self) -> _Connection:
        with self._connecting:
            if not self._connection:
                log.debug("connecting to the shared store %s", self.url)
                objects = open_object_store(self.url)
                lease = SharedLease(objects)
                lease.hold(self._held_unconnected)
                self._held_unconnected.clear()
                self._connection = _Connection(objects, lease)
            return self._connection

    def _size(self, digest: Digest) -> int:
        size = self._known_sizes.get(digest)
        if size is None:
            size = self.objects.size(BLOBS + digest)
        if size is None:
            raise self._absent(digest)
        return size

    def _read_range(self, digest: Digest, start: int, end: int) -> Iterator[bytes]:
        try:
            return self.objects.read_range(BLOBS + digest, start, end)
        except FileNotFoundError:
            raise self._absent(digest) from None

    def _absent(self, digest: Digest) -> DataspaceError:
        """Note that the blob is absent, and return the error that says so."""
        self._known_sizes.pop(digest, None)
        if self.objects.size(BLOBS + digest + QUARANTINED) is not None:
            return quarantined(digest, self.url, is_new=False)
        cause = f"the blob {with_algorithm(digest)} is not in {self.url}"
        return NotFoundError(cause, RESTORE).about_blob(digest)
