"""The `gc` command."""

from functools import wraps
from typing import Any

import click
import msgspec

from dataspace_evaluator.core.diagnostics import counted, show_size

from ..backends.wiring import open_owner_stores
from ..maintenance.gc import Collected, GarbageCollector
from ..maintenance.owner_stores import OwnerStores
from . import options
from .output import emit, emit_json, notify


def pass_owner_stores(command: options.Command) -> options.Command:
    """Give a command this machine's own stores, which it maintains even if a server is in use."""

    @wraps(command)
    def with_stores(**given: Any) -> None:
        settings = click.get_current_context().obj.stores.settings
        with open_owner_stores(settings, notify) as stores:
            command(stores, **given)

    return with_stores


@click.command(short_help="Free the space of what is no longer used.")
@click.option(
    "--keep",
    default="30d",
    metavar="AGE",
    help="Keep what runs have used within AGE, such as 12h, 7d or 0. The default is 30d.",
)
@click.option(
    "--results-only",
    is_flag=True,
    help="Keep only the results of those runs, and not their intermediate files.",
)
@click.option("--dry-run", is_flag=True, help="Show how much would be removed, and remove nothing.")
@click.option(
    "--forget-catalogs",
    is_flag=True,
    help="Release the data of other catalogs that this store was used with.",
)
@click.option(
    "--forget-copies",
    is_flag=True,
    help="In a shared store, keep nothing for other copies of this catalog.",
)
@options.as_json
@pass_owner_stores
def gc(
    stores: OwnerStores,
    keep: str,
    results_only: bool,
    dry_run: bool,
    forget_catalogs: bool,
    forget_copies: bool,
    wants_json: bool,
) -> None:
    """Remove the blobs that no published version, live run or recent run needs.

    It is safe to collect while runs are going, on any machine. A removed blob is rebuilt only if
    its bytes are needed again.

    \b
    dataspace gc --dry-run
    dataspace gc --keep 7d --results-only
    """
    seconds = options.parse_seconds(keep)
    if forget_catalogs and not dry_run:
        stores.catalog_cache.forget_catalogs()
    collector = GarbageCollector(stores)
    url = stores.settings.repository
    found = collector.collect(seconds, results_only=results_only, dry_run=dry_run)
    shared = None
    if url:
        shared = collector.collect_shared(seconds, dry_run=dry_run, forget_copies=forget_copies)
    if wants_json:
        emit_json(
            msgspec.to_builtins(found) | msgspec.to_builtins({"shared": shared} if url else {})
        )
        return
    emit(_summary(found, dry_run))
    if shared:
        emit(f"{url}: {_summary(shared, dry_run)}")


def _summary(found: Collected, dry_run: bool) -> str:
    removed = f"{counted(found.removed, 'blob')} ({show_size(found.removed_bytes)})"
    kept = f"{found.kept:,} ({show_size(found.kept_bytes)})"
    return (
        f"would remove {removed}, and keep {kept}"
        if dry_run
        else f"removed {removed}, and kept {kept}"
    )
