"""The contract of the place where a shared store lives, such as a bucket or a directory.

The shared store's blobs, action cache, leases, tombstones and garbage collection are all written
over `ObjectStore`. A new kind of shared store is one such class, and one line in `registry`.
"""

from collections.abc import Collection, Iterator
from typing import BinaryIO, NamedTuple, Protocol


class ObjectInfo(NamedTuple):
    """One entry of a listing."""

    name: str
    size: int
    modified: float
    """The time of the last write by the service's own clock, in seconds since the epoch."""


class ObjectStore(Protocol):
    """Named objects, safe to use from any thread and any machine.

    A write is atomic, and every reader and listing sees it once it has finished. Any method raises
    UnavailableError if the service fails, and DeniedError if it refuses the user.
    """

    def read(self, name: str) -> bytes | None:
        """Return the whole object, or None if it is absent."""

    def read_range(self, name: str, start: int, end: int) -> Iterator[bytes]:
        """Return part of the object, as a `ranges.ReadRange` does, or raise FileNotFoundError."""

    def size(self, name: str) -> int | None:
        """Return the object's size in bytes, or None if it is absent."""

    def sizes(self, directory: str, names: Collection[str]) -> dict[str, int]:
        """Return the size of each of these objects of the directory that is present."""

    def entries(self, directory: str) -> Iterator[ObjectInfo]:
        """Yield all the objects below a directory, which ends with a slash, in order of name.

        The names are relative to the directory.
        """

    def write(self, name: str, data: bytes) -> None:
        """Create or replace a small object."""

    def create(self, name: str, data: bytes) -> bytes:
        """Write a small object unless it exists, and return what is there afterwards."""

    def upload(
        self, name: str, stream: BinaryIO, size: int, metadata: dict[str, str] | None = None
    ) -> None:
        """Create or replace an object of any size. If reading the stream raises, write nothing.

        A store that has no place for `metadata` may ignore it.
        """

    def delete(self, names: Collection[str]) -> None:
        """Delete the objects. Deleting an absent object succeeds."""

    def erase(self, names: Collection[str]) -> None:
        """Delete the objects for good, with their old versions and unfinished uploads."""

    def signed_url(self, name: str, seconds: int) -> str | None:
        """Return a URL from which anyone can read the object for this long, if there can be one."""
