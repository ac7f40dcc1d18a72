"""The `dataspace://REF` file system, for pandas, Dask, DuckDB and other users of fsspec."""

import os
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NoReturn

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.core.errors import NotFoundError, RefusedError, UsageError

from .api import Client
from .values import Dir, File


class MissingPathError(NotFoundError, FileNotFoundError):
    """A path does not exist. fsspec expects a `FileNotFoundError`."""


class OpenFile(AbstractBufferedFile):  # type: ignore[misc]
    """A file as fsspec expects one. It keeps its bytes even if its name gets a new version."""

    def __init__(
        self, files: AbstractFileSystem, path: str, file: File, block_size: int | None
    ) -> None:
        self._file, self._stream, self._lock = file, file.open(), threading.Lock()
        # The stream has a buffer of its own.
        super().__init__(files, path, "rb", block_size, cache_type="none", size=file.size)
        self.details = _entry(path, file)

    def _fetch_range(self, start: int, end: int) -> bytes:
        with self._lock:
            self._stream.seek(start)
            return self._stream.read(max(min(end, self.size) - start, 0))

    def readline(self, size: int | None = -1) -> bytes:
        """Read one line. fsspec's own method would read a whole block for each line."""
        with self._lock:
            self._stream.seek(self.tell())
            line = self._stream.readline(-1 if size is None else size)
        self.seek(len(line), os.SEEK_CUR)
        return line

    def close(self) -> None:
        super().close()
        self._stream.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFile, (self.fs, self.path, self._file, self.blocksize), {"loc": self.tell()}


class DataspaceFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A read-only file system whose paths are references to published names.

    A dir, a record, a map and a list all appear as directories. `params` sets the module's params,
    and the other options are those of `Client`. An instance keeps each dir as it first found it, so
    that the listing is read only once.
    """

    protocol = "dataspace"
    cachable = False

    def __init__(self, params: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__()
        self._client, self._params = Client(**options), params or {}
        self._dirs: dict[str, Dir] = {}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """Normalise a path. A bare name gets `:Main`, so that it is a prefix of its files'
        paths.
        """
        if isinstance(path, list):
            return list(map(cls._strip_protocol, path))
        path = super()._strip_protocol(path)
        return f"{path}:Main" if path and ":" not in path else path

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return _entry(path, self._value(path))

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        value = self._value(path)
        if isinstance(value, File):
            entries = [_entry(path, value)]
        else:
            entries = [_entry(f"{path}/{name}", member) for name, member in _members(value).items()]
        return entries if detail else [entry["name"] for entry in entries]

    def modified(self, path: str) -> datetime:
        """Return the present time. A name can move to any version, so no time proves a copy
        fresh.
        """
        self._value(self._strip_protocol(path))
        return datetime.now(UTC)

    def _open(
        self, path: str, mode: str = "rb", block_size: int | None = None, **_: Any
    ) -> OpenFile:
        if mode != "rb":
            self._rm(path)
        return OpenFile(self, self._strip_protocol(path), self._file(path), block_size)

    def _rm(self, path: str) -> NoReturn:
        raise RefusedError("`dataspace://` is only for reading", "use `dataspace.publish`")

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        file = self._file(path)
        span = range(file.size)[start:end]
        with file.open() as stream:
            stream.seek(span.start)
            return stream.read(len(span))

    def _file(self, path: str) -> File:
        value = self._value(self._strip_protocol(path))
        if not isinstance(value, File):
            raise UsageError(f"{path} is not a file", "select one, as in `NAME:Main/PATH`")
        return value

    def _value(self, path: str) -> Any:
        for root, known in list(self._dirs.items()):
            if path.startswith(f"{root}/") and (file := known.get(path[len(root) + 1 :])):
                return file
        try:
            value = self._client.get(path, **self._params)
        except NotFoundError as error:
            if type(error) is not NotFoundError:
                raise
            raise MissingPathError.of(error.diagnostics) from None
        if isinstance(value, Dir):
            self._dirs[path] = value
        return value


def _members(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Dir):
        names = (path.partition("/") for path in value)
        return {name: {} if slash else value[name] for name, slash, _ in names}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    pairs = value.items() if isinstance(value, dict) else ()
    kinds = File, Dir, dict, list, tuple
    return {str(key): member for key, member in pairs if isinstance(member, kinds)}


def _entry(path: str, value: Any) -> dict[str, Any]:
    """Return a path's details. Dask and others cache by `ukey` and `checksum`, which hash them."""
    if not isinstance(value, File):
        return {"name": path, "type": "directory", "size": 0}
    artifact = value._artifact
    etag = digest_of(artifact.remote.state) if artifact.remote else artifact.identity
    return {"name": path, "type": "file", "size": artifact.size, "etag": etag}
