"""Reflow's bundles: a ZIP of sources named by digest, and a manifest with their paths and flags."""

import posixpath
from typing import BinaryIO

from msgspec import DecodeError, Struct, json

from dataspace_evaluator.core.digests import digest_of, with_algorithm

from ...bundle.archive import open_zip
from ...bundle.manifest import damaged

MAX_SIZE = 256 << 20
"""Unpacked. It holds nothing but sources."""


class _Manifest(Struct, rename="pascal"):
    entrypoint: str
    entrypoint_path: str = ""
    """The directory that the entry point was in."""
    args: list[str] | None = None
    files: dict[str, str] | None = None


class Rfx:
    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._name = name
        with open_zip(stream, name, ["manifest"]) as archive:
            if sum(info.file_size for info in archive.infolist()) > MAX_SIZE:
                raise damaged(name, f"it would unpack to more than {MAX_SIZE >> 20} MiB")
            self._members = {info.filename: archive.read(info) for info in archive.infolist()}
        try:
            manifest = json.decode(self._members.pop("manifest"), type=_Manifest)
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise damaged(name, f"its manifest is not valid: {error}") from None
        for member, data in self._members.items():
            if member != with_algorithm(digest_of(data)):
                raise damaged(name, f"its member {member!r} is not named by its digest")
        self.flags = manifest.args or []
        self._entry, self._directory = manifest.entrypoint, manifest.entrypoint_path or "."
        self._files = {
            posixpath.normpath(p): digest for p, digest in (manifest.files or {}).items()
        }

    def entry(self) -> tuple[str, bytes]:
        """Its own name may not have been kept."""
        own = (posixpath.basename(p) for p, digest in self._files.items() if digest == self._entry)
        name = next(own, posixpath.splitext(posixpath.basename(self._name))[0] + ".rf")
        return posixpath.join(self._directory, name), self._read(self._entry, name)

    def find(self, text: str, importer: str) -> tuple[str, bytes]:
        """What `make(text)` means in the module at that path."""
        directory = posixpath.dirname(importer) if text.startswith("./") else ""
        path = posixpath.normpath(posixpath.join(directory, text))
        # The manifest may give it from the working directory or the entry point, or as written.
        keys = path, self.relative(path), posixpath.normpath(text)
        return path, self._read(next((self._files[k] for k in keys if k in self._files), ""), text)

    def relative(self, path: str) -> str:
        return posixpath.normpath(path).removeprefix(posixpath.normpath(self._directory) + "/")

    def _read(self, digest: str, shown: str) -> bytes:
        if digest not in self._members:
            raise damaged(self._name, f"it lacks the module {shown}")
        return self._members[digest]
