"""Reflow's files: its bundles, and modules in its older language.

An `.rfx` bundle is a ZIP of sources that are named by digest, with a manifest of their paths and
flags. It freezes nothing else, so its paths and images are as open as those of a source file.
"""

import io
import posixpath
from functools import partial
from typing import BinaryIO

from msgspec import DecodeError, Struct, json

from dataspace_evaluator.core.digests import digest_of, with_algorithm
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.language.eval.flags import read_flags
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.stdlib.registry import load_system_module
from dataspace_evaluator.language.types.modules import Loaded

from ...bundle.archive import open_zip
from ...bundle.manifest import damaged
from ..protocol import LoadContext, ModuleKind, with_defaults
from .rf import RF

_MAX_UNPACKED_BYTES = 256 << 20
"""The limit is low, since the archive holds nothing but sources."""


class _Rfx(ModuleKind):
    def load(self, path: str, context: LoadContext) -> Loaded:
        with open(path, "rb") as stream:
            return _load_archive(stream, path, context)


class _OldLanguage(ModuleKind):
    def load(self, path: str, context: LoadContext) -> Loaded:
        raise UsageError(f"{path} is in Reflow's older language, which is not supported")


RFX = _Rfx()
OLD_LANGUAGE = _OldLanguage()


def _load_archive(stream: BinaryIO, name: str, context: LoadContext) -> Loaded:
    """Load the entry point of an `.rfx` file, with the flags that it holds as defaults."""
    archive = _Archive(stream, name)

    def load_member(path: str, data: bytes) -> Loaded:
        def importer(text: str) -> Loaded:
            if text.startswith("$/"):
                return load_system_module(text)
            return load_member(*archive.find(text, path))

        shown = f"{name}/{archive.relative(path)}"
        if path.lower().endswith(".rfx"):
            load = partial(_load_archive, io.BytesIO(data), shown, context)
        else:
            load = partial(RF.load_source, shown, data, importer)
        return context.load_once(shown, shown, load)

    entry = load_member(*archive.entry())
    values: dict[str, Value] = {}
    others = read_flags(iter(archive.flags), entry.interface.params, values)
    if unknown := next(others, None):
        raise damaged(name, f"it holds the flag {unknown[0]}, which its module does not have")
    return with_defaults(entry, values)


class _Manifest(Struct, rename="pascal"):
    entrypoint: str
    entrypoint_path: str = ""
    """The directory that the entry point was in."""
    args: list[str] | None = None
    files: dict[str, str] | None = None


class _Archive:
    """The verified contents of an `.rfx` file."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._name = name
        with open_zip(stream, name, ["manifest"]) as archive:
            if sum(info.file_size for info in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise damaged(name, f"it would unpack to more than {_MAX_UNPACKED_BYTES >> 20} MiB")
            self._members = {info.filename: archive.read(info) for info in archive.infolist()}
        try:
            manifest = json.decode(self._members.pop("manifest"), type=_Manifest)
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise damaged(name, f"its manifest is not valid: {error}") from None
        for member, data in self._members.items():
            if member != with_algorithm(digest_of(data)):
                raise damaged(name, f"its member {member!r} is not named by its digest")
        self.flags = manifest.args or []
        self._entry = manifest.entrypoint
        self._directory = manifest.entrypoint_path or "."
        self._files = {
            posixpath.normpath(p): digest for p, digest in (manifest.files or {}).items()
        }

    def entry(self) -> tuple[str, bytes]:
        """Return the entry point's path and source. If its name was not kept, use the archive's."""
        own = (posixpath.basename(p) for p, digest in self._files.items() if digest == self._entry)
        name = next(own, posixpath.splitext(posixpath.basename(self._name))[0] + ".rf")
        return posixpath.join(self._directory, name), self._read(self._entry, name)

    def find(self, text: str, importer: str) -> tuple[str, bytes]:
        """Return the path and source that `make(text)` means in the module at `importer`."""
        directory = posixpath.dirname(importer) if text.startswith("./") else ""
        path = posixpath.normpath(posixpath.join(directory, text))
        # The manifest may give it from the working directory or the entry point, or as written.
        keys = path, self.relative(path), posixpath.normpath(text)
        digest = next((self._files[key] for key in keys if key in self._files), "")
        return path, self._read(digest, text)

    def relative(self, path: str) -> str:
        """Return the path from the entry point's directory."""
        return posixpath.normpath(path).removeprefix(posixpath.normpath(self._directory) + "/")

    def _read(self, digest: str, shown: str) -> bytes:
        if digest not in self._members:
            raise damaged(self._name, f"it lacks the module {shown}")
        return self._members[digest]
