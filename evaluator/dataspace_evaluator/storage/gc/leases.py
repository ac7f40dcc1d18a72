"""How a process keeps the blobs that it is using from being collected.

It lists their digests in a file of its own, `leases/NAME`, which counts for as long as it is
locked. It lists each before it writes the blob or looks for it, and never during a collection.
So a collection either sees the digest or is over by the time the process looks.
"""

import logging
import os
import threading
import weakref
from collections.abc import Collection
from contextlib import closing, suppress

from ...core.digests import Digest
from ..database import Database
from ..locks import COLLECTING, Locks, holding, store_locks

log = logging.getLogger(__name__)


class Lease:
    """The blobs that one `DiskBlobStore` is using. It is safe to use from any thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._held: set[Digest] = set()
        self._file: _LeaseFile | None = None

    def hold(self, digests: Collection[Digest]) -> None:
        if not digests:
            return
        with self._lock:
            file = self._current_file()
            if new := set(digests) - self._held:
                with holding(self._database.home, COLLECTING, shared=True):
                    file.write("\n".join([*new, ""]).encode())
                self._held |= new

    def temporary_name(self) -> bytes:
        """Return a path for a file that a collection removes only if this process has died."""
        with self._lock:
            return os.fsencode(f"{self._current_file().path}.{os.urandom(8).hex()}")

    def close(self) -> None:
        if self._file:
            self._file.remove()
        self._file = None
        self._held = set()

    def _current_file(self) -> "_LeaseFile":
        # A long-lived process may see its store deleted and made again.
        if not (self._file and os.fstat(self._file.locks.descriptor).st_nlink):
            self.close()
            directory = self._database.directory("leases")
            with holding(self._database.home, COLLECTING, shared=True):
                self._file = _LeaseFile(os.path.join(directory, os.urandom(8).hex()))
        return self._file


class _LeaseFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.locks = Locks(path)
        self.locks.acquire()
        self.remove = weakref.finalize(self, _remove, path, self.locks, os.getpid())

    def write(self, data: bytes) -> None:
        with open(self.locks.descriptor, "ab", closefd=False) as stream:
            stream.write(data)


def _remove(path: str, locks: Locks, owner: int) -> None:
    if os.getpid() == owner:  # A fork that ends leaves its parent's lease alone.
        with suppress(OSError):
            os.unlink(path)
        locks.close()


def leased_blobs(database: Database) -> set[Digest]:
    """Return the digests that live processes hold, and remove what dead ones left.

    The caller must hold the `COLLECTING` lock.
    """
    held: set[Digest] = set()
    for path in _remove_abandoned(database.directory("leases")):
        with suppress(FileNotFoundError), open(path) as stream:
            held |= {Digest(line[-64:]) for line in stream.read().split()}
    return held


def remove_abandoned_leases(home: str) -> None:
    """Remove the leases and temporary files of dead processes, unless the store is busy."""
    if os.path.isdir(directory := os.path.join(home, "leases")):
        try:
            with closing(store_locks(home)) as locks:
                if locks.acquire(COLLECTING):
                    _remove_abandoned(directory)
        except OSError as error:
            log.debug("cannot remove abandoned leases: %s", error)


def _remove_abandoned(directory: str) -> list[str]:
    """Remove the files of dead processes, and return the paths of the leases still held."""
    names = os.listdir(directory)
    alive = set()
    for name in (name for name in names if "." not in name):
        with closing(Locks(os.path.join(directory, name))) as locks:
            if locks.is_taken():
                alive.add(name)
    for name in (name for name in names if name.partition(".")[0] not in alive):
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(directory, name))
    return [os.path.join(directory, name) for name in alive]
