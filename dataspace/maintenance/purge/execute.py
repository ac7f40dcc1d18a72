"""Removing data that must go, with all that came of it. The one exception to immutability."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from math import inf

from dataspace_evaluator.core.diagnostics import counted, first_few, printable, show_size
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, DeniedError, RefusedError
from dataspace_evaluator.storage.outputs.copies import copies_of, forget_copies
from dataspace_evaluator.storage.outputs.records import hide_paths

from ...api_requests import PurgeBody
from ...api_types import PurgeReport
from ...catalog.protocol import Version
from ...catalog.refs import Ref, parse_ref
from ...catalog.sql.catalog import SqlCatalog
from ...principal import Principal
from ...runs.erase import erase, erase_calls
from ..gc import GarbageCollector
from ..owner import OwnerStores
from . import temporary_files
from .plan import Purge, plan_purge


def purge(
    stores: OwnerStores, catalog: SqlCatalog, principal: Principal, order: PurgeBody
) -> PurgeReport:
    """`catalog` is the stores's own, as the principal sees it."""
    # Nobody can tell whose a file is from its digest.
    principal.require("admin", "" if order.digests and not order.allow else None)
    named = [version for text in order.refs for version in _covered(catalog, parse_ref(text))]
    if order.allow:
        contents = (version.content.digest for version in named if version.content)
        digests = {*order.digests, *contents, *(version.bundle for version in named)}
        lifted = _lift_bans(stores, principal, digests)
        return PurgeReport([], [f"the ban on {counted(len(lifted), 'blob')}"], [], [])
    _require_all_records(stores)
    found = plan_purge(stores, principal, named, set(order.digests))
    if not all(principal.may_see(version.name) for version in found.versions):
        raise DeniedError("this would withdraw names outside this token's prefix")
    report = _report(stores, principal, found)
    if order.confirmed is not None:
        if report.versions != order.confirmed:
            raise RefusedError(
                "the catalog has changed meanwhile, so nothing was removed", "try again"
            )
        _require_unused(principal, found)
        _carry_out(stores, catalog, found, order.reason)
    return report


def _covered(catalog: SqlCatalog, ref: Ref) -> list[Version]:
    """All that it covers, not only the newest."""
    versions = [] if ref.tag else catalog.versions(ref.name)
    return [v for v in versions if ref.covers(v.major, v.minor)] or [catalog.resolve(ref)]


def _lift_bans(stores: OwnerStores, principal: Principal, digests: set[Digest]) -> set[Digest]:
    bans, shared = stores.storage.tombstones, stores.blobs.shared
    lifted = bans.lift_under(digests, principal.prefixes or ("",))
    if principal.prefixes:
        return lifted
    everywhere = (bans.all() | (shared.tombstones.all() if shared else set())) & digests
    bans.lift(everywhere)
    if shared:
        shared.tombstones.lift(everywhere)
    return lifted | everywhere


def _require_all_records(stores: OwnerStores) -> None:
    from dataspace_evaluator.storage.action_cache.shared import external_cache

    table = (shared := stores.blobs.shared) and external_cache(shared)
    if table and table != stores.settings.assoc:
        cause = (
            f"{stores.settings.repository} has records in {table}, which say what came of the data"
        )
        raise RefusedError(cause, f"set DATASPACE_ASSOC={table}")


def _require_unused(principal: Principal, purge: Purge) -> None:
    for run, _ in purge.attempts:
        if run.state == "running":
            user = "a job" if principal.prefixes else f"run {run.id}, of {run.target},"
            raise RefusedError(f"{user} is using this data", "stop it first")


