"""Records in the local store."""

from collections.abc import Collection, Sequence

from msgspec import msgpack

from ..digests import Digest
from ..tasks import Record
from .database import Database


class LocalAssoc:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._decode = msgpack.Decoder(Record).decode

    def get(self, keys: Collection[Digest]) -> dict[Digest, Record]:
        rows = self._database.select("SELECT key, record FROM records WHERE key IN ({})", keys)
        return {key: self._decode(record) for key, record in rows}

    def put(self, records: Sequence[Record], *, replace: bool = False) -> None:
        sql = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO records VALUES (?, ?)"
        if records:
            self._database.write(sql, [(r.key, msgpack.encode(r)) for r in records])
