"""Opens transactions on the catalog's database, and migrates its schema when necessary."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from sqlalchemy import URL, Connection, NullPool, create_engine, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.core.errors import UnavailableError, UsageError, newer_format
from dataspace_evaluator.storage.file_modes import make_file

from .tables import SCHEMA_REVISION

log = logging.getLogger(__name__)

_MIGRATING = threading.Lock()
"""Alembic keeps its context in module globals."""
_WRITE_LOCK = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(1684108385)",
}
"""Writers take turns, so that nothing changes between a writer's checks and its commit, and the log
of changes stays in order.
"""


class CatalogDownError(UnavailableError):
    """The database cannot be used. The message names it, so a server must not pass it on."""


def sqlite_url(path: str) -> URL:
    return URL.create("sqlite", database=path)


class CatalogDatabase:
    """The connections to one catalog's database.

    Unless they are pooled, no connection outlives a transaction, so a SQLite file can be moved.
    """

    def __init__(self, url: str | URL, *, is_pooled: bool = False) -> None:
        self._url = _parsed(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        # Printing a URL hides its password, but not one among its options.
        self._name = self._url.database if self.is_sqlite else str(self._url.set(query={}))
        self._is_pooled = is_pooled or not self.is_sqlite
        self._is_current = False
        self._owner = os.getpid()
        options = (
            {"timeout": 120, "isolation_level": None} if self.is_sqlite else {"connect_timeout": 10}
        )
        pooling = {"pool_size": 10, "pool_pre_ping": not self.is_sqlite}
        try:
            self._engine = create_engine(
                self._url,
                connect_args=options,
                pool_logging_name=__name__,
                **(pooling if self._is_pooled else {"poolclass": NullPool}),
            )
        except ImportError as error:
            remedy = "install it with `pip install 'dataspace[postgres]'`"
            raise UnavailableError(f"the catalog {self._name} needs {error.name}", remedy) from None
        # The pool would log a traceback for a Ctrl-C that strikes while it closes a connection.
        cast(logging.Logger, self._engine.pool.logger).disabled = True

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[Connection]:
        with self._connected() as connection:
            if not self._is_current and _schema_revision(connection) != SCHEMA_REVISION:
                self._migrate(connection)
            self._is_current = self._is_pooled
            if writes:
                connection.exec_driver_sql(_WRITE_LOCK[connection.dialect.name])
            yield connection
            connection.commit()

    def location(self) -> str:
        """Return a digest of where the database is, which tells a copy from the original."""
        url = self._url
        where: list[object] = [url.host or url.query.get("host"), url.port, url.database]
        if self.is_sqlite:
            path = os.path.realpath(self._name or "")
            where = [os.stat(each).st_ino for each in (os.path.dirname(path), path)]
        return digest_of(repr(where).encode())

    def erase_deleted(self) -> None:
        """Rewrite the database's files, which otherwise keep the bytes of deleted rows."""
        with self._connected() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("INSERT INTO names_text (names_text) VALUES ('rebuild')")
            else:
                connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(
                "VACUUM" if self.is_sqlite else "VACUUM FULL results, jobs, effects, names"
            )

    def close(self) -> None:
        self._engine.dispose(close=self._owner == os.getpid())

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        if self.is_sqlite and not self._is_current:
            path = os.path.abspath(self._name or "")
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            # SQLite's own message says best why a file cannot be made.
            with suppress(OSError):
                make_file(path)
        try:
            with self._engine.connect() as connection:
                yield connection
        except (DBAPIError, PoolTimeoutError) as error:
            # Only the driver's error is logged, since SQLAlchemy's quotes the statement's values.
            log.debug("cannot use the catalog", exc_info=getattr(error, "orig", error))
            why = str(getattr(error, "orig", error)).partition("\n")[0]
            raise CatalogDownError(f"cannot use the catalog {self._name}: {why}") from None

    def _migrate(self, connection: Connection) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "dataspace.catalog.sql:migrations")
        connection.exec_driver_sql(_WRITE_LOCK[connection.dialect.name])
        if (found := _schema_revision(connection)) > SCHEMA_REVISION:
            raise newer_format(f"the catalog {self._name}", found)
        log.debug("migrating the catalog from revision %r to %r", found, SCHEMA_REVISION)
        with _MIGRATING:
            command.upgrade(config, "head")
        connection.commit()


def _parsed(text: str | URL) -> URL:
    remedy = "write `postgresql://USER@HOST/DATABASE`, or `sqlite:///PATH`"
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise UsageError("DATASPACE_DATABASE is not the URL of a database", remedy) from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError("DATASPACE_DATABASE is not a database that is supported", remedy)
    return url


def _schema_revision(connection: Connection) -> str:
    if not inspect(connection).has_table("alembic_version"):
        return ""
    return str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one())
