"""Saving a file or dir at a user's path, as `-o`, Python's `save` and `Copy` do.

A save goes in three steps. It compares the value with what is there, and refuses if something of
the user's is in the way. It then writes each file that differs into a temporary directory. Only
then does it remove old files and rename the new ones into place. So it has read all its inputs
before it changes any, and a failure in the first two steps changes nothing.
"""

import os
import stat
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...core.batching import batched
from ...core.diagnostics import counted, printable
from ...core.digests import Digest
from ...core.errors import DamagedError, RunError
from ...model.artifacts import Artifact, File, LocalPath, files_of, path_segments
from ...model.file_signatures import SIGNATURE_SIZE, require_same_format
from ..blobs import transfer
from ..blobs.tiered import TieredStore
from ..database import Database
from ..locks import OUTPUTS, holding
from ..ranges import PART_SIZE
from ..sources.filesystems import current_status, volume_of
from ..sources.stat_cache import (
    SETTLING_TIME_NS,
    StatCache,
    inode_and_stamp,
    local_file,
    local_place,
)
from ..streams import (
    create,
    hashed_copy,
    is_replaceable,
    no_more_open_than,
    open_target,
    temporary_name,
)
from .records import OutputRecord, SavedFile, read_record, write_record

_MAX_NAMED = 5


def save(
    database: Database,
    store: TieredStore,
    stat_cache: StatCache,
    artifact: Artifact,
    path: bytes,
    *,
    removes_stale: bool,
    inputs: Iterable[Artifact] = (),
) -> list[str]:
    """Save the artifact, and return the notes that the user should be shown.

    With `removes_stale`, the store records what is written, and files that an earlier save wrote
    and the artifact lacks are removed. Any of the `inputs` that is overwritten is stored first.
    """
    if not isinstance(artifact, File) and len(artifact.files) == 1 and not artifact.empty:
        [(only_path, file)] = artifact.files.items()
        artifact = artifact if path_segments(only_path) else file  # It is a fileset of one file.
    if isinstance(artifact, File):
        if path.endswith(b"/") or os.path.isdir(path):
            cause = f"{os.fsdecode(path)} is a directory, and the value is one file"
            raise RunError(cause, "give the path that the file is to have")
        if not is_replaceable(path):
            with open_target(path) as out:
                transfer.copy_file(store, artifact, out.write)
            return []
    root = os.path.realpath(path)
    database.directory("tmp")  # This makes the store, if it is new.
    with holding(database.home, OUTPUTS + zlib.crc32(root)):
        record = read_record(database, root) if removes_stale else OutputRecord()
        destination = _Destination(root, stat_cache, record)
        plan = _Plan(destination, store, artifact, path)
        writer = _Writer(destination, plan, store, database if removes_stale else None)
        _store_overwritten(store, stat_cache, plan, (artifact,), inputs)
        writer.write()
    return plan.notes + writer.notes


class _Destination:
    """This looks at what is at the saved path now. Its paths are those of an `OutputRecord`."""

    def __init__(self, root: bytes, stat_cache: StatCache, record: OutputRecord) -> None:
        self.root = root
        self.record = record
        self._stat_cache = stat_cache
        self._statuses: dict[bytes, os.stat_result | None] = {}
        self._hashed: dict[bytes, File] = {}
        self._is_directory: dict[bytes, bool] = {}

    def status(self, path: bytes) -> os.stat_result | None:
        """Return what `lstat` first gave for the path, or None if nothing is there."""
        if path not in self._statuses:
            try:
                self._statuses[path] = os.lstat(self.root + path)
            except (FileNotFoundError, NotADirectoryError):
                self._statuses[path] = None
        return self._statuses[path]

    def is_directory(self, path: bytes) -> bool:
        """Say whether it is a directory that is reached through no link."""
        if path not in self._is_directory:
            status = self.status(path) if self.is_inside(path) else None
            self._is_directory[path] = bool(status and stat.S_ISDIR(status.st_mode))
        return self._is_directory[path]

    def is_inside(self, path: bytes) -> bool:
        """Say whether only real directories lead to the path."""
        return not path or self.is_directory(_parent(path))

    def is_through_link(self, path: bytes) -> bool:
        status = self.status(path)
        return not self.is_inside(path) or bool(status and stat.S_ISLNK(status.st_mode))

    def holds(self, path: bytes, digest: Digest, size: int) -> bool:
        """Say whether reading the path, through any links, gives these bytes."""
        with suppress(OSError, RunError):
            if (status := self.status(path)) and stat.S_ISLNK(status.st_mode):
                status = os.stat(self.root + path)
            if status and stat.S_ISREG(status.st_mode) and status.st_size == size:
                return self._digest(path, status) == digest
        return False

    def is_as_written(self, path: bytes, saved: SavedFile | None) -> bool:
        """Say whether a save wrote this very file, and it still has the same bytes."""
        status = self.status(path) if self.is_inside(path) else None
        if not (saved and saved.was_written and status and stat.S_ISREG(status.st_mode)):
            return False
        return self.holds(path, saved.digest, saved.size)

    def trusted_stamp(self, path: bytes) -> str:
        """Return the stamp of a file that `holds` has looked at, if a change would alter it."""
        if path not in self._hashed:
            return self.record.files[path].stamp
        status, place = self.status(path), local_place(self._hashed[path])
        return _stamp(self.root + path, status) if status and place.settled else ""

    def _digest(self, path: bytes, status: os.stat_result) -> Digest:
        saved = self.record.files.get(path)
        if saved and saved.stamp and saved.stamp == _stamp(self.root + path, status):
            return saved.digest
        if path not in self._hashed:
            file = local_file(self.root + path, status)
            self._stat_cache.recall([file])
            self._stat_cache.identify(file)
            self._hashed[path] = file
        return self._hashed[path].identity


