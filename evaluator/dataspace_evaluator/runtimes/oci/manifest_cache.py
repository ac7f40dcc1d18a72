"""A cache on disk of the images that registries' digests name, which never change."""

import logging
import os
import tempfile
from contextlib import suppress

import msgspec
from msgspec import Struct

from ...core.digests import digest_of
from ...storage.file_modes import make_directory

log = logging.getLogger(__name__)


class ManifestSummary(Struct, frozen=True):
    """The image that a reference means on one platform."""

    id: str
    platform: str
    digest: str
    """The digest of the manifest or the index that the reference names."""
    platform_digest: str
    """The digest of this platform's own manifest."""


class ManifestCache:
    """Stores summaries in a directory, if it is given one. An unreadable file is a miss."""

    def __init__(self, directory: str = "") -> None:
        self._directory = directory

    def get(self, key: str) -> ManifestSummary | None:
        if self._directory:
            with suppress(OSError, msgspec.DecodeError), open(self._path(key), "rb") as stream:
                return msgspec.json.decode(stream.read(), type=ManifestSummary)
        return None

    def put(self, key: str, summary: ManifestSummary) -> None:
        if self._directory:
            try:
                make_directory(self._directory)
                with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as out:
                    out.write(msgspec.json.encode(summary))
                os.replace(out.name, self._path(key))
            except OSError as error:
                log.debug("cannot cache a manifest: %s", error)

    def _path(self, key: str) -> str:
        return os.path.join(self._directory, digest_of(key.encode()))
