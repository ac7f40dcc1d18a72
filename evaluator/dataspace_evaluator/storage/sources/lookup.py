"""The paths and URLs that programs read with `file` and `dir`, and write with `Copy`."""

import io
import os
import re
import stat
from collections.abc import Sequence

from msgspec.structs import replace

from ...core.diagnostics import did_you_mean
from ...core.errors import NotFoundError, RefusedError, RunError
from ...model.artifacts import (
    INPUT_SCHEME,
    Artifact,
    ArtifactRef,
    Dir,
    File,
    Kind,
    LocalPath,
    files_of,
    is_remote,
    remote_file,
)
from ...model.filenames import suffix_of, suffix_of_url
from ...model.grants import Grantee
from ..blobs import transfer
from ..outputs.copies import note_copy
from ..wiring import Storage
from .ignore_rules import Exclusions
from .stat_cache import StatCache, local_file
from .trees import examine, resolve_on_host, walk

_SCHEME = re.compile(rb"([A-Za-z][A-Za-z0-9+.-]*)://")
_QUICK_SIZE = 256 << 10
"""Hashing a file this small is quicker than handing it to a thread."""


class AllSources:
    """The `Sources` of a run: local paths, S3 and the web."""

    def __init__(self, storage: Storage, stat_cache: StatCache, directory: bytes) -> None:
        """Paths are relative to `directory`. The store is never part of a dir that it lies in."""
        self._database = storage.database
        self._home = storage.database.home
        self._store = storage.blobs
        self._tombstones = storage.tombstones
        self._stat_cache = stat_cache
        self._directory = directory
        self.ignored: set[str] = set()
        """The paths that were left out of the dirs that have been looked up."""
        self._inputs: list[Artifact] = []
        """The artifacts that have been looked up, which a `Copy` may overwrite."""

    def look_up(self, kind: Kind, url: bytes, readers: tuple[Grantee, ...] = ()) -> Artifact:
        artifact = self._look_up(kind, url, readers)
        self._inputs.append(artifact)
        return artifact

    def _look_up(self, kind: Kind, url: bytes, readers: tuple[Grantee, ...]) -> Artifact:
        if is_remote(url):
            return self._look_up_remote(kind, _as_text(url), readers)
        if kind == "dir" and url.startswith(INPUT_SCHEME):
            return self._look_up_reana_input(url.removeprefix(INPUT_SCHEME))
        path, shown = self._path(url), os.fsdecode(url)
        try:
            entry = examine(path, url, resolve_on_host)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(f"there is no {kind} `{shown}`", self._remedy(shown)) from None
        found = "dir" if stat.S_ISDIR(entry.status.st_mode) else "file"
        if found != kind:
            raise RunError(f"`{shown}` is a {found}, not a {kind}")
        if kind == "file":
            return replace(local_file(entry.path, entry.status), suffix=suffix_of(url))
        exclusions = Exclusions(entry.path)
        if relative := self._path_in_project(path):
            exclusions.inherit(self._path(b"."), relative)
        tree = walk(entry, url, resolve_on_host, self._store_status(), exclusions.select)
        self._note_ignored(url, exclusions)
        return exclusions.to_dir(tree)

    def fill_known_digests(self, files: Sequence[File]) -> None:
        self._store.remote.fill_known_digests(files)
        for file in self._stat_cache.fill_known_digests(file for file in files if not file.remote):
            if file.size <= _QUICK_SIZE:
                self._stat_cache.identify(file)
        self._refuse_purged(files)

    def identify(self, file: File) -> None:
        if not file.remote:
            self._stat_cache.identify(file)
        elif not file.digest:
            self._store.fetch_remote(file)
        self._refuse_purged([file])

    def load(self, stored: ArtifactRef) -> Artifact:
        return transfer.load(self._store, stored)

    def store(self, artifact: Artifact, *, copy_sources: bool = False) -> ArtifactRef:
        if copy_sources:
            artifact = transfer.without_remote_files(self._store, artifact)
        try:
            return transfer.put_artifact(self._store, self._stat_cache, artifact)
        except RefusedError:
            # The blob store's error names no path. Identifying the file raises one that does.
            for file in (file for file in files_of(artifact) if not file.remote):
                self.identify(file)
            raise

    def store_listing(self, listed: Dir) -> None:
        if self._store.local.missing([listed.identity]):
            self._store.put(io.BytesIO(listed.listing()))

    def export(self, artifact: Artifact, url: bytes) -> None:
        if url.startswith(b"s3://"):
            from ..outputs.s3 import copy_to

            copy_to(self._store, artifact, _as_text(url))
        elif url.startswith(b"localfile://"):
            self.save(artifact, self._path(url), removes_stale=False)
        else:
            remedy = "write `s3://BUCKET/KEY`, or `localfile://PATH` for a path on this machine"
            needs = "cannot write to" if _SCHEME.match(url) else "needs a URL with a scheme, not"
            raise RunError(f"`Copy` {needs} `{os.fsdecode(url)}`", remedy)

    def save(self, artifact: Artifact, path: bytes, *, removes_stale: bool = True) -> list[str]:
        """Write the artifact at a user's path, and return the notes to show the user."""
        from ..outputs.save import save

        notes = save(
            self._database,
            self._store,
            self._stat_cache,
            artifact,
            path,
            removes_stale=removes_stale,
            inputs=self._inputs,
        )
        self.note_copy(artifact, path)
        self._store.sync()
        return notes

    def note_copy(self, artifact: Artifact, path: bytes) -> None:
        """Record that the artifact's bytes are at a user's path, for `purge` to report."""
        note_copy(self._database, path, (file.identity for file in files_of(artifact)))

    def _note_ignored(self, directory: bytes, exclusions: Exclusions) -> None:
        paths = (os.path.normpath(os.path.join(directory, path)) for path in exclusions.ignored)
        self.ignored.update(map(os.fsdecode, paths))

    def _path_in_project(self, path: bytes) -> bytes | None:
        """Return the path from the working directory, if it is below that and not in the store."""
        relative = os.path.relpath(path, self._path(b"."))
        store = os.fsencode(os.path.join(os.path.realpath(self._home), ""))
        is_below = relative.split(b"/")[0] not in (b".", b"..")
        return relative if is_below and not os.path.realpath(path).startswith(store) else None

    def _store_status(self) -> os.stat_result | None:
        return os.stat(self._home) if os.path.isdir(self._home) else None

    def _look_up_reana_input(self, path: bytes) -> Dir:
        from .reana_inputs import input_dir

        project, _, name = path.rpartition(b"/./")
        root = self._path(project or b".")
        exclusions = Exclusions(root)
        try:
            return input_dir(root, name, self._store_status(), exclusions)
        except (FileNotFoundError, NotADirectoryError):
            remedy = nearest_path(
                os.fsdecode(os.path.join(project, name)),
                "its path is relative to the workflow's file",
            )
            raise NotFoundError(f"there is no input `{os.fsdecode(name)}`", remedy) from None
        finally:
            self._note_ignored(project, exclusions)

    def _look_up_remote(self, kind: Kind, url: str, readers: tuple[Grantee, ...]) -> Artifact:
        remote = self._store.remote.readers
        if url.startswith("s3:") and kind == "dir":
            listed = remote.s3.listing(url).items()
            return Dir({path.encode(): remote_file(source) for path, source in listed})
        if url.startswith("s3:"):
            return remote_file(remote.s3.look_up(url))
        if kind == "dir":
            raise RunError("a web server cannot list a dir", "name each file, for `dirs.Make`")
        found = remote.web.look_up(url, self._store.put, readers)
        return replace(found, suffix=suffix_of_url(url.encode()))

    def _refuse_purged(self, files: Sequence[File]) -> None:
        """Raise for a local file that was purged, since using it would rebuild what came of it."""
        for file in files:
            if file.digest and file.places and isinstance(place := file.places[0], LocalPath):
                self._tombstones.refuse(file.digest, os.fsdecode(place.path))
                if self._store.shared:
                    self._store.shared.tombstones.refuse(file.digest, os.fsdecode(place.path))

    def _path(self, url: bytes) -> bytes:
        scheme = _SCHEME.match(url)
        if scheme and scheme[1] != b"localfile":
            cause = f"`{scheme[0].decode()}` URLs are not supported"
            raise RunError(cause, "use a local path, `s3://`, `http://` or `https://`")
        path = url[scheme.end() :] if scheme else url
        if not path or b"\0" in path:
            raise RunError("a path cannot be empty or hold a NUL byte")
        return os.path.join(self._directory, path)

    def _remedy(self, path: str) -> str:
        where = f"paths are relative to the working directory, {os.fsdecode(self._directory)}"
        where += "; `dataspace -C DIR` changes it"
        return nearest_path(path, "" if os.path.isabs(path) else where)


def _as_text(url: bytes) -> str:
    try:
        return url.decode()
    except UnicodeDecodeError:
        raise RunError(f"the URL `{os.fsdecode(url)}` is not UTF-8 text") from None


def nearest_path(path: str, otherwise: str) -> str:
    """Return a remedy that suggests a similar name in the same directory, or else `otherwise`."""
    parent, name = os.path.split(path)
    try:
        neighbours = os.listdir(parent or ".")
    except (OSError, ValueError):
        return otherwise
    return did_you_mean(name, neighbours, otherwise).replace("`", f"`{os.path.join(parent, '')}", 1)
