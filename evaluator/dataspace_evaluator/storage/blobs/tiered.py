"""This machine's repository, as a cache in front of a shared one and of sources.

Nothing is uploaded until it is shared, and a source's bytes stay on the machine that read them.
What a source's bytes turned out to be is an *alias*: a record whose key inputs are the source.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO
from weakref import WeakValueDictionary

from ...core.digests import Digest, digest_of
from ...core.errors import DeniedError, NotFoundError, RunError
from ...core.parallel import in_parallel
from ...model.artifacts import ArtifactRef, File
from ...model.execs import CacheEntry
from .. import ranges
from ..action_cache.protocol import ActionCache
from ..action_cache.sqlite import SqliteActionCache, TieredActionCache
from ..database import Database
from ..gc.tombstones import purged
from ..sources.schemes import RemoteReaders, SourceChangedError
from . import transfer
from .disk import DiskRepository

if TYPE_CHECKING:
    from .s3 import S3Repository

_LARGE_AT_ONCE = 2
"""Each of them moves in several parts."""


class Store(DiskRepository):
    def __init__(self, database: Database, url: str = "", table: str | None = "") -> None:
        """`url` is the shared repository's. Shared records are in it, or else in `table`.

        A worker has no use for those, and passes None.
        """
        super().__init__(database)
        self.url, self._table = url, table
        self.local_action_cache = SqliteActionCache(database)
        self.action_cache: ActionCache = self.local_action_cache
        if url and table is not None:
            self.action_cache = TieredActionCache(
                self.local_action_cache, lambda: self._shared_action_cache
            )
        self.remote = RemoteReaders()
        self._aliases: dict[Digest, Digest] = {}
        self._unrecorded: list[CacheEntry] = []
        self._turns: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()
        self._opening = threading.RLock()
        self._shared: S3Repository | None = None

    @property
    def shared(self) -> S3Repository | None:
        if self.url and not self._shared:
            from .s3 import S3Repository

            with self._opening:
                self._shared = self._shared or S3Repository(self.url)
        return self._shared

    def close(self) -> None:
        if self._shared:
            self._shared.close()
        super().close()

    # Blobs

    def open(self, digest: Digest) -> BinaryIO:
        try:
            return super().open(digest)
        except NotFoundError:
            if not self.url:
                raise
        self._download(digest, is_small=False)
        self.flush()
        return super().open(digest)

    def open_uncached(self, digest: Digest) -> BinaryIO:
        """Like `open`, but what is in the shared repository is read there, and not kept."""
        try:
            return super().open(digest)
        except NotFoundError:
            if not self.shared:
                raise
        return self.shared.open(digest)

    def stream_uncached(self, file: File) -> BinaryIO | None:
        if not self._is_large_and_shared(file):
            return None
        assert self.shared
        return self.shared.whole(file.identity, is_small=False)

    def open_ranged(self, file: File) -> BinaryIO:
        if file.remote:
            return self._peek_at_source(file)
        if self._is_large_and_shared(file) and self.shared:
            return transfer.checked(self, file, self.shared.open(file.identity))
        return transfer.open_checked(self, file)

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        absent = self.missing_here(digests)
        return self.shared.missing(absent) if absent and self.shared else absent

    def missing_here(self, digests: Collection[Digest]) -> set[Digest]:
        return super().missing(digests)

    def sizes_of(self, digests: Collection[Digest]) -> dict[Digest, int]:
        found = self.sizes_here(digests)
        absent = set(digests) - found.keys()
        return found | self.shared.sizes_of(absent) if absent and self.shared else found

    def hold(self, digests: Collection[Digest]) -> None:
        super().hold(digests)
        if self._shared:
            self._shared.hold(digests)

    def prefetch(self, files: Collection[File]) -> None:
        wanted = [file for file in files if file.remote or (self.url and not file.places)]
        if wanted:
            self.recall(wanted)
            absent = self.missing_here([file.digest for file in wanted if file.digest])
            by_size(self._bring, [f for f in wanted if not f.digest or f.digest in absent])

    def share(self, digests: Collection[Digest]) -> None:
        if digests and self.shared and (absent := self.shared.missing(digests)):
            sizes = self.sizes_here(absent)
            self.share_files([File(sizes.get(digest, 0), digest) for digest in absent])

    def share_files(self, files: Collection[File]) -> None:
        """A user's own file goes straight up, with no copy kept here."""
        shared = self.shared
        assert shared

        def share_one(file: File) -> None:
            with self._turn(("sharing", file.digest)):
                if not shared.is_known(file.identity):
                    self.upload(file)

        absent = shared.missing([file.identity for file in files])
        by_size(share_one, [file for file in files if file.digest in absent])

    def upload(self, file: File) -> None:
        """To the shared repository, whether or not it has the file."""
        assert self.shared
        with transfer.open_checked(self, file) as stream:
            self.shared.upload(file, stream)
        # A smaller blob is always downloaded whole.
        if file.size > ranges.PART_SIZE and (checksums := super().checksums(file)):
            self.shared.write_checksums(file.identity, checksums)

    def checksums(self, file: File) -> bytes | None:
        known = super().checksums(file)
        if not known and self._is_large_and_shared(file) and self.shared:
            return self.shared.read_checksums(file.identity)
        return known

    def keep_checksums(self, file: File, checksums: bytes) -> None:
        super().keep_checksums(file, checksums)
        if self._is_large_and_shared(file) and self.shared:
            with suppress(DeniedError):
                self.shared.write_checksums(file.identity, checksums)

    def open_blob_ranged(self, digest: Digest) -> BinaryIO:
        """Do as `open_ranged` does, for a blob whose size the caller does not know."""
        with self.open_uncached(digest) as stream:
            size = stream.seek(0, os.SEEK_END)
        return self.open_ranged(File(size, digest))

    def erase(self, digests: Collection[Digest]) -> None:
        """Here and in the shared repository, with any old versions."""
        self.delete_all(digests)
        if self.shared:
            self.shared.erase(digests)

    def refuse_purged(self, digest: Digest, what: str) -> None:
        self.bans.refuse(digest, what)
        if self.shared and digest in self.shared.banned():
            raise purged(digest, what)

    def sync(self) -> None:
        super().sync()
        learned, self._unrecorded = self._unrecorded, []
        if learned:
            try:
                self.action_cache.put(learned)
            except DeniedError:  # A mere reader of a shared store remembers them for itself.
                self.local_action_cache.put(learned)
        if self._shared:
            self._shared.sync()

    # References

    def recall(self, files: Iterable[File]) -> None:
        unread = [(f, digest_of(f.remote.state)) for f in files if f.remote and not f.digest]
        if keys := {key for _, key in unread} - self._aliases.keys():
            self._aliases |= {
                key: r.outputs[0].digest for key, r in self.action_cache.get(keys).items()
            }
        for file, key in unread:
            # Never write None back: another thread may have just finished reading the file.
            if digest := self._aliases.get(key):
                file.digest = digest

    def learn(self, file: File, digest: Digest) -> None:
        assert file.remote
        key = digest_of(state := file.remote.state)
        if (file.digest or self._aliases.get(key, digest)) != digest:
            cause = f"{file.remote.url} has other bytes than it had before, under the same ETag"
            raise RunError(cause, "write it anew, so that its server gives it another ETag")
        file.digest = digest
        if key not in self._aliases:
            self._aliases[key] = digest
            content = (ArtifactRef("file", digest, file.size),)
            self._unrecorded.append(CacheEntry(key, state, content, file.remote.url, hermetic=True))

    def fetch(self, file: File) -> None:
        source = file.remote
        assert source
        with self._turn(source.state):
            if digest := self._aliases.get(digest_of(source.state)):
                file.digest = file.digest or digest
            if file.digest and not self.missing_here([file.digest]):
                return
            try:
                self.learn(file, self.put(ranges.as_stream(self.remote.pieces(source))).identity)
            except SourceChangedError:
                self.recall([file])
                if not file.digest or self.missing([file.digest]):
                    raise
                self.open(file.digest).close()

    def _peek_at_source(self, file: File) -> BinaryIO:
        source = file.remote
        assert source
        self.recall([file])
        if file.size <= ranges.PART_SIZE:
            self.fetch(file)
            self.sync()
        if file.digest and not self.missing([file.digest]):
            return self.open_ranged(File(file.size, file.digest))
        return self.remote.open(source)

    def _is_large_and_shared(self, file: File) -> bool:
        is_large = file.size > ranges.PART_SIZE and not file.places
        return bool(is_large and self.url and self.missing_here([file.identity]))

    def _bring(self, file: File) -> None:
        if file.remote:
            self.fetch(file)
        else:
            with suppress(NotFoundError):  # Whoever reads it will say so.
                self._download(file.identity, is_small=file.size <= ranges.PART_SIZE)

    def _download(self, digest: Digest, *, is_small: bool) -> None:
        assert self.shared
        with self._turn(digest):
            if self.missing_here([digest]):
                self.shared.download(digest, self.put, is_small=is_small)

    def _turn(self, key: object) -> threading.Lock:
        """Threads that want one thing move it once between them."""
        with self._opening:
            return self._turns.setdefault(key, threading.Lock())

    @cached_property
    def _shared_action_cache(self) -> ActionCache:
        from ..action_cache.dynamodb import DynamoActionCache
        from ..action_cache.s3 import S3ActionCache

        assert self.shared
        return (
            DynamoActionCache(self._table, self.shared)
            if self._table
            else S3ActionCache(self.shared)
        )


def by_size(move: Callable[[File], None], files: list[File]) -> None:
    """Many at once if they are small, and few if not, so that memory stays bounded."""
    in_parallel(move, [file for file in files if file.size <= 1 << 20])
    in_parallel(move, [file for file in files if 1 << 20 < file.size <= ranges.PART_SIZE], 8)
    in_parallel(move, [file for file in files if file.size > ranges.PART_SIZE], _LARGE_AT_ONCE)
