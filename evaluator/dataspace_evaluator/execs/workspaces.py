"""The directory that a script works in and passes on.

A file that the script leaves alone is known by its stamp, and is not read again. The directory
is kept for the exec that takes it next, so a chain of commands copies its inputs once.

A dir cannot hold links, so they are listed in a file of it, and made again for the next script.
"""

import io
import mmap
import os
import stat
import time
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from ..ages import times_of
from ..digests import Digest
from ..errors import ExecError, RunError
from ..storage import transfer
from ..storage.disk import SEAL
from ..storage.store import Store
from ..storage.streams import hashed
from ..storage.trees import Resolver
from ..tokens import Dir, File, path_segments
from .scratch import remove_tree

LINKS = b".dataspace-links"
"""Each link's path and target, with a NUL after each."""

_MAX_KEPT = 4
_MAX_LINKS_SIZE = 64 << 20

_Stamp = tuple[int, int, int, int]
_Write = Callable[[File, bytes, int, int], int | None]
"""Takes a file, and its path, mode and time. Gives its inode if it has only lent it."""


class _Listing(Struct):
    files: dict[bytes, os.stat_result] = {}
    links: dict[bytes, bytes] = {}
    directories: list[bytes] = []
    others: list[bytes] = []

    def stamps(self) -> dict[bytes, _Stamp]:
        return {path: _stamp(status) for path, status in self.files.items()}


class Shelf:
    """The directories that one run's scripts have left, by the digest of what is in them."""

    def __init__(self, new_path: Callable[[], bytes]) -> None:
        self._new_path = new_path
        self._kept: dict[Digest, tuple[bytes, dict[bytes, _Stamp], list[bytes]]] = {}

    @cached_property
    def has_true_stamps(self) -> bool:
        """On tmpfs, for one, a write through a memory map can leave a file's times as they were."""
        with open(self._new_path(), "x+b", buffering=0) as probe:
            probe.write(b"0")
            os.utime(probe.fileno(), (0, 0))
            with mmap.mmap(probe.fileno(), 0) as mapped:
                mapped[0] += 1
            return bool(os.fstat(probe.fileno()).st_mtime)

    def keep(self, digest: Digest, path: bytes, listing: _Listing) -> None:
        with suppress(OSError):
            os.rename(path, place := self._new_path())
            self._kept.setdefault(digest, (place, listing.stamps(), sorted(listing.directories)))
        for old in list(self._kept)[:-_MAX_KEPT]:
            if entry := self._kept.pop(old, None):
                remove_tree(entry[0])

    def take(self, digest: Digest, path: bytes) -> dict[bytes, _Stamp]:
        """Move it to `path`, unless it has been touched since. Returns the files that are there."""
        if entry := self._kept.pop(digest, None):
            found = _list(place := entry[0])
            is_plain = not (found.links or found.others)
            if is_plain and (place, found.stamps(), sorted(found.directories)) == entry:
                os.rename(place, path)
                return entry[1]
            remove_tree(place)
        return {}


