"""Removing data that must go, with all that came of it. The one exception to immutability."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from math import inf

from msgspec import Struct

from dataspace_evaluator.attempts import Attempt
from dataspace_evaluator.diagnostics import counted, first_few, printable, show_size
from dataspace_evaluator.digests import Digest, digest_of
from dataspace_evaluator.errors import DamagedError, DeniedError, NotFoundError, RefusedError
from dataspace_evaluator.flow.keys import inputs_in
from dataspace_evaluator.language.syntax.lexer import decode_text
from dataspace_evaluator.storage.purged import copies_of
from dataspace_evaluator.storage.transfer import read_blob
from dataspace_evaluator.tasks import Record

from ..catalog.access import Principal
from ..catalog.protocol import Result, Version
from ..catalog.refs import Ref, parse_ref
from ..catalog.sql import SqlCatalog
from ..catalog.wire import PurgeOrder, PurgeReport
from ..runs.differences import without_names
from ..runs.records import Run
from .answers import tokens_of_job
from .bundles import Bundles
from .derivations import Derivation, Derivations
from .retention import Retention
from .session import Session

_EMPTY = digest_of(b"")


class Purge(Struct):
    """What would go. Finding it out changes nothing."""

    banned: set[Digest]
    blobs: dict[Digest, int]
    """With their sizes. One that a bucket may have only an old version of has none."""
    indexes: set[Digest]
    """Those of the blobs that are manifests and listings."""
    versions: list[Version]
    results: list[Result]
    records: list[Record]
    attempts: list[tuple[Run, Attempt]]
    jobs: list[str]
    shared: list[str]
    copies: list[str]

    def report(self) -> PurgeReport:
        steps = Counter(record.label for record in self.records).most_common()
        listed = first_few([f"{label} ({number:,})" for label, number in steps], 12)
        removes = [
            f"{counted(len(self.blobs), 'blob')} ({show_size(sum(self.blobs.values()))})",
            counted(len({attempt.log for _, attempt in self.attempts if attempt.log}), "log"),
            counted(len(self.records), "cached result") + f": {listed}" * bool(steps),
        ]
        return PurgeReport(list(map(str, self.versions)), removes, self.shared, self.copies)


class _Holdings(Struct):
    """Of one bundle."""

    bundles: set[Digest]
    """Itself, and all that it imports."""
    own_data: set[Digest]
    blobs: set[Digest]
    """All that is frozen into those bundles."""
    served: set[Digest]
    """For params that hold no file."""


def purge(
    session: Session, catalog: SqlCatalog, principal: Principal, order: PurgeOrder
) -> PurgeReport:
    """`catalog` is the session's own, as the principal sees it."""
    # Nobody can tell whose a file is from its digest.
    principal.require("admin", "" if order.digests or order.allow else None)
    named = [version for text in order.refs for version in _covered(catalog, parse_ref(text))]
    if order.allow:
        bans, shared = session.repository.bans, session.repository.shared
        lifted = bans.all() | (shared.banned() if shared else set())
        lifted &= {*order.digests, *(version.bundle for version in named)}
        bans.lift(lifted)
        if shared:
            shared.set_bans(lifted, are_banned=False)
        return PurgeReport([], [f"the ban on {counted(len(lifted), 'blob')}"], [], [])
    found = plan_purge(session, named, order.digests)
    if not all(principal.may_see(version.name) for version in found.versions):
        raise DeniedError("this would withdraw names outside this token's prefix")
    found.shared = [line for line in found.shared if principal.may_see(line)]
    if order.confirmed is not None:
        if list(map(str, found.versions)) != order.confirmed:
            raise RefusedError(
                "the catalog has changed meanwhile, so nothing was removed", "try again"
            )
        carry_out(session, catalog, found, order.reason)
    return found.report()


def _covered(catalog: SqlCatalog, ref: Ref) -> list[Version]:
    """All that it covers, not only the newest."""
    versions = [] if ref.tag else catalog.versions(ref.name)
    return [v for v in versions if ref.covers(v.major, v.minor)] or [catalog.resolve(ref)]


