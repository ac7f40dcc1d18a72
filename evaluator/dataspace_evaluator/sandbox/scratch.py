"""The scratch directory of a run, in which its sandboxes are made.

Making and removing a directory costs about a tenth of a short exec, and a sandbox has several. So a
finished sandbox is emptied and handed, under a new name, to the next exec of the same shape.
"""

import logging
import os
import re
import stat
from contextlib import suppress
from itertools import count

from ..storage.file_modes import is_shared
from ..storage.locks import Locks

log = logging.getLogger(__name__)

PREFIX = b"dataspace-"
COPIES_PREFIX = PREFIX + b"copies-"
"""This starts the name of a directory that holds the copies which Python has asked for."""
OWNER = b"/owner"
"""A file that is locked for as long as the run lives."""
CONTAINERS = b"/containers"
"""A file that exists for as long as the run may have containers, and names their runtime."""

_MAX_SPARE = 64
_MAX_RELATIVE_PATH_BYTES = 1024
"""A deeper directory is moved up before it is removed, since the kernel refuses a long path."""

Shape = tuple[bytes, ...]
"""Subdirectories, each listed after its parent."""


def scratch_parent(preferred: str) -> bytes:
    """Return the directory in which to make a scratch directory.

    Scripts write `> {{out}}` without quotes, so a path that would need them is not used.
    """
    path = os.path.realpath(os.fsencode(preferred))
    if re.fullmatch(rb"[\w./-]+", path):
        return path
    log.info("the path %r needs quoting, so sandboxes are made in /var/tmp", preferred)
    return os.path.realpath(b"/var/tmp")


class Scratch:
    """One run's scratch directory, which is locked for as long as the run lives."""

    def __init__(self, parent: bytes) -> None:
        self.path = b"%s/%s%d-%s" % (parent, PREFIX, os.getpid(), os.urandom(4).hex().encode())
        os.mkdir(self.path, 0o700)
        # The file is locked before it gets its name, or another run could take this one for dead.
        self._owner = Locks(self.path + b"/new")
        self._owner.acquire()
        os.rename(self.path + b"/new", self.path + OWNER)
        self._mode = os.stat(self.path).st_mode
        if is_shared(parent):
            # The store's other users may follow the logs of running execs, and see nothing else.
            os.chmod(self.path, self._mode | stat.S_IXGRP)
        self._numbers = count()
        self._spare: dict[Shape, list[bytes]] = {}
        self._used: list[tuple[bytes, Shape]] = []

    def new_path(self) -> bytes:
        """Return an unused path in the directory."""
        return b"%s/%d" % (self.path, next(self._numbers))

    def note_containers(self, runtime: str) -> None:
        """Record that this runtime has to clean up if the run is killed."""
        # On a full disk the file stays empty, which the reaper takes for the default runtime.
        with open(self.path + CONTAINERS, "wb", buffering=0) as file, suppress(OSError):
            file.write(runtime.encode())

    def make(self, root: bytes, shape: Shape) -> None:
        """Create `root` with these subdirectories, by renaming a spare sandbox if there is one."""
        try:
            os.rename(self._spare.get(shape, []).pop(), root)
        except IndexError:
            for name in (b"", *shape):
                os.mkdir(root + name, 0o700)

    def recycle(self, root: bytes, shape: Shape) -> None:
        """Queue a finished sandbox for the next `tidy`."""
        self._used.append((root, shape))

    def tidy(self) -> None:
        """Empty the finished sandboxes, and keep them as spares or remove them."""
        with suppress(IndexError):
            while True:
                root, shape = self._used.pop()
                has_room = shape in self._spare or len(self._spare) < _MAX_SPARE
                if has_room and self._empty(root, shape):
                    self._spare.setdefault(shape, []).append(root)
                else:
                    remove_tree(root)

    def close(self) -> None:
        remove_scratch(self.path)
        self._owner.close()

    def _empty(self, root: bytes, shape: Shape) -> bool:
        """Remove all but the shape. Return False if that fails, or if a mode was changed."""
        try:
            for directory in (b"", *shape):
                if os.lstat(root + directory).st_mode != self._mode:
                    return False
                for name in os.listdir(root + directory):
                    if directory + b"/" + name not in shape:
                        _remove(root + directory + b"/" + name)
        except OSError:
            return False
        return True


def runtime_of_containers(scratch: bytes) -> str | None:
    """Return the name of the runtime whose containers a run may have left, if there is one."""
    try:
        with open(scratch + CONTAINERS) as file:
            return file.read()
    except FileNotFoundError:
        return None


def remove_scratch(path: bytes) -> None:
    """Remove a scratch directory, but keep its marker files while containers may remain.

    If the container engine was out of reach, those files let a later run remove the containers.
    """
    if not os.path.exists(path + CONTAINERS):
        remove_tree(path)
        return
    for name in {b"/" + name for name in os.listdir(path)} - {OWNER, CONTAINERS}:
        remove_tree(path + name)


def remove_tree(path: bytes) -> None:
    """Remove as much of a tree as possible.

    Unlike `shutil.rmtree`, this gets past the read-only directories that build tools leave.
    """
    try:
        _remove(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        log.debug("cannot remove all of %s: %s", os.fsdecode(path), error)


def _remove(top: bytes) -> None:
    pending, listed = [top], set()
    while pending:
        path = pending.pop()
        try:
            os.unlink(path)
        except (IsADirectoryError, PermissionError):
            try:
                os.rmdir(path)
            except OSError:
                if path in listed:
                    raise
                os.chmod(path, 0o700)
                if len(path) - len(top) > _MAX_RELATIVE_PATH_BYTES:
                    deep, path = path, b"%s/%s" % (top, os.urandom(8).hex().encode())
                    os.rename(deep, path)
                listed.add(path)
                # The owner's file goes last, so that a later run can retry a failed removal.
                names = sorted(os.listdir(path), key=lambda name: b"/" + name != OWNER)
                pending += [path, *(path + b"/" + name for name in names)]
