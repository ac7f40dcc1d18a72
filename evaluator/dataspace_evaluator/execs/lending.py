"""Getting a large input to a script without copying it.

A reflink is a private file from the start. Failing that, the blob is linked into the lower layer
of an overlay whose upper layer is the sandbox: the script sees a regular file, and the kernel
copies it if the script ever changes it.
"""

import os
import stat
import threading
from contextlib import suppress
from typing import BinaryIO

from ..digests import Digest
from ..storage import transfer
from ..storage.fingerprints import Fingerprints, local_place
from ..storage.store import Store
from ..storage.streams import create, hashed, reflink
from ..tokens import File, Inline

MAX_DIRECTORIES = 128


class Lender:
    """Serves all the execs of one run."""

    def __init__(self, repository: Store, fingerprints: Fingerprints) -> None:
        self._repository = repository
        self._fingerprints = fingerprints
        self._locks: dict[Digest, threading.Lock] = {}

    def clone(self, file: File, path: bytes, mode: int) -> bool:
        if file.places and isinstance(file.places[0], Inline):
            return False
        with create(path, mode) as out:
            is_cloned = (
                self._clone_local(file, path, out) if file.places else self._clone(file, out)
            )
        if not is_cloned:
            os.unlink(path)
        return is_cloned

    def link(self, file: File, path: bytes) -> bool:
        """A user's own file is stored first: a link would change its ctime, and show its edits."""
        with self._turn(file):
            if file.places:
                store = self._repository
                if store.missing_here([file.identity]) or not store.is_sound(file):
                    transfer.put_local_file(store, self._fingerprints, file)
            else:
                self._vouch(file)
        try:
            self._repository.link(file.identity, path)
        except OSError:
            return False
        return True

    def _clone(self, file: File, out: BinaryIO) -> bool:
        with self._repository.open(file.identity) as blob:
            if not reflink(blob, out):
                return False
        with self._turn(file):
            self._vouch(file)
        return True

    def _clone_local(self, file: File, path: bytes, out: BinaryIO) -> bool:
        with self._fingerprints.reading(file) as stream:
            if not reflink(stream, out):
                return False
        if not local_place(file).settled:
            with open(path, "rb", buffering=0) as clone:
                self._fingerprints.learn(file, hashed(clone))
        return True

    def _vouch(self, file: File) -> None:
        if not self._repository.is_sound(file):
            raise transfer.discard(self._repository, file.identity)

    def _turn(self, file: File) -> threading.Lock:
        """Execs that start together and share an input read it once between them."""
        return self._locks.setdefault(file.identity, threading.Lock())


class Overlay:
    """The files that one sandbox has on loan."""

    def __init__(self, root: bytes, lender: Lender) -> None:
        self.path = root + b".lent"
        self.files: dict[bytes, File] = {}
        """By their paths in the sandbox, which start with a slash."""
        self._root = root
        self._lender = lender
        self._digests: set[Digest] = set()
        self._directories: dict[bytes, int] = {}

    def add(self, file: File, path: bytes) -> bool:
        directory = os.path.dirname(path)
        # Two links to one blob would show, as to `tar`, where two copies do not.
        if file.identity in self._digests or len(self._directories) >= MAX_DIRECTORIES:
            return False
        os.makedirs(self.path + b"/lower" + directory, exist_ok=True)
        if not self._lender.link(file, self.path + b"/lower" + path):
            return False
        if directory not in self._directories:
            self._directories[directory] = os.open(self._root + directory, os.O_PATH)
        self._digests.add(file.identity)
        self.files[path] = file
        return True

    def inode_of(self, path: bytes) -> int | None:
        return os.stat(self.path + b"/lower" + path).st_ino if path in self.files else None

    def options(self, area: bytes) -> str | None:
        """Those of a mount that shows this part of the sandbox whole; None if it needs none."""
        if not any(path.startswith(area + b"/") for path in self.files):
            return None
        work = b"%s/work%s" % (self.path, area.replace(b"/", b"-"))
        os.makedirs(work, exist_ok=True)
        layers = b"lowerdir=%s/lower%s,upperdir=%s%s" % (self.path, area, self._root, area)
        # With any of these on, a file in the upper layer might not hold its own content.
        return f"{layers.decode()},workdir={work.decode()},index=off,metacopy=off,redirect_dir=off"

    def merge(self) -> None:
        """Once the mount is gone, make the sandbox itself look as the script left it."""
        for path in self.files:
            directory, name = os.path.split(path)
            # The script changed or removed the file, or removed its directory.
            with suppress(FileExistsError, FileNotFoundError):
                _link_into(self._directories[directory], name, self.path + b"/lower" + path)
        for path in self.files:
            while path != b"/":
                _remove_whiteout(self._root + path)
                path = os.path.dirname(path)
        self.files = {}

    def close(self) -> None:
        while self._directories:
            os.close(self._directories.popitem()[1])


def _link_into(directory: int, name: bytes, source: bytes) -> None:
    if (mode := os.fstat(directory).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(f"/proc/self/fd/{directory}", mode | stat.S_IRWXU)
    os.link(source, name, dst_dir_fd=directory)


def _remove_whiteout(path: bytes) -> None:
    """An overlay marks a removal with a device. One that a link leads to is somebody else's."""
    with suppress(OSError):
        if stat.S_ISCHR(os.lstat(path).st_mode) and os.path.realpath(path) == path:
            os.unlink(path)
