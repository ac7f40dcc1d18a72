"""Reporting on a purge and carrying it out. Purging is the one exception to immutability."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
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
from ..owner_stores import OwnerStores
from . import temporary_files
from .plan import PurgePlan, plan_purge

log = logging.getLogger(__name__)


def purge(
    stores: OwnerStores, catalog: SqlCatalog, principal: Principal, request: PurgeBody
) -> PurgeReport:
    """Return a report of the purge, and carry it out if the request confirms that report.

    `catalog` is that of `stores`, bound to the principal.
    """
    # A digest does not say whose file it is, so purging by digest takes an admin of all names.
    principal.require("admin", "" if request.digests and not request.allow else None)
    named = [version for text in request.refs for version in _covered(catalog, parse_ref(text))]
    if request.allow:
        contents = (version.content.digest for version in named if version.content)
        digests = {*request.digests, *contents, *(version.bundle for version in named)}
        lifted = _lift_bans(stores, principal, digests)
        return PurgeReport([], [f"the ban on {counted(len(lifted), 'blob')}"], [], [])
    _require_all_records(stores)
    found = plan_purge(stores, principal, named, set(request.digests))
    if not all(principal.may_see(version.name) for version in found.versions):
        raise DeniedError("this would withdraw names outside this token's prefix")
    report = _report(stores, principal, found)
    if request.confirmed is not None:
        if report.versions != request.confirmed:
            raise RefusedError(
                "the catalog has changed meanwhile, so nothing was removed", "try again"
            )
        _require_unused(principal, found)
        _carry_out(stores, catalog, found, request.reason)
    return report


def _covered(catalog: SqlCatalog, ref: Ref) -> list[Version]:
    """Return every version that the reference covers, and not only the newest."""
    versions = [] if ref.tag else catalog.versions(ref.name)
    return [v for v in versions if ref.covers(v.major, v.minor)] or [catalog.resolve(ref)]


def _lift_bans(stores: OwnerStores, principal: Principal, digests: set[Digest]) -> set[Digest]:
    """Lift the bans that the principal may, and return the digests that had one."""
    tombstones = stores.storage.tombstones
    shared = stores.blobs.shared
    lifted = tombstones.lift_under(digests, principal.prefixes or ("",))
    if principal.prefixes:
        return lifted
    everywhere = (tombstones.all() | (shared.tombstones.all() if shared else set())) & digests
    tombstones.lift(everywhere)
    if shared:
        shared.tombstones.lift(everywhere)
    return lifted | everywhere


def _require_all_records(stores: OwnerStores) -> None:
    """Refuse to go on if the shared store has cache entries in a table that is not in use."""
    from dataspace_evaluator.storage.action_cache.shared import external_cache

    if not (shared := stores.blobs.shared):
        return
    table = external_cache(shared)
    if table and table != stores.settings.assoc:
        cause = f"{shared.url} has records in {table}, which say what came of the data"
        raise RefusedError(cause, f"set DATASPACE_ASSOC={table}")


def _require_unused(principal: Principal, plan: PurgePlan) -> None:
    for run, _ in plan.attempts:
        if run.state == "running":
            user = "a job" if principal.prefixes else f"run {run.id}, of {run.target},"
            raise RefusedError(f"{user} is using this data", "stop it first")


def _carry_out(stores: OwnerStores, catalog: SqlCatalog, plan: PurgePlan, reason: str) -> None:
    """Remove what the plan lists.

    Whatever says where the data is goes last, so that an interrupted purge can be repeated.
    """
    store = stores.blobs

    def remove(blobs: set[Digest]) -> None:
        store.delete(blobs)
        if store.shared:
            store.shared.erase(blobs - plan.held_elsewhere)

    log.info("purging %d blobs and %d versions", len(plan.blobs), len(plan.versions))
    stores.storage.tombstones.add(plan.banned)
    stores.storage.tombstones.add_under(plan.prefix_bans)
    if store.shared:
        store.shared.tombstones.add(plan.banned)
    tmp = stores.database.directory("tmp")
    temporary_files.remove_copies(tmp, store.sizes(plan.blobs - plan.indexes))
    remove(plan.blobs - plan.indexes)
    stores.catalog_cache.drop_results(plan.results)
    stores.jobs.delete(plan.jobs)
    catalog.withdraw([version.ref for version in plan.versions], plan.results, reason)
    keys = {record.key for record in plan.records}
    # A call's subject may be taken from any other call of its run.
    runs = {run.id for run, _ in (*plan.attempts, *plan.unnamed_attempts)}
    erase_calls(stores.database, runs, keys, plan.blobs)
    stores.action_cache.delete(keys)
    erase(stores.database, plan.attempts, plan.unnamed_attempts, plan.runs)
    remove(plan.indexes)
    forget_copies(stores.database, plan.blobs)
    hide_paths(stores.database, plan.blobs)
    try:
        # Whatever a killed run stored and never recorded has no lineage to follow.
        GarbageCollector(stores).collect(inf, results_only=False, dry_run=False)
        if store.shared:
            # This catalog's old roots would keep another machine from purging the data.
            GarbageCollector(stores).collect_shared(inf, dry_run=False)
    except (DamagedError, RefusedError) as error:
        log.info("cannot collect garbage after the purge: %s", error)
    stores.database.erase_deleted()


def _report(stores: OwnerStores, principal: Principal, plan: PurgePlan) -> PurgeReport:
    """Describe the plan. An admin of some prefixes is told nothing about other teams' data."""
    versions = list(map(str, plan.versions))
    url = stores.settings.repository
    leaves = [
        f"{version} has {counted(number, 'file')} of it"
        for version, number in plan.left.items()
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
    if held := plan.left_elsewhere:
        leaves.append(f"another machine has published {counted(held, 'file')} of it, in {url}")
    sizes = stores.blobs.sizes(plan.blobs)
    steps = Counter(record.label for record in plan.records).most_common()
    listed = first_few([f"{label} ({number:,})" for label, number in steps], 12)
    removes = [
        f"{counted(len(sizes), 'blob')} ({show_size(sum(sizes.values()))})",
        counted(len({attempt.log for _, attempt in plan.attempts if attempt.log}), "log"),
        counted(len(plan.records), "cached result") + (f": {listed}" if steps else ""),
    ]
    if taken := plan.taken_from_others:
        removes.append(f"{counted(len(taken), 'file')} that another machine has published too")
    return PurgeReport(versions, removes, leaves, [*_paths_of_copies(stores, plan), *copies, *pins])


def _paths_of_copies(stores: OwnerStores, plan: PurgePlan) -> Iterator[str]:
    """Yield the user's own paths that the data was read from or written to, if they exist."""
    paths = set(copies_of(stores.database, plan.blobs))
    for run, attempt in plan.attempts:
        inputs = (n for hole in attempt.holes for n in hole.inputs if n.digest in plan.blobs)
        paths.update(os.path.join(run.directory, path) for named in inputs for path in named.paths)
    for path in filter(os.path.lexists, sorted(paths)):
        yield printable(os.fsdecode(os.path.normpath(path)))
