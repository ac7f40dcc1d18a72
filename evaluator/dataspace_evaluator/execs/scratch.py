"""The directories that sandboxes are made in.

Making and removing a directory costs about a tenth of a short exec, and a sandbox has several.
So a finished one is emptied and handed, under a new name, to the next exec of the same shape.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

_MAX_SPARE = 64


class Scratch:
    def __init__(self, parent: bytes) -> None:
        # Scripts write `> {{out}}` without quotes, so its path must need none.
        if not re.fullmatch(rb"[\w./-]+", parent := os.path.realpath(parent)):
            parent = os.path.realpath(b"/var/tmp")
        self.path = b"%s/dataspace-%d-%s" % (parent, os.getpid(), os.urandom(4).hex().encode())
        os.mkdir(self.path, 0o700)
        self._mode = os.stat(self.path).st_mode
        self._numbers = count()
        self._spare: dict[tuple[bytes, ...], list[bytes]] = {}

    @contextmanager
    def directory(self, shape: tuple[bytes, ...]) -> Iterator[bytes]:
        """A new path that holds only these subdirectories, each listed after its parent."""
        root = b"%s/%d" % (self.path, next(self._numbers))
        try:
            os.rename(self._spare.get(shape, []).pop(), root)
        except IndexError:
            for name in (b"", *shape):
                os.mkdir(root + name, 0o700)
        try:
            yield root
        finally:
            if (shape in self._spare or len(self._spare) < _MAX_SPARE) and self._empty(root, shape):
                self._spare.setdefault(shape, []).append(root)
            else:
                remove_tree(root)

    def close(self) -> None:
        remove_tree(self.path)

    def _empty(self, root: bytes, shape: tuple[bytes, ...]) -> bool:
        """Remove all but the shape. False if that fails, or the script has tampered with it."""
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


def remove_tree(path: bytes) -> None:
    """Unlike `shutil.rmtree`, gets past the read-only directories that build tools leave."""
    with suppress(OSError):
        _remove(path)


def _remove(path: bytes) -> None:
    try:
        os.unlink(path)
    except (IsADirectoryError, PermissionError):
        try:
            os.rmdir(path)
        except OSError:
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                _remove(path + b"/" + name)
            os.rmdir(path)
