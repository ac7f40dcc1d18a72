"""The directory that a script works in and passes on.

A file that the script leaves alone is known by its stamp, and is not read again. The directory
is kept for the exec that takes it next, so a chain of commands copies its inputs once.

A dir cannot hold links, so they are listed in a file of it, and made again for the next script.
"""

import io
import mmap
import os
import re
import stat
import time
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from os.path import dirname

from msgspec import Struct

from ..core.digests import Digest
from ..core.errors import ExecError, RunError
from ..model.artifacts import Dir, File, PackedAttributes, path_segments
from ..model.execs import ExecSpec
from ..storage.blobs import transfer
from ..storage.blobs.tiered import TieredStore
from ..storage.sources.trees import Resolver
from ..storage.streams import hashed
from . import file_attributes
from .file_attributes import Attributes
from .scratch import remove_tree
from .zero_copy import LENT_MODE

LINKS = b".dataspace-links"
"""Each link's path and target, with a NUL after each."""

_MAX_KEPT = 4
_MAX_LINKS_SIZE = 64 << 20
_INPUT_AGE_NANOSECONDS = 2 * 10**9
"""Inputs are older than what a command writes, even to a tool that compares whole seconds."""

_Stamp = tuple[int, int, int, int]
_Key = tuple[Digest, PackedAttributes | None]
_Write = Callable[[File, bytes, int | None], int | None]
"""Writes a file at a path, or lends it if it is given a time. Returns a lent file's inode."""


class _Listing(Struct):
    files: dict[bytes, os.stat_result] = {}
    links: dict[bytes, bytes] = {}
    directories: list[bytes] = []
    others: list[bytes] = []
    statuses: dict[bytes, os.stat_result] = {}
    """Those of the entries that carry over, whatever their type."""

    def stamps(self) -> dict[bytes, _Stamp]:
        return {path: _stamp(status) for path, status in self.files.items()}


class WorkspaceCache:
    """The directories that one run's scripts have left, by what is in them."""

    def __init__(self, new_path: Callable[[], bytes]) -> None:
        self._new_path = new_path
        self._kept: dict[_Key, tuple[bytes, dict[bytes, _Stamp], list[bytes]]] = {}

    @cached_property
    def has_true_stamps(self) -> bool:
        """On tmpfs, for one, a write through a memory map can leave a file's times as they were."""
        with open(self._new_path(), "x+b", buffering=0) as probe:
            probe.write(b"0")
            os.utime(probe.fileno(), (0, 0))
            with mmap.mmap(probe.fileno(), 0) as mapped:
                mapped[0] += 1
            return bool(os.fstat(probe.fileno()).st_mtime)

    def keep(self, key: _Key, path: bytes, listing: _Listing) -> None:
        with suppress(OSError):
            os.rename(path, place := self._new_path())
            entry = place, listing.stamps(), sorted(listing.directories)
            self._kept.setdefault(key, entry)
        for old in list(self._kept)[:-_MAX_KEPT]:
            if evicted := self._kept.pop(old, None):
                remove_tree(evicted[0])

    def take(self, key: _Key, path: bytes) -> dict[bytes, _Stamp]:
        """Move it to `path`, unless it has been touched since. Returns the files that are there."""
        if entry := self._kept.pop(key, None):
            found = _list(place := entry[0])
            is_plain = not (found.links or found.others)
            if is_plain and (place, found.stamps(), sorted(found.directories)) == entry:
                os.rename(place, path)
                return entry[1]
            remove_tree(place)
        return {}


