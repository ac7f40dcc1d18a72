"""The store's record of what has been saved at each of a user's paths.

Paths in a record are relative to the saved path, and start with a slash. The empty path is the
saved path itself.
"""

import os
from collections.abc import Set
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack

from ...core.digests import Digest, digest_of
from ...core.errors import UnavailableError
from ..database import Database


class SavedFile(Struct, frozen=True, array_like=True, gc=False):
    digest: Digest
    size: int
    stamp: str
    """While the file has this stamp, it has this digest. It is empty if that cannot be trusted."""
    was_written: bool
    """This is false for a user's own file that had the right bytes already. It is never removed."""


class OutputRecord(Struct, omit_defaults=True):
    files: dict[bytes, SavedFile] = {}
    directories: set[bytes] = set()
    """These were made by saving, and so may be removed once they are empty."""
    pending: dict[bytes, SavedFile] = {}
    """A save that has not finished may have written these."""
    staging: list[bytes] = []
    """A save that has not finished may have left these temporary directories, by absolute path."""
    hidden_files: dict[Digest, SavedFile] = {}
    hidden_directories: set[Digest] = set()
    """After a purge, these take the place of the others. Each is known by its path's digest."""


def read_record(database: Database, path: bytes) -> OutputRecord:
    """Return an empty record if there is none, which makes all that is there the user's own."""
    with suppress(DecodeError):
        sql = "SELECT record FROM outputs WHERE path IN (?, ?)"
        for (encoded,) in database.query(sql, path, _hidden(path)):
            return _with_paths(path, msgpack.decode(encoded, type=OutputRecord))
    return OutputRecord()


def write_record(database: Database, path: bytes, record: OutputRecord) -> bool:
    """Return whether it was written. A full store must not keep results from being copied out."""
    with suppress(UnavailableError), database.transaction(durable=False) as connection:
        connection.execute("DELETE FROM outputs WHERE path = ?", [_hidden(path)])
        connection.execute("REPLACE INTO outputs VALUES (?, ?)", (path, msgpack.encode(record)))
        return True
    return False


def hide_paths(database: Database, purged: Set[Digest]) -> None:
    """Replace the paths within each record by their digests, since a path can be purged data.

    The saved path itself is replaced too, if a purged file was saved there.
    """
    with database.transaction() as connection:
        connection.execute("BEGIN IMMEDIATE")
        for root, encoded in connection.execute("SELECT path, record FROM outputs").fetchall():
            with suppress(DecodeError):
                record = msgpack.decode(encoded, type=OutputRecord)
                files = {digest_of(p): file for p, file in (record.pending | record.files).items()}
                hidden = OutputRecord(
                    staging=record.staging,
                    hidden_files=record.hidden_files | files,
                    hidden_directories={
                        *record.hidden_directories,
                        *map(digest_of, record.directories),
                    },
                )
                holds_purged = any(f.digest in purged for f in hidden.hidden_files.values())
                key = _hidden(root) if holds_purged and os.path.isabs(root) else root
                sql = "UPDATE OR REPLACE outputs SET path = ?, record = ? WHERE path = ?"
                connection.execute(sql, (key, msgpack.encode(hidden), root))


def _hidden(path: bytes) -> bytes:
    return digest_of(path).encode()


def _with_paths(root: bytes, record: OutputRecord) -> OutputRecord:
    """Find the hidden paths among those that are there now."""
    if not (record.hidden_files or record.hidden_directories):
        return record
    paths = [b""]
    for parent, directories, names in os.walk(root):
        paths += [os.path.join(parent, name).removeprefix(root) for name in (*directories, *names)]
    found = OutputRecord(staging=record.staging)
    for path in paths:
        if saved := record.hidden_files.get(digest := digest_of(path)):
            found.files[path] = saved
        elif digest in record.hidden_directories:
            found.directories.add(path)
    return found


def prune_records(database: Database) -> None:
    """Forget the paths that are gone."""
    paths = [path for (path,) in database.scan("outputs", "path")]
    gone = [(path,) for path in paths if os.path.isabs(path) and not os.path.lexists(path)]
    database.write("DELETE FROM outputs WHERE path = ?", gone)