class Workspace:
    def __init__(
        self, given: Dir, ages: tuple[int, ...], path: bytes, repository: Store, shelf: Shelf
    ) -> None:
        self._given, self._ages, self._path = given, ages, path
        self._repository, self._shelf = repository, shelf
        self._stamps: dict[bytes, _Stamp] = {}
        self._lent: dict[bytes, int] = {}
        """Inodes, of files that are only in an overlay while the script runs."""

    def lay_out(self, write: _Write, needed: list[bytes]) -> None:
        """`needed` are directories."""
        given, links = transfer.without_references(self._repository, self._given), self._links()
        assert isinstance(given, Dir)
        self._stamps = self._shelf.take(given.identity, self._path)
        # A blob that is lent has the time of its seal, so most bytes are given that one.
        times = times_of(given, self._ages, SEAL)

        def date(name: bytes, mtime: int) -> None:
            os.utime(path := self._path + b"/" + name, ns=(mtime, mtime))
            self._stamps[name] = _stamp(os.lstat(path))

        def write_one(file: File, path: bytes, mode: int) -> None:
            name = path[len(self._path) + 1 :]
            if inode := write(file, path, mode, mtime := times.get(name, SEAL)):
                self._lent[name] = inode
            else:
                date(name, mtime)

        for name in [name for name, stamp in self._stamps.items() if stamp[3] != times[name]]:
            date(name, times[name])
        files = {p: f for p, f in given.files.items() if p != LINKS and not _is_under(p, links)}
        self._known = {b"/".join(path_segments(path)): file for path, file in files.items()}
        absent = {path: file for path, file in files.items() if path not in self._stamps}
        parents = [
            path.rpartition(b"/")[0]
            for path in links
            if not _is_under(os.path.dirname(path), links)
        ]
        empty = [path for path in (*given.empty, *parents, *needed) if path]
        rest = Dir(absent, given.executable, empty)
        transfer.lay_out(self._repository, rest, self._path, write_one)
        for path in needed:
            os.makedirs(self._path + b"/" + path, exist_ok=True)
        # Last, and never through another, so that none can lead a write or a mount elsewhere.
        for path, target in links.items():
            if not _is_under(os.path.dirname(path), links):
                with suppress(FileExistsError):
                    os.symlink(target, self._path + b"/" + path)
        self._let_clock_pass()

    def collect(self, resolve: Resolver) -> Dir:
        if os.path.islink(self._path) or not os.path.isdir(self._path):
            raise ExecError("the script removed its workspace")
        found, files = _list(self._path), {}
        found.files.pop(LINKS, None)
        untouched = {
            path: self._known[path]
            for path, status in found.files.items()
            if self._is_untouched(path, status)
        }
        absent = self._repository.missing_here([f.identity for f in untouched.values() if f.places])
        for path in found.files:
            if (file := untouched.get(path)) and file.digest not in absent:
                files[path] = File(file.size, file.digest)
            else:
                with open(self._path + b"/" + path, "rb", buffering=0) as stream:
                    files[path] = self._repository.put(stream)
        executable = {path for path, s in found.files.items() if s.st_mode & stat.S_IXUSR}
        if found.links:
            self._add_links(found.links, resolve, files, executable)
        self._found, self._left = found, Dir(files, executable, found.directories)
        return self._left

    def shelve(self) -> None:
        """Once nothing else needs it. No name of a blob may stay, as a script could write."""
        found = self._found
        lent = [p for p, status in found.files.items() if self._lent.get(p) == status.st_ino]
        with suppress(OSError):
            for path in (*lent, *found.links):
                os.unlink(self._path + b"/" + path)
                found.files.pop(path, None)
            # A write to one name would show at the other, as it does not in a cached workspace.
            if all(status.st_nlink == 1 for status in found.files.values()):
                self._shelf.keep(self._left.identity, self._path, found)

    def _is_untouched(self, path: bytes, status: os.stat_result) -> bool:
        if self._stamps.get(path) != _stamp(status):
            return self._lent.get(path) == status.st_ino
        if self._shelf.has_true_stamps:
            return True
        with open(self._path + b"/" + path, "rb", buffering=0) as stream:
            return hashed(stream).has_bytes_of(self._known[path])

    def _links(self) -> dict[bytes, bytes]:
        if not (listed := self._given.files.get(LINKS)):
            return {}
        text = io.BytesIO()
        if listed.size <= _MAX_LINKS_SIZE:
            transfer.copy_file(self._repository, listed, text.write)
        words = text.getvalue().split(b"\0")[:-1]
        if not words or len(words) % 2 or not all(words):
            raise RunError(
                f"the workspace's `{LINKS.decode()}` is not a list of links", "remove it"
            )
        pairs = zip(words[::2], words[1::2], strict=True)
        return {b"/".join(path_segments(path)): target for path, target in pairs}

    def _add_links(
        self,
        links: dict[bytes, bytes],
        resolve: Resolver,
        files: dict[bytes, File],
        executable: set[bytes],
    ) -> None:
        """One that leads into the workspace is also there as its target, for other readers."""
        listed, inside = [], self._path + b"/"
        real = sorted(files)
        for path, target in sorted(links.items()):
            if (target + b"/").startswith(inside):  # The next script on this host has another path.
                target = os.path.relpath(target, os.path.dirname(inside + path))
            listed += [path, target]
            with suppress(OSError):
                if not (reached := resolve(inside + path)).startswith(inside):
                    continue
                name = reached.removeprefix(inside)
                within = slice(bisect_left(real, name + b"/"), bisect_left(real, name + b"0"))
                for original in [name] if name in files else real[within]:
                    files[copy := path + original[len(name) :]] = files[original]
                    executable.update([copy] * (original in executable))
        files[LINKS] = self._repository.put(io.BytesIO(b"\0".join([*listed, b""])))

    def _let_clock_pass(self) -> None:
        """A write in the same tick of the file system's clock could leave a stamp as it is."""
        latest = max((stamp[2] for stamp in self._stamps.values()), default=0)
        for _ in range(20):
            os.utime(self._path)
            if os.stat(self._path).st_ctime_ns > latest:
                return
            time.sleep(0.001)
        self._stamps = {}


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns


def _is_under(path: bytes, links: dict[bytes, bytes]) -> bool:
    """Or is one of them."""
    while links and path and path not in links:
        path = path.rpartition(b"/")[0]
    return bool(links and path)


def _list(root: bytes) -> _Listing:
    found, waiting = _Listing(), [b""]
    for prefix in waiting:
        with os.scandir(root + b"/" + prefix) as entries:
            for entry in entries:
                path = prefix + entry.name
                if entry.is_symlink():
                    found.links[path] = os.readlink(entry.path)
                elif entry.is_dir():
                    found.directories.append(path)
                    waiting.append(path + b"/")
                elif entry.is_file():
                    found.files[path] = entry.stat()
                else:
                    found.others.append(path)
    return found
