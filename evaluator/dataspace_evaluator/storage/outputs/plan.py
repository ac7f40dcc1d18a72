"""Working out what a save has to write and remove. Nothing here changes the user's files."""

import os
import stat

from ...core.diagnostics import counted, printable
from ...core.errors import RunError
from ...model.artifacts import Artifact, File
from ..blobs import transfer
from ..blobs.tiered import TieredStore
from .destination import Destination, parents_of
from .records import SavedFile

_MAX_NAMED = 5


class SavePlan:
    """The changes that turn the destination into the artifact.

    Making a plan raises RunError if something of the user's is in the way.
    """

    def __init__(
        self, destination: Destination, store: TieredStore, artifact: Artifact, path: bytes
    ) -> None:
        self.destination = destination
        self.artifact = artifact
        self.path = path
        """The saved path as the user wrote it, for messages."""
        self.notes: list[str] = []
        self.changed: dict[bytes, tuple[File, int]] = {}
        """The files to write, with their modes."""
        self.unchanged: dict[bytes, SavedFile] = {}
        self.stale: set[bytes] = set()
        """The files to remove."""
        self.new_directories: set[bytes] = set()
        targets, self.directories = transfer.layout_of(artifact)
        self._adopt_pending()
        remote_files = [file for file, _ in targets.values() if file.remote]
        store.remote.fill_known_digests(remote_files)
        store.prefetch([file for file in remote_files if not file.digest])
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
        """Add to the record whatever an interrupted save turns out to have written."""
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
        """Return whether the file is as executable as it should be. Only a dir specifies that."""
        status = self.destination.status(path)
        if status and stat.S_ISLNK(status.st_mode):
            status = os.stat(self.destination.root + path)
        return not path or bool(status and status.st_mode & stat.S_IXUSR == mode & stat.S_IXUSR)

    def _find_stale(self) -> None:
        """Find the files that an earlier save wrote, and that the artifact no longer has."""
        destination = self.destination
        edited = []
        files = destination.record.files
        if not (paths := files.keys() - self.changed.keys() - self.unchanged.keys()):
            return
        # Where case is ignored, two paths may lead to one file.
        statuses = map(destination.status, self.unchanged)
        kept = {status.st_ino for status in statuses if status and status.st_nlink < 2}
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
        needed = {parent for path in (*self.changed, *absent) for parent in parents_of(path)}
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
        """Return whether the directory holds only what this save removes."""
        destination = self.destination
        staging = destination.record.staging
        waiting = [directory]
        for path in waiting:
            if destination.is_directory(path) and path in destination.record.directories:
                waiting += (path + b"/" + name for name in os.listdir(destination.root + path))
            elif path not in self.stale and destination.root + path not in staging:
                return False
        return True

    def _note_overwritten(self) -> None:
        destination = self.destination
        links: list[bytes] = []
        edited: list[bytes] = []
        for path in self.changed:
            if not (status := destination.status(path)):
                continue
            saved = destination.record.files.get(path)
            if stat.S_ISLNK(status.st_mode):
                links.append(path)
            elif saved and saved.was_written and not destination.is_as_written(path, saved):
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
