"""Listing a directory tree, with links followed to their content."""

import os
import stat
from collections.abc import Callable

from msgspec import Struct

from ...core.errors import RunError
from ...model.artifacts import Dir, File

Resolver = Callable[[bytes], bytes]
"""A function that returns the real path of a link's target, or raises OSError."""
Selector = Callable[[bytes, bytes, list[bytes]], list[bytes]]
"""A function that takes a directory's prefix, path and names, and returns the names to keep."""


class Entry(Struct, frozen=True, gc=False):
    """A regular file or a directory, with any link to it resolved."""

    path: bytes
    status: os.stat_result
    is_linked: bool
    """Whether it was reached through a link, in which case other entries may be the same file."""


class Tree(Struct):
    """The files and empty directories below a root, by their relative paths."""

    files: dict[bytes, Entry] = {}
    empty: list[bytes] = []

    def to_dir(self, files: dict[bytes, File]) -> Dir:
        executable = [p for p, entry in self.files.items() if entry.status.st_mode & stat.S_IXUSR]
        return Dir(files, executable, self.empty)


def resolve_on_host(path: bytes) -> bytes:
    """Return the real path of a link's target, as this machine sees it."""
    # `/dev/fd/63` leads to a pipe, but has no path to be resolved to.
    is_special = not (os.path.isfile(path) or os.path.isdir(path)) and os.path.exists(path)
    return path if is_special else os.path.realpath(path, strict=True)


def examine(path: bytes, shown: bytes, resolve: Resolver, is_linked: bool = False) -> Entry:
    """Return the entry at a path, or raise if it is a special file. `shown` names it in errors."""
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        try:
            target = resolve(path)
        except OSError as error:
            link = f"`{os.fsdecode(shown)}` is a link to `{os.fsdecode(os.readlink(path))}`"
            remedy = "remove the link, or put a copy of its target in its place"
            raise RunError(f"{link}, which cannot be read: {error.strerror}", remedy) from None
        path, status, is_linked = target, os.stat(target), True
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        cause = f"`{os.fsdecode(shown)}` is a pipe, socket or device"
        raise RunError(cause, "only regular files and directories can be values")
    return Entry(path, status, is_linked)


def walk(
    root: Entry,
    shown: bytes,
    resolve: Resolver,
    skip: os.stat_result | None = None,
    select: Selector | None = None,
) -> Tree:
    """Return the tree below `root`, without the directory `skip` or what `select` leaves out."""
    tree = Tree()
    stack: list[tuple[bytes, Entry, tuple[tuple[int, int], ...]]] = [(b"", root, ())]
    while stack:
        prefix, directory, ancestors = stack.pop()
        identity = directory.status.st_dev, directory.status.st_ino
        if identity in ancestors:
            link = os.fsdecode(shown + b"/" + prefix[:-1])
            raise RunError(f"`{link}` links to a directory that holds it", "remove the link")
        names = os.listdir(directory.path)
        if select:
            names = select(prefix, directory.path, names)
        if prefix and not names:
            tree.empty.append(prefix[:-1])
        for name in names:
            path = prefix + name
            entry = examine(
                directory.path + b"/" + name, shown + b"/" + path, resolve, directory.is_linked
            )
            if not stat.S_ISDIR(entry.status.st_mode):
                tree.files[path] = entry
            elif not (skip and os.path.samestat(entry.status, skip)):
                stack.append((path + b"/", entry, (*ancestors, identity)))
    return tree
