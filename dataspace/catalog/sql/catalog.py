"""The catalog in SQLite or PostgreSQL, as one principal may see and change it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, select

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import RefusedError
from dataspace_evaluator.language.types.modules import Interface
from dataspace_evaluator.model.artifacts import ArtifactRef
from dataspace_evaluator.model.executions import Execution

from ..protocol import (
    NO_PARAMS,
    Changes,
    Event,
    LineageEdge,
    Pin,
    Publication,
    Result,
    Submission,
    Version,
)
from ..refs import Ref, parse_ref
from . import executions, lifecycle, publish, search, tags
from . import results as recording
from .rows import VERSIONS, SqlClient
from .tables import events, imports, versions

_LATEST = select(events.c.revision).order_by(events.c.id.desc()).limit(1)
_FIRST_PUBLISH = (
    select(events.c.revision).filter_by(action="publish").order_by(events.c.id).limit(1)
)
_IMPORTER, _IMPORTED = versions.alias(), versions.alias()
_ENDS = _IMPORTER, _IMPORTED
_LINKS = (
    select(
        *(end.c[field] for end in _ENDS for field in ("name", "major", "minor")), imports.c.asked
    )
    .join_from(imports, _IMPORTER, imports.c.importer == _IMPORTER.c.id)
    .join(_IMPORTED, imports.c.imported == _IMPORTED.c.id)
    .where(imports.c.asked != "", _IMPORTER.c.state != "retired")
)


class SqlCatalog(SqlClient):
    """The `Catalog` in a database, which checks every call against its principal."""

    def resolve(self, ref: Ref) -> Version:
        with self._rows() as rows:
            return lifecycle.with_warnings(rows, *rows.require(ref))

    def interface(self, ref: Ref) -> Interface:
        return msgspec.convert(self.describe(ref)[1], Interface)

    def describe(self, ref: Ref) -> tuple[Version, Any]:
        """Return a version with its interface as JSON."""
        with self._rows() as rows:
            id, version = rows.require(ref)
            return lifecycle.with_warnings(rows, id, version), rows.interface_data(id)

    def newest(self, prefix: str = "", after: str = "", limit: int | None = None) -> list[Version]:
        with self._rows() as rows:
            return search.newest(rows, prefix, after, limit)

    def search(self, text: str, offset: int = 0, limit: int | None = None) -> list[Version]:
        with self._rows() as rows:
            return search.search(rows, printable(text), offset, limit)

    def overview(self) -> tuple[dict[str, int], list[Version]]:
        """Return the number of names in each namespace, and the most recently published
        versions.
        """
        with self._rows() as rows:
            return search.namespaces(rows), search.recent(rows)

    def versions(self, name: str = "") -> list[Version]:
        self._principal.require("read", name)
        query = VERSIONS.order_by(versions.c.name, versions.c.major, versions.c.minor)
        with self._rows() as rows:
            return rows.versions(query.where(versions.c.name == name) if name else query)

    def history(self, name: str) -> list[Event]:
        self._principal.require("read", name)
        with self._rows() as rows:
            if not (found := rows.events(events.c.name == name, events.c.version != "")):
                raise rows.unknown_name(name)
        return found

    def publish(self, submission: Submission) -> Publication:
        self._principal.require("publish", submission.ref.name)
        with self._rows(None if submission.dry_run else "publish") as rows:
            published = publish.publish(rows, submission)
            if not submission.dry_run:
                version = str(published.version)
                offered = [r.for_version(version) for r in submission.results]
                if recording.record(rows, offered) is None and published.is_new:
                    cause = "meanwhile an import has served another result than this one rests on"
                    raise RefusedError(cause, "publish it again")
        return published

    def tags(self, name: str) -> dict[str, str]:
        self._principal.require("read", name)
        with self._rows() as rows:
            return rows.tags(name)

    def tag(self, ref: Ref, tag: str, *, breaking: bool) -> Version:
        with self._rows("publish", ref.name) as rows:
            return tags.move(rows, ref, tag, breaking=breaking)

    def tag_back(self, name: str, tag: str, *, breaking: bool) -> Version:
        with self._rows("publish", name) as rows:
            return tags.move_back(rows, name, tag, breaking=breaking)

    def untag(self, name: str, tag: str) -> None:
        with self._rows("publish", name) as rows:
            tags.remove(rows, name, tag)

    def deprecate(self, ref: Ref, reason: str | None) -> Version:
        with self._rows("publish", ref.name) as rows:
            return lifecycle.deprecate(rows, ref, reason)

    def retire(self, ref: Ref, reason: str) -> Version:
        with self._rows("publish", ref.name) as rows:
            return lifecycle.retire(rows, ref, reason)

    def lineage(self, ref: Ref) -> tuple[list[LineageEdge], list[LineageEdge]]:
        with self._rows() as rows:
            id, _ = rows.require(ref)
            links = _LINKS.where(*(rows.visible(end.c.name) for end in _ENDS))

            def reached(near: ColumnElement[int], far: ColumnElement[int]) -> list[LineageEdge]:
                beyond = select(far).where(near == id).correlate(None)
                found = rows.execute(links.where((near == id) | near.in_(beyond)))
                return sorted(LineageEdge(str(Ref(*r[:3])), str(Ref(*r[3:6])), r[6]) for r in found)

            ends = imports.c.importer, imports.c.imported
            return reached(*ends), reached(*reversed(ends))

    def sees_all_imports(self, ref: Ref) -> bool:
        with self._rows() as rows:
            imported = select(imports.c.imported).where(imports.c.importer == rows.require(ref)[0])
            hidden = VERSIONS.where(versions.c.id.in_(imported), ~rows.visible(versions.c.name))
            return not rows.execute(hidden.limit(1)).first()

    def pins(self, name: str = "") -> list[Pin]:
        self._principal.require("read", name or None)
        with self._rows() as rows:
            return rows.pins(versions.c.name == name if name else rows.visible(versions.c.name))

    def set_pins(self, holder: str, pins: Mapping[str, Version]) -> None:
        with self._rows("read") as rows:
            lifecycle.set_pins(rows, holder, pins)

    def results(
        self, version: str, bundle: Digest, params: Digest | None = None, encoded: bytes = b""
    ) -> list[Result]:
        return [r for r in self.results_after(version, params, "", None) if r.bundle == bundle]

    def results_after(
        self, version: str, params: Digest | None, after: str, limit: int | None
    ) -> list[Result]:
        self._principal.require("read", version)
        with self._rows() as rows:
            return recording.find(rows, version, params, after, limit, only_readable=True)

    def executions(
        self, version: str, bundle: Digest, ids: Collection[Digest] | None = None
    ) -> list[Execution]:
        self._principal.require("read", version)
        with self._rows() as rows:
            if ids is None:
                found = executions.for_params(rows, version, NO_PARAMS)
            else:
                found = executions.find(rows, version, ids, only_readable=True)
        # A digest can confirm a guess, and these outputs may come from a hidden import's data.
        if found and self._principal.prefixes and not self.sees_all_imports(parse_ref(version)):
            return []
        return [each for each in found if each.bundle == bundle]

    def inputs_of_results(self, version: str, params: Digest) -> tuple[ArtifactRef, ...] | None:
        """Return the files and dirs among these params, or None if the params have no results.

        The server uses this to decide who has supplied the params. It must not be shown to callers.
        """
        self._principal.require("read", version)
        with self._rows() as rows:
            found = recording.find(rows, version, params, limit=1)
        return found[0].inputs if found else None

    def add_asker(self, version: str, params: Digest) -> None:
        with self._rows("read", version) as rows:
            recording.add_asker(rows, version, params)

    def members_served(self, version: str, params: Digest) -> set[str]:
        self._principal.require("read", version)
        with self._rows() as rows:
            return recording.members(rows, version, params)

    # The methods below are for the owner of the store. No client of a server calls them.

    def all_results(self) -> list[Result]:
        self._principal.require("admin", "")
        with self._rows() as rows:
            return recording.find(rows, None, None)

    def all_executions(self) -> list[Execution]:
        self._principal.require("admin", "")
        with self._rows() as rows:
            return executions.select_where(rows)

    def has_executions(self, version: str) -> bool:
        self._principal.require("admin", "")
        with self._rows() as rows:
            return executions.exist(rows, version)

    def untraced_results(self, version: str) -> list[Result]:
        self._principal.require("admin", "")
        with self._rows() as rows:
            return recording.untraced(rows, version)

    def record(
        self, results: Sequence[Result], others: Sequence[Execution] = ()
    ) -> list[Result] | None:
        """Record results, and return the ones that are now on record.

        The first writer wins: if a part has another value, or an exec has other outputs, nothing is
        recorded and None is returned. Results of versions that this catalog lacks are left out.
        `others` are executions that come with no result.
        """
        with self._rows("admin", "") as rows:
            return recording.record(rows, results, others)

    def withdraw(self, refs: Collection[Ref], results: Collection[Result], reason: str) -> None:
        """Withdraw versions even if they are in use, and delete their results and `results`."""
        with self._rows("admin") as rows:
            for ref in refs:
                lifecycle.withdraw(rows, ref, reason)
            recording.drop(rows, results)
            rows.audit("purge", min((ref.name for ref in refs), default=""), reason)
        self._database.erase_deleted()

    def revision(self) -> str | None:
        with self._rows() as rows:
            return rows.execute(_LATEST).scalar()

    def identity(self) -> str | None:
        """Return an id that stays the same if the catalog moves, or None before the first
        publish.
        """
        with self._rows() as rows:
            return rows.execute(_FIRST_PUBLISH).scalar()

    def changes_since(self, revision: str) -> Changes:
        with self._rows() as rows:
            latest = rows.execute(_LATEST).scalar() or ""
            identity = rows.execute(_FIRST_PUBLISH).scalar()
            known = rows.execute(select(events.c.id).filter_by(revision=revision)).scalar()
            if known is None:
                return Changes(identity, latest, None, None)
            since = rows.events(events.c.id > known)
        actions = {event.action for event in since}
        released = {f"{e.name}@{e.version}" for e in since if e.action in ("retire", "withdraw")}
        # A deprecation changes the warnings of every name downstream.
        names = None if actions & {"deprecate", "reinstate"} else {event.name for event in since}
        return Changes(identity, latest, names, released)
