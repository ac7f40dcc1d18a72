"""The contracts of blob stores, which hold bytes by digest."""

from collections.abc import Callable, Collection, Iterable
from typing import BinaryIO, Protocol

from ...core.digests import Digest
from ...core.errors import DataspaceError
from ...model.artifacts import File

Put = Callable[[BinaryIO], File]
"""A function that stores the bytes of a stream, and returns their size and digest."""


class BlobStore(Protocol):
    """Bytes by digest, safe to use from several threads and processes.

    A blob that has been put, held or passed to `missing` is not collected while the store is open.
    Any method raises UnavailableError if the disk or the service fails, and DeniedError if the
    service refuses the user.
    """

    def put(self, data: BinaryIO) -> File:
        """Store the bytes atomically. Repeating a put is harmless.

        Raise RefusedError if these bytes have been purged.
        """

    def open(self, digest: Digest) -> BinaryIO:
        """Return a seekable stream, which is not verified. Raise NotFoundError if it is absent."""

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        """Return the digests of the blobs that are absent."""

    def sizes(self, digests: Collection[Digest]) -> dict[Digest, int]:
        """Return the size in bytes of each blob that is present."""

    def delete(self, digests: Collection[Digest]) -> None:
        """Delete the blobs. Deleting an absent blob succeeds."""

    def hold(self, digests: Collection[Digest]) -> None:
        """Keep the blobs from garbage collection, without asking whether they are present."""

    def sync(self) -> None:
        """Make every earlier put visible to other processes, and safe from a power cut."""

    def is_intact(self, file: File) -> bool:
        """Read the whole blob, and return whether it has the file's digest.

        Raise NotFoundError if it is absent.
        """

    def quarantine(self, digest: Digest) -> None:
        """Set a damaged blob aside. It then counts as absent until it is put again."""


class Upstream(Protocol):
    """A place from which a `TieredStore` fetches the blobs that it lacks.

    The tiered store verifies whatever arrives, so an upstream need not.
    """

    max_downloads: int
    """The number of downloads that may run at once."""

    def may_have(self, digest: Digest) -> bool:
        """Return whether it is worth asking for the blob. This makes no request."""

    def missing(self, digests: Collection[Digest]) -> set[Digest]:
        """Return the digests of the blobs that cannot be fetched from here."""

    def download(self, digest: Digest, size: int | None, put: Put) -> File:
        """Pass the whole blob to `put`, and return its result. Raise NotFoundError if it is absent.

        `size` is the size that the caller expects, if it knows one.
        """

    def read_in_bulk(self, files: Collection[File]) -> Iterable[bytes]:
        """Yield the bytes of any of these blobs that can be fetched many to a request."""

    def open_ranged(self, file: File) -> BinaryIO:
        """Return a seekable stream that fetches only what is read, or raise NotFoundError."""

    def read_checksums(self, digest: Digest) -> bytes | None:
        """Return the checksums of the blob's blocks, if they are known."""

    def report_damage(self, digest: Digest) -> DataspaceError:
        """Deal with a blob that keeps arriving with another digest, and return the error."""
