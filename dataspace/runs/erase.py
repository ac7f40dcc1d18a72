"""Removes from the history of runs whatever came from purged data."""

from collections import defaultdict
from collections.abc import Collection, Set

from msgspec import msgpack
from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.model.attempts import Attempt, CallRecord
from dataspace_evaluator.storage.database import Database

from .history import decode_row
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
                if id in wanted and (named := decode_row(data, Attempt)):
                    sql = "UPDATE attempts SET attempt = ? WHERE rowid = ?"
                    connection.execute(sql, (msgpack.encode(_without_names(named)), row))
        encoded = [(msgpack.encode(run), run.id) for run in runs]
        connection.executemany("UPDATE runs SET run = ? WHERE id = ?", encoded)


def erase_calls(database: Database, runs: Set[int], keys: Set[Digest], blobs: Set[Digest]) -> None:
    """Remove the calls of these runs and execs, and those that were named after these blobs."""
    gone = []
    for id, run, data in database.scan("calls", "id, run, call"):
        call = decode_row(data, CallRecord)
        # A damaged row goes too, since it may hold anything.
        if not call or run in runs or call.key in keys or not blobs.isdisjoint(call.read):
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
