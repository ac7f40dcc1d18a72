"""Names to versions. Every way of using a name comes through here."""

from collections.abc import Callable

from msgspec import msgpack

from dataspace_evaluator.storage.database import Database

from ..catalog.protocol import Catalog, Version
from ..catalog.refs import Ref


class Resolver:
    """Remembers each answer until the catalog changes.

    Opening the catalog takes longer than all the rest of a cached fetch.
    """

    def __init__(
        self,
        database: Database,
        catalog: Callable[[], Catalog],
        revision: Callable[[], str | None],
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._revision = revision

    def resolve(self, ref: Ref) -> Version:
        # Read first: an answer may be newer than the revision it is filed under, but never older.
        revision = self._revision()
        sql = "SELECT revision, version FROM names WHERE ref IN ({})"
        for remembered_at, encoded in self._database.select(sql, [str(ref)]):
            if remembered_at == revision:
                return msgpack.decode(encoded, type=Version)
        version = self._catalog().resolve(ref)
        if revision:
            row = str(ref), revision, msgpack.encode(version)
            self._database.write("INSERT OR REPLACE INTO names VALUES (?, ?, ?)", [row])
        return version
