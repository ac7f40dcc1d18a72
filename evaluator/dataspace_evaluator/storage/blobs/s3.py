"""The repository that machines share.

store.json    blobs/DIGEST    records/KEY    banned/DIGEST    leases/    roots/    collecting/

Beside a blob may be its checksums, or a damaged copy. They are under `blobs/` too, since that is
where a cluster's machines may write.
"""

import io
import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from msgspec import DecodeError, Struct, json

from ...core.digests import Digest, digest_of, pack_digests, unpack_digests, with_algorithm
from ...core.errors import DamagedError, DataspaceError, DeniedError, NotFoundError, newer_format
from ...core.parallel import in_parallel
from ...model.artifacts import File
from .. import ranges
from ..gc.shared_leases import Lease
from ..gc.tombstones import purged
from ..s3.bucket import Bucket
from ..streams import hashed_copy
from .quarantine import quarantined

FORMAT = 1
BLOBS, BANNED, ROOTS, HEADER = "blobs/", "banned/", "roots/", "store.json"
CHECKSUMS, QUARANTINED = ".checksums", ".quarantined"
VERIFIED_AS = "sha256"
"""The metadata that gives the digest that a blob had as it was uploaded."""
TABLE = "table"
"""Says where else records are kept, so that a purge cannot overlook them."""

_BANS_FRESH_FOR = 10.0
_ROOT_NAME = re.compile(r"[0-9a-f]{16}/[0-9a-f.]+")


class _Header(Struct):
    format: int
    id: str = ""


