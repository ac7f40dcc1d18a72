"""The contract by which the engine reads and writes data outside the store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, Self

from ...core.errors import RunError
from ...model.artifacts import Artifact, ArtifactRef, Dir, File, Kind, RemoteObject
from ...model.grants import Grantee


class SourceChangedError(RunError):
    @classmethod
    def about(cls, source: RemoteObject) -> Self:
        return cls(
            f"{source.url} has changed or gone since it was looked up, and no store has its bytes",
            "run again; if it is frozen in a version, `dataspace refresh` takes up what it is now",
        )


class Sources(Protocol):
    """Data outside the blob store."""

    def look_up(self, kind: Kind, url: bytes, readers: tuple[Grantee, ...] = ()) -> Artifact:
        """An artifact for what is there now. Safe to call from any thread.

        It reads no content, unless there is no other way to tell whether that has changed.
        It follows a redirect only if the grants of all the `readers` cover it.
        """

    def recall(self, files: Sequence[File]) -> None:
        """Fill in the digests that are quick to learn."""

    def identify(self, file: File) -> None:
        """Read the file to fill in its digest. Safe to call from any thread."""

    def load(self, stored: ArtifactRef) -> Artifact:
        """The artifact that `stored` is short for."""

    def store(self, artifact: Artifact, *, copy_sources: bool = False) -> ArtifactRef:
        """Put the artifact's bytes in the blob store. By default a reference stays one."""

    def store_listing(self, listed: Dir) -> None:
        """Put its listing in the blob store, without its files."""

    def export(self, artifact: Artifact, url: bytes) -> None:
        """Write the artifact's bytes to `url`. Safe to call from any thread."""
