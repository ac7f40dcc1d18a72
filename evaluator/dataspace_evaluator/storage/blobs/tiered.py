"""This machine's blob store, as a cache in front of its upstreams.

Blobs come down when they are read or prefetched. Nothing goes up until it is shared.
"""

from __future__ import annotations

import io
import logging
import os
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from ...core.digests import Digest, digest_of, with_algorithm
from ...core.errors import DamagedError, DataspaceError, DeniedError, NotFoundError
from ...core.parallel import REQUESTS, in_parallel
from ...model.artifacts import File, Inline, LocalPath, RemoteObject
from ..locks import KeyedLocks
from ..ranges import PART_SIZE
from ..sources.fetcher import RemoteFetcher
from ..sources.stat_cache import changed, is_untouched
from ..streams import hashed
from . import damage
from .checksums import are_well_formed, copy_with_checksums, has_checksums, verifying
from .disk import DiskBlobStore
from .protocol import Upstream

if TYPE_CHECKING:
    from .shared import SharedBlobStore

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_SMALL_SIZE = 1 << 20
_MEDIUM_AT_ONCE = 8
_LARGE_AT_ONCE = 2
"""A large blob itself moves in several parts at once."""


class TieredStore:
    """A `BlobStore` that writes to `local`, and reads from there or else from its upstreams.

    The shared store, if there is one, is the first upstream, and the only one that is written to.
    A file that is a remote object is brought into `local` by `remote`. Without `keeps_copies`,
    `open` reads a shared blob in place and writes nothing.
    """

    def __init__(
        self,
        local: DiskBlobStore,
        shared: SharedBlobStore | None,
        remote: RemoteFetcher,
        *,
        keeps_copies: bool = True,
    ) -> None:
        self.local = local
        self.shared = shared
        self.remote = remote
        self._upstreams: list[Upstream] = [shared] if shared else []
        self._keeps_copies = keeps_copies
        # Threads that want the same blob move it once between them.
        self._downloading = KeyedLocks()
        self._uploading = KeyedLocks()

    def add_upstream(self, upstream: Upstream) -> None:
        """Add a place to look, after those that the store already has."""
        self._upstreams.append(upstream)

    def close(self) -> None:
        if self.shared:
            self.shared.close()
        self.local.close()

    # As a blob store

    def put(self, data: BinaryIO) -> File:
        return self.local.put(data)

    def open(self, digest: Digest) -> BinaryIO:
        if not self._keeps_copies:
            return self.open_uncached(digest)
        try:
            return self.local.open(digest)
        except NotFoundError:
            if not self._upstreams_with(digest):
                raise
        self._from_upstream(digest, lambda upstream: self._download(upstream, digest, None))
        self.local.flush()
        return self.local.open(digest)

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        absent = self.local.missing(digests)
        for upstream in self._upstreams:
            if absent:
                absent = upstream.missing(absent)
        return absent

    def sizes(self, digests: Collection[Digest]) -> dict[Digest, int]:
        """Return the size of each blob that is local or shared. No other upstream gives sizes."""
        found = self.local.sizes(digests)
        absent = set(digests) - found.keys()
        if absent and self.shared:
            found |= self.shared.sizes(absent)
        return found

    def delete(self, digests: Collection[Digest]) -> None:
        """Delete this machine's copies."""
        self.local.delete(digests)

    def hold(self, digests: Collection[Digest]) -> None:
        self.local.hold(digests)
        if self.shared:
            self.shared.hold(digests)

    def sync(self) -> None:
        self.local.sync()
        self.remote.save_digests()
        if self.shared:
            self.shared.sync()

    def is_intact(self, file: File) -> bool:
        with self.open(file.identity) as stream:
            return self.local.verify(file, stream)

    def quarantine(self, digest: Digest) -> None:
        """Set this machine's copy aside."""
        self.local.quarantine(digest)

    # Reading a file, wherever its bytes are

    def open_file(self, file: File) -> BinaryIO:
        """Return an unverified stream of a blob, a local path, a remote object or inline bytes."""
        match file.places:
            case [Inline(data), *_]:
                return io.BytesIO(data)
            case [LocalPath() as place, *_]:
                if not self._is_stored_instead(file, place):
                    return open(place.path, "rb", 0)
            case [RemoteObject(), *_]:
                self.fetch_remote(file)
        return self.open(file.identity)

    def open_verified(self, file: File) -> BinaryIO:
        """Return a seekable stream that raises rather than give a damaged byte."""
        return self.verified(file, self.open_file(file))

    def open_ranged(self, file: File) -> BinaryIO:
        """Do as `open_verified` does, but fetch only what is read of a large file that is not here.

        The parts of a remote object are not verified, since its digest may not be known.
        """
        if file.remote:
            return self._open_remote_object(file, file.remote)
        if self._is_large_and_upstream(file):
            stream = self._from_upstream(file.identity, lambda upstream: upstream.open_ranged(file))
            return self.verified(file, stream)
        return self.open_verified(file)

    def open_blob_ranged(self, digest: Digest) -> BinaryIO:
        """Do as `open_ranged` does, for a blob whose size the caller does not know."""
        with self.open_uncached(digest) as stream:
            size = stream.seek(0, os.SEEK_END)
        return self.open_ranged(File(size, digest))

    def open_uncached(self, digest: Digest) -> BinaryIO:
        """Do as `open` does, but read a shared blob in place, and ask no other upstream."""
        try:
            return self.local.open(digest)
        except NotFoundError:
            if not self.shared:
                raise
        return self.shared.open(digest)

    def stream_uncached(self, file: File) -> BinaryIO | None:
        """Return a stream of a large shared blob that is wanted only to be written out, or None.

        The stream is neither verified nor kept, and a read may return more than was asked for. A
        store with any other upstream keeps what it reads, so that a server is not asked twice.
        """
        if not self._is_large_and_upstream(file):
            return None
        if self.shared and self._upstreams == [self.shared]:
            return self.shared.open_sequential(file.identity)
        self.prefetch([file])
        return None

    # Verification

    def verified(self, file: File, stream: BinaryIO) -> BinaryIO:
        """Wrap a stream of the file's bytes in one that raises rather than give a damaged byte."""
        damaged = partial(self.report_mismatch, file)
        with ExitStack() as closer:
            closer.enter_context(stream)
            size = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            if size != file.size:
                # Anyone's bundle can give a wrong size, so that alone does not quarantine a blob.
                if hashed(stream).digest != file.digest:
                    raise damaged()
                cause = f"the blob {with_algorithm(file.identity)} has {size:,} bytes"
                remedy = "make the bundle that cites it again"
                raise DamagedError(f"{cause}, and is cited as having {file.size:,}", remedy)
            if not has_checksums(size):
                data = stream.read()
                if digest_of(data) != file.digest:
                    raise damaged()
                return io.BufferedReader(io.BytesIO(data))
            checksums = self.checksums(file)
            if not (checksums and are_well_formed(checksums, size)):
                found, checksums = copy_with_checksums(stream)
                if not found.has_bytes_of(file):
                    raise damaged()
                self._keep_checksums(file, checksums)
            closer.pop_all()
        return verifying(stream, size, checksums, damaged)

    def report_mismatch(self, file: File) -> DataspaceError:
        """Return the error for a file that was read with another digest. A blob is quarantined."""
        if file.places and isinstance(file.places[0], LocalPath):
            return changed(file.places[0])
        return damage.discard(self, file)

    def checksums(self, file: File) -> bytes | None:
        """Return the checksums of a large file's blocks, or None if nobody has computed them."""
        known = self.local.checksums(file)
        if not known and self._is_large_and_upstream(file):
            for upstream in self._upstreams_with(file.identity):
                known = known or upstream.read_checksums(file.identity)
        return known

    # Moving blobs between tiers

    def prefetch(self, files: Collection[File]) -> None:
        """Bring together onto this machine files that are about to be read."""
        if remote_files := [file for file in files if file.remote]:
            self.remote.fill_known_digests(remote_files)
            absent = self.local.missing([file.digest for file in remote_files if file.digest])
            unread = [file for file in remote_files if not file.digest or file.digest in absent]
            in_parallel_by_size(self.fetch_remote, unread)
        if self._upstreams and (blobs := self._not_local([f for f in files if not f.places])):
            self._download_all(blobs)
            self.local.flush()

    def fetch_remote(self, file: File) -> None:
        """Bring a remote file's bytes onto this machine, and fill in its digest."""
        self.remote.fetch(file, self.local, self)

    def share(self, digests: Collection[Digest]) -> None:
        """Upload the blobs that the shared store lacks, if there is a shared store."""
        if digests and self.shared and (absent := self.shared.missing(digests)):
            sizes = self.local.sizes(absent)
            self.share_files([File(sizes.get(digest, 0), digest) for digest in absent])

    def share_files(self, files: Collection[File]) -> None:
        """Upload the files that the shared store lacks. A user's own file is not copied here."""
        shared = self.shared
        assert shared

        def share_one(file: File) -> None:
            with self._uploading[file.identity]:
                if not shared.is_known(file.identity):
                    self.upload(file)

        absent = shared.missing([file.identity for file in files])
        in_parallel_by_size(share_one, [file for file in files if file.digest in absent])

    def upload(self, file: File) -> None:
        """Upload a file to the shared store, whether or not that has it already."""
        assert self.shared
        with self.open_verified(file) as stream:
            self.shared.upload(file, stream)
        # A smaller blob is always downloaded whole.
        if file.size > PART_SIZE and (checksums := self.local.checksums(file)):
            self.shared.write_checksums(file.identity, checksums)

    def _download_all(self, files: list[File]) -> None:
        def download(upstream: Upstream, file: File) -> None:
            try:
                self._download(upstream, file.identity, file.size)
            except NotFoundError as error:
                # Another upstream may have the blob. If none does, reading it reports that.
                log.debug("cannot prefetch a blob: %s", error)

        for upstream in self._upstreams:
            for data in upstream.read_in_bulk(files):
                self.local.put(io.BytesIO(data))
        for upstream in self._upstreams:
            wanted = [file for file in self._not_local(files) if upstream.may_have(file.identity)]
            in_parallel_by_size(partial(download, upstream), wanted, upstream.max_downloads)

    def _download(self, upstream: Upstream, digest: Digest, size: int | None) -> None:
        with self._downloading[digest]:
            if not self.local.missing([digest]):
                return
            log.debug("downloading %s", digest)
            # What arrives is stored under its own digest, so a wrong blob is never used. It may
            # have been garbled on the way, so only a second failure counts as damage.
            for _ in range(2):
                if upstream.download(digest, size, self.local.put).digest == digest:
                    return
                log.info("the blob %s arrived with another digest", digest)
            raise upstream.report_damage(digest)

    def _from_upstream(self, digest: Digest, read: Callable[[Upstream], Result]) -> Result:
        """Return the result of `read` for the first upstream that has the blob."""
        *others, last = self._upstreams_with(digest)
        for upstream in others:
            try:
                return read(upstream)
            except NotFoundError as error:
                log.debug("asking the next upstream: %s", error)
        return read(last)

    def _upstreams_with(self, digest: Digest) -> list[Upstream]:
        return [upstream for upstream in self._upstreams if upstream.may_have(digest)]

    def _not_local(self, files: list[File]) -> list[File]:
        absent = self.local.missing([file.identity for file in files])
        return [file for file in files if file.digest in absent]

    def _is_large_and_upstream(self, file: File) -> bool:
        if file.size <= PART_SIZE or file.places or not self._upstreams:
            return False
        return bool(self._not_local([file]) and self._upstreams_with(file.identity))

    def _keep_checksums(self, file: File, checksums: bytes) -> None:
        self.local.keep_checksums(file, checksums)
        if self.shared and self._is_large_and_upstream(file):
            try:
                self.shared.write_checksums(file.identity, checksums)
            except DeniedError:
                log.debug("cannot share the checksums of %s", file.identity, exc_info=True)

    def _open_remote_object(self, file: File, remote: RemoteObject) -> BinaryIO:
        self.remote.fill_known_digests([file])
        if file.size <= PART_SIZE:
            self.fetch_remote(file)
            self.sync()
        if file.digest and not self.missing([file.digest]):
            return self.open_ranged(File(file.size, file.digest))
        return self.remote.readers.open(remote)

    def _is_stored_instead(self, file: File, place: LocalPath) -> bool:
        """Return whether a local file has been replaced, as by a `Copy`, which stores it first."""
        with suppress(FileNotFoundError):
            if is_untouched(place, os.stat(place.path)):
                return False
        return bool(file.digest) and not self.missing([file.identity])


def in_parallel_by_size(
    move: Callable[[File], None], files: list[File], max_at_once: int = REQUESTS
) -> None:
    """Move many files at once if they are small, and few if not, so that memory stays bounded."""
    small = [file for file in files if file.size <= _SMALL_SIZE]
    medium = [file for file in files if _SMALL_SIZE < file.size <= PART_SIZE]
    large = [file for file in files if file.size > PART_SIZE]
    in_parallel(move, small, max_at_once)
    in_parallel(move, medium, min(max_at_once, _MEDIUM_AT_ONCE))
    in_parallel(move, large, min(max_at_once, _LARGE_AT_ONCE))
