"""The workspace, a directory that a script works in and passes on to the next.

A file that the script leaves alone is recognised by its stamp (inode, size and times), and is not
read again. The directory is kept for the exec that takes it next, so a chain of commands copies its
inputs once.

A dir cannot hold symbolic links, so they are listed in one of its files, and made again for the
next script.
"""

import io
import logging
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
from .zero_copy import LINKED_MODE

log = logging.getLogger(__name__)

LINKS = b".dataspace-links"
"""The file that lists each symbolic link's path and target, with a NUL after each."""
PATH_VARIABLE = b"REANA_WORKSPACE"
"""The variable that holds the workspace's path. Converted workflows expect this name."""

_MAX_KEPT = 4
_MAX_LINKS_BYTES = 64 << 20
_INPUT_AGE_NANOSECONDS = 2 * 10**9
"""Inputs are older than what a command writes, even to a tool that compares whole seconds."""

_Stamp = tuple[int, int, int, int]
_Key = tuple[Digest, PackedAttributes | None]
_Write = Callable[[File, bytes, int | None], int | None]
"""Writes a file at a path. Given a time, it may link the file instead, and returns its inode."""


class _Listing(Struct):
    """The entries of a directory tree, by type."""

    files: dict[bytes, os.stat_result] = {}
    links: dict[bytes, bytes] = {}
    directories: list[bytes] = []
    others: list[bytes] = []
    statuses: dict[bytes, os.stat_result] = {}
    """The status of each entry that is passed on, whatever its type."""

    def stamps(self) -> dict[bytes, _Stamp]:
        return {path: _stamp(status) for path, status in self.files.items()}


class WorkspaceCache:
    """Keeps the workspaces that one run's scripts have left, by their contents."""

    def __init__(self, new_path: Callable[[], bytes]) -> None:
        self._new_path = new_path
        self._kept: dict[_Key, tuple[bytes, dict[bytes, _Stamp], list[bytes]]] = {}

    @cached_property
    def has_reliable_stamps(self) -> bool:
        """Return whether every write changes a file's stamp on this file system.

        On tmpfs, for one, a write through a memory map can leave a file's times as they were.
        """
        with open(self._new_path(), "x+b", buffering=0) as probe:
            probe.write(b"0")
            os.utime(probe.fileno(), (0, 0))
            with mmap.mmap(probe.fileno(), 0) as mapped:
                mapped[0] += 1
            return bool(os.fstat(probe.fileno()).st_mtime)

    def keep(self, key: _Key, path: bytes, listing: _Listing) -> None:
        """Move a workspace into the cache, and evict the oldest ones."""
        kept_path = self._new_path()
        os.rename(path, kept_path)
        self._kept.setdefault(key, (kept_path, listing.stamps(), sorted(listing.directories)))
        for old in list(self._kept)[:-_MAX_KEPT]:
            if evicted := self._kept.pop(old, None):
                remove_tree(evicted[0])

    def take(self, key: _Key, path: bytes) -> dict[bytes, _Stamp]:
        """Move a cached workspace to `path`, and return the stamps of its files.

        Return no stamps if there is no such workspace, or if it has changed since it was kept.
        """
        if entry := self._kept.pop(key, None):
            kept_path, stamps, directories = entry
            found = _list(kept_path)
            is_plain = not (found.links or found.others)
            if is_plain and found.stamps() == stamps and sorted(found.directories) == directories:
                os.rename(kept_path, path)
                return stamps
            log.debug("a cached workspace has changed, so it is written again")
            remove_tree(kept_path)
        return {}


