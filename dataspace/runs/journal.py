"""A run's record, and the journal that writes it to the local store."""

import logging
import time
from collections.abc import Collection, Iterable
from sqlite3 import Connection
from typing import Literal

from msgspec import DecodeError, Struct, msgpack

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest, digest_of, pack_digests
from dataspace_evaluator.core.errors import DataspaceError, UnavailableError
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.model.attempts import ID_LENGTH, Attempt, CallRecord
from dataspace_evaluator.model.execs import Usage
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.locks import RUNS, Locks, store_locks

log = logging.getLogger(__name__)

USAGE_SAMPLES = 50
"""An exec's needs are estimated from this many earlier execs."""


class Run(Struct):
    """The record of one run."""

    command: str
    target: str
    module: str
    """A text that is equal for runs of one program, from any directory and at any version."""
    directory: bytes
    params: dict[str, str]
    counts: Counts
    id: int = 0
    """The run's number, which is zero until the run is recorded."""
    state: Literal["running", "done", "failed", "stopped", "killed"] = "running"
    problem: str = ""
    started: float = 0.0
    updated: float = 0.0
    reused: list[Digest] = []
    """The digests of lists of the keys that were cached. Runs with equal lists share them."""
    results: list[Digest] = []
    """The digests of lists of the blobs in the run's value."""


class RunJournal:
    """The engine's `Journal`, in the local database. A run with no exec is not recorded."""

    def __init__(self, database: Database, run: Run) -> None:
        self.run = run
        self._database = database
        self._reused = bytearray()
        self.results: Iterable[Digest] = ()
        """The blobs in the run's value. This is read only if the run is recorded, and then once."""
        self._running: dict[int, int] = {}
        self._changed: dict[int, Attempt] = {}
        self._without_subjects: dict[int, tuple[int, Attempt]] = {}
        self._calls: list[CallRecord] = []
        self._attempts = 0
        self._liveness: Locks | None = None

    def reused(self, keys: Collection[Digest]) -> None:
        self._reused += pack_digests(keys)

    def note(self, attempt: Attempt) -> None:
        number = self._running.pop(id(attempt), None)
        if id(attempt) in self._without_subjects:  # It is noted again once it has a subject.
            number = self._without_subjects[id(attempt)][0]
        if number is None:
            number = self._attempts = self._attempts + 1
        if not attempt.subject:
            self._without_subjects[id(attempt)] = number, attempt
        if attempt.state == "running":
            self._running[id(attempt)] = number
        self._changed[number] = attempt

    def note_call(self, call: CallRecord) -> None:
        self._calls.append(call)

    def usage(self, profile: str) -> list[Usage]:
        sql = (
            "SELECT usage FROM attempts WHERE profile = ? AND run != ? ORDER BY rowid DESC LIMIT ?"
        )
        rows = self._database.query(sql, profile, self.run.id, USAGE_SAMPLES)
        try:
            return [msgpack.decode(usage, type=Usage) for (usage,) in rows]
        except DecodeError:
            log.debug("ignoring the damaged usage of earlier execs", exc_info=True)
            return []

    def commit(self) -> None:
        if self._changed or self._calls:
            self._write()

    def __enter__(self) -> None:
        self.run.started = time.time()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run = self.run
        if isinstance(error, DataspaceError):
            run.state, run.problem = "failed", printable(error.diagnostics[0].cause)
        else:
            run.state = "stopped" if error else "done"
        try:
            if run.id or self._changed or self._reused:
                self._write()
        except (UnavailableError, OSError):
            # A result is worth having even on a disk too full to note that it was fetched.
            log.info("the end of the run could not be recorded", exc_info=True)
        if self._liveness:
            self._liveness.close()

    def _write(self) -> None:
        run, before = self.run, (self.run.id, self.run.reused)
        run.updated = time.time()
        try:
            with self._database.transaction(durable=False) as connection:
                run.id = run.id or self._register(connection)
                run.reused = run.reused + _store_digest_list(connection, bytes(self._reused))
                run.results = _store_digest_list(connection, pack_digests(self.results))
                connection.execute("REPLACE INTO runs VALUES (?, ?)", (run.id, msgpack.encode(run)))
                rows = (
                    _attempt_row(run.id, number, each) for number, each in self._changed.items()
                )
                connection.executemany("REPLACE INTO attempts VALUES (?,?,?,?,?,?,?,?)", rows)
                calls = (_call_row(run.id, call) for call in self._calls)
                connection.executemany("REPLACE INTO calls VALUES (?,?,?,?,?,?,?)", calls)
        except BaseException:
            run.id, run.reused = before
            raise
        self._reused, self._changed, self._calls = bytearray(), {}, []

    def _register(self, connection: Connection) -> int:
        """Give the run a number, and take the lock that shows other processes that it is alive."""
        number = connection.execute("INSERT INTO runs (run) VALUES ('')").lastrowid
        assert number
        if self._liveness:
            self._liveness.close()
        self._liveness = store_locks(self._database.home)
        self._liveness.acquire(RUNS + number)
        return number


def _store_digest_list(connection: Connection, digests: bytes) -> list[Digest]:
    if not digests:
        return []
    name = digest_of(digests)
    connection.execute("INSERT OR IGNORE INTO digest_lists VALUES (?, ?)", (name, digests))
    return [name]


def _call_row(run: int, call: CallRecord) -> tuple[object, ...]:
    exec_id, outputs = call.key[:ID_LENGTH], " ".join(call.outputs)
    return call.id, run, exec_id, call.label, call.subject, outputs, msgpack.encode(call)


def _attempt_row(run: int, number: int, attempt: Attempt) -> tuple[object, ...]:
    outputs = "".join(f" {stored.digest}" for stored in attempt.outputs)
    measured = (attempt.step.profile, msgpack.encode(attempt.usage))
    sample = measured if attempt.state == "done" else (None, None)
    return run, number, attempt.id, attempt.step.label, outputs, *sample, msgpack.encode(attempt)
