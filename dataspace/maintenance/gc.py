"""Garbage collection: finding the blobs that are still needed, and deleting the rest."""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from dataspace_bundler.bundle.manifest import Manifest
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RefusedError
from dataspace_evaluator.engine.keys import inputs_in
from dataspace_evaluator.model.artifacts import remote_files_in
from dataspace_evaluator.model.execs import CacheEntry
from dataspace_evaluator.model.text_sources import TextSources
from dataspace_evaluator.runtimes.reaper import sweep
from dataspace_evaluator.sandbox.scratch import scratch_parent
from dataspace_evaluator.storage.action_cache.derived import SUMMARY
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.gc.leases import leased_blobs
from dataspace_evaluator.storage.locks import COLLECTING, holding
from dataspace_evaluator.storage.outputs.records import prune_records

from ..catalog.protocol import Result
from ..evaluation.job_results import artifacts_of_job
from ..evaluation.legacy_executions import LegacyExecutions
from ..jobs.model import Job
from ..runs.journal import Run
from .bundles import Bundles, cited_blobs
from .owner_stores import OwnerStores

log = logging.getLogger(__name__)

RUNS_REMEMBERED = 1000
"""The history keeps at least this many runs, however old they are."""


class Collected(Struct):
    """The numbers and total sizes of the blobs that a collection removed and kept."""

    removed: int = 0
    removed_bytes: int = 0
    kept: int = 0
    kept_bytes: int = 0

    def count(self, size: int, *, is_garbage: bool) -> None:
        if is_garbage:
            self.removed += 1
            self.removed_bytes += size
        else:
            self.kept += 1
            self.kept_bytes += size


