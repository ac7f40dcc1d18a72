"""The catalog's list of the roots that were written for it in a shared store."""

from collections.abc import Collection

from sqlalchemy import bindparam, select

from .rows import SqlClient
from .tables import roots


class SqlRoots(SqlClient):
    def all(self) -> dict[str, str]:
        """Return each root's name, with the location that the catalog had when it was written."""
        with self._rows() as rows:
            return {row.name: row.location for row in rows.execute(select(roots))}

    def locations(self) -> set[str]:
        with self._rows() as rows:
            return set(rows.execute(select(roots.c.location).distinct()).scalars())

    def add(self, name: str, location: str) -> None:
        with self._rows("admin", "") as rows:
            rows.execute(roots.insert(), {"name": name, "location": location})

    def delete(self, names: Collection[str]) -> None:
        if names:
            with self._rows("admin", "") as rows:
                named = roots.delete().where(roots.c.name == bindparam("root"))
                rows.execute(named, [{"root": name} for name in names])
