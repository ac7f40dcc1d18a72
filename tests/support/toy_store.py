"""A shared store in a directory, at `toy://PATH`. It shows all that a new kind of store needs."""

import os
import shutil
import tempfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from dataspace_evaluator.storage.object_store import ObjectInfo
from dataspace_evaluator.storage.registry import Scheme

SCHEME = Scheme(r"toy://.+", __name__, "ToyObjects", "`toy://PATH`")


class ToyObjects:
    def __init__(self, url):
        self._root = Path(url.removeprefix("toy://"))
        self._root.mkdir(exist_ok=True)

    def read(self, name):
        with suppress(FileNotFoundError):
            return (self._root / name).read_bytes()

    def read_range(self, name, start, end):
        with open(self._root / name, "rb") as stream:
            stream.seek(start)
            return iter([stream.read(end - start)])

    def size(self, name):
        with suppress(FileNotFoundError):
            return (self._root / name).stat().st_size

    def sizes(self, directory, names):
        return {name: size for name in names if (size := self.size(directory + name)) is not None}

    def entries(self, directory):
        top = self._root / directory
        for name in sorted(str(p.relative_to(top)) for p in top.rglob("*") if p.is_file()):
            with suppress(FileNotFoundError):
                status = (top / name).stat()
                yield ObjectInfo(name, status.st_size, status.st_mtime)

    def write(self, name, data):
        self._install(name, BytesIO(data), os.replace)

    def create(self, name, data):
        with suppress(FileExistsError):
            self._install(name, BytesIO(data), os.link)
        return self.read(name)

    def upload(self, name, stream, size, metadata=None):
        self._install(name, stream, os.replace)

    def delete(self, names):
        for name in names:
            (self._root / name).unlink(missing_ok=True)

    erase = delete

    def signed_url(self, name, seconds):
        return None

    def _install(self, name, stream, move):
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._root) as directory:
            with open(f"{directory}/new", "wb") as out:
                shutil.copyfileobj(stream, out)
            move(out.name, self._root / name)
