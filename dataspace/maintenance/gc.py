"""What the store keeps: collecting the rest, and checking that it is all there."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import BinaryIO

from msgspec import Struct

from dataspace_bundler.bundle.manifest import Manifest
from dataspace_evaluator.core.diagnostics import first_few
from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import DamagedError, NotFoundError, RefusedError
from dataspace_evaluator.engine.keys import inputs_in
from dataspace_evaluator.model.artifacts import ArtifactRef, remote_files_in
from dataspace_evaluator.model.execs import CacheEntry
from dataspace_evaluator.model.text_sources import TextSources
from dataspace_evaluator.sandbox.reaper import sweep
from dataspace_evaluator.sandbox.scratch import scratch_parent
from dataspace_evaluator.storage.action_cache.derived import SUMMARY
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.tiered import Store
from dataspace_evaluator.storage.gc.leases import leased_blobs
from dataspace_evaluator.storage.locks import COLLECTING, holding
from dataspace_evaluator.storage.outputs.records import prune_records
from dataspace_evaluator.storage.streams import hashed

from ..catalog.protocol import Result
from ..evaluation.first_release import FirstRelease
from ..evaluation.job_results import artifacts_of_job
from ..jobs.model import Job
from ..runs.journal import Run
from .bundles import Bundles
from .owner import OwnerStores

RUNS_REMEMBERED = 1000


class Collected(Struct):
    removed: int = 0
    removed_bytes: int = 0
    kept: int = 0
    kept_bytes: int = 0

    def count(self, size: int, *, is_garbage: bool) -> None:
        if is_garbage:
            self.removed, self.removed_bytes = self.removed + 1, self.removed_bytes + size
        else:
            self.kept, self.kept_bytes = self.kept + 1, self.kept_bytes + size


class Checked(Struct):
    blobs: int = 0
    bytes: int = 0
    records: int = 0
    versions: int = 0
    problems: list[str] = []
    """What `repair` mends, by dropping it so that it is made again."""
    losses: list[str] = []
    """What it cannot."""
    quarantined: list[Digest] = []
    """The digests of blobs of which only a damaged copy is left."""


class _Inspected(Store):
    """Reading it stores nothing, which would have to wait for the collection to end."""

    def open(self, digest: Digest) -> BinaryIO:
        return self.open_uncached(digest)


class Retention:
    def __init__(self, stores: OwnerStores) -> None:
        self._database, self._store = stores.database, stores.repository
        self._repository = _Inspected(stores.database, stores.repository.url)
        self._action_cache, self._history = stores.repository.local_action_cache, stores.history
        self._catalog, self._catalog_cache = stores.catalog, stores.catalog_cache
        self._jobs, self._access = stores.jobs, stores.access
        self._effects = stores.effects
        self._shared_roots = stores.shared_roots

    def collect(self, keep: float, *, results_only: bool, dry_run: bool) -> Collected:
        """Keep what versions, live processes, and runs of the last `keep` seconds reach."""
        if not dry_run:
            sweep(scratch_parent(self._database.directory("tmp")))
        totals, garbage = Collected(), []
        self._database.directory("blobs")
        with holding(self._database.home, COLLECTING):
            # Leases first: whatever a process that has since ended made, it has recorded by now.
            wanted = leased_blobs(self._database)
            runs, since = list(self._history.runs()), time.time() - keep
            recent = [run for run in runs if run.updated >= since or run.state == "running"]
            jobs = self._jobs.all()
            old_jobs = {job.id for job in jobs if job.ended and job.ended < since}
            wanted.update(self.published(), self._withdrawn(), self._used(recent, results_only))
            wanted.update(
                self._access.recent_uploads(),
                self._of_jobs(j for j in jobs if j.id not in old_jobs),
            )
            cited, present = self._cited_blobs(wanted), set()
            for digest, size in self._repository.sizes():
                present.add(digest) if digest in wanted else garbage.append(digest)
                totals.count(size, is_garbage=digest not in wanted)
            if dry_run:
                return totals
            self._jobs.delete(old_jobs)
            self._repository.delete_all(garbage)
            self._repository.prune(present, wanted)
            self._repository.forget_dropped(self._repository.dropped() - (cited - present))
        old = runs[RUNS_REMEMBERED:]
        self._history.prune([r.id for r in old if r.updated < since and r.state != "running"])
        prune_records(self._database)
        self._database.shrink()
        return totals

    def collect_shared(
        self, keep: float, *, dry_run: bool, forget_copies: bool = False
    ) -> Collected:
        """Keep what any machine's catalog reaches, or was used in the last `keep` seconds.

        With `forget_copies`, what other copies of this catalog have published is not kept.
        """
        from dataspace_evaluator.storage.gc.shared import Collection

        def reached() -> Iterator[Digest]:
            yield from self.published()
            yield from self._of_jobs(self._jobs.all())

        assert self._store.shared
        collection, totals = Collection(self._store.shared, keep), Collected()
        listings = (d for _, r in self._store.action_cache.scan() if r for d in _listings_in(r))
        garbage: dict[Digest, int] = {}
        if (roots := self._shared_roots()) and forget_copies:
            roots.adopt_copies()
        # No root lists what is left of a purge, lest it stop another machine from purging it too.
        unrooted = chain(listings, self._withdrawn())
        for digest, size, is_garbage in collection.survey(roots, reached, unrooted):
            garbage.update({digest: size}) if is_garbage else totals.count(size, is_garbage=False)
        removed = garbage.keys() if dry_run else collection.remove(list(garbage))
        for digest, size in garbage.items():
            totals.count(size, is_garbage=digest in removed)
        return totals

    def check(self, *, repair: bool) -> Checked:
        found = Checked()
        verdicts = self._database.query("PRAGMA integrity_check")
        path = os.path.join(self._database.home, "store.db")
        found.losses += [f"{path} is damaged: {text}" for (text,) in verdicts if text != "ok"]
        with holding(self._database.home, COLLECTING, shared=True):
            # What cites blobs is read before them, since a live run writes them in the other order.
            records = {key: r and (r.label, r.outputs) for key, r in self._action_cache.scan()}
            versions = [version for version in self._catalog.versions() if not version.is_gone]
            results = self._catalog.all_results()
            sound, damaged = self._read_blobs(found)
            if shared := self._repository.shared:
                sound.update(shared.digests())  # These are checked whenever they are read.
            lost, accounted = set(), sound | damaged | self._repository.dropped()
            for key, record in records.items():
                if not record:
                    found.problems.append(f"the record {key} is damaged")
                elif absent := set(self._blobs_in(record[1], sound)) - accounted:
                    lost |= absent
                    found.problems.append(f"an output of {record[0]} is missing: {_listed(absent)}")
            bundles = Bundles(self._repository)
            for version in versions:
                blobs = bundles.further_blobs(version)
                if bad := next((digest for digest in blobs if digest not in sound), None):
                    found.losses.append(f"{version} lacks {with_algorithm(bad)}; publish it again")
            lacking = (
                r for r in results if not sound.issuperset(self._blobs_in(r.artifacts, sound))
            )
            for name in sorted({result.version for result in lacking}):
                found.losses.append(
                    f"{name} has lost bytes that it served; `get` tries to remake them"
                )
            if repair:
                for digest in damaged:
                    self._repository.quarantine(digest)
                self._repository.delete_all(lost - self._repository.quarantined())
                self._action_cache.delete([key for key, record in records.items() if not record])
        found.quarantined = sorted(self._repository.quarantined() - sound)
        found.records, found.versions = len(records), len(versions)
        return found

    def _read_blobs(self, found: Checked) -> tuple[set[Digest], set[Digest]]:
        sound, damaged = set(), set()
        for digest, size in self._repository.sizes():
            found.blobs, found.bytes = found.blobs + 1, found.bytes + size
            with suppress(NotFoundError, OSError), self._repository.open(digest) as stream:
                if hashed(stream).digest == digest:
                    sound.add(digest)
            if digest not in sound:
                damaged.add(digest)
                found.problems.append(f"the blob {with_algorithm(digest)} is damaged")
        return sound, damaged

    def published(self) -> Iterator[Digest]:
        """Yield the blobs that versions, their results and fetched pins need."""
        self._catalog_cache.catch_up()
        if self._catalog_cache.catalogs() - {self._catalog.identity()}:
            cause = "this store holds the data of a catalog that is not the one in use"
            remedy = "set DATASPACE_DATABASE, restore catalog.db, or run `gc --forget-catalogs`"
            raise RefusedError(cause, remedy)
        fetched = {bundle for (bundle,) in self._database.scan("fetched", "bundle")}
        results = [*self._catalog.all_results(), *self._catalog_cache.all_results()]
        bundles, retired = Bundles(self._repository), []
        versions = self._catalog.versions()
        live = fetched | {version.bundle for version in versions if not version.is_gone}
        yield from self._copies_of_references(bundles.readable(live).values(), results)
        for version in versions:
            if version.state == "retired":
                retired.append(version.bundle)
            elif not version.is_gone:
                try:
                    yield from bundles.further_blobs(version)
                except (NotFoundError, DamagedError):
                    cause = f"{version} is damaged, so there is no telling what it needs"
                    remedy = "publish it again, or retire it; `dataspace fsck` says more"
                    raise DamagedError(cause, remedy) from None
        yield from _indexes(bundles.readable(retired))
        artifacts = {stored for result in results for stored in result.artifacts}
        for digest, manifest in bundles.readable(fetched).items():
            yield digest
            artifacts.update(manifest.inputs(), (module.source for module in manifest.modules))
        yield from self._blobs_in(artifacts)
        yield from self._outputs_still_needed(results)
        yield from (stored.digest for r in results for stored in r.inputs if stored.is_index)
        yield from (digest for r in results for digest in _listings_read(r.text_sources))

    def _withdrawn(self) -> Iterator[Digest]:
        """Yield what is left of withdrawn modules, which `refresh` needs."""
        withdrawn = [v for v in self._catalog.versions() if v.state == "withdrawn"]
        bundles = Bundles(self._repository)
        yield from _indexes(bundles.readable(v.bundle for v in withdrawn))
        modules = (version.bundle for version in withdrawn if not version.content)
        for manifest in bundles.readable(modules, with_versions=False).values():
            yield from self._blobs_in(manifest.inputs())

    def _outputs_still_needed(self, results: list[Result]) -> Iterator[Digest]:
        """Yield the outputs of execs that versions and jobs may yet go on from."""
        for execution in (*self._catalog.all_executions(), *self._catalog_cache.all_executions()):
            yield from (stored.digest for stored in execution.outputs if stored.is_index)
            if execution.is_kept:
                yield from self._blobs_in(execution.outputs)
        for effect in self._effects.of_active_jobs():
            yield from self._blobs_in(effect.outputs or ())
        if untraced := [result for result in results if result.executions is None]:
            first_release = FirstRelease(self._database, self._repository)
            yield from self._blobs_in(first_release.outputs_to_keep(untraced))

    def _copies_of_references(
        self, manifests: Iterable[Manifest], results: Iterable[Result]
    ) -> Iterator[Digest]:
        """Yield what has been read of them. It is the last copy once an object is replaced."""
        artifacts = {stored for manifest in manifests for stored in manifest.inputs()}
        artifacts.update(stored for result in results for stored in result.artifacts)
        unknown_sizes: set[int | None] = set()
        for stored in (stored for stored in artifacts if stored.has_remote_files):
            with suppress(NotFoundError, DamagedError):
                self._store.recall(
                    files := remote_files_in(transfer.load(self._repository, stored))
                )
                yield from (file.digest for file in files if file.digest)
                unknown_sizes.update(file.size for file in files if not file.digest)
        if unknown_sizes and not self._store.url:
            # One may have been read with a shared store in use, which then alone has its digest.
            yield from (digest for digest, size in self._store.sizes() if size in unknown_sizes)

    def _of_jobs(self, jobs: Iterable[Job]) -> Iterator[Digest]:
        for job in jobs:
            yield from self._blobs_in(artifacts_of_job(self._repository, job))

    def _used(self, runs: list[Run], results_only: bool) -> Iterator[Digest]:
        yield from self._history.digests({name for run in runs for name in run.results})
        # A run that has not succeeded has no result, and everything that it made is progress.
        finished: set[tuple[str, str]] = set()
        keys: set[Digest] = set()
        lists: set[Digest] = set()
        for run in runs:
            if run.state == "done":
                finished.add((run.module, run.target))
            keeps_all = not results_only or (run.module, run.target) not in finished
            lists.update(run.reused if keeps_all else ())
            for attempt in self._history.attempts(run):
                yield from filter(None, [attempt.log])
                yield from _listings_read(attempt.text_sources)
                inputs = (named for hole in attempt.holes for named in hole.inputs)
                yield from (named.digest for named in inputs if keeps_all or named.kind == "dir")
                keys.update([attempt.key] * keeps_all)
        keys.update(self._history.digests(lists))
        for key, record in self._action_cache.scan():
            if record and key in keys:
                yield from self._blobs_in(record.outputs)

    def _cited_blobs(self, wanted: set[Digest]) -> set[Digest]:
        """Listings are added to `wanted`: a search needs them to pass through a collected dir, and
        `purge` to follow a file into one."""
        cited: set[Digest] = set()
        for _, record in self._action_cache.scan():
            if record:
                wanted.update(_listings_in(record))
                if record.label == SUMMARY and next(inputs_in(record.key_inputs)).digest in wanted:
                    wanted.add(record.outputs[0].digest)
                cited.update(self._blobs_in(record.outputs))
        return cited

    def _blobs_in(
        self, outputs: Iterable[ArtifactRef], readable: set[Digest] | None = None
    ) -> Iterator[Digest]:
        for stored in outputs:
            if readable is None or stored.digest in readable:
                with suppress(NotFoundError, DamagedError):
                    yield from transfer.blobs_in(self._repository, stored)
            else:
                yield stored.digest


def _indexes(manifests: dict[Digest, Manifest]) -> Iterator[Digest]:
    """What `purge` needs, to tell which data a version had, and which scripts."""
    for digest, manifest in manifests.items():
        yield digest
        yield from (module.source.digest for module in manifest.modules)
        yield from (stored.digest for stored in manifest.inputs() if stored.is_index)


def _listings_in(record: CacheEntry) -> Iterator[Digest]:
    yield from (s.digest for s in (*record.outputs, *inputs_in(record.key_inputs)) if s.is_index)
    yield from _listings_read(record.text_sources)


def _listings_read(sources: TextSources | None) -> list[Digest]:
    return [stored.digest for stored in sources.read if stored.is_index] if sources else []


def _listed(digests: set[Digest]) -> str:
    return first_few(sorted(map(with_algorithm, digests)), 2)
