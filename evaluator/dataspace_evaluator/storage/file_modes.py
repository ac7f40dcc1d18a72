"""Who may use a local store: its owner alone, or the group that shares it.

A directory is *shared* if it is group-writable and setgid. What the store creates in it is then
open to that group, and otherwise only to its owner. The umask plays no part in either case.
"""

import logging
import os
import stat
import threading
from contextlib import suppress

from ..core.errors import RefusedError

log = logging.getLogger(__name__)

_SHARED = stat.S_ISGID | stat.S_IWGRP
_DATABASES = [
    name + suffix
    for name in ("store.db", "catalog.db")
    for suffix in ("", "-wal", "-shm", "-journal")
]
_FILES = {*_DATABASES, "lock", "reserve"}
_DIRECTORIES = {"blobs", "images", "leases", "prices", "quarantine", "servers", "tmp"}

_creating = threading.Lock()
"""No thread may open a database while another is still creating it, since closing a file drops
the process's POSIX locks on it."""


def is_shared(directory: str | bytes) -> bool:
    return _is_shared(os.stat(directory))


def make_directory(path: str) -> None:
    """Create a directory of the store, unless it exists."""
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
        _inherit(path)


def make_file(path: str | bytes) -> None:
    """Create an empty file of the store, unless it exists."""
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        _inherit(os.fsdecode(path))


def prepare_home(home: str) -> None:
    """Create the store's directory, or correct the modes of what this user has in it.

    The directory itself is changed only if it holds nothing but the store, since it might be one
    such as `/tmp` or a project's.
    """
    os.makedirs(home, mode=0o700, exist_ok=True)
    status = os.stat(home)
    if not os.access(home, os.R_OK | os.X_OK, effective_ids=True):
        raise _not_writable(home, home)
    names = set(os.listdir(home))
    is_dedicated = names <= _FILES | _DIRECTORIES and not status.st_mode & stat.S_ISVTX
    if is_dedicated and status.st_uid == os.geteuid():
        closed = stat.S_IRWXO if _is_shared(status) else stat.S_IRWXO | stat.S_IRWXG
        if status.st_mode & closed:
            with suppress(OSError):  # Some file systems have no modes.
                os.chmod(home, stat.S_IMODE(status.st_mode) & ~closed)
                log.info("closed the store at %s to other users", home)
    for name in names & (_FILES | _DIRECTORIES):
        _correct(os.path.join(home, name), status, has_subdirectories=name == "blobs")
    # SQLite would fall back to reading, and leave files that the owner cannot write.
    for name in sorted(names & {*_DATABASES, "lock"}):
        path = os.path.join(home, name)
        if not os.access(path, os.R_OK | os.W_OK, effective_ids=True) and os.path.exists(path):
            raise _not_writable(home, path)


def _is_shared(directory: os.stat_result) -> bool:
    return directory.st_mode & _SHARED == _SHARED


def _mode_for(entry: os.stat_result, parent: os.stat_result) -> int:
    if stat.S_ISDIR(entry.st_mode):
        return 0o2770 if _is_shared(parent) else 0o700
    return 0o660 if _is_shared(parent) else 0o600


def _correct(path: str, parent: os.stat_result, *, has_subdirectories: bool = False) -> None:
    """Give an entry of this user's the mode and group that its directory calls for."""
    # Some file systems have no modes, and SQLite's files come and go.
    with suppress(OSError):
        status = os.stat(path)
        mode = _mode_for(status, parent)
        group = parent.st_gid if _is_shared(parent) else status.st_gid
        is_right = (stat.S_IMODE(status.st_mode), status.st_gid) == (mode, group)
        if is_right or status.st_uid != os.geteuid():
            return
        # Subdirectories come first, so that a correction that is cut short is made again.
        if has_subdirectories:
            for name in os.listdir(path):
                _correct(os.path.join(path, name), parent)
        if status.st_gid != group:
            os.chown(path, -1, group)
        os.chmod(path, mode)


def _inherit(path: str) -> None:
    """Give a new entry the mode, group and owner that its directory calls for."""
    parent = os.stat(os.path.dirname(path) or ".")
    _correct(path, parent)
    if os.geteuid() == 0 and parent.st_uid != 0:
        # A command run with sudo must not lock the owner out.
        with suppress(OSError):
            os.chown(path, parent.st_uid, parent.st_gid, follow_symlinks=False)


def _not_writable(home: str, path: str) -> RefusedError:
    cause = f"this user cannot write to {path}"
    remedy = (
        "set DATASPACE_HOME to a directory of your own. To share a store, its owner gives "
        f"{home} the group and the mode 2770, and then runs `dataspace ls`"
    )
    return RefusedError(cause, remedy)
