"""Changes and checks the lock file, and registers its pins with the catalog."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from dataspace_bundler.bundle.manifest import manifests_of, read_manifest
from dataspace_evaluator.core.diagnostics import choose_from, printable
from dataspace_evaluator.core.errors import DataspaceError, DeniedError, NotFoundError, UsageError
from dataspace_evaluator.model.artifacts import files_of
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.tiered import TieredStore
from dataspace_evaluator.storage.database import Database

from ..catalog.cache import CatalogCache
from ..catalog.protocol import Catalog, Version
from ..catalog.refs import Ref, parse_ref
from ..config.settings import current_user
from .lockfile import FILE_NAME, Lock, editing_lock, find_lock
from .resolver import Resolver

Pins = dict[str, Version]


class Pinner:
    """Edits the nearest lock file, and keeps the catalog and the local store in step with it."""

    def __init__(
        self,
        *,
        catalog: Callable[[], Catalog],
        catalog_cache: CatalogCache,
        resolver: Resolver,
        store: TieredStore,
        database: Database,
        notify: Callable[[str], None],
    ) -> None:
        """`catalog` opens the catalog, which may be out of reach when it is not needed."""
        self._catalog = catalog
        self._catalog_cache = catalog_cache
        self._resolver = resolver
        self._store = store
        self._database = database
        self._notify = notify

    def add(self, refs: Sequence[Ref], to: str | None = None) -> tuple[Pins, Pins]:
        """Return the pins before and after. An existing pin moves only if `to` is given."""
        with self._editing() as pins:
            before = dict(pins)
            for ref in refs:
                if to or str(ref) not in pins:
                    version = self._catalog().resolve(parse_ref(f"{ref.name}@{to}") if to else ref)
                    if not ref.covers(version.major, version.minor):
                        raise UsageError(f"`{ref}` cannot mean {version}")
                    pins[str(ref)] = version.available()
        return before, pins

    def update(self, refs: Sequence[Ref]) -> tuple[Pins, Pins]:
        with self._editing() as pins:
            before = dict(pins)
            for asked in chosen(pins, refs):
                pins[asked] = self._catalog().resolve(parse_ref(asked)).available()
        return before, pins

    def remove(self, refs: Sequence[Ref]) -> tuple[Pins, Pins]:
        with self._editing() as pins:
            before = dict(pins)
            for asked in chosen(pins, refs):
                del pins[asked]
        return before, pins

    def release(self, holder: str) -> None:
        """Drop the pins of a lock file that no longer exists."""
        holders = {pin.holder for pin in self._catalog().pins()}
        if holder not in holders:
            raise NotFoundError(
                f"{holder} holds no pin", choose_from(holder, sorted(holders), "holders")
            )
        self._catalog().set_pins(holder, {})
        self._database.write("DELETE FROM fetched WHERE holder = ?", [(holder,)])

    def fetch(self, refs: Sequence[Ref]) -> Pins:
        """Keep the bundles, and what they have served, in the local store."""
        lock, store = required_lock(), self._store
        versions = {
            asked: self._resolver.resolve(parse_ref(asked)) for asked in chosen(lock.pins, refs)
        }
        self._register(_holder(lock.path), lock.pins)
        for version in versions.values():
            manifests = manifests_of(store, version.bundle, str(version))
            entries = (entry for m in manifests.values() for _, entry in m.bundle_imports())
            named = {
                (str(version), version.bundle),
                *((e.version, e.bundle) for e in entries if e.version),
            }
            artifacts = {
                artifact
                for m in manifests.values()
                for artifact in (*m.inputs(), *(module.source for module in m.modules))
            }
            rows = [(_holder(lock.path), version.bundle, bundle) for bundle in manifests]
            self._database.write("INSERT OR IGNORE INTO fetched VALUES (?, ?, ?)", rows)
            for name, bundle in named:
                for result in self._catalog_cache.fetch_results(name, bundle):
                    artifacts.update(result.artifacts)
            files = [
                file for stored in artifacts for file in files_of(transfer.load(store, stored))
            ]
            transfer.fetch(store, files)
        return versions

    def problems_with(self, pin: Version) -> list[str]:
        """Return the reasons to move a pin, such as that its version is deprecated or gone."""
        try:
            listed = self._catalog().resolve(pin.ref).available()
        except DataspaceError as error:
            return [error.diagnostics[0].cause]
        if listed.bundle != pin.bundle:
            return [f"this catalog's {pin} is not the bundle that was pinned"]
        return list(listed.warnings)

    def what_could_change(self, version: Version) -> Iterator[str]:
        """Yield a note for each thing about a version that pinning it does not fix."""
        own = read_manifest(self._store, version.bundle, version.bundle)
        manifests = {version.bundle: own}
        with suppress(DeniedError):  # A token may read a name, and not what it imports.
            manifests = manifests_of(self._store, version.bundle, str(version))
        yield from (f"open input: {each}" for each in own.open_input_lines())
        if own.runs_on_host:
            yield (
                "it runs execs on the host, so a result depends on the machine that first serves it"
            )
        images = (image for manifest in manifests.values() for image in manifest.images)
        for name in sorted({image.name for image in images if not image.locator}):
            yield f"the image {name} was not pushed under that name, so it will not travel"

    @contextmanager
    def _editing(self) -> Iterator[Pins]:
        """Yield the pins to edit. The catalog is told first, since a spare pin does no harm."""
        with editing_lock() as (path, pins):
            yield pins
            holder = _holder(path)
            self._register(holder, pins)
            rows = self._database.query(
                "SELECT holder, pinned FROM fetched WHERE holder = ?", holder
            )
            bundles = {pin.bundle for pin in pins.values()}
            unpinned = [row for row in rows if row[1] not in bundles]
            self._database.write("DELETE FROM fetched WHERE holder = ? AND pinned = ?", unpinned)

    def _register(self, holder: str, pins: Mapping[str, Version]) -> None:
        try:
            self._catalog().set_pins(holder, pins)
        except DeniedError:
            self._notify(
                "note: with no token the server is not told of these pins, and may retire them"
            )


def chosen(pins: Mapping[str, Version], refs: Sequence[Ref]) -> list[str]:
    """Return the keys of the pins that the refs name, or of all pins if there are no refs.

    A bare name that is not itself pinned stands for every pin of that name.
    """
    by_name: dict[Ref, list[str]] = {}
    for asked, pin in pins.items():
        by_name.setdefault(Ref(pin.name), []).append(asked)
    found: list[str] = []
    for ref in refs:
        if not (matching := [str(ref)] if str(ref) in pins else by_name.get(ref)):
            raise NotFoundError(f"`{ref}` is not pinned", choose_from(str(ref), pins, "pins"))
        found += matching
    return list(dict.fromkeys(found)) if refs else sorted(pins)


def required_lock() -> Lock:
    if not (lock := find_lock()):
        raise NotFoundError(
            f"there is no {FILE_NAME} here or above", "make one with `dataspace pin REF`"
        )
    return lock


def _holder(path: str) -> str:
    return printable(f"{current_user()}@{os.uname().nodename}:{path}")
