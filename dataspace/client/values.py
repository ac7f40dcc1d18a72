"""Files and dirs as Python sees them. Their bytes stay in the store until they are read."""

import copyreg
import io
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, BinaryIO

from dataspace_evaluator.core.diagnostics import show_size
from dataspace_evaluator.core.digests import with_algorithm
from dataspace_evaluator.model import artifacts
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.tiered import TieredStore
from dataspace_evaluator.storage.ranges import PART_SIZE
from dataspace_evaluator.storage.wiring import Storage

from ..config.settings import Settings
from ..util.error_boundary import guarded
from .backends import backend_for
from .copies import Copy, private_copy
from .pickling import reduce_settings

StrPath = str | os.PathLike[str]

copyreg.pickle(Settings, reduce_settings)  # For handles and jobs too.


class Content:
    """The base class of files and dirs. Two of a kind are equal if their digests are equal."""

    _copy: Copy | None = None

    def __init__(self, settings: Settings, artifact: artifacts.Artifact) -> None:
        self._settings = settings
        self._artifact = artifact

    @property
    def _storage(self) -> Storage:
        """Return the storage, which is looked up on each use so that the value can be pickled."""
        return backend_for(self._settings).stores.storage

    @property
    def _store(self) -> TieredStore:
        return self._storage.blobs

    @property
    @guarded
    def digest(self) -> str:
        """Return the content's digest: `sha256:` and 64 hex digits.

        A remote source that nobody has read yet is read in order to compute it.
        """
        if references := artifacts.remote_files_in(self._artifact):
            self._store.remote.fill_known_digests(references)
            self._store.prefetch([file for file in references if not file.digest])
            self._store.sync()
        return with_algorithm(self._artifact.identity)

    @property
    def size(self) -> int:
        """Return the size in bytes. For a dir, this is the total of its files."""
        return sum(file.size for file in artifacts.files_of(self._artifact))

    @guarded
    def save(self, path: StrPath) -> None:
        """Write a copy to a path, as `-o` does on the command line.

        Files that an earlier save wrote there, and that this content lacks, are removed.
        """
        backend = backend_for(self._settings)
        for note in backend.stores.sources().save(self._artifact, os.fsencode(path)):
            backend.stores.notify(f"note: {note}")

    @guarded
    def __fspath__(self) -> str:
        """Return the path of a private copy, which lasts until this process ends."""
        if not (self._copy and self._copy.is_untouched()):
            _ = self.digest  # A copy is named by its digest, so remote files need theirs.
            self._copy = private_copy(backend_for(self._settings).stores, self._artifact)
        return os.fsdecode(self._copy.path)

    @guarded
    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle: no bytes, only the version that serves each file."""
        state = {name: value for name, value in vars(self).items() if name != "_copy"}
        files = artifacts.files_of(self._artifact)
        stored = (file.identity for file in files if not file.remote)
        if offers := backend_for(self._settings).export_offers(stored):
            state["offers"] = offers
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        offers = state.pop("offers", None)
        vars(self).update(state)
        if offers:
            backend_for(self._settings).import_offers(offers)

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Content) and type(other._artifact) is type(self._artifact)
        return isinstance(other, Content) and is_alike and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


class File(Content):
    """An immutable file.

    It can be used wherever a path can. That path ends with the file's suffix, or its whole name.
    """

    _artifact: artifacts.File

    @property
    def suffix(self) -> str:
        """Return the ending that tells its format, such as `.csv.gz`, or an empty string."""
        return self._artifact.suffix

    @property
    def url(self) -> str | None:
        """Return the URL of the file's remote source, or None if it is not a remote file."""
        return self._artifact.remote.url if self._artifact.remote else None

    @guarded
    def open(self) -> BinaryIO:
        """Open a seekable binary stream. Only the parts that are read of a large file are
        fetched.
        """
        return self._store.open_ranged(self._artifact)

    @guarded
    def read_bytes(self) -> bytes:
        """Return the file's bytes."""
        if self._artifact.remote or self._artifact.size > PART_SIZE:
            transfer.fetch(self._store, [self._artifact])
        return transfer.read_blob(self._store, self._artifact.identity)

    def read_text(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """Return the file's text, as `Path.read_text` would."""
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding, errors).read()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url or self.digest[:15]}, {self.size:,} bytes>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, bytes]:
        """Let a notebook show a PNG or JPEG file as a picture."""
        if self.size >= PART_SIZE or self.url:
            return {}
        with self.open() as stream:
            kind = {b"\x89PN": "image/png", b"\xff\xd8\xff": "image/jpeg"}.get(stream.read(3))
        return {kind: self.read_bytes()} if kind else {}


class Dir(Content, Mapping[str, File]):
    """An immutable directory, which maps relative paths to files in sorted order."""

    _artifact: artifacts.Dir

    def __getitem__(self, path: str) -> File:
        if not isinstance(path, str) or os.fsencode(path) not in self._artifact.files:
            raise KeyError(path)
        return File(self._settings, self._artifact.file_at(os.fsencode(path)))

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self._artifact.files)

    def __len__(self) -> int:
        return len(self._artifact.files)

    def __repr__(self) -> str:
        name = "by reference" if self._artifact.remote_files else self.digest[:15]
        return f"<Dir {name}, {len(self):,} files>"

    def _repr_html_(self) -> str:
        from .html import SHOWN_ROWS, html_table

        rows = [(path, show_size(self[path].size)) for path in islice(self, SHOWN_ROWS)]
        return html_table(repr(self)[1:-1], ["path", "size"], rows)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)
