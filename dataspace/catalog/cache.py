"""The local store's cache of a catalog: resolved names, and served results."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec import DecodeError, msgpack

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import UnavailableError
from dataspace_evaluator.model.executions import Execution
from dataspace_evaluator.storage.database import Database

from .protocol import Catalog, Result, Version
from .refs import Ref

if TYPE_CHECKING:
    from .sql.catalog import SqlCatalog

log = logging.getLogger(__name__)

_REVISION = ""
"""The row of `names` with this key holds the catalog's revision at which the other rows are
valid.
"""
_CACHE_NAME = """REPLACE INTO names SELECT ?, ?, ?
WHERE EXISTS (SELECT 1 FROM names WHERE ref = '' AND version = ?)"""
_KEEP = "REPLACE INTO served VALUES (?, ?, ?, ?, ?, ?)"
_FIND = "SELECT result FROM served WHERE server = ? AND version = ? AND bundle = ? AND params = ?"
_DROP_UNFETCHED = "DELETE FROM served WHERE bundle NOT IN (SELECT bundle FROM fetched)"

_EXECUTIONS = "executions"
"""The rows of `served` with this in their `params` hold the executions of fetched bundles."""

_decode_execution = msgpack.Decoder(Execution).decode
_decode_version = msgpack.Decoder(Version).decode
_decode_result = msgpack.Decoder(Result).decode


class _StoredResults:
    """The results that the store holds for one catalog. `server` is empty for the local one."""

    def __init__(self, database: Database, server: str) -> None:
        self._database = database
        self._server = server

    def _stored(self, version: str, bundle: Digest, params: Digest) -> list[Result]:
        return _decoded(self._database.query(_FIND, self._server, version, bundle, params))

    def _keep(self, results: list[Result]) -> None:
        if results:
            self._database.write(_KEEP, map(self._row, results))

    def _keep_if_first(self, results: list[Result]) -> bool:
        """Store results that a fetched pin served while its catalog was out of reach.

        Return False, and store nothing, if another value or other exec outputs were stored first.
        """
        if not results:
            return True
        with self._database.transaction() as connection:
            connection.execute("BEGIN IMMEDIATE")
            scopes = {(r.version, r.bundle, r.params) for r in results}
            first = {r.key: r for scope in scopes for r in self._stored(*scope)}
            if not all(result.agrees_with(first.get(result.key, result)) for result in results):
                return False
            executions = [each for result in results for each in result.executions or ()]
            versions = {(each.version, each.bundle) for each in executions}
            bound = {(e.version, e.id): e for v in versions for e in self._stored_executions(*v)}
            if not all(bound.get((e.version, e.id), e).gave(e.outputs) for e in executions):
                return False
            connection.executemany(_KEEP, map(self._row, results))
            connection.executemany(_KEEP, map(self._execution_row, executions))
        return True

    def _stored_executions(self, version: str, bundle: Digest) -> list[Execution]:
        rows = self._database.query(_FIND, self._server, version, bundle, _EXECUTIONS)
        return [_decode_execution(data) for (data,) in rows]

    def _stored_among(
        self, version: str, ids: Collection[Digest], bundle: Digest
    ) -> list[Execution]:
        sql, values = f"{_FIND} AND part = ?", (self._server, version, bundle, _EXECUTIONS)
        rows = (row for id in ids for row in self._database.query(sql, *values, id))
        return [_decode_execution(data) for (data,) in rows]

    def _keep_executions(self, executions: Iterable[Execution]) -> None:
        if rows := list(map(self._execution_row, executions)):
            self._database.write(_KEEP, rows)

    def _execution_row(self, e: Execution) -> tuple[object, ...]:
        return self._server, e.version, e.bundle, _EXECUTIONS, e.id, msgpack.encode(e)

    def _fetched(self, bundles: Collection[Digest]) -> set[Digest]:
        sql = "SELECT DISTINCT bundle FROM fetched WHERE bundle IN ({})"
        return {bundle for (bundle,) in self._database.select(sql, list(bundles))}

    @contextmanager
    def _unless_offline(self, *bundles: Digest) -> Iterator[None]:
        """Suppress the error of an unreachable catalog if these bundles have all been fetched.

        A fetched bundle works with no catalog, and so does everything that it imports.
        """
        try:
            yield
        except UnavailableError as error:
            if self._fetched(bundles) != set(bundles):
                raise
            log.debug("using what `pin --fetch` stored, without the catalog: %s", error)

    def _row(self, r: Result) -> tuple[object, ...]:
        return (
            self._server,
            r.version,
            r.bundle,
            r.params,
            r.part,
            msgpack.encode(r.without_executions()),
        )


class SqlCatalogCache(_StoredResults):
    """The cache for this machine's own catalog.

    Opening a catalog takes longer than all the rest of a cached fetch. So a name is cached until
    the catalog's log says that it may have changed, and a result until its version is gone.
    """

    def __init__(
        self,
        database: Database,
        catalog: Callable[[], SqlCatalog],
        revision: Callable[[], str | None],
    ) -> None:
        super().__init__(database, "")
        self._catalog = catalog
        self._revision = revision

    def resolve(self, ref: Ref) -> Version:
        # The revision is read first, so that an entry is never older than its recorded revision.
        if not (revision := self._revision()):
            return self._catalog().resolve(ref)
        asked, sql = str(ref), "SELECT ref, version FROM names WHERE ref IN ('', ?)"
        rows = dict(self._database.query(sql, asked))
        if rows.get(_REVISION) != revision:
            revision = self._catch_up(rows.get(_REVISION, ""))
        elif asked in rows:
            with suppress(DecodeError, UnicodeDecodeError):
                return _decode_version(rows[asked])
        version = self._catalog().resolve(ref)
        with suppress(UnavailableError), self._database.transaction(durable=False) as connection:
            connection.execute(_CACHE_NAME, (asked, ref.name, msgpack.encode(version), revision))
        return version

    def results(self, version: str, bundle: Digest, params: Digest) -> list[Result]:
        """Return the cached results, without opening the catalog. The catalog may have more."""
        return self._stored(version, bundle, params)

    def fetch_results(
        self, version: str, bundle: Digest, params: Digest | None = None, encoded: bytes = b""
    ) -> list[Result]:
        """Return the catalog's results, and cache them."""
        with self._unless_offline(bundle):
            found = self._catalog().results(version, bundle, params)
            self._keep(found)
            if self._fetched([bundle]):
                self._keep_executions(self._catalog().executions(version, bundle))
            return found
        return []

    def may_have_executions(self, version: str, bundle: Digest) -> bool:
        return bool(self._fetched([bundle])) or self._catalog().has_executions(version)

    def executions(self, version: str, bundle: Digest, ids: Collection[Digest]) -> list[Execution]:
        """Return the executions with these ids. The catalog's come last, and take precedence."""
        found = self._stored_among(version, ids, bundle) if self._fetched([bundle]) else []
        with self._unless_offline(bundle):
            found += self._catalog().executions(version, bundle, ids)
        return found

    def untraced_results(self, version: str, bundle: Digest) -> list[Result]:
        with self._unless_offline(bundle):
            return self._catalog().untraced_results(version)
        return []

    def record(self, results: Sequence[Result]) -> bool:
        """Record results, and return False if another writer was first with another value."""
        unrecorded = {result.key: result for result in results}
        with self._unless_offline(*{result.bundle for result in results}):
            recorded = self._catalog().record(results) if results else []
            if recorded is None:
                return False
            self._keep(recorded)
            executions = [each for r in recorded for each in unrecorded[r.key].executions or ()]
            fetched = self._fetched({each.bundle for each in executions})
            self._keep_executions(each for each in executions if each.bundle in fetched)
            for result in recorded:
                del unrecorded[result.key]
        fetched = self._fetched({result.bundle for result in unrecorded.values()})
        return self._keep_if_first(
            [result for result in unrecorded.values() if result.bundle in fetched]
        )

    def record_executions(self, executions: Sequence[Execution]) -> bool:
        """Record executions that have no result, and return False if another writer was first."""
        with self._unless_offline(*{each.bundle for each in executions}):
            if self._catalog().record((), executions) is None:
                return False
        fetched = self._fetched({each.bundle for each in executions})
        self._keep_executions(each for each in executions if each.bundle in fetched)
        return True

    def catch_up(self) -> None:
        """Drop the entries that the catalog's recent changes have made stale."""
        if self._revision():
            rows = self._database.query("SELECT version FROM names WHERE ref = ''")
            self._catch_up(rows[0][0] if rows else "")

    def catalogs(self) -> set[str]:
        """Return the identities of the catalogs whose data the store has held."""
        return {identity for (identity,) in self._database.scan("catalogs", "identity")}

    def forget_catalogs(self) -> None:
        self._database.write("DELETE FROM catalogs", [()])

    def all_results(self) -> list[Result]:
        """Return every stored result, including those that were fetched from servers."""
        sql = "SELECT result FROM served WHERE params != ?"
        return _decoded(self._database.query(sql, _EXECUTIONS))

    def all_executions(self) -> list[Execution]:
        rows = self._database.query("SELECT result FROM served WHERE params = ?", _EXECUTIONS)
        return [_decode_execution(data) for (data,) in rows]

    def drop_results(self, results: Collection[Result]) -> None:
        scopes = {(r.version, params) for r in results for params in (r.params, _EXECUTIONS)}
        self._database.write("DELETE FROM served WHERE version = ? AND params = ?", scopes)

    def _catch_up(self, known: str) -> str:
        changes = self._catalog().changes_since(known)
        with self._database.transaction(durable=False) as connection:
            if changes.identity:
                connection.execute("INSERT OR IGNORE INTO catalogs VALUES (?)", [changes.identity])
            if changes.names is None:
                connection.execute("DELETE FROM names")
            else:
                connection.executemany("DELETE FROM names WHERE name = ?", zip(changes.names))
            if changes.released is None:
                # This is another catalog, which may know nothing of what was fetched.
                connection.execute(_DROP_UNFETCHED)
            else:
                sql = "DELETE FROM served WHERE server = '' AND version = ?"
                connection.executemany(sql, zip(changes.released))
            connection.execute("REPLACE INTO names VALUES ('', '', ?)", [changes.revision])
        return changes.revision


