"""The `pin` command."""

from collections.abc import Sequence

import click

from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_bundler.modules.registry import module_suffix
from dataspace_evaluator.core.diagnostics import counted
from dataspace_evaluator.core.errors import DataspaceError, RefusedError, UsageError

from ..backends.protocol import Backend
from ..catalog.protocol import Version
from ..catalog.refs import Ref, parse_ref
from ..evaluation.targets import parse_target
from ..pins import update
from ..pins.lockfile import find_lock
from . import options
from .ls import version_as_json
from .output import emit_json, emit_table, notify


@click.command(short_help="Pin names to versions in this project's dataspace.lock.")
@options.argument("texts", "targets", metavar="[REF]...", nargs=-1)
@click.option(
    "--to", metavar="VERSION", help="Pin to VERSION instead of the version that REF means now."
)
@click.option("--update", is_flag=True, help="Move pins to what their references mean now.")
@click.option("--check", is_flag=True, help="Fail if a pinned version is deprecated or gone.")
@click.option("--fetch", is_flag=True, help="Fetch what pinned names need to work with no catalog.")
@click.option("--remove", is_flag=True, help="Remove the pins of the given references.")
@click.option(
    "--release",
    metavar="HOLDER",
    help="Drop the catalog's record of the pins of a lock file that no longer exists.",
)
@options.as_json
@click.pass_obj
def pin(
    backend: Backend,
    /,
    texts: tuple[str, ...],
    to: str | None,
    release: str | None,
    wants_json: bool,
    **modes: bool,
) -> None:
    """Pin each REF to the version that it means now, and print the pins.

    The pins are kept in the nearest dataspace.lock, from the working directory upward. That file
    then decides what the references mean to commands, to Python and to imports.

    A module's file stands for all the names that it imports. With no REF, --update, --check and
    --fetch apply to every pin.

    \b
    dataspace pin penguins/summary@prod
    dataspace pin --update
    """
    chosen = [mode for mode, is_set in (modes | {"to": to, "release": release}).items() if is_set]
    if len(chosen) > 1:
        raise UsageError(f"`--{chosen[0]}` and `--{chosen[1]}` do not go together")
    if not texts and (to or modes["remove"]):
        raise UsageError(f"`--{chosen[0]}` needs a reference")
    if release:
        _pinner(backend).release(release)
        return
    refs = _refs_in(backend, texts)
    if texts and not refs:
        raise UsageError(f"{texts[0]} imports no published name")
    if modes["check"]:
        _show(_check(backend, refs), wants_json)
    elif modes["fetch"]:
        _show(_pinner(backend).fetch(refs), wants_json)
    elif modes["remove"]:
        _pinner(backend).remove(refs)
    else:
        if modes["update"] or not refs:
            update.required_lock()
        before, after = (
            _pinner(backend).update(refs) if modes["update"] else _pinner(backend).add(refs, to)
        )
        pins = {asked: after[asked] for asked in update.chosen(after, refs)}
        for asked, version in pins.items():
            if version is not before.get(asked):
                _note_new_pin(backend, asked, before.get(asked), version)
            elif refs:
                _note_if_behind(backend, asked, version.number)
        _show(pins, wants_json)


def _note_new_pin(backend: Backend, asked: str, previous: Version | None, version: Version) -> None:
    if previous and previous.number != version.number:
        notify(f"{asked}: {previous.number} -> {version.number}")
        if version.major > previous.major:
            notify(
                f"warning: {version} is a new major version, and may break what reads it. "
                f"`dataspace diff {previous} {version}` says how, "
                f"and `dataspace pin {asked} --to {previous.number}` goes back"
            )
    for line in _pinner(backend).problems_with(version):
        notify(f"warning: {line}")
    for line in _pinner(backend).what_could_change(version):
        notify(f"note: {version}: {line}")


def _check(backend: Backend, refs: list[Ref]) -> update.Pins:
    lock = update.required_lock()
    pins = {asked: lock.pins[asked] for asked in update.chosen(lock.pins, refs)}
    problems = {asked: _pinner(backend).problems_with(version) for asked, version in pins.items()}
    for asked, version in pins.items():
        _note_if_behind(backend, asked, version.number)
    if bad := [f"{asked}: {line}" for asked, lines in problems.items() for line in lines]:
        cause = f"{counted(sum(map(bool, problems.values())), 'pin')} in {lock.path} should move"
        remedy = "once their references mean usable versions, `dataspace pin --update` moves them"
        raise RefusedError(cause, remedy, detail="\n".join(bad))
    return pins


def _note_if_behind(backend: Backend, asked: str, number: str) -> None:
    try:
        if (now := backend.catalog.resolve(parse_ref(asked))).number != number:
            notify(f"note: `{asked}` is pinned to {number}, and now means {now.number}")
    except DataspaceError as error:
        notify(f"note: {error.diagnostics[0].cause}")


def _show(pins: update.Pins, wants_json: bool) -> None:
    if wants_json:
        fields = "name", "version", "digest"
        emit_json({asked: {f: version_as_json(v)[f] for f in fields} for asked, v in pins.items()})
    elif pins:
        emit_table([(asked, str(version)) for asked, version in pins.items()])


def _pinner(backend: Backend) -> update.Pinner:
    stores = backend.stores
    return update.Pinner(
        catalog=lambda: stores.catalog,
        catalog_cache=stores.catalog_cache,
        resolver=stores.resolver,
        store=stores.blobs,
        database=stores.database,
        notify=stores.notify,
    )


def _refs_in(backend: Backend, texts: Sequence[str]) -> list[Ref]:
    """Return the references in the arguments. A module stands for all the names that it imports."""
    refs: list[Ref] = []

    def record_import(ref: Ref) -> Version:
        refs.append(ref)
        lock = find_lock()
        pin = lock.pins.get(str(ref)) if lock else None
        return pin or backend.catalog.resolve(ref).available()

    for target in map(parse_target, texts):
        if module_suffix(target.module) and not target.module.startswith(CATALOG_SCHEME):
            backend.stores.loader(record_import).load(target.module)
        else:
            refs.append(parse_ref(target.module.removeprefix(CATALOG_SCHEME)))
    return list(dict.fromkeys(refs))
