"""The action cache in the local store's database."""

import logging
from collections.abc import Collection, Iterator, Sequence

from msgspec import msgpack

from ...core.digests import Digest
from ...model.execs import CacheEntry
from ..database import Database
from .protocol import decode_entry

log = logging.getLogger(__name__)


class SqliteActionCache:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, keys: Collection[Digest]) -> dict[Digest, CacheEntry]:
        rows = self._database.select("SELECT key, record FROM records WHERE key IN ({})", keys)
        found = {key: entry for key, data in rows if (entry := decode_entry(key, data))}
        # A damaged entry would keep a good one from taking its place.
        if damaged := [row for row in rows if row[0] not in found]:
            log.info("deleting %d damaged entries of the action cache", len(damaged))
            self._database.write("DELETE FROM records WHERE key = ? AND record = ?", damaged)
        return found

    def put(self, entries: Sequence[CacheEntry], *, replace: bool = False) -> list[CacheEntry]:
        if not entries:
            return []
        sql = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO records VALUES (?, ?)"
        with self._database.transaction() as connection:
            rows = [(entry.key, msgpack.encode(entry)) for entry in entries]
            are_all_new = connection.executemany(sql, rows).rowcount == len(rows)
        earlier = {} if are_all_new else self.get([entry.key for entry in entries])
        return [earlier.get(entry.key, entry) for entry in entries]

    def delete(self, keys: Collection[Digest]) -> None:
        self._database.write("DELETE FROM records WHERE key = ?", [(key,) for key in keys])

    def scan(self) -> Iterator[tuple[Digest, CacheEntry | None]]:
        for key, data in self._database.scan("records", "key, record"):
            yield key, decode_entry(key, data)