class Workspace:
    """The workspace of one exec, from its layout before the script to its listing afterwards."""

    def __init__(
        self, spec: ExecSpec, path: bytes, blobs: TieredStore, workspace_cache: WorkspaceCache
    ) -> None:
        assert spec.workspace is not None
        self.roots = [os.fsencode(name) for name in spec.roots]
        """The directories of the workspace that the script also finds at `/NAME`."""
        self._input = spec.workspace
        self._packed = spec.attributes
        self._workdir = os.fsencode(spec.workdir)
        self._path = path
        self._blobs = blobs
        self._workspace_cache = workspace_cache
        self._stamps: dict[bytes, _Stamp] = {}
        self._linked_inodes: dict[bytes, int] = {}
        """The inodes of the files that are only in an overlay while the script runs."""

    def variables(self, visible_path: bytes) -> dict[bytes, bytes]:
        """Return the variables of a script that sees the workspace at this path."""
        return {PATH_VARIABLE: visible_path}

    def rewrite_roots(self, text: bytes) -> bytes:
        """Replace each `/NAME` in a script by the root's real path, if it cannot be mounted."""
        if not self.roots:
            return text
        names = b"|".join(map(re.escape, self.roots))
        return re.sub(rb"(?<![\w./~*})\]-])/(?:%s)(?![\w.-])" % names, self._path + rb"\g<0>", text)

    def lay_out(self, write: _Write) -> None:
        """Make the workspace as the last command left it, with its roots and working directory."""
        needed = [path for path in (*self.roots, self._workdir) if path]
        given, links = transfer.without_remote_files(self._blobs, self._input), self._links()
        assert isinstance(given, Dir)
        self._stamps = self._workspace_cache.take((given.identity, self._packed), self._path)
        os.makedirs(self._path, exist_ok=True)
        files = {p: f for p, f in given.files.items() if p != LINKS and not _is_under(p, links)}
        self._known = {_normalized(path): file for path, file in files.items()}
        now = self._read_clock()
        self._expected = self._attributes(given, now)
        hard_links = {
            path: each.linked_to
            for path, each in self._expected.items()
            if path in self._known and self._known[path] == self._known.get(each.linked_to)
        }
        originals = set(hard_links.values())

        def write_one(file: File, path: bytes, _: int) -> None:
            name = path[len(self._path) + 1 :]
            expected = self._expected[name]
            may_link = stat.S_IMODE(expected.mode) == LINKED_MODE and name not in originals
            if inode := write(file, path, expected.mtime if may_link else None):
                self._linked_inodes[name] = inode

        absent = {p: f for p, f in files.items() if p not in self._stamps and p not in hard_links}
        pipes = [
            _normalized(path) for path, each in self._expected.items() if stat.S_ISFIFO(each.mode)
        ]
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
        self._wait_for_next_tick(now)

    def collect(self, resolve: Resolver) -> Dir:
        """Store what the script left in the workspace, and return it as a dir."""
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
        self._listing, self._output = found, Dir(files, executable, found.directories)
        left = file_attributes.observe(
            found.statuses, self._expected, self._started, self._read_clock()
        )
        self._output.attributes = file_attributes.pack(left)
        return self._output

    def keep_for_reuse(self) -> None:
        """Move the collected workspace into the cache.

        Links to the store's blobs are removed first, since the next script could write through
        them.
        """
        found = self._listing
        linked = [
            p for p, status in found.files.items() if self._linked_inodes.get(p) == status.st_ino
        ]
        try:
            for path in (*linked, *found.links):
                os.unlink(self._path + b"/" + path)
                found.files.pop(path, None)
            # A file may have another name outside the workspace, through which it could change.
            if all(status.st_nlink == 1 for status in found.files.values()):
                self._workspace_cache.keep(
                    (self._output.identity, self._output.attributes), self._path, found
                )
        except OSError as error:
            log.debug("cannot keep a workspace for the next exec: %s", error)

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
        executable = set(map(_normalized, given.executable))
        plain, program = (Attributes(stat.S_IFREG | mode, time) for mode in (0o644, 0o755))
        return {path: program if path in executable else plain for path in self._known} | recorded

    def _apply_attributes(self, now: int) -> None:
        """Set the mode and time of everything that has been laid out, and note files' stamps."""
        directory = Attributes(stat.S_IFDIR | 0o755, now - _INPUT_AGE_NANOSECONDS)
        # A listing follows no link, and in reverse no directory is locked before its entries.
        for name, status in reversed(_list(self._path).statuses.items()):
            path, expected = self._at(name), self._expected.setdefault(name, directory)
            if status.st_mode != expected.mode and not stat.S_ISLNK(status.st_mode):
                os.chmod(path, stat.S_IMODE(expected.mode))
            if (status.st_mode, status.st_mtime_ns) != (expected.mode, expected.mtime):
                os.utime(path, ns=(expected.mtime, expected.mtime), follow_symlinks=False)
                status = os.lstat(path)
            if name in self._known:
                self._stamps[name] = _stamp(status)

    def _is_untouched(self, path: bytes, status: os.stat_result) -> bool:
        if self._stamps.get(path) != _stamp(status):
            return self._linked_inodes.get(path) == status.st_ino
        if self._workspace_cache.has_reliable_stamps:
            return True
        with open(self._path + b"/" + path, "rb", buffering=0) as stream:
            return hashed(stream).has_bytes_of(self._known[path])

    def _links(self) -> dict[bytes, bytes]:
        """Return the targets of the symbolic links that the input lists, by path."""
        if not (listed := self._input.files.get(LINKS)):
            return {}
        text = io.BytesIO()
        if listed.size <= _MAX_LINKS_BYTES:
            transfer.copy_file(self._blobs, listed, text.write)
        words = text.getvalue().split(b"\0")[:-1]
        if not words or len(words) % 2 or not all(words):
            raise RunError(
                f"the workspace's `{LINKS.decode()}` is not a list of links", "remove it"
            )
        pairs = zip(words[::2], words[1::2], strict=True)
        return {_normalized(path): target for path, target in pairs}

    def _add_links(
        self,
        links: dict[bytes, bytes],
        resolve: Resolver,
        files: dict[bytes, File],
        executable: set[bytes],
    ) -> None:
        """Add the list of symbolic links to `files`.

        A link that leads into the workspace is also added as a copy of its target, for readers that
        do not know the list.
        """
        listed, inside = [], self._path + b"/"
        real = sorted(files)
        for path, target in sorted(links.items()):
            if (target + b"/").startswith(inside):  # The next script on this host has another path.
                target = os.path.relpath(target, os.path.dirname(inside + path))
            listed += [path, target]
            with suppress(OSError):  # A dangling link is only listed.
                reached = resolve(inside + path)
                if not reached.startswith(inside):
                    continue
                name = reached.removeprefix(inside)
                within = slice(bisect_left(real, name + b"/"), bisect_left(real, name + b"0"))
                originals = [name] if name in files else real[within]
                for original in originals:
                    copy = path + original[len(name) :]
                    files[copy] = files[original]
                    if original in executable:
                        executable.add(copy)
        files[LINKS] = self._blobs.put(io.BytesIO(b"\0".join([*listed, b""])))

    def _wait_for_next_tick(self, now: int) -> None:
        """Wait for the file system's clock to advance, or else discard the stamps.

        A write in the same tick could leave a stamp as it is.
        """
        latest = max([now, *(stamp[2] for stamp in self._stamps.values())])
        for _ in range(20):
            self._started = self._read_clock()
            if self._started > latest:
                return
            time.sleep(0.001)
        self._stamps = {}


def _normalized(path: bytes) -> bytes:
    return b"/".join(path_segments(path))


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns


def _is_under(path: bytes, links: dict[bytes, bytes]) -> bool:
    """Return whether a path is one of the links, or is below one."""
    while links and path and path not in links:
        path = path.rpartition(b"/")[0]
    return bool(links and path)


def _list(root: bytes) -> _Listing:
    """List a tree, parents first. An entry that its owner cannot read is then made readable."""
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
