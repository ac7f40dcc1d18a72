"""Changing and checking the lock file, and telling the catalog what it holds."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from dataspace_bundler.bundle.manifest import manifests_of
from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_bundler.modules.registry import module_suffix
from dataspace_evaluator.core.diagnostics import choose_from, printable
from dataspace_evaluator.core.errors import DataspaceError, DeniedError, NotFoundError, UsageError
from dataspace_evaluator.model.artifacts import files_of
from dataspace_evaluator.storage.blobs import transfer

from ..catalog.protocol import Version
from ..catalog.refs import Ref, parse_ref
from ..config.settings import current_user
from ..evaluation.targets import parse_target
from ..session import Session
from .lockfile import FILE_NAME, Lock, editing_lock, find_lock

Pins = dict[str, Version]


def refs_in(session: Session, texts: Sequence[str]) -> list[Ref]:
    """A module's file stands for all the names that it imports."""
    refs: list[Ref] = []

    def note(ref: Ref) -> Version:
        refs.append(ref)
        pin = (lock := find_lock()) and lock.pins.get(str(ref))
        return pin or session.catalog.resolve(ref).available()

    for target in map(parse_target, texts):
        if module_suffix(target.module) and not target.module.startswith(CATALOG_SCHEME):
            session.loader(note).load(target.module)
        else:
            refs.append(parse_ref(target.module.removeprefix(CATALOG_SCHEME)))
    return list(dict.fromkeys(refs))


def add(session: Session, refs: Sequence[Ref], to: str | None = None) -> tuple[Pins, Pins]:
    """The pins before and after. One that is already there moves only if it is told where to."""
    with _editing(session) as pins:
        before = dict(pins)
        for ref in refs:
            if to or str(ref) not in pins:
                version = session.catalog.resolve(parse_ref(f"{ref.name}@{to}") if to else ref)
                if not ref.covers(version.major, version.minor):
                    raise UsageError(f"`{ref}` cannot mean {version}")
                pins[str(ref)] = version.available()
    return before, pins


def update(session: Session, refs: Sequence[Ref]) -> tuple[Pins, Pins]:
    with _editing(session) as pins:
        before = dict(pins)
        for asked in chosen(pins, refs):
            pins[asked] = session.catalog.resolve(parse_ref(asked)).available()
    return before, pins


def remove(session: Session, refs: Sequence[Ref]) -> tuple[Pins, Pins]:
    with _editing(session) as pins:
        before = dict(pins)
        for asked in chosen(pins, refs):
            del pins[asked]
    return before, pins


def release(session: Session, holder: str) -> None:
    """For a lock file that no longer exists."""
    if holder not in (holders := {pin.holder for pin in session.catalog.pins()}):
        raise NotFoundError(
            f"{holder} holds no pin", choose_from(holder, sorted(holders), "holders")
        )
    session.catalog.set_pins(holder, {})
    session.database.write("DELETE FROM fetched WHERE holder = ?", [(holder,)])


def fetch(session: Session, refs: Sequence[Ref]) -> Pins:
    """Keep the bundles, and what they have served, in the local store."""
    lock, repository = required_lock(), session.repository
    wanted = {
        asked: session.resolver.resolve(parse_ref(asked)) for asked in chosen(lock.pins, refs)
    }
    _register(session, _holder(lock.path), lock.pins)
    for version in wanted.values():
        manifests = manifests_of(repository, version.bundle, str(version))
        entries = (entry for m in manifests.values() for _, entry in m.bundle_imports())
        named = {
            (str(version), version.bundle),
            *((e.version, e.bundle) for e in entries if e.version),
        }
        artifacts = {
            t for m in manifests.values() for t in (*m.inputs(), *(x.source for x in m.modules))
        }
        rows = [(_holder(lock.path), version.bundle, bundle) for bundle in manifests]
        session.database.write("INSERT OR IGNORE INTO fetched VALUES (?, ?, ?)", rows)
        artifacts.update(
            t
            for pair in named
            for r in session.catalog_cache.fetch_results(*pair)
            for t in r.artifacts
        )
        files = [
            file for stored in artifacts for file in files_of(transfer.load(repository, stored))
        ]
        transfer.fetch(repository, files)
    return wanted


def problems_with(session: Session, pin: Version) -> list[str]:
    try:
        listed = session.catalog.resolve(pin.ref).available()
    except DataspaceError as error:
        return [error.diagnostics[0].cause]
    if listed.bundle != pin.bundle:
        return [f"this catalog's {pin} is not the bundle that was pinned"]
    return list(listed.warnings)


def what_could_change(session: Session, version: Version) -> Iterator[str]:
    manifests = {version.bundle: (own := session.manifest(version.bundle))}
    with suppress(DeniedError):  # A token may read a name, and not what it imports.
        manifests = manifests_of(session.repository, version.bundle, str(version))
    yield from (f"open input: {each}" for each in own.open_input_lines())
    if own.runs_on_host:
        yield "it runs execs on the host, so a result depends on the machine that first serves it"
    images = (image for manifest in manifests.values() for image in manifest.images)
    for name in sorted({image.name for image in images if not image.locator}):
        yield f"the image {name} was not pushed under that name, so it will not travel"


def chosen(pins: Mapping[str, Version], refs: Sequence[Ref]) -> list[str]:
    """All if there are no refs. A bare name that is not itself pinned means each pin of it."""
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


@contextmanager
def _editing(session: Session) -> Iterator[Pins]:
    """The catalog hears first: a pin that it knows of and no file has does no harm."""
    with editing_lock() as (path, pins):
        yield pins
        _register(session, holder := _holder(path), pins)
        rows = session.database.query("SELECT holder, pinned FROM fetched WHERE holder = ?", holder)
        bundles = {pin.bundle for pin in pins.values()}
        unwanted = [row for row in rows if row[1] not in bundles]
        session.database.write("DELETE FROM fetched WHERE holder = ? AND pinned = ?", unwanted)


def _register(session: Session, holder: str, pins: Mapping[str, Version]) -> None:
    try:
        session.catalog.set_pins(holder, pins)
    except DeniedError:
        session.notify(
            "note: with no token the server is not told of these pins, and may retire them"
        )


def _holder(path: str) -> str:
    return printable(f"{current_user()}@{os.uname().nodename}:{path}")