class _Plan:
    """This works out what has to be written and removed, and changes nothing."""

    def __init__(
        self, destination: _Destination, store: TieredStore, artifact: Artifact, path: bytes
    ) -> None:
        self.destination, self.artifact, self.path = destination, artifact, path
        self.notes: list[str] = []
        self.changed: dict[bytes, tuple[File, int]] = {}
        """These are the files to write, with their modes."""
        self.unchanged: dict[bytes, SavedFile] = {}
        self.stale: set[bytes] = set()
        """These are the files to remove."""
        self.new_directories: set[bytes] = set()
        targets, self.directories = transfer.layout_of(artifact)
        self._adopt_pending()
        references = [file for file, _ in targets.values() if file.remote]
        store.remote.recall_digests(references)
        store.prefetch([file for file in references if not file.digest])
        for target, (file, mode) in targets.items():
            self._compare(target, file, mode)
        self._find_stale()
        if self.changed or self.stale:
            # What a link leads to may be about to change.
            for target in [p for p in self.unchanged if destination.is_through_link(p)]:
                del self.unchanged[target]
                self.changed[target] = targets[target]
        self._require_room()
        self._note_overwritten()

    def _adopt_pending(self) -> None:
        record = self.destination.record
        for path, saved in record.pending.items():
            if self.destination.is_as_written(path, saved):
                record.files[path] = saved

    def _compare(self, path: bytes, file: File, mode: int) -> None:
        destination = self.destination
        if destination.holds(path, file.identity, file.size) and self._has_mode(path, mode):
            was_written = destination.is_as_written(path, destination.record.files.get(path))
            stamp = destination.trusted_stamp(path)
            self.unchanged[path] = SavedFile(file.identity, file.size, stamp, was_written)
        else:
            self.changed[path] = file, mode

    def _has_mode(self, path: bytes, mode: int) -> bool:
        """Only a dir says whether its files are executable."""
        status = self.destination.status(path)
        if status and stat.S_ISLNK(status.st_mode):
            status = os.stat(self.destination.root + path)
        return not path or bool(status and status.st_mode & stat.S_IXUSR == mode & stat.S_IXUSR)

    def _find_stale(self) -> None:
        destination, edited = self.destination, []
        files = destination.record.files
        if not (paths := files.keys() - self.changed.keys() - self.unchanged.keys()):
            return
        # Where case is ignored, two paths may lead to one file.
        kept = {s.st_ino for p in self.unchanged if (s := destination.status(p)) and s.st_nlink < 2}
        for path in paths:
            if not (status := destination.status(path)) or status.st_ino in kept:
                continue
            if destination.is_as_written(path, files[path]):
                self.stale.add(path)
            elif files[path].was_written:
                edited.append(path)
        self._note("kept {}, which the result no longer has, and which you have changed", edited)

    def _require_room(self) -> None:
        """Refuse to remove a file, link or directory of the user's for one of another kind."""
        destination = self.destination
        absent = [path for path in self.directories if not os.path.isdir(destination.root + path)]
        needed = {parent for path in (*self.changed, *absent) for parent in _parents(path)}
        for path in sorted(needed.union(absent)):
            if destination.is_directory(path):
                continue
            if (status := destination.status(path)) and path not in self.stale:
                kind = "link" if stat.S_ISLNK(status.st_mode) else "file"
                raise self._in_the_way(path, f"is a {kind}, and the result has a directory there")
            self.new_directories.add(path)
        for path in self.changed:
            if not (status := destination.status(path)):
                continue
            if stat.S_ISDIR(status.st_mode):
                if not self._would_be_emptied(path):
                    raise self._in_the_way(path, "is a directory, and the result has a file there")
            elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                raise self._in_the_way(path, "is a pipe, socket or device")

    def _would_be_emptied(self, directory: bytes) -> bool:
        destination, staging = self.destination, self.destination.record.staging
        for path in (waiting := [directory]):
            if destination.is_directory(path) and path in destination.record.directories:
                waiting += (path + b"/" + name for name in os.listdir(destination.root + path))
            elif path not in self.stale and destination.root + path not in staging:
                return False
        return True

    def _note_overwritten(self) -> None:
        destination, links, edited = self.destination, list[bytes](), list[bytes]()
        for path in self.changed:
            status, saved = destination.status(path), destination.record.files.get(path)
            if status and stat.S_ISLNK(status.st_mode):
                links.append(path)
            elif (
                status
                and saved
                and saved.was_written
                and not destination.is_as_written(path, saved)
            ):
                edited.append(path)
        self._note("replaced {}, where there was a link; what it led to is untouched", links)
        self._note("replaced {}, which had been changed since it was written", edited)

    def _note(self, template: str, paths: list[bytes]) -> None:
        if paths:
            named = ", ".join(self._shown(path) for path in sorted(paths)[:_MAX_NAMED])
            if len(paths) > _MAX_NAMED:
                named += f" and {counted(len(paths) - _MAX_NAMED, 'other file')}"
            self.notes.append(template.format(named))

    def _in_the_way(self, path: bytes, how: str) -> RunError:
        remedy = "nothing was written; move it away, or choose another path"
        return RunError(f"`{self._shown(path)}` {how}", remedy)

    def _shown(self, path: bytes) -> str:
        return printable(os.fsdecode(self.path.rstrip(b"/") + path))


