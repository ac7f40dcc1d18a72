"""Reads past and live runs, and finds the execs that a user means."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from msgspec import DecodeError, msgpack

from dataspace_bundler.modules.registry import module_suffixes
from dataspace_evaluator.core.diagnostics import did_you_mean
from dataspace_evaluator.core.digests import Digest, unpack_digests
from dataspace_evaluator.core.errors import NotFoundError, UsageError
from dataspace_evaluator.model.attempts import ID_LENGTH, Attempt, CallRecord
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.locks import RUNS, store_locks

from .journal import Run

log = logging.getLogger(__name__)

_PAGE_ROWS = 100
_AFTER_EVERY_RUN = 1 << 62
_LIST_EXECS_REMEDY = "`dataspace runs RUN` lists the execs of a run"
_Row = TypeVar("_Row")


class History:
    """The runs and attempts in the local database. A row that is damaged is skipped."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def runs(self, before: int = 0) -> Iterator[Run]:
        """Yield the runs, or those before a number, newest first."""
        sql = "SELECT id, run FROM runs WHERE id < ? ORDER BY id DESC LIMIT ?"
        while rows := self._database.query(sql, before or _AFTER_EVERY_RUN, _PAGE_ROWS):
            yield from filter(None, (self._read(*row) for row in rows))
            before = rows[-1][0]

    def run(self, number: int | None = None) -> Run:
        """Return the run with this number, or by default the latest."""
        found = next(self.runs(0 if number is None else min(number + 1, _AFTER_EVERY_RUN)), None)
        if not found and number is None:
            raise NotFoundError("no run has involved an exec yet")
        if not found or number not in (None, found.id):
            raise NotFoundError(f"there is no run {number}", "`dataspace runs` lists them")
        return found

    def attempts(self, run: Run) -> list[Attempt]:
        """Return a run's attempts, in the order that they started."""
        sql = "SELECT attempt FROM attempts WHERE run = ? ORDER BY number"
        return _of_run(run, self._database.query(sql, run.id))

    def all_attempts(self) -> Iterator[Attempt]:
        return _decode_rows(self._database.scan("attempts", "attempt"), Attempt)

    def notable_attempts(self, run: Run, most: int) -> list[Attempt]:
        """Return a run's attempts that have not succeeded, and then its latest, up to `most`."""
        sql = """SELECT attempt FROM attempts WHERE rowid IN (SELECT rowid FROM attempts
            WHERE run = ? ORDER BY profile IS NOT NULL, number DESC LIMIT ?)
            ORDER BY profile IS NOT NULL, number DESC"""
        return _of_run(run, self._database.query(sql, run.id, most))

    def digests(self, lists: Collection[Digest]) -> list[Digest]:
        """Return the digests in these stored lists, such as a run's `reused` or `results`."""
        rows = self._database.select("SELECT digests FROM digest_lists WHERE digest IN ({})", lists)
        return [digest for (digests,) in rows for digest in unpack_digests(digests)]

    def ids_used(self, run: Run) -> list[str]:
        """Return the ids of the execs that a run ran or found cached."""
        ran = self._database.query("SELECT id FROM attempts WHERE run = ? ORDER BY number", run.id)
        reused = (key[:ID_LENGTH] for key in self.digests(run.reused))
        return list(dict.fromkeys([*(id for (id,) in ran), *reused]))

    def last_attempts(self, ids: Collection[str], before: int) -> dict[str, Attempt]:
        """Return each exec's last attempt before a run, by id. Verifying does not count."""
        sql = f"""SELECT attempt FROM attempts
            WHERE id IN ({{}}) AND run < {before or _AFTER_EVERY_RUN:d} ORDER BY run, number"""
        found = _decode_rows(self._database.select(sql, ids), Attempt)
        last = {attempt.id: attempt for attempt in found if attempt.purpose != "verify"}
        return {id: last[id] for id in ids if id in last}

    def find(self, text: str) -> list[tuple[Run, Attempt]]:
        """Return the attempts of the execs with this id, output or label, in their last runs."""
        digits = text.removeprefix("sha256:").lower()
        ids = self._by_digits(digits) if re.fullmatch("[0-9a-f]{6,64}", digits) else []
        ids = ids or self._by_label(text)
        sql = "SELECT id, max(run) FROM attempts WHERE id IN ({}) GROUP BY id"
        runs: dict[int, set[str]] = {}
        for id, number in self._database.select(sql, ids):
            runs.setdefault(number, set()).add(id)
        if not runs:
            raise NotFoundError(f"`{text}` was found cached, and no run that is listed here ran it")
        found = [(self.run(number), wanted) for number, wanted in sorted(runs.items())]
        return [(run, a) for run, wanted in found for a in self.attempts(run) if a.id in wanted]

    def prune(self, numbers: Collection[int]) -> None:
        """Remove these runs, except those that made a result that is still cached, for `why`."""
        sql = """SELECT DISTINCT run FROM attempts WHERE run IN ({}) AND EXISTS
            (SELECT 1 FROM records WHERE key BETWEEN attempts.id AND attempts.id || 'g')"""
        removed = set(numbers) - {
            number for (number,) in self._database.select(sql, list(map(str, numbers)))
        }
        with self._database.transaction() as connection:
            rows = [(number,) for number in removed]
            connection.executemany("DELETE FROM runs WHERE id = ?", rows)
            connection.executemany("DELETE FROM attempts WHERE run = ?", rows)
            connection.execute(
                """DELETE FROM calls WHERE run NOT IN (SELECT id FROM runs)
                AND exec NOT IN (SELECT id FROM attempts)"""
            )
            wanted = {name for run in self.runs() for name in (*run.reused, *run.results)}
            names = connection.execute("SELECT digest FROM digest_lists").fetchall()
            unwanted = [row for row in names if row[0] not in wanted]
            connection.executemany("DELETE FROM digest_lists WHERE digest = ?", unwanted)

    def calls(self, ids: Collection[str]) -> list[CallRecord]:
        return self._calls_by("id", ids)

    def calls_of_execs(self, ids: Collection[str]) -> list[CallRecord]:
        return self._calls_by("exec", ids)

    def outputs(self, table: str) -> Iterator[tuple[str, list[str]]]:
        """Yield the id and the outputs' digests of each row of `calls` or of `attempts`."""
        return ((id, digests.split()) for id, digests in self._database.scan(table, "id, outputs"))

    def attempts_with_output(self, ids: Collection[str], digest: Digest) -> list[Attempt]:
        """Return the first attempt of each of these execs that gave this output."""
        sql = "SELECT attempt FROM attempts WHERE id IN ({}) ORDER BY run DESC, number DESC"
        found = _decode_rows(self._database.select(sql, ids), Attempt)
        return list({a.id: a for a in found if digest in (s.digest for s in a.outputs)}.values())

    def _calls_by(self, column: str, ids: Collection[str]) -> list[CallRecord]:
        sql = f"SELECT call FROM calls WHERE {column} IN ({{}}) ORDER BY rowid"
        return list(_decode_rows(self._database.select(sql, ids), CallRecord))

    def _read(self, number: int, data: bytes) -> Run | None:
        """Decode a run, and mark it as killed if no process is running it any more."""
        run = decode_row(data, Run)
        if not run or run.state != "running":
            return run
        with closing(store_locks(self._database.home)) as locks:
            if locks.is_taken(RUNS + number):
                return run
        # The run may have ended normally since its row was read.
        [[data]] = self._database.query("SELECT run FROM runs WHERE id = ?", number)
        run = decode_row(data, Run)
        if run and run.state == "running":
            run.state = "killed"
        return run

    def _by_digits(self, digits: str) -> list[str]:
        query = self._database.query
        ids = query("SELECT DISTINCT id FROM attempts WHERE id GLOB ?", f"{digits[:ID_LENGTH]}*")
        if len(ids) > 1:
            raise UsageError(f"several execs have ids that start with {digits}", "give more digits")
        sql = "SELECT DISTINCT id FROM attempts WHERE instr(outputs, ?)"
        return self._last_used({id for (id,) in ids or query(sql, f" {digits}")})

    def _by_label(self, text: str) -> list[str]:
        """Return the ids of the execs with a label, which a subject in brackets may follow.

        `FILE.rf:Name`, or the last part of a label, is accepted for the label.
        """
        sql = "SELECT label FROM attempts UNION SELECT label FROM calls"
        labels = [label for (label,) in self._database.query(sql)]
        if matching := _matching(text, labels):
            sql = "SELECT DISTINCT id FROM attempts WHERE label IN ({})"
            rows = self._database.select(sql, matching) or self._database.select(
                "SELECT DISTINCT exec FROM calls WHERE label IN ({})", matching
            )
            return self._last_used({id for (id,) in rows})
        if text.endswith(")"):
            for opening in re.finditer(r" \(", text):
                if matching := _matching(text[: opening.start()], labels):
                    return self._by_subject(matching, text[opening.end() : -1], text)
        remedy = did_you_mean(_as_label(text), labels, _LIST_EXECS_REMEDY)
        raise NotFoundError(f"no exec has the id, output or label `{text}`", remedy)

    def _by_subject(self, labels: list[str], subject: str, text: str) -> list[str]:
        """Return the id of the exec with this subject. If runs disagree, the latest is meant."""
        sql = "SELECT exec, subject FROM calls WHERE label IN ({}) ORDER BY rowid"
        titled = self._database.select(sql, labels)
        sql = "SELECT attempt FROM attempts WHERE label IN ({}) ORDER BY run, number"
        attempts = _decode_rows(self._database.select(sql, labels), Attempt)
        titled += [(attempt.id, attempt.subject) for attempt in attempts]
        if not (ids := [id for id, its_subject in titled if its_subject == subject]):
            raise NotFoundError(f"no exec has the label `{text}`", _LIST_EXECS_REMEDY)
        used = set(self._last_used(set(ids)))
        return [id for id in ids if id in used][-1:]

    def _last_used(self, ids: set[str]) -> list[str]:
        """Return those of the ids that are in the latest run that has any of them."""
        if len(ids) > 1:
            for run in self.runs():
                if used := [id for id in self.ids_used(run) if id in ids]:
                    return used
        return list(ids)


def decode_row(data: bytes, type: type[_Row]) -> _Row | None:
    """Decode a row of the history, or return None if it is damaged."""
    try:
        return msgpack.decode(data, type=type)
    except (DecodeError, UnicodeDecodeError) as error:
        log.debug("skipping a damaged %s in the history: %s", type.__name__, error)
        return None


def _decode_rows(rows: Iterable[Sequence[bytes]], type: type[_Row]) -> Iterator[_Row]:
    return filter(None, (decode_row(data, type) for (data,) in rows))


def _as_label(text: str) -> str:
    suffixes = "|".join(map(re.escape, module_suffixes()))
    return re.sub(rf"^(?:.*/)?(.*)(?:{suffixes}):", r"\1.", text)


def _matching(text: str, labels: list[str]) -> list[str]:
    if text in labels:
        return [text]
    return [label for label in labels if f".{label}".endswith(f".{_as_label(text)}")]


def _of_run(run: Run, rows: list[tuple[bytes]]) -> list[Attempt]:
    found = list(_decode_rows(rows, Attempt))
    for attempt in found:
        if attempt.state == "running" and run.state != "running":
            attempt.state = "stopped"
    return found
