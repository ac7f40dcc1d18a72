"""Records in the local store."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import DecodeError, msgpack

from ..digests import Digest
from ..tasks import Record
from .database import Database


class LocalAssoc:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._decode = msgpack.Decoder(Record).decode

    def get(self, keys: Collection[Digest]) -> dict[Digest, Record]:
        rows = self._database.select("SELECT key, record FROM records WHERE key IN ({})", keys)
        found = {}
        for key, data in rows:
            with suppress(DecodeError, UnicodeDecodeError):
                if (record := self._decode(data)).key == key:
                    found[key] = record
        # A damaged record would keep a good one from taking its place.
        if damaged := [row for row in rows if row[0] not in found]:
            self._database.write("DELETE FROM records WHERE key = ? AND record = ?", damaged)
        return found

    def put(self, records: Sequence[Record], *, replace: bool = False) -> None:
        sql = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO records VALUES (?, ?)"
        if records:
            self._database.write(sql, [(r.key, msgpack.encode(r)) for r in records])