class Workspace:
    """The workspace of one exec, from its layout before the script to its listing afterwards."""

    def __init__(
        self, spec: ExecSpec, path: bytes, blobs: TieredStore, workspace_cache: WorkspaceCache
    ) -> None:
        assert spec.workspace is not None
        self.roots = [os.fsencode(name) for name in spec.roots]
        """The directories of the workspace that the script also finds at `/NAME`."""
        self._given = spec.workspace
        self._packed = spec.attributes
        self._workdir = os.fsencode(spec.workdir)
        self._path = path
        self._blobs = blobs
        self._workspace_cache = workspace_cache
        self._stamps: dict[bytes, _Stamp] = {}
        self._lent: dict[bytes, int] = {}
        """Inodes, of files that are only in an overlay while the script runs."""

    def variables(self, visible_path: bytes) -> dict[bytes, bytes]:
        """Return the variables of a script that sees the workspace at this path."""
        return {b"REANA_WORKSPACE": visible_path}

    def rewrite_roots(self, text: bytes) -> bytes:
        """Replace each `/NAME` in a script by the root's real path, for lack of mounts."""
        if not self.roots:
            return text
        names = b"|".join(map(re.escape, self.roots))
        return re.sub(rb"(?<![\w./~*})\]-])/(?:%s)(?![\w.-])" % names, self._path + rb"\g<0>", text)

    def lay_out(self, write: _Write) -> None:
        """Make the workspace as the last command left it, with its roots and working directory."""
        needed = [path for path in (*self.roots, self._workdir) if path]
        given, links = transfer.without_remote_files(self._blobs, self._given), self._links()
        assert isinstance(given, Dir)
        self._stamps = self._workspace_cache.take((given.identity, self._packed), self._path)
        os.makedirs(self._path, exist_ok=True)
        files = {p: f for p, f in given.files.items() if p != LINKS and not _is_under(p, links)}
        self._known = {_normal(path): file for path, file in files.items()}
        now = self._read_clock()
        self._wanted = self._attributes(given, now)
        hard_links = {
            path: each.linked_to
            for path, each in self._wanted.items()
            if path in self._known and self._known[path] == self._known.get(each.linked_to)
        }
        originals = set(hard_links.values())

        def write_one(file: File, path: bytes, _: int) -> None:
            wanted = self._wanted[name := path[len(self._path) + 1 :]]
            may_lend = stat.S_IMODE(wanted.mode) == LENT_MODE and name not in originals
            if inode := write(file, path, wanted.mtime if may_lend else None):
                self._lent[name] = inode

        absent = {p: f for p, f in files.items() if p not in self._stamps and p not in hard_links}
        pipes = [_normal(path) for path, each in self._wanted.items() if stat.S_ISFIFO(each.mode)]
        # Nothing is made through a link, which could lead a write or a mount elsewhere.
        specials = [p for p in (*hard_links, *pipes, *links) if not _is_under(dirname(p), links)]
        empty = [path for path in (*given.empty, *map(dirname, specials), *needed) if path]
        transfer.lay_out(self._blobs, Dir(absent, empty=empty), self._path, write_one)
        for path in needed:
            os.makedirs(self._at(path), exist_ok=True)
        for path in specials:
            with suppress(FileExistsError):
                if path in hard_links:
                    os.link(self._at(hard_links[path]), self._at(path), follow_symlinks=False)
                elif path in links:
                    os.symlink(links[path], self._at(path))
                else:
                    os.mkfifo(self._at(path))
        self._apply_attributes(now)
        self._let_clock_pass(now)

    def collect(self, resolve: Resolver) -> Dir:
        if os.path.islink(self._path) or not os.path.isdir(self._path):
            raise ExecError("the script removed its workspace")
        found, files = _list(self._path), {}
        found.files.pop(LINKS, None)
        found.statuses.pop(LINKS, None)
        untouched = {
            path: self._known[path]
            for path, status in found.files.items()
            if self._is_untouched(path, status)
        }
        absent = self._blobs.local.missing([f.identity for f in untouched.values() if f.places])
        for path in found.files:
            if (file := untouched.get(path)) and file.digest not in absent:
                files[path] = File(file.size, file.digest)
            else:
                with open(self._path + b"/" + path, "rb", buffering=0) as stream:
                    files[path] = self._blobs.put(stream)
        executable = {path for path, s in found.files.items() if s.st_mode & stat.S_IXUSR}
        if found.links:
            self._add_links(found.links, resolve, files, executable)
        self._found, self._left = found, Dir(files, executable, found.directories)
        left = file_attributes.observe(
            found.statuses, self._wanted, self._started, self._read_clock()
        )
        self._left.attributes = file_attributes.pack(left)
        return self._left

    def shelve(self) -> None:
        """Once nothing else needs it. No name of a blob may stay, as a script could write."""
        found = self._found
        lent = [p for p, status in found.files.items() if self._lent.get(p) == status.st_ino]
        with suppress(OSError):
            for path in (*lent, *found.links):
                os.unlink(self._path + b"/" + path)
                found.files.pop(path, None)
            # A file may have another name outside the workspace, through which it could change.
            if all(status.st_nlink == 1 for status in found.files.values()):
                self._workspace_cache.keep(
                    (self._left.identity, self._left.attributes), self._path, found
                )

    def _at(self, path: bytes) -> bytes:
        return self._path + b"/" + path

    def _read_clock(self) -> int:
        """Return the time that the file system would give to a write."""
        os.utime(self._path)
        return os.stat(self._path).st_mtime_ns

    def _attributes(self, given: Dir, now: int) -> dict[bytes, Attributes]:
        """Return the recorded attributes, and those of an input for each file that has none."""
        packed, time = self._packed, now - _INPUT_AGE_NANOSECONDS
        recorded = file_attributes.before_now(file_attributes.unpack(packed), now) if packed else {}
        executable = set(map(_normal, given.executable))
        plain, program = (Attributes(stat.S_IFREG | mode, time) for mode in (0o644, 0o755))
        return {path: program if path in executable else plain for path in self._known} | recorded

    def _apply_attributes(self, now: int) -> None:
        """Set the mode and time of everything that has been laid out, and note files' stamps."""
        directory = Attributes(stat.S_IFDIR | 0o755, now - _INPUT_AGE_NANOSECONDS)
        # Going by what is there, and upwards, follows no link and closes no directory too soon.
        for name, status in reversed(_list(self._path).statuses.items()):
            path, wanted = self._at(name), self._wanted.setdefault(name, directory)
            if status.st_mode != wanted.mode and not stat.S_ISLNK(status.st_mode):
                os.chmod(path, stat.S_IMODE(wanted.mode))
            if (status.st_mode, status.st_mtime_ns) != (wanted.mode, wanted.mtime):
                os.utime(path, ns=(wanted.mtime, wanted.mtime), follow_symlinks=False)
                status = os.lstat(path)
            if name in self._known:
                self._stamps[name] = _stamp(status)

    def _is_untouched(self, path: bytes, status: os.stat_result) -> bool:
        if self._stamps.get(path) != _stamp(status):
            return self._lent.get(path) == status.st_ino
        if self._workspace_cache.has_true_stamps:
            return True
        with open(self._path + b"/" + path, "rb", buffering=0) as stream:
            return hashed(stream).has_bytes_of(self._known[path])

    def _links(self) -> dict[bytes, bytes]:
        if not (listed := self._given.files.get(LINKS)):
            return {}
        text = io.BytesIO()
        if listed.size <= _MAX_LINKS_SIZE:
            transfer.copy_file(self._blobs, listed, text.write)
        words = text.getvalue().split(b"\0")[:-1]
        if not words or len(words) % 2 or not all(words):
            raise RunError(
                f"the workspace's `{LINKS.decode()}` is not a list of links", "remove it"
            )
        pairs = zip(words[::2], words[1::2], strict=True)
        return {_normal(path): target for path, target in pairs}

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
        files[LINKS] = self._blobs.put(io.BytesIO(b"\0".join([*listed, b""])))

    def _let_clock_pass(self, now: int) -> None:
        """A write in the same tick of the file system's clock could leave a stamp as it is."""
        latest = max([now, *(stamp[2] for stamp in self._stamps.values())])
        for _ in range(20):
            self._started = self._read_clock()
            if self._started > latest:
                return
            time.sleep(0.001)
        self._stamps = {}


def _normal(path: bytes) -> bytes:
    return b"/".join(path_segments(path))


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns


def _is_under(path: bytes, links: dict[bytes, bytes]) -> bool:
    """Or is one of them."""
    while links and path and path not in links:
        path = path.rpartition(b"/")[0]
    return bool(links and path)


def _list(root: bytes) -> _Listing:
    """List a tree, parents first. What its owner may not read is listed, and then made readable."""
    found, waiting = _Listing(), [b""]
    for prefix in waiting:
        with os.scandir(root + b"/" + prefix) as entries:
            for entry in entries:
                path, status = prefix + entry.name, entry.stat(follow_symlinks=False)
                needed = 0
                if entry.is_symlink():
                    found.links[path] = os.readlink(entry.path)
                elif entry.is_dir():
                    found.directories.append(path)
                    waiting.append(path + b"/")
                    needed = stat.S_IRUSR | stat.S_IXUSR
                elif entry.is_file():
                    found.files[path] = status
                    needed = stat.S_IRUSR
                else:
                    found.others.append(path)
                    if not stat.S_ISFIFO(status.st_mode):
                        continue
                found.statuses[path] = status
                if status.st_mode & needed != needed:
                    os.chmod(entry.path, status.st_mode | needed)
    return found
