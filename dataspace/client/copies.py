"""Paths for libraries that want one. They lead to copies: a path to a blob could be written to."""

import atexit
import os
import tempfile
import threading
from functools import cache

from dataspace_evaluator.execs.scratch import remove_tree
from dataspace_evaluator.protocols import Repository
from dataspace_evaluator.storage import transfer
from dataspace_evaluator.storage.fingerprints import inode_and_stamp
from dataspace_evaluator.tokens import Token

_LONG_AGO = 946_684_800

_lock = threading.Lock()
_copies: dict[tuple[type, str], tuple[bytes, list[object]]] = {}


def private_copy(repository: Repository, token: Token) -> str:
    """The same copy each time, unless something has touched it since."""
    key = type(token), token.identity
    with _lock:
        path, stamps = _copies.get(key, (b"", []))
        if not stamps or stamps != _stamps(path):
            path = os.path.join(tempfile.mkdtemp(dir=_directory()), token.identity[:16].encode())
            transfer.write_new(repository, token, path)
            for entry in _entries(path):
                # With a time long past, any write shows, however coarse the clock.
                os.utime(entry, (_LONG_AGO, _LONG_AGO))
            _copies[key] = path, _stamps(path)
    return os.fsdecode(path)


@cache
def _directory() -> bytes:
    path, owner = tempfile.mkdtemp(prefix=b"dataspace-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A fork that ends leaves its parent's copies alone.
            remove_tree(path)

    return path


def _entries(path: bytes) -> list[bytes]:
    below = (os.path.join(d, name) for d, dirs, files in os.walk(path) for name in dirs + files)
    return [path, *below] if os.path.lexists(path) else []


def _stamps(path: bytes) -> list[object]:
    return [(entry, inode_and_stamp(os.lstat(entry))) for entry in _entries(path)]