class PassThroughCatalogCache(_StoredResults):
    """The cache for a catalog that the caller does not own, such as a server's.

    The catalog is asked every time, and records nothing that its callers compute. What
    `pin --fetch` has fetched is kept for when the catalog cannot be reached.
    """

    def __init__(self, database: Database, catalog: Catalog, url: str) -> None:
        super().__init__(database, url)
        self._catalog = catalog
        self._offline: set[Digest] = set()
        self._listed: set[str] = set()

    def resolve(self, ref: Ref) -> Version:
        return self._catalog.resolve(ref)

    def results(self, version: str, bundle: Digest, params: Digest) -> list[Result]:
        return []

    def fetch_results(
        self, version: str, bundle: Digest, params: Digest | None = None, encoded: bytes = b""
    ) -> list[Result]:
        with self._unless_offline(bundle):
            found = self._catalog.results(version, bundle, params, encoded)
            self._offline.discard(bundle)
            if params is None:  # This is `pin --fetch`, which alone fetches their bytes too.
                self._keep(found)
                self._keep_executions(self._catalog.executions(version, bundle))
            return found
        self._offline.add(bundle)
        return self._stored(version, bundle, params) if params else []

    def may_have_executions(self, version: str, bundle: Digest) -> bool:
        return True

    def executions(self, version: str, bundle: Digest, ids: Collection[Digest]) -> list[Execution]:
        with self._unless_offline(bundle):
            found = self._catalog.executions(version, bundle, ids)
            if found and version not in self._listed:
                # An output that any of its results holds can be fetched instead of rebuilt.
                self._catalog.results(version, bundle)
                self._listed.add(version)
            return found
        return self._stored_among(version, ids, bundle)

    def untraced_results(self, version: str, bundle: Digest) -> list[Result]:
        """Return no results, since only the server has the records that could trace them."""
        return []

    def record(self, results: Sequence[Result]) -> bool:
        return self._keep_if_first([result for result in results if result.bundle in self._offline])

    def record_executions(self, executions: Sequence[Execution]) -> bool:
        """Record nothing, since a server records only its own executions."""
        return True


CatalogCache = SqlCatalogCache | PassThroughCatalogCache


def _decoded(rows: list[tuple[bytes]]) -> list[Result]:
    found = []
    for (data,) in rows:
        try:
            found.append(_decode_result(data))
        except (DecodeError, UnicodeDecodeError) as error:
            log.debug("skipping a damaged cached result: %s", error)
    return found
