"""The contract by which the engine reads and writes data outside the store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, Self

from ...core.errors import RunError
from ...model.artifacts import Artifact, ArtifactRef, Dir, File, Kind, RemoteObject
from ...model.grants import Grantee


class SourceChangedError(RunError):
    """A remote object is no longer what it was when it was looked up."""

    @classmethod
    def about(cls, source: RemoteObject) -> Self:
        return cls(
            f"{source.url} has changed or gone since it was looked up, and no store has its bytes",
            "run again; if it is frozen in a version, `dataspace refresh` takes up what it is now",
        )


class Sources(Protocol):
    """The local paths and remote objects that programs read and write."""

    def look_up(self, kind: Kind, url: bytes, readers: tuple[Grantee, ...] = ()) -> Artifact:
        """Return an artifact for what is at the URL now. This is safe to call from any thread.

        It reads no content, unless there is no other way to tell whether that has changed.
        It follows a redirect only if the grants of all the `readers` cover it.
        """

    def fill_known_digests(self, files: Sequence[File]) -> None:
        """Fill in the digests that are cached, or are quick to compute."""

    def identify(self, file: File) -> None:
        """Read the file to fill in its digest. This is safe to call from any thread."""

    def load(self, stored: ArtifactRef) -> Artifact:
        """Return the artifact that a reference stands for."""

    def store(self, artifact: Artifact, *, copy_sources: bool = False) -> ArtifactRef:
        """Put the artifact's bytes in the blob store, a remote file's only with `copy_sources`."""

    def store_listing(self, listed: Dir) -> None:
        """Put the dir's listing in the blob store, without its files."""

    def export(self, artifact: Artifact, url: bytes) -> None:
        """Write the artifact's bytes to `url`. This is safe to call from any thread."""
