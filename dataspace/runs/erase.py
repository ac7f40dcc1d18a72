"""Removing from the history of runs what came of purged data."""

from collections import defaultdict
from collections.abc import Collection, Set
from contextlib import suppress

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.attempts import Attempt, CallRecord
from dataspace_evaluator.storage.database import Database

from .journal import Run

RunAttempts = Collection[tuple[Run, Attempt]]


def erase(database: Database, removed: RunAttempts, unnamed: RunAttempts, runs: list[Run]) -> None:
    """Remove some attempts, take the names out of others, and replace these runs' rows."""
    ids: dict[int, set[str]] = defaultdict(set)
    for run, attempt in unnamed:
        ids[run.id].add(attempt.id)
    with database.transaction() as connection:
        rows = [(run.id, attempt.id) for run, attempt in removed]
        connection.executemany("DELETE FROM attempts WHERE run = ? AND id = ?", rows)
        for number, wanted in ids.items():
            sql = "SELECT rowid, id, attempt FROM attempts WHERE run = ?"
            for row, id, data in connection.execute(sql, [number]).fetchall():
                if id in wanted:
                    with suppress(DecodeError, UnicodeDecodeError):
                        data = msgpack.encode(_without_names(msgpack.decode(data, type=Attempt)))
                        sql = "UPDATE attempts SET attempt = ? WHERE rowid = ?"
                        connection.execute(sql, (data, row))
        encoded = [(msgpack.encode(run), run.id) for run in runs]
        connection.executemany("UPDATE runs SET run = ? WHERE id = ?", encoded)


def erase_calls(database: Database, runs: Set[int], keys: Set[Digest], blobs: Set[Digest]) -> None:
    """Remove the calls of these runs and execs, and those that were named after these blobs."""
    gone = []
    for id, run, data in database.scan("calls", "id, run, call"):
        with suppress(DecodeError, UnicodeDecodeError):
            call = msgpack.decode(data, type=CallRecord)
            if run not in runs and call.key not in keys and blobs.isdisjoint(call.read):
                continue
        gone.append((id,))
    database.write("DELETE FROM calls WHERE id = ?", gone)


def without_arguments(run: Run) -> Run:
    """Return the run without its params, its selectors and its error, which may quote the data."""
    module, colon, member = run.target.partition(":")
    return replace(run, target=module + colon + member.partition("/")[0], params={}, problem="")


def _without_names(attempt: Attempt) -> Attempt:
    holes = [
        replace(hole, inputs=tuple(replace(n, name="", paths=(), subject="") for n in hole.inputs))
        for hole in attempt.holes
    ]
    return replace(attempt, subject="", holes=holes)
