"""Locks between processes, on numbered bytes of one file, and locks between threads.

The kernel frees a process's locks when it dies, so there is never one to clear by hand. Taking one
writes nothing.
"""

import errno
import fcntl
import logging
import os
import re
import threading
import zlib
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from weakref import WeakValueDictionary

from ..core import platform
from ..core.digests import Digest
from ..core.errors import RefusedError
from .file_modes import make_file, prepare_home

log = logging.getLogger(__name__)

SETTING_UP, COLLECTING, _PROBE = range(3)
_MACHINES, RUNS, OUTPUTS, _KEYS = 1 << 32, 1 << 33, 1 << 58, 1 << 60

_LOCAL_ONLY = re.compile(
    r"^fuse\.(sshfs|s3fs|gcsfuse|rclone)\b|\b(nolock|nobrl|localflock|local_lock=(all|posix))\b"
)
_ELSEWHERE = "set DATASPACE_HOME to a directory on a local disk"


class Locks:
    """An open lock file. Two instances exclude each other, even within one process."""

    def __init__(self, path: str | bytes) -> None:
        try:
            self.descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
        except FileNotFoundError:
            make_file(path)
            self.descriptor = os.open(path, os.O_RDWR | os.O_APPEND)

    def acquire(self, byte: int = 0, *, shared: bool = False, wait: bool = False) -> bool:
        """Lock a byte, and return whether that worked. With `wait`, block until it does."""
        kind = fcntl.F_RDLCK if shared else fcntl.F_WRLCK
        try:
            platform.set_lock(self.descriptor, kind, byte, 1, wait=wait)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def release(self, byte: int) -> None:
        platform.set_lock(self.descriptor, fcntl.F_UNLCK, byte, 1)

    def is_taken(self, byte: int = 0, length: int = 1) -> bool:
        """Return whether another instance holds a lock on any of these bytes."""
        return platform.is_locked(self.descriptor, byte, length)

    def close(self) -> None:
        # Closing alone would leave the locks with any fork of this process.
        with suppress(OSError):
            platform.set_lock(self.descriptor, fcntl.F_UNLCK, 0, 0)
        os.close(self.descriptor)


def store_locks(home: str) -> Locks:
    return Locks(os.path.join(home, "lock"))


@contextmanager
def holding(home: str, byte: int, *, shared: bool = False) -> Iterator[None]:
    """Wait for one of the store's locks, and hold it during the block."""
    with closing(store_locks(home)) as locks:
        locks.acquire(byte, shared=shared, wait=True)
        yield


def enter_store(home: str) -> Locks:
    """Mark the store as in use on this machine until the result is closed.

    Raise RefusedError if its locks would not keep it safe, or another machine is using it.
    """
    prepare_home(home)
    locks = store_locks(home)
    try:
        if not _locks_work(home, locks):
            cause = f"the store at {home} is on a file system whose locks do not work"
            raise RefusedError(cause, _ELSEWHERE)
        # SQLite's processes share memory, which two machines cannot.
        own = _MACHINES + 1 + zlib.crc32(_boot_id()) % (RUNS - _MACHINES - 2)
        locks.acquire(own, shared=True)
        if locks.is_taken(_MACHINES, own - _MACHINES) or locks.is_taken(own + 1, RUNS - own - 1):
            raise RefusedError(f"another machine is using the store at {home}", _ELSEWHERE)
    except BaseException:
        locks.close()
        raise
    return locks


def _locks_work(home: str, locks: Locks) -> bool:
    try:
        with holding(home, _PROBE, shared=True):
            mount = " ".join(platform.mount_of(home))
            return locks.is_taken(_PROBE) and not _LOCAL_ONLY.search(mount)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL):
            raise
        log.debug("cannot lock a file in %s: %s", home, error)
        return False


def _boot_id() -> bytes:
    """Return an id of this machine that, unlike a host name, all its containers share."""
    with suppress(OSError):
        return f"{platform.boot_id()}\n".encode()
    return b""


class KeyedLocks:
    """A lock for each key, among this process's threads. A lock lasts while it is referred to."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._creating = threading.Lock()

    def __getitem__(self, key: Hashable) -> threading.Lock:
        with self._creating:
            return self._locks.setdefault(key, threading.Lock())


class LocalExecLocks:
    """Locks on cache keys, by which a machine's processes avoid running one exec twice."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._locks: Locks | None = None

    def acquire(self, key: Digest) -> bool:
        self._locks = self._locks or store_locks(self._home)
        return self._locks.acquire(_byte_of(key))

    def release(self, key: Digest) -> None:
        if self._locks:
            self._locks.release(_byte_of(key))

    def close(self) -> None:
        if self._locks:
            self._locks.close()
            self._locks = None


def _byte_of(key: Digest) -> int:
    return _KEYS + int(key[:15], 16)
