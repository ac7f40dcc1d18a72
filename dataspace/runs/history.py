"""Reading past and live runs, and finding the execs that a user means."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress

from msgspec import DecodeError, msgpack

from dataspace_bundler.modules.registry import module_suffixes
from dataspace_evaluator.core.diagnostics import did_you_mean
from dataspace_evaluator.core.digests import Digest, unpack_digests
from dataspace_evaluator.core.errors import NotFoundError, UsageError
from dataspace_evaluator.model.attempts import ID_LENGTH, Attempt, CallRecord
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.locks import RUNS, store_locks

from .journal import Run

_PAGE = 100
_NEWEST = 1 << 62
_LIST_THEM = "`dataspace runs RUN` lists the execs of a run"
_decode_attempt = msgpack.Decoder(Attempt).decode


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def runs(self, before: int = 0) -> Iterator[Run]:
        """Newest first."""
        sql = "SELECT id, run FROM runs WHERE id < ? ORDER BY id DESC LIMIT ?"
        while rows := self._database.query(sql, before or _NEWEST, _PAGE):
            yield from filter(None, (self._read(*row) for row in rows))
            before = rows[-1][0]

    def run(self, number: int | None = None) -> Run:
        """By default the latest."""
        found = next(self.runs(0 if number is None else min(number + 1, _NEWEST)), None)
        if not found and number is None:
            raise NotFoundError("no run has involved an exec yet")
        if not found or number not in (None, found.id):
            raise NotFoundError(f"there is no run {number}", "`dataspace runs` lists them")
        return found

    def attempts(self, run: Run) -> list[Attempt]:
        """In the order that they started."""
        sql = "SELECT attempt FROM attempts WHERE run = ? ORDER BY number"
        return _of_run(run, self._database.query(sql, run.id))

    def all_attempts(self) -> Iterator[Attempt]:
        return _decoded(data for (data,) in self._database.scan("attempts", "attempt"))

    def telling_attempts(self, run: Run, most: int) -> list[Attempt]:
        """Those that did not succeed, or have yet to, and then the latest."""
        sql = """SELECT attempt FROM attempts WHERE rowid IN (SELECT rowid FROM attempts
            WHERE run = ? ORDER BY profile IS NOT NULL, number DESC LIMIT ?)
            ORDER BY profile IS NOT NULL, number DESC"""
        return _of_run(run, self._database.query(sql, run.id, most))

    def digests(self, lists: Collection[Digest]) -> list[Digest]:
        rows = self._database.select("SELECT digests FROM digest_lists WHERE digest IN ({})", lists)
        return [digest for (digests,) in rows for digest in unpack_digests(digests)]

    def ids_used(self, run: Run) -> list[str]:
        """Of the execs that it ran or found cached."""
        ran = self._database.query("SELECT id FROM attempts WHERE run = ? ORDER BY number", run.id)
        reused = (key[:ID_LENGTH] for key in self.digests(run.reused))
        return list(dict.fromkeys([*(id for (id,) in ran), *reused]))

    def last_attempts(self, ids: Collection[str], before: int) -> dict[str, Attempt]:
        """By id. Verifying an exec does not count as running it."""
        sql = f"""SELECT attempt FROM attempts WHERE id IN ({{}}) AND run < {before or _NEWEST:d}
            ORDER BY run, number"""
        found = _decoded(data for (data,) in self._database.select(sql, ids))
        last = {attempt.id: attempt for attempt in found if attempt.purpose != "verify"}
        return {id: last[id] for id in ids if id in last}

    def find(self, text: str) -> list[tuple[Run, Attempt]]:
        """The execs with this id, output or label, each with the last run that ran it."""
        digits = text.removeprefix("sha256:").lower()
        if not (ids := re.fullmatch("[0-9a-f]{6,64}", digits) and self._by_digits(digits)):
            ids = self._by_label(text)
        sql = "SELECT id, max(run) FROM attempts WHERE id IN ({}) GROUP BY id"
        runs: dict[int, set[str]] = {}
        for id, number in self._database.select(sql, ids):
            runs.setdefault(number, set()).add(id)
        if not runs:
            raise NotFoundError(f"`{text}` was found cached, and no run that is listed here ran it")
        found = [(self.run(number), wanted) for number, wanted in sorted(runs.items())]
        return [(run, a) for run, wanted in found for a in self.attempts(run) if a.id in wanted]

    def prune(self, numbers: Collection[int]) -> None:
        """Remove these runs. One that made a result that is still cached stays, for `why`."""
        sql = """SELECT DISTINCT run FROM attempts WHERE run IN ({}) AND EXISTS
            (SELECT 1 FROM records WHERE key BETWEEN attempts.id AND attempts.id || 'g')"""
        doomed = set(numbers) - {
            number for (number,) in self._database.select(sql, list(map(str, numbers)))
        }
        with self._database.transaction() as connection:
            rows = [(number,) for number in doomed]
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
        found = _decoded(data for (data,) in self._database.select(sql, ids))
        return list({a.id: a for a in found if digest in (s.digest for s in a.outputs)}.values())

    def _calls_by(self, column: str, ids: Collection[str]) -> list[CallRecord]:
        sql = f"SELECT call FROM calls WHERE {column} IN ({{}}) ORDER BY rowid"
        calls = []
        for (data,) in self._database.select(sql, ids):
            with suppress(DecodeError, UnicodeDecodeError):
                calls.append(msgpack.decode(data, type=CallRecord))
        return calls

    def _read(self, number: int, data: bytes) -> Run | None:
        with suppress(DecodeError, UnicodeDecodeError):
            run = msgpack.decode(data, type=Run)
            if run.state == "running":
                with closing(store_locks(self._database.home)) as locks:
                    if locks.is_taken(RUNS + number):
                        return run
                # It may have ended well since it was read.
                [[data]] = self._database.query("SELECT run FROM runs WHERE id = ?", number)
                run = msgpack.decode(data, type=Run)
                run.state = "killed" if run.state == "running" else run.state
            return run
        return None

    def _by_digits(self, digits: str) -> list[str]:
        query = self._database.query
        ids = query("SELECT DISTINCT id FROM attempts WHERE id GLOB ?", f"{digits[:ID_LENGTH]}*")
        if len(ids) > 1:
            raise UsageError(f"several execs have ids that start with {digits}", "give more digits")
        sql = "SELECT DISTINCT id FROM attempts WHERE instr(outputs, ?)"
        return self._last_used({id for (id,) in ids or query(sql, f" {digits}")})

    def _by_label(self, text: str) -> list[str]:
        """`FILE.rf:Name` and a label's last part will do for the label. A subject may follow."""
        sql = "SELECT label FROM attempts UNION SELECT label FROM calls"
        labels = [label for (label,) in self._database.query(sql)]
        if matching := _matching(text, labels):
            sql = "SELECT DISTINCT id FROM attempts WHERE label IN ({})"
            rows = self._database.select(sql, matching) or self._database.select(
                "SELECT DISTINCT exec FROM calls WHERE label IN ({})", matching
            )
            return self._last_used({id for (id,) in rows})
        for opening in re.finditer(r" \(", text) if text.endswith(")") else ():
            if matching := _matching(text[: opening.start()], labels):
                return self._by_subject(matching, text[opening.end() : -1], text)
        remedy = did_you_mean(_as_label(text), labels, _LIST_THEM)
        raise NotFoundError(f"no exec has the id, output or label `{text}`", remedy)

    def _by_subject(self, labels: list[str], subject: str, text: str) -> list[str]:
        """Two runs may have given one title to different execs, and then the later is meant."""
        sql = "SELECT exec, subject FROM calls WHERE label IN ({}) ORDER BY rowid"
        titled = self._database.select(sql, labels)
        sql = "SELECT attempt FROM attempts WHERE label IN ({}) ORDER BY run, number"
        attempts = _decoded(data for (data,) in self._database.select(sql, labels))
        titled += [(attempt.id, attempt.subject) for attempt in attempts]
        if not (ids := [id for id, its in titled if its == subject]):
            raise NotFoundError(f"no exec has the label `{text}`", _LIST_THEM)
        used = set(self._last_used(set(ids)))
        return [id for id in ids if id in used][-1:]

    def _last_used(self, ids: set[str]) -> list[str]:
        """Those of them in the latest run that has any."""
        if len(ids) > 1:
            for run in self.runs():
                if used := [id for id in self.ids_used(run) if id in ids]:
                    return used
        return list(ids)


def _as_label(text: str) -> str:
    suffixes = "|".join(map(re.escape, module_suffixes()))
    return re.sub(rf"^(?:.*/)?(.*)(?:{suffixes}):", r"\1.", text)


def _matching(text: str, labels: list[str]) -> list[str]:
    if text in labels:
        return [text]
    return [label for label in labels if f".{label}".endswith(f".{_as_label(text)}")]


def _of_run(run: Run, rows: list[tuple[bytes]]) -> list[Attempt]:
    found = list(_decoded(data for (data,) in rows))
    for attempt in found:
        if attempt.state == "running" and run.state != "running":
            attempt.state = "stopped"
    return found


def _decoded(encodings: Iterable[bytes]) -> Iterator[Attempt]:
    for data in encodings:
        with suppress(DecodeError, UnicodeDecodeError):
            yield _decode_attempt(data)