class _Writer:
    """This carries a plan out. With a database, it keeps the record there up to date."""

    def __init__(
        self, destination: _Destination, plan: _Plan, store: TieredStore, database: Database | None
    ) -> None:
        self.notes: list[str] = []
        self._destination, self._root, self._record = (
            destination,
            destination.root,
            destination.record,
        )
        self._plan, self._store, self._database = plan, store, database
        self._staged: dict[bytes, bytes] = {}
        self._written: dict[bytes, SavedFile] = {}

    def write(self) -> None:
        plan, record = self._plan, self._record
        is_as_recorded = plan.unchanged == record.files and record.directories <= plan.directories
        if is_as_recorded and not (plan.changed or plan.new_directories or record.staging):
            return
        os.makedirs(os.path.dirname(self._root), exist_ok=True)
        places = {path: self._nearest_directory(path) for path in plan.changed}
        staging = {place: temporary_name(place) for place in set(places.values())}
        abandoned = record.staging
        record.staging = [*abandoned, *staging.values()]
        record.pending = {
            path: SavedFile(file.identity, file.size, "", was_written=True)
            for path, (file, _) in plan.changed.items()
        }
        record.directories |= plan.new_directories
        if plan.changed or plan.new_directories:
            self._save_record(record)
        try:
            self._stage({path: staging[place] for path, place in places.items()})
            _remove_staging(abandoned)
            try:
                self._commit()
            except KeyboardInterrupt:
                self._commit()  # It is brief, and half of a swap would lose a file.
                raise
        finally:
            _remove_staging(staging.values())
        directories = record.directories & plan.directories
        self._save_record(OutputRecord(plan.unchanged | self._written, directories))

    def _nearest_directory(self, path: bytes) -> bytes:
        """Return where to write a file first, from where renaming it crosses no mount."""
        for parent in _parents(path):
            if self._destination.is_directory(parent):
                return self._root + parent
        return os.path.dirname(self._root)

    def _stage(self, directories: dict[bytes, bytes]) -> None:
        changed, store = self._plan.changed, self._store
        store.prefetch([f for f, _ in changed.values() if f.remote or f.size <= PART_SIZE])
        for directory in set(directories.values()):
            try:
                os.mkdir(directory, 0o700)
            except OSError as error:
                error.filename = os.path.dirname(directory)
                raise
        for batch in batched(changed.items(), transfer.PRELOAD_COUNT):
            with store.local.preload(file for _, (file, _) in batch):
                for path, (file, mode) in batch:
                    self._staged[path] = b"%s/%d" % (directories[path], len(self._staged))
                    self._stage_file(path, file, mode)
        if isinstance(artifact := self._plan.artifact, File) and changed:
            with open(self._staged[b""], "rb") as stream:
                require_same_format(artifact.suffix, stream.read(SIGNATURE_SIZE), self._plan.path)

    def _stage_file(self, path: bytes, file: File, mode: int) -> None:
        temporary = self._staged[path]
        if (old := self._destination.status(path)) and stat.S_ISREG(old.st_mode):
            mode = no_more_open_than(old, mode)
        try:
            if not (file.size > PART_SIZE and self._download(file, temporary, mode)):
                transfer.write_file(self._store, file, temporary, mode)
        except OSError as error:
            if error.filename in (None, temporary):
                error.filename = self._plan.path.rstrip(b"/") + path
            raise

    def _download(self, file: File, temporary: bytes, mode: int) -> bool:
        """Write a large file that is in a shared store, without keeping a copy in this one."""
        with suppress(DamagedError):  # The usual way finds out whose fault it is.
            if stream := self._store.stream_uncached(file):
                with create(temporary, mode) as out:
                    if hashed_copy(stream, out.write).has_bytes_of(file):
                        return True
        with suppress(FileNotFoundError):
            os.unlink(temporary)
        return False

    def _commit(self) -> None:
        """This can be called again to finish, if it is interrupted."""
        plan, root = self._plan, self._root
        while plan.stale:
            with suppress(FileNotFoundError):
                os.unlink(root + plan.stale.pop())
        for path in sorted(self._record.directories - plan.directories, reverse=True):
            if self._destination.is_directory(path):
                with suppress(OSError):  # It holds a file of the user's.
                    os.rmdir(root + path)
        for path in sorted(plan.new_directories):
            with suppress(FileExistsError):
                os.mkdir(root + path)
        for path, temporary in self._staged.items():
            if path not in self._written and os.path.lexists(temporary):
                stamp = _rename_and_stamp(temporary, root + path)
                file, _ = plan.changed[path]
                self._written[path] = SavedFile(file.identity, file.size, stamp, was_written=True)

    def _save_record(self, record: OutputRecord) -> None:
        if self._database and not write_record(self._database, self._root, record):
            self.notes = ["the store could not record what was written, so none will be removed"]


