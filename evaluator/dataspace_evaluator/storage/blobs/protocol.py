"""The contracts of blob stores, which hold bytes by digest."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, BinaryIO, Protocol

from ...core.digests import Digest
from ...model.artifacts import File

if TYPE_CHECKING:
    pass


class Blobs(Protocol):
    """Bytes by digest. Safe to use from several threads and processes.

    A blob that has been put, held or asked about is not collected while this is in use.
    """

    def put(self, data: BinaryIO) -> File:
        """Store atomically; repeating a put is harmless. Durable only after `sync`."""

    def open(self, digest: Digest) -> BinaryIO:
        """A seekable stream. Raises NotFoundError if the blob is absent."""

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        """Those that are not stored here."""

    def hold(self, digests: Collection[Digest]) -> None:
        """Keep these from collection, without asking whether they are here."""

    def delete(self, digest: Digest) -> None:
        """Deleting an absent blob succeeds."""

    def sync(self) -> None:
        """Make every earlier put survive a power cut."""


class Repository(Blobs, Protocol):
    """A machine's blobs, and its way to those that are elsewhere."""

    def prefetch(self, files: Collection[File]) -> None:
        """All these are about to be read, so bring them here together."""

    def preload(self, files: Iterable[File]) -> AbstractContextManager[None]:
        """Keeps the small ones in memory meanwhile, since one query is quicker than many."""

    def stream_uncached(self, file: File) -> BinaryIO | None:
        """For a large blob that is elsewhere, and is wanted only to be written out: a stream to be
        read once, in pieces of its own size, which is neither checked nor kept."""

    def open_ranged(self, file: File) -> BinaryIO:
        """Return a seekable stream that raises rather than give a damaged byte.

        Of a large file that is elsewhere, it fetches only what is read.
        """

    def is_intact(self, file: File) -> bool:
        """Read the whole blob, and return whether it is intact."""

    def checksums(self, file: File) -> bytes | None:
        """Return the checksums of a large file's blocks, or None if nobody has computed them."""

    def keep_checksums(self, file: File, checksums: bytes) -> None:
        """Remember checksums that were computed from bytes that have the file's digest."""

    def quarantine(self, digest: Digest) -> None:
        """Set this machine's damaged copy of a blob aside, after which it counts as absent."""

    def recall(self, files: Iterable[File]) -> None:
        """Fill in the digests of references that have been read before, by anyone."""

    def fetch(self, file: File) -> None:
        """Bring a reference's bytes here, as they were when it was made, and fill in its digest."""

    def share(self, digests: Collection[Digest]) -> None:
        """Make these durable where other machines can read them, if there is such a place."""
