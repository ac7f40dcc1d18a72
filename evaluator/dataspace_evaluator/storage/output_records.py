"""The store's record of what has been saved at each of a user's paths.

Paths in a record are relative to the saved path, and start with a slash. The empty path is the
saved path itself.
"""

import os
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack

from ..digests import Digest
from ..errors import UnavailableError
from .database import Database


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


def read_record(database: Database, path: bytes) -> OutputRecord:
    """Return an empty record if there is none, which makes all that is there the user's own."""
    with suppress(DecodeError):
        for (encoded,) in database.query("SELECT record FROM outputs WHERE path = ?", path):
            return msgpack.decode(encoded, type=OutputRecord)
    return OutputRecord()


def write_record(database: Database, path: bytes, record: OutputRecord) -> bool:
    """Return whether it was written. A full store must not keep results from being copied out."""
    with suppress(UnavailableError), database.transaction(durable=False) as connection:
        connection.execute("REPLACE INTO outputs VALUES (?, ?)", (path, msgpack.encode(record)))
        return True
    return False


def prune_records(database: Database) -> None:
    """Forget the paths that are gone."""
    paths = [path for (path,) in database.scan("outputs", "path")]
    gone = [(path,) for path in paths if not os.path.lexists(path)]
    database.write("DELETE FROM outputs WHERE path = ?", gone)
