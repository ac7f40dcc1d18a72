"""What registries have said of digests, kept on disk, since that never changes."""

import os
import tempfile
from contextlib import suppress

import msgspec
from msgspec import Struct

from ...core.digests import digest_of
from ...storage.file_modes import make_directory


class Listing(Struct, frozen=True):
    """The image that a reference means on one platform."""

    id: str
    platform: str
    digest: str
    """Of what the reference names, which may be an index."""
    platform_digest: str


class ListingCache:
    """One with no directory keeps nothing. A file that cannot be read or written is a miss."""

    def __init__(self, directory: str = "") -> None:
        self._directory = directory

    def get(self, key: str) -> Listing | None:
        if self._directory:
            with suppress(OSError, msgspec.DecodeError), open(self._path(key), "rb") as stream:
                return msgspec.json.decode(stream.read(), type=Listing)
        return None

    def put(self, key: str, listing: Listing) -> None:
        if self._directory:
            with suppress(OSError):
                make_directory(self._directory)
                with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as out:
                    out.write(msgspec.json.encode(listing))
                os.replace(out.name, self._path(key))

    def _path(self, key: str) -> str:
        return os.path.join(self._directory, digest_of(key.encode()))
