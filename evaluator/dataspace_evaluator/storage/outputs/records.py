"""The store's record of what has been saved at each of a user's paths.

Paths in a record are relative to the saved path, and start with a slash. The empty path is the
saved path itself.
"""

import logging
import os
from collections.abc import Set

from msgspec import DecodeError, Struct, msgpack

from ...core.digests import Digest, digest_of
from ...core.errors import UnavailableError
from ..database import Database

log = logging.getLogger(__name__)


class SavedFile(Struct, frozen=True, array_like=True, gc=False):
    """One file as a save left it."""

    digest: Digest
    size: int
    stamp: str
    """The file has the digest while it has this stamp, which is empty if it cannot be trusted."""
    was_written: bool
    """False for a user's own file that had the right bytes already, and so is never removed."""


class OutputRecord(Struct, omit_defaults=True):
    """What saves have left at one path."""

    files: dict[bytes, SavedFile] = {}
    directories: set[bytes] = set()
    """The directories that were made by saving, and so may be removed once they are empty."""
    pending: dict[bytes, SavedFile] = {}
    """The files that an unfinished save may have written."""
    staging: list[bytes] = []
    """The absolute paths of the temporary directories that an unfinished save may have left."""
    hidden_files: dict[Digest, SavedFile] = {}
    hidden_directories: set[Digest] = set()
    """After a purge, these two replace `files` and `directories`, with a digest for each path."""


def read_record(database: Database, path: bytes) -> OutputRecord:
    """Return the path's record, or an empty one, by which all that is there is the user's own."""
    sql = "SELECT record FROM outputs WHERE path IN (?, ?)"
    if rows := database.query(sql, path, _hidden(path)):
        try:
            return _with_paths(path, msgpack.decode(rows[0][0], type=OutputRecord))
        except DecodeError as error:
            log.info("ignoring the damaged record of %s: %s", os.fsdecode(path), error)
    return OutputRecord()


def write_record(database: Database, path: bytes, record: OutputRecord) -> bool:
    """Store the path's record, and return whether that worked."""
    try:
        with database.transaction(durable=False) as connection:
            connection.execute("DELETE FROM outputs WHERE path = ?", [_hidden(path)])
            connection.execute("REPLACE INTO outputs VALUES (?, ?)", (path, msgpack.encode(record)))
    except UnavailableError as error:
        # A full store must not keep results from being copied out.
        log.info("cannot record what was saved at %s: %s", os.fsdecode(path), error)
        return False
    return True


def hide_paths(database: Database, purged: Set[Digest]) -> None:
    """Replace the paths within each record by their digests, since a path can be purged data.

    The saved path itself is replaced too, if a purged file was saved there.
    """
    with database.transaction() as connection:
        connection.execute("BEGIN IMMEDIATE")
        for root, encoded in connection.execute("SELECT path, record FROM outputs").fetchall():
            try:
                record = msgpack.decode(encoded, type=OutputRecord)
            except DecodeError as error:
                log.info("skipping a damaged record of a saved path: %s", error)
                continue
            files = {digest_of(p): file for p, file in (record.pending | record.files).items()}
            directories = set(map(digest_of, record.directories))
            hidden = OutputRecord(
                staging=record.staging,
                hidden_files=record.hidden_files | files,
                hidden_directories=record.hidden_directories | directories,
            )
            holds_purged = any(f.digest in purged for f in hidden.hidden_files.values())
            key = _hidden(root) if holds_purged and os.path.isabs(root) else root
            sql = "UPDATE OR REPLACE outputs SET path = ?, record = ? WHERE path = ?"
            connection.execute(sql, (key, msgpack.encode(hidden), root))


def _hidden(path: bytes) -> bytes:
    return digest_of(path).encode()


def _with_paths(root: bytes, record: OutputRecord) -> OutputRecord:
    """Return the record with its hidden paths restored, from the files that are there now."""
    if not (record.hidden_files or record.hidden_directories):
        return record
    paths = [b""]
    for parent, directories, names in os.walk(root):
        paths += [os.path.join(parent, name).removeprefix(root) for name in (*directories, *names)]
    found = OutputRecord(staging=record.staging)
    for path in paths:
        digest = digest_of(path)
        if saved := record.hidden_files.get(digest):
            found.files[path] = saved
        elif digest in record.hidden_directories:
            found.directories.add(path)
    return found


def prune_records(database: Database) -> None:
    """Delete the records of the paths that no longer exist."""
    paths = [path for (path,) in database.scan("outputs", "path")]
    gone = [(path,) for path in paths if os.path.isabs(path) and not os.path.lexists(path)]
    database.write("DELETE FROM outputs WHERE path = ?", gone)