def plan_purge(session: Session, named: Collection[Version], files: Collection[Digest]) -> Purge:
    """Of the named versions' files, those stay that an independent version has too. These `files`
    go wherever they are, and so does each version that has one or has served what came of one."""
    _require_all_records(session)
    session.own_mirror.catch_up()
    graph, versions = Derivations(session.repository), session.own_catalog.versions()
    results = [*session.own_catalog.all_results(), *session.own_mirror.all_results()]
    holdings = _all_holdings(session, graph, versions, results)
    bundles, banned = {version.bundle for version in named}, set(files) - {_EMPTY}
    sources = _sources(session, bundles)
    fetchers = _add_derivations(session, graph, results, sources.values())

    doomed = _doomed(graph, holdings, bundles, banned)
    kept = _kept(holdings, versions, doomed)
    innocent = {_EMPTY}.union(*kept.values())
    own = set().union(*(holdings[bundle].own_data for bundle in bundles))
    banned |= {digest for digest in own - innocent if not graph.is_listing(digest)} | bundles

    # What they served is removed, but not banned: other data may rightly give the same bytes.
    seeds = banned | own.union(*(holdings[bundle].served for bundle in bundles)) - innocent
    blobs, reached = graph.follow(seeds, fetchers, innocent)
    attempts = [each.source for each in reached if isinstance(each.source, tuple)]
    blobs |= {*sources, *(attempt.log for _, attempt in attempts if attempt.log)} - innocent
    # A publisher's results come with no record of the execs that made them.
    uploaded = set().union(*(holdings[bundle].served for bundle in doomed))
    blobs |= uploaded - innocent - graph.outputs_apart_from(reached)
    gone = {str(version) for version in versions if version.bundle in doomed}
    jobs = [
        job.id
        for job in session.own_jobs.all()
        if job.question.version in gone
        or blobs & graph.blobs(tokens_of_job(session.repository, job))
    ]
    touched = own.union(*(each.outputs for each in reached)) - {_EMPTY}
    return Purge(
        banned=banned,
        blobs=dict.fromkeys(blobs if session.repository.url else (), 0)
        | session.repository.sizes_of(blobs),
        indexes=set(filter(graph.is_listing, blobs)) | bundles,
        versions=[v for v in versions if v.bundle in doomed and v.state != "withdrawn"],
        results=[
            *(r for r in results if r.bundle in doomed or blobs & graph.blobs(r.tokens)),
            *(each.source for each in reached if isinstance(each.source, Result)),
        ],
        records=[each.source for each in reached if isinstance(each.source, Record)],
        attempts=attempts,
        jobs=jobs,
        shared=list(_shared(versions, kept, touched)),
        copies=list(_copies(session, blobs, attempts, gone)),
    )


def carry_out(session: Session, catalog: SqlCatalog, purge: Purge, reason: str) -> None:
    """What says where the data is goes last, so that a purge that is cut short can be repeated."""
    for run in {run.id: run for run, _ in purge.attempts if run.state == "running"}.values():
        raise RefusedError(f"run {run.id}, of {run.target}, is using this data", "stop it first")
    repository = session.repository
    repository.bans.add(purge.banned)
    if repository.shared:
        repository.shared.set_bans(purge.banned, are_banned=True)
    repository.erase(purge.blobs.keys() - purge.indexes)
    session.own_mirror.drop_results(purge.results)
    session.own_jobs.delete(purge.jobs)
    catalog.withdraw([version.ref for version in purge.versions], purge.results, reason)
    session.assoc.delete([record.key for record in purge.records])
    session.history.erase(purge.attempts)
    repository.erase(purge.indexes)
    # Whatever a killed run stored and never recorded has no lineage to follow.
    with suppress(DamagedError, RefusedError):
        Retention(session).collect(inf, results_only=False, dry_run=False)
    session.database.erase_deleted()


def _require_all_records(session: Session) -> None:
    table = (shared := session.repository.shared) and shared.table()
    if table and table != session.settings.assoc:
        cause = f"{session.repository.url} has records in {table}, which say what came of the data"
        raise RefusedError(cause, f"set DATASPACE_ASSOC={table}")


def _all_holdings(
    session: Session, graph: Derivations, versions: list[Version], results: list[Result]
) -> dict[Digest, _Holdings]:
    """A bundle that was fetched may have results and no version."""
    bundles = {version.bundle for version in versions} | {result.bundle for result in results}
    reader = Bundles(session.repository)
    holdings = {bundle: _holdings(reader, graph, bundle) for bundle in bundles}
    for result in results:
        if not result.inputs:
            holdings[result.bundle].served |= graph.blobs(result.tokens)
    return holdings


