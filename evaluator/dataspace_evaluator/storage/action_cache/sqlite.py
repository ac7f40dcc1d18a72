"""Records in the local store, and in front of a shared one."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

from msgspec import DecodeError, msgpack

from ...core.digests import Digest, digest_of
from ...model.execs import CacheEntry
from ..database import Database
from .protocol import ActionCache

_decode = msgpack.Decoder(CacheEntry).decode


def read_record(key: Digest, data: bytes) -> CacheEntry | None:
    """None if it is damaged."""
    with suppress(DecodeError, UnicodeDecodeError, TypeError):
        record = _decode(data)
        if record.key == key == digest_of(record.key_inputs):
            return record
    return None


class SqliteActionCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        rows = self._database.select("SELECT key, record FROM records WHERE key IN ({})", keys)
        found = {key: record for key, data in rows if (record := read_record(key, data))}
        # A damaged record would keep a good one from taking its place.
        if damaged := [row for row in rows if row[0] not in found]:
            self._database.write("DELETE FROM records WHERE key = ? AND record = ?", damaged)
        return found

    def put(self, records: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        if not records:
            return []
        sql = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO records VALUES (?, ?)"
        with self._database.transaction() as connection:
            rows = [(record.key, msgpack.encode(record)) for record in records]
            are_all_new = connection.executemany(sql, rows).rowcount == len(rows)
        first = {} if are_all_new else self.get([record.key for record in records])
        return [first.get(record.key, record) for record in records]

    def delete(self, keys: Collection[Digest]) -> None:
        self._database.write("DELETE FROM records WHERE key = ?", [(key,) for key in keys])

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        for key, data in self._database.scan("records", "key, record"):
            yield key, read_record(key, data)


class TieredActionCache:
    """A hermetic record is kept in the shared table alone, so every machine sees it change.

    A host exec's stays on this machine, where its key means something.
    """

    def __init__(self, local: SqliteActionCache, shared: Callable[[], ActionCache]) -> None:
        self._local = local
        self._shared = shared

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        found = self._local.get(keys)
        absent = [key for key in keys if key not in found]
        return found | self._shared().get(absent) if absent else found

    def put(self, records: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        kept = self._local.put([r for r in records if not r.hermetic], replace=replace)
        if hermetic := [record for record in records if record.hermetic]:
            kept += self._shared().put(hermetic, replace=replace)
            if replace:  # One from before the store was shared would hide it.
                self._local.delete([record.key for record in hermetic])
        return kept

    def delete(self, keys: Collection[Digest]) -> None:
        self._shared().delete(keys)
        self._local.delete(keys)

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        yield from self._local.scan()
        yield from self._shared().scan()