def _carry_out(stores: OwnerStores, catalog: SqlCatalog, purge: Purge, reason: str) -> None:
    """What says where the data is goes last, so that a purge that is cut short can be repeated."""
    store = stores.blobs

    def remove(blobs: set[Digest]) -> None:
        store.delete(blobs)
        if store.shared:
            store.shared.erase(blobs - purge.held_elsewhere)

    stores.storage.tombstones.add(purge.banned)
    stores.storage.tombstones.add_under(purge.prefix_bans)
    if store.shared:
        store.shared.tombstones.add(purge.banned)
    tmp = stores.database.directory("tmp")
    temporary_files.remove_copies(tmp, store.sizes(purge.blobs - purge.indexes))
    remove(purge.blobs - purge.indexes)
    stores.catalog_cache.drop_results(purge.results)
    stores.jobs.delete(purge.jobs)
    catalog.withdraw([version.ref for version in purge.versions], purge.results, reason)
    keys = {record.key for record in purge.records}
    # A call's subject may be taken from any other call of its run.
    runs = {run.id for run, _ in (*purge.attempts, *purge.unnamed_attempts)}
    erase_calls(stores.database, runs, keys, purge.blobs)
    stores.action_cache.delete(keys)
    erase(stores.database, purge.attempts, purge.unnamed_attempts, purge.runs)
    remove(purge.indexes)
    forget_copies(stores.database, purge.blobs)
    hide_paths(stores.database, purge.blobs)
    with suppress(DamagedError, RefusedError):
        # Whatever a killed run stored and never recorded has no lineage to follow.
        GarbageCollector(stores).collect(inf, results_only=False, dry_run=False)
        if store.shared:  # Its old roots would keep another machine from purging the data.
            GarbageCollector(stores).collect_shared(inf, dry_run=False)
    stores.database.erase_deleted()


def _report(stores: OwnerStores, principal: Principal, purge: Purge) -> PurgeReport:
    """An admin of some prefixes is told nothing that depends on what other teams have."""
    versions, url = list(map(str, purge.versions)), stores.settings.repository
    leaves = [
        f"{version} has {counted(number, 'file')} of it"
        for version, number in purge.left.items()
        if principal.may_see(version)
    ]
    copies = [f"what other machines and running workers have of {url}"] if url else []
    if not url and stores.has_used_shared_store():
        copies.append("the shared store; set DATASPACE_REPOSITORY, and repeat this purge")
    for path in temporary_files.of_other_users(stores.database.directory("tmp")):
        copies.append(f"{printable(path)}, which is another user's; they can repeat this purge")
    holders = {pin.holder for pin in stores.catalog.pins() if pin.version in set(versions)}
    pins = [f"whatever was fetched or made under the pins of {who}" for who in sorted(holders)]
    if principal.prefixes:
        removes = ["their files and all that came of them, except bytes that other names hold too"]
        return PurgeReport(versions, removes, leaves, pins)
    if held := purge.left_elsewhere:
        leaves.append(f"another machine has published {counted(held, 'file')} of it, in {url}")
    sizes = stores.blobs.sizes(purge.blobs)
    steps = Counter(record.label for record in purge.records).most_common()
    listed = first_few([f"{label} ({number:,})" for label, number in steps], 12)
    removes = [
        f"{counted(len(sizes), 'blob')} ({show_size(sum(sizes.values()))})",
        counted(len({attempt.log for _, attempt in purge.attempts if attempt.log}), "log"),
        counted(len(purge.records), "cached result") + (f": {listed}" if steps else ""),
    ]
    if taken := purge.taken_from_others:
        removes.append(f"{counted(len(taken), 'file')} that another machine has published too")
    return PurgeReport(
        versions, removes, leaves, [*_paths_of_copies(stores, purge), *copies, *pins]
    )


def _paths_of_copies(stores: OwnerStores, purge: Purge) -> Iterator[str]:
    paths = set(copies_of(stores.database, purge.blobs))
    for run, attempt in purge.attempts:
        inputs = (n for hole in attempt.holes for n in hole.inputs if n.digest in purge.blobs)
        paths.update(os.path.join(run.directory, path) for named in inputs for path in named.paths)
    for path in filter(os.path.lexists, sorted(paths)):
        yield printable(os.fsdecode(os.path.normpath(path)))
