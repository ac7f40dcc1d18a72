"""The queries that every part of the catalog shares, within one transaction."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, and_, bindparam, or_, select, true

from dataspace_evaluator.core.diagnostics import choose_from, did_you_mean, first_few, printable
from dataspace_evaluator.core.errors import NotFoundError
from dataspace_evaluator.language.types.modules import Interface

from ...principal import Principal, Role
from ..protocol import Action, Event, Pin, Version
from ..refs import Ref
from .database import CatalogDatabase
from .tables import events, imports, names, pins, tags, versions

MAX_LISTED = 20
_NEIGHBOURS = 300
GONE = "retired", "withdrawn"

_FIELDS = [field for field in Version.__struct_fields__ if field in versions.c]
VERSIONS = select(*(versions.c[field] for field in _FIELDS), versions.c.id)
_INTERFACE = select(versions.c.interface).where(versions.c.id == bindparam("id"))
NEWEST_FIRST = versions.c.major.desc(), versions.c.minor.desc()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def version_of(row: Any) -> Version:
    return msgspec.convert(dict(zip(_FIELDS, row, strict=False)), Version)


def under(name: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    """Select the names under a prefix, as a range. In ASCII, `0` comes right after `/`."""
    return or_(name == prefix, and_(name > f"{prefix}/", name < f"{prefix}0")) if prefix else true()


def under_any(name: ColumnElement[str], prefixes: Sequence[str]) -> ColumnElement[bool]:
    """Select the names under any of the prefixes, or every name if there are none."""
    return or_(*(under(name, prefix) for prefix in prefixes or ("",)))


@cache
def _find_statement(has_tag: bool, has_major: bool, has_minor: bool) -> Select[Any]:
    """Return the statement for a kind of reference. Building it takes longer than running it."""
    query = VERSIONS.where(versions.c.name == bindparam("name"))
    if has_tag:
        query = query.join(tags).where(
            tags.c.name == bindparam("name"), tags.c.tag == bindparam("tag")
        )
    if has_major:
        query = query.where(versions.c.major == bindparam("major"))
    is_chosen = (
        versions.c.minor == bindparam("minor") if has_minor else versions.c.state != "retired"
    )
    return query.where(is_chosen).order_by(*NEWEST_FIRST).limit(1)


class Rows:
    """One transaction on the catalog, on behalf of one principal."""

    def __init__(self, connection: Connection, principal: Principal) -> None:
        self.execute = connection.execute
        self.principal = principal
        self.is_sqlite = connection.dialect.name == "sqlite"

    def visible(self, name: ColumnElement[str]) -> ColumnElement[bool]:
        return under_any(name, self.principal.prefixes)

    def versions(self, query: Select[Any], **values: object) -> list[Version]:
        return [version_of(row) for row in self.execute(query, values)]

    def find(self, ref: Ref) -> tuple[int, Version] | None:
        """Return a version with its row's id, or None. Unlike `require`, this checks no access."""
        query = _find_statement(bool(ref.tag), ref.major is not None, ref.minor is not None)
        row = self.execute(query, msgspec.structs.asdict(ref)).first()
        return (row.id, version_of(row)) if row else None

    def require(self, ref: Ref) -> tuple[int, Version]:
        """Return a version that the principal may read, with its row's id, or raise."""
        self.principal.require("read", ref.name)
        if found := self.find(ref):
            return found
        if not (newest := self.find(Ref(ref.name))):
            raise self.unknown_name(ref.name)
        if ref.tag:
            remedy = choose_from(ref.tag, self.tags(ref.name), "tags") or "it has none"
            raise NotFoundError(f"{ref.name} has no tag `{ref.tag}`", remedy)
        raise NotFoundError(f"there is no version {ref}", f"the newest is {newest[1]}")

    def unknown_name(self, name: str) -> NotFoundError:
        if self.execute(VERSIONS.where(versions.c.name == name).limit(1)).first():
            return NotFoundError(f"every version of {name} was retired")
        # There may be a great many names, so only the alphabetical neighbours are tried.
        seen = select(names.c.name).where(self.visible(names.c.name)).limit(_NEIGHBOURS)
        before = seen.where(names.c.name < name).order_by(names.c.name.desc())
        after = seen.where(names.c.name > name).order_by(names.c.name)
        known = [each for side in (before, after) for each in self.execute(side).scalars()]
        remedy = did_you_mean(name, known, "`dataspace ls` lists the names")
        if longer := self.execute(seen.where(names.c.name.endswith(f"/{name}"))).scalar():
            remedy = f"did you mean `{longer}`?"
        return NotFoundError(f"nothing is published as `{name}`", remedy)

    def interface(self, id: int) -> Interface:
        return msgspec.convert(self.interface_data(id), Interface)

    def interface_data(self, id: int) -> Any:
        return self.execute(_INTERFACE, {"id": id}).scalar_one()

    def tags(self, name: str) -> dict[str, str]:
        query = select(tags.c.tag, versions.c.major, versions.c.minor).join_from(tags, versions)
        rows = self.execute(query.where(tags.c.name == name).order_by(tags.c.tag))
        return {tag: f"{major}.{minor}" for tag, major, minor in rows}

    def pins(self, *conditions: ColumnElement[bool]) -> list[Pin]:
        query = VERSIONS.add_columns(pins.c.holder, pins.c.asked).join(pins).where(*conditions)
        return sorted({Pin(r.holder, r.asked, str(version_of(r))) for r in self.execute(query)})

    def dependents(self, *conditions: ColumnElement[bool]) -> list[str]:
        """Return a line each for the importers, pins and tags of the selected versions."""
        chosen = select(versions.c.id).where(*conditions)
        importing = select(imports.c.importer).where(imports.c.imported.in_(chosen))
        query = VERSIONS.where(versions.c.id.in_(importing), versions.c.state.not_in(GONE))
        importers = self.versions(query.order_by(versions.c.name, *NEWEST_FIRST))
        tagged = select(tags.c.tag).where(tags.c.version.in_(chosen)).order_by(tags.c.tag)
        seen = [str(each) for each in importers if self.principal.may_see(each.name)]
        if len(seen) < len(importers):
            seen.append("names that this token cannot read")
        found = {
            "imported by": seen,
            "pinned by": list(dict.fromkeys(pin.holder for pin in self.pins(*conditions))),
            "tagged": list(self.execute(tagged).scalars()),
        }
        return [f"{how}: {first_few(who, MAX_LISTED)}" for how, who in found.items() if who]

    def events(
        self, *conditions: ColumnElement[bool], offset: int = 0, limit: int | None = None
    ) -> list[Event]:
        query = (
            select(*(events.c[field] for field in Event.__struct_fields__))
            .offset(offset)
            .limit(limit)
        )
        return [Event(*row) for row in self.execute(query.where(*conditions).order_by(events.c.id))]

    def log(self, action: Action, version: Version, tag: str = "", text: str = "") -> None:
        self._log(version.name, action, version.number, tag, text)

    def audit(self, action: Action, prefix: str, text: str) -> None:
        self._log(prefix, action, "", "", text)

    def _log(self, name: str, action: Action, number: str, tag: str, text: str) -> None:
        event = Event(name, now(), self.principal.name, action, number, tag, printable(text))
        row = msgspec.structs.asdict(event) | {"revision": os.urandom(16).hex()}
        self.execute(events.insert(), row)

    def index(self, name: str) -> None:
        """Bring the name's row up to date with its versions."""
        self.execute(names.delete().where(names.c.name == name))
        if found := self.find(Ref(name)):
            id, newest = found
            words = (
                [name]
                if newest.is_gone
                else [name, newest.message or newest.summary, *_words(self.interface(id))]
            )
            text = printable("\n".join(words)).casefold()
            space = name.partition("/")[0] if "/" in name else ""
            self.execute(
                names.insert(), {"name": name, "space": space, "newest": id, "words": text}
            )


class SqlClient:
    """The base of the classes that use the catalog's database on behalf of one principal."""

    def __init__(self, database: CatalogDatabase, principal: Principal) -> None:
        self._database = database
        self._principal = principal

    @contextmanager
    def _rows(self, writer: Role | None = None, name: str | None = None) -> Iterator[Rows]:
        """Open a transaction. To write, give the role that is required, and the name it is for."""
        if writer:
            self._principal.require(writer, name)
        with self._database.transaction(writes=bool(writer)) as connection:
            yield Rows(connection, self._principal)


def _words(interface: Interface) -> list[str]:
    exports, params = interface.exports, interface.params
    members = (f"{name} {type}" for name, type in (exports.fields | exports.aliases).items())
    docs = [*interface.value_docs.values(), *interface.alias_docs.values()]
    return [interface.doc, *members, *docs, *params, *(param.doc for param in params.values())]