class GarbageCollector:
    """A mark-and-sweep collector of the local store and the shared one."""

    def __init__(self, stores: OwnerStores) -> None:
        self._stores = stores
        self._database = stores.database
        self._storage = stores.storage.for_inspection()
        self._store = self._storage.blobs

    def collect(self, keep_seconds: float, *, results_only: bool, dry_run: bool) -> Collected:
        """Delete the local blobs that no version, live process, recent run or recent job needs.

        With `results_only`, a recent run that succeeded keeps its result, but no intermediate.
        """
        stores = self._stores
        local = self._store.local
        if not dry_run:
            sweep(scratch_parent(self._database.directory("tmp")))
        totals = Collected()
        self._database.directory("blobs")  # This creates the store, if it is new.
        with holding(self._database.home, COLLECTING):
            # Leases come first: whatever a process that has since ended made, it has recorded.
            wanted = leased_blobs(self._database)
            since = time.time() - keep_seconds
            runs = list(stores.history.runs())
            recent_runs = [run for run in runs if _is_recent(run, since)]
            jobs = stores.jobs.all()
            old_jobs = {job.id for job in jobs if job.ended and job.ended < since}
            wanted.update(self.published())
            wanted.update(self._needed_by_withdrawn())
            wanted.update(self._needed_by_runs(recent_runs, results_only=results_only))
            wanted.update(stores.access.recent_uploads())
            wanted.update(self._needed_by_jobs(job for job in jobs if job.id not in old_jobs))
            cited = self._mark_from_action_cache(wanted)
            kept: set[Digest] = set()
            garbage: list[Digest] = []
            for digest, size in local.scan():
                totals.count(size, is_garbage=digest not in wanted)
                if digest in wanted:
                    kept.add(digest)
                else:
                    garbage.append(digest)
            log.info("%d local blobs are garbage, and %d are needed", len(garbage), len(kept))
            if dry_run:
                return totals
            stores.jobs.delete(old_jobs)
            local.delete(garbage)
            local.prune(kept, wanted)
            local.forget_dropped(local.dropped() - (cited - kept))
        old_runs = [run.id for run in runs[RUNS_REMEMBERED:] if not _is_recent(run, since)]
        stores.history.prune(old_runs)
        prune_records(self._database)
        self._database.shrink()
        return totals

    def collect_shared(
        self, keep_seconds: float, *, dry_run: bool, forget_copies: bool = False
    ) -> Collected:
        """Delete the shared blobs that no machine's catalog needs, and that are not in recent use.

        With `forget_copies`, what other copies of this catalog have published is not kept.
        """
        from dataspace_evaluator.storage.gc.shared import SharedCollection

        def reachable() -> Iterator[Digest]:
            yield from self.published()
            yield from self._needed_by_jobs(self._stores.jobs.all())

        assert self._store.shared
        collection = SharedCollection(self._store.shared, keep_seconds)
        roots = self._stores.shared_roots()
        if roots and forget_copies:
            roots.adopt_copies()
        entries = (entry for _, entry in self._storage.action_cache.scan() if entry)
        indexes = chain.from_iterable(map(_indexes_of_entry, entries))
        # No root lists what is left of a purge, since it would stop another machine's purge.
        unrooted = chain(indexes, self._needed_by_withdrawn())
        totals = Collected()
        garbage: dict[Digest, int] = {}
        for digest, size, is_garbage in collection.mark(roots, reachable, unrooted):
            if is_garbage:
                garbage[digest] = size
            else:
                totals.count(size, is_garbage=False)
        removed = garbage.keys() if dry_run else collection.sweep(list(garbage))
        for digest, size in garbage.items():
            totals.count(size, is_garbage=digest in removed)
        return totals

    def published(self) -> Iterator[Digest]:
        """Yield the blobs that versions, their results and fetched pins need."""
        catalog = self._stores.catalog
        catalog_cache = self._stores.catalog_cache
        catalog_cache.catch_up()
        if catalog_cache.catalogs() - {catalog.identity()}:
            cause = "this store holds the data of a catalog that is not the one in use"
            remedy = "set DATASPACE_DATABASE, restore catalog.db, or run `gc --forget-catalogs`"
            raise RefusedError(cause, remedy)
        fetched = {bundle for (bundle,) in self._database.scan("fetched", "bundle")}
        results = [*catalog.all_results(), *catalog_cache.all_results()]
        bundles = Bundles(self._store)
        versions = catalog.versions()
        live = fetched | {version.bundle for version in versions if not version.is_gone}
        yield from self._copies_of_remote_files(bundles.readable(live).values(), results)
        retired = []
        for version in versions:
            if version.state == "retired":
                retired.append(version.bundle)
            elif not version.is_gone:
                try:
                    yield from bundles.further_blobs(version)
                except (NotFoundError, DamagedError) as error:
                    cause = f"{version} is damaged, so there is no telling what it needs"
                    remedy = "publish it again, or retire it; `dataspace fsck` says more"
                    raise DamagedError(cause, remedy) from error
        yield from _indexes_of_bundles(bundles.readable(retired))
        artifacts = {stored for result in results for stored in result.artifacts}
        for digest, manifest in bundles.readable(fetched).items():
            yield digest
            artifacts.update(manifest.inputs(), (module.source for module in manifest.modules))
        yield from cited_blobs(self._store, artifacts)
        yield from self._outputs_still_needed(results)
        for result in results:
            yield from (stored.digest for stored in result.inputs if stored.is_index)
            yield from _indexes_read(result.text_sources)

    def _needed_by_withdrawn(self) -> Iterator[Digest]:
        """Yield what is left of withdrawn modules, which `refresh` needs."""
        withdrawn = [v for v in self._stores.catalog.versions() if v.state == "withdrawn"]
        bundles = Bundles(self._store)
        yield from _indexes_of_bundles(bundles.readable(version.bundle for version in withdrawn))
        modules = (version.bundle for version in withdrawn if not version.content)
        for manifest in bundles.readable(modules, with_versions=False).values():
            yield from cited_blobs(self._store, manifest.inputs())

    def _outputs_still_needed(self, results: list[Result]) -> Iterator[Digest]:
        """Yield the outputs of execs that versions and jobs may still need as inputs."""
        stores = self._stores
        for execution in (*stores.catalog.all_executions(), *stores.catalog_cache.all_executions()):
            yield from (stored.digest for stored in execution.outputs if stored.is_index)
            if execution.is_kept:
                yield from cited_blobs(self._store, execution.outputs)
        for effect in stores.effects.of_active_jobs():
            yield from cited_blobs(self._store, effect.outputs or ())
        if untraced := [result for result in results if result.executions is None]:
            outputs = LegacyExecutions(self._storage).outputs_to_keep(untraced)
            yield from cited_blobs(self._store, outputs)

    def _copies_of_remote_files(
        self, manifests: Iterable[Manifest], results: Iterable[Result]
    ) -> Iterator[Digest]:
        """Yield the stored copies of remote files, the only ones left once an object changes."""
        artifacts = {stored for manifest in manifests for stored in manifest.inputs()}
        artifacts.update(stored for result in results for stored in result.artifacts)
        unknown_sizes: set[int] = set()
        for stored in (stored for stored in artifacts if stored.has_remote_files):
            try:
                files = remote_files_in(transfer.load(self._store, stored))
                self._store.remote.fill_known_digests(files)
            except (NotFoundError, DamagedError):
                log.debug("cannot read the index %s", stored.digest, exc_info=True)
                continue
            yield from (file.digest for file in files if file.digest)
            unknown_sizes.update(file.size for file in files if not file.digest)
        if unknown_sizes and not self._store.shared:
            # A file that was read with a shared store in use has its digest recorded only there.
            yield from (
                digest for digest, size in self._store.local.scan() if size in unknown_sizes
            )

    def _needed_by_jobs(self, jobs: Iterable[Job]) -> Iterator[Digest]:
        for job in jobs:
            yield from cited_blobs(self._store, artifacts_of_job(self._store, job))

    def _needed_by_runs(self, runs: list[Run], *, results_only: bool) -> Iterator[Digest]:
        """Yield the blobs of these runs, which are in order from the newest."""
        history = self._stores.history
        yield from history.digests({name for run in runs for name in run.results})
        succeeded: set[tuple[str, str]] = set()
        keys: set[Digest] = set()
        reused: set[Digest] = set()
        for run in runs:
            if run.state == "done":
                succeeded.add((run.module, run.target))
            # A run that has not succeeded has no result, and everything that it made is progress.
            keeps_all = not results_only or (run.module, run.target) not in succeeded
            if keeps_all:
                reused.update(run.reused)
            for attempt in history.attempts(run):
                if attempt.log:
                    yield attempt.log
                yield from _indexes_read(attempt.text_sources)
                inputs = (named for hole in attempt.holes for named in hole.inputs)
                yield from (named.digest for named in inputs if keeps_all or named.kind == "dir")
                if keeps_all:
                    keys.add(attempt.key)
        keys.update(history.digests(reused))
        for key, entry in self._storage.local_action_cache.scan():
            if entry and key in keys:
                yield from cited_blobs(self._store, entry.outputs)

    def _mark_from_action_cache(self, wanted: set[Digest]) -> set[Digest]:
        """Add the entries' indexes and wanted tables' summaries to `wanted`. Return all outputs.

        A cache look-up needs an index to pass through a collected dir, and `purge` needs it to
        follow a file into one.
        """
        outputs: set[Digest] = set()
        for _, entry in self._storage.local_action_cache.scan():
            if entry:
                wanted.update(_indexes_of_entry(entry))
                if entry.label == SUMMARY and next(inputs_in(entry.key_inputs)).digest in wanted:
                    wanted.add(entry.outputs[0].digest)
                outputs.update(cited_blobs(self._store, entry.outputs))
        return outputs


def _is_recent(run: Run, since: float) -> bool:
    return run.updated >= since or run.state == "running"


def _indexes_of_bundles(manifests: dict[Digest, Manifest]) -> Iterator[Digest]:
    """Yield what `purge` needs to tell which data a version had, and which scripts."""
    for digest, manifest in manifests.items():
        yield digest
        yield from (module.source.digest for module in manifest.modules)
        yield from (stored.digest for stored in manifest.inputs() if stored.is_index)


def _indexes_of_entry(entry: CacheEntry) -> Iterator[Digest]:
    artifacts = *entry.outputs, *inputs_in(entry.key_inputs)
    yield from (stored.digest for stored in artifacts if stored.is_index)
    yield from _indexes_read(entry.text_sources)


def _indexes_read(sources: TextSources | None) -> list[Digest]:
    return [stored.digest for stored in sources.read if stored.is_index] if sources else []