class S3Repository:
    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket = Bucket(url)
        self.lease = Lease(self._bucket)
        self._sizes: dict[Digest, int] = {}
        """Of the blobs that are held, and known to be there."""
        self._bans: tuple[float, set[Digest]] = 0.0, set()

    @cached_property
    def id(self) -> str:
        """Tells this store from one at the same URL of another service."""
        if (found := self.existing_id()) is None:
            with suppress(DeniedError):
                self._bucket.create(HEADER, json.encode(_Header(FORMAT, os.urandom(8).hex())))
            found = self.existing_id()
        return found or ""

    def existing_id(self) -> str | None:
        if (data := self._bucket.read(HEADER)) is None:
            return None
        try:
            header = json.decode(data, type=_Header)
        except DecodeError:
            cause = f"{self.url} has a {HEADER} that is not Dataspace's"
            raise DamagedError(cause, "give the store a prefix of its own") from None
        if header.format > FORMAT:
            raise newer_format(f"the store at {self.url}", header.format)
        return header.id

    @property
    def bucket(self) -> Bucket:
        """Once the store is known to be in a format of ours."""
        _ = self.id
        return self._bucket

    def put(self, data: BinaryIO) -> File:
        with SpooledTemporaryFile(ranges.PART_SIZE) as spool:
            file = hashed_copy(data, spool.write)
            if self.missing([file.identity]):
                spool.seek(0)
                self.upload(file, cast(BinaryIO, spool))
        return file

    def upload(self, file: File, stream: BinaryIO) -> None:
        """The caller vouches that these are the file's bytes."""
        if file.identity in self.banned():
            raise purged(file.identity)
        self.bucket.upload(BLOBS + file.identity, stream, file.size, {VERIFIED_AS: file.identity})
        self._sizes[file.identity] = file.size

    def open(self, digest: Digest) -> BinaryIO:
        return ranges.seekable(partial(self._read_range, digest), self._size(digest))

    def download(self, digest: Digest, put: Callable[[BinaryIO], File], *, is_small: bool) -> None:
        """A blob that comes wrong twice is damaged, and is set aside so that it is made again."""
        for _ in range(2):
            if put(self.whole(digest, is_small=is_small)).digest == digest:
                return
        with suppress(DeniedError, NotFoundError):
            name = BLOBS + digest + QUARANTINED
            self.bucket.upload(name, self.open(digest), self._size(digest))
            self.delete(digest)
        raise quarantined(digest, self.url)

    def read_checksums(self, digest: Digest) -> bytes | None:
        return self.bucket.read(BLOBS + digest + CHECKSUMS)

    def write_checksums(self, digest: Digest, checksums: bytes) -> None:
        self.bucket.write(BLOBS + digest + CHECKSUMS, checksums)

    def sizes_of(self, digests: Collection[Digest]) -> dict[Digest, int]:
        """Of those that are here."""
        if self.lease.has_lapsed():
            self.forget()
        if unknown := {digest for digest in digests if digest not in self._sizes}:
            bucket = self.bucket
            self.lease.hold(unknown)
            self.lease.flush()
            self._sizes |= cast(dict[Digest, int], bucket.sizes(BLOBS, unknown))
        return {d: size for d in digests if (size := self._sizes.get(d)) is not None}

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        return set(digests) - self.sizes_of(digests).keys()

    def digests(self) -> Iterator[Digest]:
        names = (entry.name for entry in self.bucket.entries(BLOBS))
        return (Digest(name) for name in names if "." not in name)

    def is_known(self, digest: Digest) -> bool:
        """To be here, without asking."""
        return digest in self._sizes

    def has_now(self, digest: Digest) -> bool:
        """With no promise that it stays."""
        return self.bucket.size(BLOBS + digest) is not None

    def hold(self, digests: Collection[Digest]) -> None:
        self.lease.hold(digests)

    def note(self, files: Collection[File]) -> None:
        """A worker has just uploaded these, so there is no need to ask."""
        self.lease.hold([file.identity for file in files])
        self._sizes |= {file.identity: file.size for file in files}

    def forget(self) -> None:
        """Something that was thought to be here is not."""
        self._sizes = {}

    def delete(self, digest: Digest) -> None:
        self.bucket.delete([BLOBS + digest])
        self._sizes.pop(digest, None)

    def sync(self) -> None:
        self.lease.flush_if_due()

    def close(self) -> None:
        self.lease.close()

    def new_root_name(self, directory: str) -> str:
        """It holds the lease's id, so that a collection can tell whether its writer has ended."""
        return f"{directory}{self.lease.id}.{os.urandom(4).hex()}"

    def write_root(self, name: str, digests: Collection[Digest]) -> None:
        """Keep these blobs until the catalog that they are for replaces this root."""
        self.lease.begin()
        self.bucket.write(name, pack_digests(digests))

    def root_names(self) -> list[str]:
        entries = self.bucket.entries(ROOTS)
        return [ROOTS + entry.name for entry in entries if _ROOT_NAME.fullmatch(entry.name)]

    def rooted(self, names: Collection[str]) -> set[Digest]:
        """Return the digests that these roots list."""
        roots = in_parallel(self.bucket.read, list(names))
        return {digest for root in roots for digest in unpack_digests(root or b"")}

    def signed_url(self, digest: Digest, seconds: int) -> str:
        return self.bucket.signed_url(BLOBS + digest, seconds)

    def table(self) -> str:
        return (self.bucket.read(TABLE) or b"").decode(errors="replace")

    def banned(self) -> set[Digest]:
        if time.monotonic() >= self._bans[0]:
            found = {Digest(entry.name) for entry in self.bucket.entries(BANNED)}
            self._bans = time.monotonic() + _BANS_FRESH_FOR, found
        return self._bans[1]

    def set_bans(self, digests: Collection[Digest], *, are_banned: bool) -> None:
        names = [BANNED + digest for digest in digests]
        if are_banned:
            in_parallel(lambda name: self.bucket.write(name, b""), names)
        else:
            self.bucket.delete(names)
        self._bans = 0.0, set()

    def erase(self, digests: Collection[Digest]) -> None:
        endings = "", CHECKSUMS, QUARANTINED
        self.bucket.erase([BLOBS + digest + ending for digest in digests for ending in endings])
        self.forget()

    def _size(self, digest: Digest) -> int:
        size = self._sizes.get(digest)
        if size is None and (size := self.bucket.size(BLOBS + digest)) is None:
            raise self._absent(digest)
        return size

    def whole(self, digest: Digest, *, is_small: bool) -> BinaryIO:
        """Not checked."""
        if not is_small and (size := self._size(digest)) > ranges.PART_SIZE:
            return ranges.as_stream(ranges.in_parts(partial(self._read_range, digest), 0, size))
        if (data := self.bucket.read(BLOBS + digest)) is None:
            raise self._absent(digest)
        return io.BytesIO(data)

    def _read_range(self, digest: Digest, start: int, end: int) -> Iterator[bytes]:
        try:
            return self.bucket.read_range(BLOBS + digest, start, end)
        except FileNotFoundError:
            raise self._absent(digest) from None

    def _absent(self, digest: Digest) -> DataspaceError:
        self._sizes.pop(digest, None)
        if self.bucket.size(BLOBS + digest + QUARANTINED) is not None:
            return quarantined(digest, self.url, is_new=False)
        return NotFoundError(
            f"the blob {with_algorithm(digest)} is not in {self.url}",
            "run again to rebuild a result, or publish again to restore data",
        ).about_blob(digest)


def roots_of(catalog: str) -> str:
    return f"{ROOTS}{digest_of(catalog.encode())[:16]}/"
