"""The record of which bytes were written to which of a user's paths, for `purge` to report."""

import logging
import os
from collections.abc import Iterable

from ...core.digests import Digest, pack_digests, unpack_digests
from ...core.errors import UnavailableError
from ..database import Database
from ..gc.tombstones import TRIVIAL

log = logging.getLogger(__name__)


def note_copy(database: Database, path: bytes, digests: Iterable[Digest]) -> None:
    """Record that these bytes are at a user's path. A failure to do so is not an error."""
    try:
        with database.transaction(durable=False) as connection:
            row = os.path.abspath(path), pack_digests(digests)
            connection.execute("REPLACE INTO copies VALUES (?, ?)", row)
    except (UnavailableError, OSError):
        log.debug("cannot record the copy at %s", os.fsdecode(path), exc_info=True)


def forget_copies(database: Database, digests: set[Digest]) -> None:
    """Forget the paths that hold nothing but these, since a path can be made from the data."""
    purged = digests | TRIVIAL
    rows = database.scan("copies", "path, digests")
    gone = [(path,) for path, packed in rows if purged.issuperset(unpack_digests(packed))]
    database.write("DELETE FROM copies WHERE path = ?", gone)


def copies_of(database: Database, digests: set[Digest]) -> list[bytes]:
    """Return the paths to which any of these blobs was written."""
    rows = database.scan("copies", "path, digests")
    return [path for path, packed in rows if not digests.isdisjoint(unpack_digests(packed))]
