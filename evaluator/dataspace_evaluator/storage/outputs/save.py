"""Saving a file or dir at a user's path, as `-o`, Python's `save` and `Copy` do.

A save goes in three steps. It compares the value with what is there, and refuses if something of
the user's is in the way. It then writes each file that differs into a temporary directory. Only
then does it remove old files and rename the new ones into place. So it has read all its inputs
before it changes any, and a failure in the first two steps changes nothing.
"""

import logging
import os
import zlib
from collections.abc import Iterable

from ...core.errors import RunError
from ...model.artifacts import Artifact, File, LocalPath, files_of, path_segments
from ..blobs import transfer
from ..blobs.tiered import TieredStore
from ..database import Database
from ..locks import OUTPUTS, holding
from ..sources.stat_cache import (
    StatCache,
    inode_and_stamp,
)
from ..streams import (
    is_replaceable,
    open_target,
)
from .destination import Destination
from .plan import SavePlan
from .records import OutputRecord, read_record
from .write import PlanWriter

log = logging.getLogger(__name__)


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
        if not path_segments(only_path):  # The value is a fileset of one file.
            artifact = file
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
        plan = SavePlan(Destination(root, stat_cache, record), store, artifact, path)
        log.debug(
            "saving at %s: %d files to write, %d unchanged, %d to remove",
            os.fsdecode(root),
            len(plan.changed),
            len(plan.unchanged),
            len(plan.stale),
        )
        _store_overwritten(store, stat_cache, plan, [artifact, *inputs])
        writer = PlanWriter(plan, store, database if removes_stale else None)
        writer.write()
    return plan.notes + writer.notes


def _store_overwritten(
    store: TieredStore, stat_cache: StatCache, plan: SavePlan, inputs: Iterable[Artifact]
) -> None:
    """Put in the store each local input that the plan replaces, for whatever has yet to read it."""
    statuses = (plan.destination.status(path) for path in (*plan.changed, *plan.stale))
    if not (inodes := {inode_and_stamp(status)[0] for status in statuses if status}):
        return
    for file in (file for artifact in inputs for file in files_of(artifact)):
        place = file.places[0] if file.places else None
        if isinstance(place, LocalPath) and place.inode in inodes:
            try:
                transfer.put_artifact(store, stat_cache, file)
            except (RunError, FileNotFoundError) as error:
                log.debug("not storing an input that has already been replaced: %s", error)
