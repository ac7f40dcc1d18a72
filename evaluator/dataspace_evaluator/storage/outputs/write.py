"""Carrying out a save: staging files in temporary directories, then renaming them into place."""

import logging
import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from ...core.batching import batched
from ...core.errors import DamagedError
from ...model.artifacts import File
from ...model.file_signatures import SIGNATURE_SIZE, require_same_format
from ..blobs import transfer
from ..blobs.tiered import TieredStore
from ..database import Database
from ..ranges import PART_SIZE
from ..streams import (
    create,
    hashed_copy,
    no_more_open_than,
    temporary_name,
)
from .destination import file_stamp, parents_of
from .plan import SavePlan
from .records import OutputRecord, SavedFile, write_record

log = logging.getLogger(__name__)


class PlanWriter:
    """Carries out a plan. Given a database, it keeps the saved path's record there up to date."""

    def __init__(self, plan: SavePlan, store: TieredStore, database: Database | None) -> None:
        self.notes: list[str] = []
        self._plan = plan
        self._destination = plan.destination
        self._root = plan.destination.root
        self._record = plan.destination.record
        self._store = store
        self._database = database
        self._staged: dict[bytes, bytes] = {}
        self._written: dict[bytes, SavedFile] = {}

    def write(self) -> None:
        plan, record = self._plan, self._record
        is_as_recorded = plan.unchanged == record.files and record.directories <= plan.directories
        if is_as_recorded and not (plan.changed or plan.new_directories or record.staging):
            return
        os.makedirs(os.path.dirname(self._root), exist_ok=True)
        parents = {path: self._nearest_directory(path) for path in plan.changed}
        staging = {parent: temporary_name(parent) for parent in set(parents.values())}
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
            self._stage({path: staging[parent] for path, parent in parents.items()})
            _remove_staging(abandoned)
            try:
                self._commit()
            except KeyboardInterrupt:
                self._commit()  # Finishing is quick, and half of a swap would lose a file.
                raise
        finally:
            _remove_staging(staging.values())
        directories = record.directories & plan.directories
        self._save_record(OutputRecord(plan.unchanged | self._written, directories))

    def _nearest_directory(self, path: bytes) -> bytes:
        """Return the directory in which to stage a file, so that renaming it crosses no mount."""
        for parent in parents_of(path):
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
        artifact = self._plan.artifact
        if isinstance(artifact, File) and changed:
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
        """Write a large shared blob with no local copy kept, and return whether that worked."""
        try:
            if stream := self._store.stream_uncached(file):
                with create(temporary, mode) as out:
                    if hashed_copy(stream, out.write).has_bytes_of(file):
                        return True
                log.info("the blob %s arrived with another digest", file.identity)
        except DamagedError as error:
            # The caller now reads the blob through the store, which finds where the damage is.
            log.info("cannot stream a blob to its path: %s", error)
        with suppress(FileNotFoundError):
            os.unlink(temporary)
        return False

    def _commit(self) -> None:
        """Remove the stale files and move the staged ones in. A second call finishes the job."""
        plan, root = self._plan, self._root
        while plan.stale:
            with suppress(FileNotFoundError):
                os.unlink(root + plan.stale.pop())
        for path in sorted(self._record.directories - plan.directories, reverse=True):
            if self._destination.is_directory(path):
                with suppress(OSError):  # The directory holds a file of the user's.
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


def _rename_and_stamp(temporary: bytes, path: bytes) -> str:
    """Move a file into place, and return a stamp that can be trusted at once, or else "".

    A write within the same tick of the clock would leave a new file's times as they are. So its
    time is set back by the least amount that the file system can show.
    """
    written = os.lstat(temporary)
    with suppress(OSError):
        os.utime(temporary, ns=(written.st_atime_ns, written.st_mtime_ns - 1))
    os.replace(temporary, path)
    status = os.lstat(path)
    is_trusted = status.st_mtime_ns < written.st_mtime_ns and status.st_ino == written.st_ino
    return file_stamp(path, status) if is_trusted else ""


def _remove_staging(directories: Iterable[bytes]) -> None:
    for directory in directories:
        if os.path.islink(directory):
            continue
        try:
            for name in os.listdir(directory):
                os.unlink(directory + b"/" + name)
            os.rmdir(directory)
        except OSError as error:
            log.debug("cannot remove a staging directory: %s", error)
