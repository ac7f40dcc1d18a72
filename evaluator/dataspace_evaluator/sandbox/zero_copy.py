"""Getting a large input to a script without copying it.

A reflink is a private file from the start. Failing that, the blob is linked into the lower layer
of an overlay whose upper layer is the sandbox: the script sees a regular file, and the kernel
copies it if the script ever changes it.
"""

import logging
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..core import platform
from ..core.digests import Digest
from ..model.artifacts import File, Inline
from ..storage.blobs import transfer
from ..storage.blobs.damage import require_intact
from ..storage.blobs.tiered import TieredStore
from ..storage.sources.stat_cache import StatCache, local_place
from ..storage.streams import create, hashed

log = logging.getLogger(__name__)

MAX_DIRECTORIES = 128
LINKED_MODE = 0o644


class InputLinker:
    """Clones and links inputs for all the execs of one run, and verifies each blob once."""

    def __init__(self, blobs: TieredStore, stat_cache: StatCache) -> None:
        self._blobs = blobs
        self._stat_cache = stat_cache
        self._locks: dict[Digest, threading.Lock] = {}
        self._verified: set[Digest] = set()

    def clone(self, file: File, path: bytes, mode: int) -> bool:
        """Make a reflink of the file at `path`, and return whether the disk could do that."""
        if file.places and isinstance(file.places[0], Inline):
            return False
        with create(path, mode) as out:
            is_cloned = (
                self._clone_local(file, path, out) if file.places else self._clone(file, out)
            )
        if not is_cloned:
            os.unlink(path)
        return is_cloned

    def link(self, file: File, path: bytes, mtime: int | None = None) -> bool:
        """Hard-link the file's blob to `path`, with any given time, or else return False.

        A user's own file is stored first, since a link would change its ctime and show its edits.
        """
        with self._lock_for(file):
            if file.places and file.identity not in self._verified:
                store = self._blobs
                if store.local.missing([file.identity]) or not store.is_intact(file):
                    transfer.put_local_file(store, self._stat_cache, file)
                self._verified.add(file.identity)
            self._verify_once(file)
        try:
            self._blobs.local.link(file.identity, path)
            # A mode and a time belong to the blob and not to the name, so only a blob that no other
            # sandbox has linked can be given a time.
            if mtime is None or os.stat(path).st_nlink == 2:
                os.chmod(path, LINKED_MODE)
                if mtime is not None:
                    os.utime(path, ns=(mtime, mtime))
                return True
        except OSError as error:
            log.debug("cannot link the blob %s, so it is copied: %s", file.identity, error)
        with suppress(FileNotFoundError):
            os.unlink(path)
        return False

    def _clone(self, file: File, out: BinaryIO) -> bool:
        with self._blobs.open(file.identity) as blob:
            if not platform.reflink(blob, out):
                return False
        with self._lock_for(file):
            self._verify_once(file)
        return True

    def _clone_local(self, file: File, path: bytes, out: BinaryIO) -> bool:
        with self._stat_cache.reading(file) as stream:
            if not platform.reflink(stream, out):
                return False
        if not local_place(file).settled:
            with open(path, "rb", buffering=0) as clone:
                self._stat_cache.record_digest(file, hashed(clone))
        return True

    def _verify_once(self, file: File) -> None:
        if file.identity not in self._verified:
            require_intact(self._blobs, file)
            self._verified.add(file.identity)

    def _lock_for(self, file: File) -> threading.Lock:
        """Return the file's lock, so that execs which share an input read it once between them."""
        return self._locks.setdefault(file.identity, threading.Lock())


class Overlay:
    """The lower layer of one sandbox, which holds hard links to the store's blobs."""

    def __init__(self, root: bytes, linker: InputLinker) -> None:
        self.path = root + b".overlay"
        self.files: dict[bytes, File] = {}
        """The linked files by their paths in the sandbox, which start with a slash."""
        self._root = root
        self._linker = linker
        self._digests: set[Digest] = set()
        self._directories: dict[bytes, int] = {}

    def add(self, file: File, path: bytes, mtime: int | None = None) -> bool:
        """Link a file into the lower layer, or return False if it has to be copied."""
        directory = os.path.dirname(path)
        # Tools such as `tar` treat two links to one blob differently from two copies.
        if file.identity in self._digests or len(self._directories) >= MAX_DIRECTORIES:
            return False
        os.makedirs(self._lower(directory), exist_ok=True)
        if not self._linker.link(file, self._lower(path), mtime):
            return False
        if directory not in self._directories:
            self._directories[directory] = platform.open_path(self._root + directory)
        self._digests.add(file.identity)
        self.files[path] = file
        return True

    def inode_of(self, path: bytes) -> int | None:
        return os.stat(self._lower(path)).st_ino if path in self.files else None

    def mount_options(self, area: bytes) -> str | None:
        """Return the options to mount this part of the sandbox, or None if it needs no overlay."""
        if not any(path.startswith(area + b"/") for path in self.files):
            return None
        work = b"%s/work%s" % (self.path, area.replace(b"/", b"-"))
        os.makedirs(work, exist_ok=True)
        layers = b"lowerdir=%s/lower%s,upperdir=%s%s" % (self.path, area, self._root, area)
        # With any of these on, a file in the upper layer might not hold its own content.
        return f"{layers.decode()},workdir={work.decode()},index=off,metacopy=off,redirect_dir=off"

    def merge(self) -> None:
        """Make the sandbox's own directory look as the script left it, once the mount is gone."""
        with self._changing_directories():
            for path in self.files:
                directory, name = os.path.split(path)
                # The script changed or removed the file, or removed its directory.
                with suppress(FileExistsError, FileNotFoundError):
                    os.link(self._lower(path), name, dst_dir_fd=self._directories[directory])
            for path in self.files:
                while path != b"/":
                    _remove_whiteout(self._root + path)
                    path = os.path.dirname(path)
        self.files = {}

    def copy_files(self, blobs: TieredStore) -> int:
        """Replace the linked files by copies, which need no mount, and return their total size."""
        size = sum(file.size for file in self.files.values())
        with self._changing_directories():
            while self.files:
                path, file = self.files.popitem()
                transfer.write_file(blobs, file, self._root + path, LINKED_MODE)
                shutil.copystat(self._lower(path), self._root + path)
        return size

    def close(self) -> None:
        while self._directories:
            os.close(self._directories.popitem()[1])

    def _lower(self, path: bytes) -> bytes:
        return self.path + b"/lower" + path

    @contextmanager
    def _changing_directories(self) -> Iterator[None]:
        """Make the linked files' directories writable, and then restore their modes and times."""
        paths = map(platform.path_of_descriptor, self._directories.values())
        statuses = {path: os.stat(path) for path in paths}
        for path, status in statuses.items():
            if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(path, status.st_mode | stat.S_IRWXU)
        yield
        for path, status in statuses.items():
            os.chmod(path, status.st_mode)
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _remove_whiteout(path: bytes) -> None:
    """Remove the device with which an overlay marks a deleted file.

    A device that is reached through a symbolic link is not ours, and stays.
    """
    with suppress(OSError):
        if stat.S_ISCHR(os.lstat(path).st_mode) and os.path.realpath(path) == path:
            os.unlink(path)