def _holdings(reader: Bundles, graph: Derivations, bundle: Digest) -> _Holdings:
    manifests = reader.readable([bundle])
    has = _Holdings({bundle, *manifests}, set(), {bundle, *manifests}, set())
    for digest, manifest in manifests.items():
        data = graph.blobs(manifest.inputs())
        has.bundles |= {entry.bundle for _, entry in manifest.bundle_imports()}
        has.blobs |= data | {module.source.digest for module in manifest.modules}
        if digest == bundle:
            has.own_data = data
    return has


def _doomed(
    graph: Derivations, holdings: dict[Digest, _Holdings], named: set[Digest], files: set[Digest]
) -> set[Digest]:
    """The bundles that are named, hold a file or served what came of one, and their importers."""
    holders = {bundle for bundle, has in holdings.items() if files & has.blobs}
    published = (has.blobs for bundle, has in holdings.items() if bundle not in holders)
    derived, _ = graph.follow(files, [], {_EMPTY}.union(*published))
    tainted = named | holders | {bundle for bundle, has in holdings.items() if derived & has.served}
    return {bundle for bundle, has in holdings.items() if has.bundles & tainted}


def _kept(
    holdings: dict[Digest, _Holdings], versions: list[Version], doomed: set[Digest]
) -> dict[Digest, set[Digest]]:
    """The blobs of each bundle that will still be served."""
    gone = {v.bundle for v in versions} - {v.bundle for v in versions if not v.is_gone}
    return {b: holdings[b].blobs | holdings[b].served for b in holdings.keys() - gone - doomed}


def _shared(
    versions: list[Version], kept: dict[Digest, set[Digest]], touched: set[Digest]
) -> Iterator[str]:
    for version in versions:
        if not version.is_gone and (shared := touched.intersection(kept.get(version.bundle, ()))):
            yield f"{version} has {counted(len(shared), 'file')} of it"


def _sources(session: Session, bundles: set[Digest]) -> dict[Digest, str]:
    found = {}
    for bundle in bundles:
        with suppress(NotFoundError, DamagedError):
            for digest in (module.source.digest for module in session.manifest(bundle).modules):
                found[digest] = printable(decode_text(read_blob(session.repository, digest)))
    return found


def _add_derivations(
    session: Session, graph: Derivations, results: list[Result], sources: Collection[str]
) -> list[Derivation]:
    """Returns those of scripts in these sources that take no input, and so may fetch data."""
    text = without_names("".join(sources))
    fetchers: list[Derivation] = []
    keys = set()
    for run in session.history.runs():
        for attempt in session.history.attempts(run):
            inputs = list(inputs_in(attempt.ingredients))
            derivation = graph.add((run, attempt), inputs, attempt.outputs)
            if not inputs and f'{{"{without_names(attempt.step.text)}"}}' in text:
                keys.add(attempt.key)
                fetchers.append(derivation)
    for key, record in session.assoc.scan():
        if record:
            derivation = graph.add(record, inputs_in(record.ingredients), record.outputs)
            if key in keys:
                fetchers.append(derivation)
    for result in results:
        if result.inputs:
            # It also comes of whatever its bundle holds or fetches.
            graph.add(result, result.inputs, result.tokens, is_whole=False)
    return fetchers


def _copies(
    session: Session,
    blobs: set[Digest],
    attempts: list[tuple[Run, Attempt]],
    gone: set[str],
) -> Iterator[str]:
    paths = set(copies_of(session.database, blobs))
    for run, attempt in attempts:
        inputs = (named for hole in attempt.holes for named in hole.inputs if named.digest in blobs)
        paths.update(os.path.join(run.directory, path) for named in inputs for path in named.paths)
    yield from (
        printable(os.fsdecode(os.path.normpath(p))) for p in sorted(paths) if os.path.lexists(p)
    )
    if session.repository.url:
        yield f"what other machines and running workers have of {session.repository.url}"
    for holder in sorted({pin.holder for pin in session.own_catalog.pins() if pin.version in gone}):
        yield f"whatever was fetched or made under the pins of {holder}"
