"""Harming a store, behind its back."""

import os
import shutil
import sqlite3
from contextlib import closing


def sql(home, statement):
    with closing(sqlite3.connect(home / "store.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def delete_blobs(home):
    sql(home, "DELETE FROM blobs")
    shutil.rmtree(home / "blobs", ignore_errors=True)


def damage_blobs(home):
    sql(home, "UPDATE blobs SET data = zeroblob(length(data))")
    for path in home.glob("blobs/*/*"):
        path.chmod(0o644)
        path.write_bytes(bytes(path.stat().st_size))


def rot(path, offset):
    """Change one byte of a file, and leave its size and time as they were."""
    status = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        [byte] = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
