"""Makes private copies for libraries that need a path, since a blob's own path could be written to.

A process and its forks share one directory of copies, in the store's `tmp`. Each holds a shared
lock on the directory's `owner` file while it lives. The last to exit removes the directory. If
that one is killed, the next process to use the store from Python removes it, and so does `gc`.
"""

import os
import tempfile
import threading
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec import msgpack

from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.model.artifacts import Artifact, File
from dataspace_evaluator.sandbox.scratch import OWNER, PREFIX, remove_tree
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.locks import Locks
from dataspace_evaluator.storage.sources.stat_cache import inode_and_stamp

from ..stores import Stores

_OLD_MTIME = 946_684_800
_MAX_UNWATCHED_ENTRIES = 32
"""A copy with up to this many entries is checked by looking at each."""
_COPIES_PREFIX = PREFIX + b"copies-"
_DIRECTORY_NAME = _COPIES_PREFIX + os.urandom(8).hex().encode()
"""The name is chosen on import, so that forks inherit it."""

_owners: dict[bytes, Locks] = {}
"""The lock that this process holds on each directory of copies."""
_owners_lock = threading.Lock()


class Copy:
    """A file or a directory on disk, and the state that each of its entries is in."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self._entries = _entries(path)
        self._mark = self._change_mark()
        self._stamps = list(map(_stamp, self._entries))

    @property
    def state(self) -> bytes:
        """Return a digest that changes if any entry does."""
        return digest_of(msgpack.encode([self._entries, self._stamps])).encode()

    def is_untouched(self) -> bool:
        """Return whether no entry has changed. Entries are checked only if there may be a
        change.
        """
        if (mark := self._change_mark()) == self._mark:
            return _stamp(self.path) == self._stamps[0]
        if list(map(_stamp, self._entries)) != self._stamps:
            return False
        self._mark = mark
        return True

    def _change_mark(self) -> Hashable:
        if len(self._entries) <= _MAX_UNWATCHED_ENTRIES:
            return object()
        from .file_watch import change_mark

        return change_mark(self.path, filter(os.path.isdir, self._entries))


def private_copy(stores: Stores, artifact: Artifact) -> Copy:
    """Return the copy that this process or a fork made earlier, or a new one if that changed."""
    directory, name = private_directory(stores), artifact.identity[:16].encode()
    if isinstance(artifact, File):
        name = os.fsencode(artifact.name) or name + artifact.suffix.encode()
    key = digest_of(type(artifact).__name__.encode() + artifact.identity.encode() + name).encode()
    index = os.path.join(directory, key)
    with _locked(index):
        with open(index, "rb") as stream:
            state, _, path = stream.read().partition(b" ")
        if path and (earlier := Copy(path)).state == state:
            return earlier
        path = os.path.join(tempfile.mkdtemp(dir=directory), name)
        try:
            transfer.materialize(stores.blobs, artifact, path)
        except BaseException:
            remove_tree(os.path.dirname(path))
            raise
        for entry in _entries(path):
            # With a time long past, any write shows, however coarse the clock.
            os.utime(entry, (_OLD_MTIME, _OLD_MTIME))
        copy = Copy(path)
        with open(index, "wb") as out:
            out.write(copy.state + b" " + path)
    return copy


def release_copies(home: str) -> None:
    """Give up this process's claim on its copies in a store, and remove what nobody claims."""
    parent = os.fsencode(os.path.join(home, "tmp"))
    if owner := _owners.pop(os.path.join(parent, _DIRECTORY_NAME), None):
        os.close(owner.descriptor)  # Unlocking would also take the lock from this one's forks.
    _remove_abandoned(parent)


def _remove_abandoned(parent: bytes) -> None:
    with suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(_COPIES_PREFIX):
                path = os.path.join(parent, name)
                with suppress(OSError), closing(Locks(path + OWNER)) as owner:
                    if owner.acquire():
                        remove_tree(path)


def private_directory(stores: Stores) -> bytes:
    """Return a directory that only this user can read, and that lasts until this process ends."""
    parent = os.fsencode(stores.database.directory("tmp"))
    path = os.path.join(parent, _DIRECTORY_NAME)
    with _owners_lock:
        # Another process may remove the directory before it is locked, or the whole store after.
        while not (path in _owners and os.fstat(_owners[path].descriptor).st_nlink):
            if stale := _owners.pop(path, None):
                os.close(stale.descriptor)
            os.makedirs(path, 0o700, exist_ok=True)
            with suppress(FileNotFoundError):
                _owners[path] = Locks(path + OWNER)
                _owners[path].acquire(shared=True, wait=True)
                _remove_abandoned(parent)
    return path


@contextmanager
def _locked(path: bytes) -> Iterator[None]:
    """Keep other threads and processes out, so that they make one copy between them."""
    with closing(Locks(path)) as locks:
        locks.acquire(wait=True)
        yield


def _entries(path: bytes) -> list[bytes]:
    below = (os.path.join(d, name) for d, dirs, files in os.walk(path) for name in dirs + files)
    return [path, *sorted(below)]


def _stamp(path: bytes) -> object:
    try:
        return inode_and_stamp(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _reset_after_fork() -> None:
    """Replace the lock in a fork, where the thread that may have held it does not exist."""
    global _owners_lock
    _owners_lock = threading.Lock()


os.register_at_fork(after_in_child=_reset_after_fork)
