"""A run's record, and the journal that writes it to the local store."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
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

USAGE_SAMPLES = 50


class Run(Struct):
    command: str
    target: str
    module: str
    """The same for runs of one program, from whatever directory and at whatever version."""
    directory: bytes
    params: dict[str, str]
    counts: Counts
    id: int = 0
    """Zero until it is recorded."""
    state: Literal["running", "done", "failed", "stopped", "killed"] = "running"
    problem: str = ""
    started: float = 0.0
    updated: float = 0.0
    reused: list[Digest] = []
    """Lists of keys. A list is stored once, however many runs find the same things cached."""
    results: list[Digest] = []
    """Lists of the blobs in its value."""


class RunJournal:
    """Records nothing of a run that involves no exec."""

    def __init__(self, database: Database, run: Run) -> None:
        self.run = run
        self._database = database
        self._reused = bytearray()
        self.results: Iterable[Digest] = ()
        """Read only if the run is recorded, and then once."""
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
        if id(attempt) in self._without_subjects:  # It is noted again if it is given one.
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
        with suppress(DecodeError):
            rows = self._database.query(sql, profile, self.run.id, USAGE_SAMPLES)
            return [msgpack.decode(usage, type=Usage) for (usage,) in rows]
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
        # A result is worth having even on a disk too full to note that it was fetched.
        with suppress(UnavailableError, OSError):
            if run.id or self._changed or self._reused:
                self._write()
        if self._liveness:
            self._liveness.close()

    def _write(self) -> None:
        run, before = self.run, (self.run.id, self.run.reused)
        run.updated = time.time()
        try:
            with self._database.transaction(durable=False) as connection:
                run.id = run.id or self._register(connection)
                run.reused = run.reused + _stored(connection, bytes(self._reused))
                run.results = _stored(connection, pack_digests(self.results))
                connection.execute("REPLACE INTO runs VALUES (?, ?)", (run.id, msgpack.encode(run)))
                rows = (_row(run.id, number, each) for number, each in self._changed.items())
                connection.executemany("REPLACE INTO attempts VALUES (?,?,?,?,?,?,?,?)", rows)
                calls = (_call_row(run.id, call) for call in self._calls)
                connection.executemany("REPLACE INTO calls VALUES (?,?,?,?,?,?,?)", calls)
        except BaseException:
            run.id, run.reused = before
            raise
        self._reused, self._changed, self._calls = bytearray(), {}, []

    def _register(self, connection: Connection) -> int:
        """A run is alive for as long as the lock with its number is held."""
        number = connection.execute("INSERT INTO runs (run) VALUES ('')").lastrowid
        assert number
        if self._liveness:
            self._liveness.close()
        self._liveness = store_locks(self._database.home)
        self._liveness.acquire(RUNS + number)
        return number


def _stored(connection: Connection, digests: bytes) -> list[Digest]:
    if not digests:
        return []
    name = digest_of(digests)
    connection.execute("INSERT OR IGNORE INTO digest_lists VALUES (?, ?)", (name, digests))
    return [name]


def _call_row(run: int, call: CallRecord) -> tuple[object, ...]:
    exec_id, outputs = call.key[:ID_LENGTH], " ".join(call.outputs)
    return call.id, run, exec_id, call.label, call.subject, outputs, msgpack.encode(call)


def _row(run: int, number: int, attempt: Attempt) -> tuple[object, ...]:
    outputs = "".join(f" {stored.digest}" for stored in attempt.outputs)
    measured = (attempt.step.profile, msgpack.encode(attempt.usage))
    sample = measured if attempt.state == "done" else (None, None)
    return run, number, attempt.id, attempt.step.label, outputs, *sample, msgpack.encode(attempt)