def _store_overwritten(
    store: TieredStore, stat_cache: StatCache, plan: _Plan, *inputs: Iterable[Artifact]
) -> None:
    """Put in the store each local input that the plan replaces, for whatever has yet to read it."""
    statuses = (plan.destination.status(path) for path in (*plan.changed, *plan.stale))
    if not (inodes := {inode_and_stamp(status)[0] for status in statuses if status}):
        return
    for file in (
        file for artifacts in inputs for artifact in artifacts for file in files_of(artifact)
    ):
        place = file.places[0] if file.places else None
        if isinstance(place, LocalPath) and place.inode in inodes:
            with suppress(RunError, FileNotFoundError):  # It has been replaced already.
                transfer.put_artifact(store, stat_cache, file)


def _rename_and_stamp(temporary: bytes, path: bytes) -> str:
    """Return a stamp that can be trusted at once, or else an empty one.

    A write within the same tick of the clock would leave a new file's times as they are. So its
    time is set back by the least amount that the file system can show.
    """
    written = os.lstat(temporary)
    with suppress(OSError):
        os.utime(temporary, ns=(written.st_atime_ns, written.st_mtime_ns - 1))
    os.replace(temporary, path)
    status = os.lstat(path)
    is_trusted = status.st_mtime_ns < written.st_mtime_ns and status.st_ino == written.st_ino
    return _stamp(path, status) if is_trusted else ""


def _remove_staging(directories: Iterable[bytes]) -> None:
    for directory in directories:
        with suppress(OSError):
            for name in () if os.path.islink(directory) else os.listdir(directory):
                os.unlink(directory + b"/" + name)
            os.rmdir(directory)


def _stamp(path: bytes, status: os.stat_result) -> str:
    """Return a file's inode, size and times, or nothing on a disk where they prove nothing."""
    status = current_status(path, status)
    volume = volume_of(path, status, time.time_ns() - SETTLING_TIME_NS)
    return "" if volume is None else " ".join((*inode_and_stamp(status), volume))


def _parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def _parents(path: bytes) -> Iterator[bytes]:
    """Yield them from the nearest to the saved path itself."""
    while path:
        yield (path := _parent(path))
