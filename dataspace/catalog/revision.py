"""Whether the embedded catalog has changed, asked without the cost of importing SQLAlchemy."""

import os
import sqlite3
from contextlib import closing, suppress


def current_revision(path: str) -> str | None:
    """Never the same again after a change. None if the catalog is absent or out of order."""
    if os.path.exists(path):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as connection:
            for (revision,) in connection.execute("SELECT revision FROM state"):
                return str(revision)
    return None
