"""The steps of publishing: freezing a program or data, and making it a version."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from dataspace_bundler.bundle.freeze import freeze
from dataspace_bundler.bundle.manifest import manifests_of
from dataspace_bundler.importers.tables.options import DEFAULTS, TableOptions
from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_bundler.modules.registry import is_module
from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.modules import Module
from dataspace_evaluator.model.artifacts import is_remote
from dataspace_evaluator.storage.gc.tombstones import TRIVIAL, purged

from ..catalog.protocol import Catalog, CatalogImport, Publication, Submission
from ..catalog.refs import Ref, parse_ref
from ..catalog.sql.checks import bool_exports, inherited_checks
from ..evaluation.evaluate import Evaluation, permissions_here
from ..evaluation.executors import local_executor
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Program, Target, load_program
from ..stores import Stores
from .candidates import Outcome, data_of, evaluate_candidate, require_bool_exports
from .data import DataBundler, Report, checked_content, note_ignored, refuse_table_options


class PublishOptions(Struct, frozen=True):
    message: str = ""
    breaking: bool = False
    dry_run: bool = False
    checks: tuple[str, ...] = ()
    materialize: bool | None = None
    based_on: Digest | None = None
    dropped_checks: tuple[str, ...] = ()


class PublishRequest(Struct, frozen=True):
    """Something to freeze, and the name to publish it under."""

    ref: Ref
    freeze: Callable[[DataBundler], Digest]
    """A function that puts the bundle in the store. It uses the bundler for plain data."""
    options: PublishOptions = PublishOptions()
    run_options: RunOptions = RunOptions()
    table: TableOptions = DEFAULTS
    report_table: Report | None = None


AddResults = Callable[[Submission, Request, bool | None, Progress], Submission]
"""A function that runs a submission's checks, and computes its exports if it is to materialize."""


def load_publishable(stores: Stores, path: str) -> Program | str:
    """Return the module or bundle at a path, or the path itself if it is that of plain data."""
    if is_remote(os.fsencode(path)) or not is_module(path):
        return path
    return load_program(stores, Target(path))


def bundle(
    stores: Stores,
    source: Program | str,
    params: Mapping[str, Value],
    options: RunOptions,
    data: DataBundler | None = None,
    *,
    copy_sources: bool = False,
) -> Digest:
    """Freeze a program, or the data at a path or URL, into the blob store."""
    store, sources = stores.blobs, stores.sources()
    data = data or DataBundler(stores)
    with local_executor(stores, options) as executor:
        if isinstance(source, str):
            return data.path(source, copy_sources=copy_sources)
        refuse_table_options(data.options, "a module")
        if source.target.member or not isinstance(source.loaded.module, Module):
            raise UsageError("only a whole module of your own can be bundled")
        values = Evaluation(stores, Request("get", source, params), Progress()).complete_params()
        urls = {n: v.name for n, v in params.items() if isinstance(v, Import) and is_remote(v.url)}
        resolve = executor.resolve if executor.runtime.runs_images else None
        digest = freeze(
            source.loaded,
            values,
            store,
            sources,
            stores.contents,
            resolve,
            urls,
            copy_sources=copy_sources,
        )
    note_ignored(stores, sources)
    return digest


def publish(
    stores: Stores,
    request: PublishRequest,
    progress: Progress,
    *,
    add_results: AddResults,
    commit: Callable[[Submission], Publication],
) -> Publication:
    """Freeze a bundle and make it a version. The backend supplies the last two steps.

    Whatever is quick to refuse is refused before anything is computed.
    """
    ref, options = request.ref, request.options
    follows = None if options.breaking else ref
    data = DataBundler(stores, request.table, follows, request.report_table or (lambda *_: None))
    digest = progress.perform(Activity(str(ref), "freezing"), partial(request.freeze, data))
    program = Program(Target(ref.name), stores.loader().load_bundle(digest, ref.name))
    submission = Submission(
        ref=ref,
        bundle=digest,
        interface=program.loaded.interface,
        imports=catalog_imports(stores, digest),
        message=options.message,
        breaking=options.breaking,
        dry_run=options.dry_run,
        checks=options.checks,
        content=checked_content(stores, stores.manifest(digest)),
        based_on=options.based_on,
        dropped_checks=options.dropped_checks,
    )
    # A dry run of `refresh` evaluates nothing, since its imports may not have been published.
    if not (options.dry_run and options.based_on):
        submission = replace(submission, checks=_checks_to_run(stores.catalog, submission))
    # A refresh runs someone's published module, and not the user's own files.
    permissions = permissions_here(
        stores, request.run_options, "" if options.based_on else ref.name
    )
    require_bool_exports(program, submission.checks)
    stores.blobs.sync()
    candidate = Request(
        "get", program, options=request.run_options, permissions=permissions, is_unpublished=True
    )
    submission = add_results(submission, candidate, options.materialize, progress)
    return progress.perform(Activity(str(ref), "publishing"), partial(commit, submission))


def with_local_results(
    stores: Stores,
    submission: Submission,
    request: Request,
    materialize: bool | None,
    progress: Progress,
) -> Submission:
    """Return the submission with the results of its checks and exports, computed here."""
    if not (submission.checks or (materialize and not submission.dry_run)):
        return submission
    members = members_to_materialize(submission, materialize=bool(materialize))
    outcome = evaluate_here(stores, submission, request, progress, submission.checks, members)
    return replace(submission, results=outcome.results)


def catalog_imports(stores: Stores, digest: Digest) -> tuple[CatalogImport, ...]:
    return tuple(sorted(set(_imports(stores, digest))))


def refuse_purged(stores: Stores, submission: Submission) -> None:
    """Refuse bytes that are banned under the name, which the store may hold for other names."""
    bans, name = stores.storage.tombstones, submission.ref.name
    if bans.has_any_under(name):
        blobs = set(submission.blobs(stores.blobs)) - TRIVIAL
        if submission.content:
            blobs.add(submission.content.digest)
        if banned := bans.purged_under(name, blobs):
            raise purged(min(banned))


def _checks_to_run(catalog: Catalog, submission: Submission) -> tuple[str, ...]:
    """Add the name's checks to those that were asked for. The catalog refuses any left out."""
    if not (runnable := bool_exports(submission.interface) - set(submission.dropped_checks)):
        return submission.checks
    inherited = inherited_checks(catalog.versions(submission.ref.name), submission)
    checks = [check for check in inherited if check in runnable]
    return tuple(dict.fromkeys([*checks, *submission.checks]))


def members_to_materialize(submission: Submission, *, materialize: bool) -> tuple[str, ...]:
    if materialize and not (submission.dry_run or submission.content):
        return tuple(data_of(submission.interface).fields)
    return ()


def evaluate_here(
    stores: Stores,
    submission: Submission,
    request: Request,
    progress: Progress,
    checks: tuple[str, ...],
    members: tuple[str, ...],
) -> Outcome:
    """Evaluate checks and members on this machine, as the version that the bundle would get."""
    version = stores.catalog.publish(replace(submission, dry_run=True)).version
    loaded = replace(request.program.loaded, version=str(version))
    request = replace(request, program=replace(request.program, loaded=loaded))
    return evaluate_candidate(
        lambda each: Evaluation(stores, each, progress), request, checks, members
    )


def _imports(stores: Stores, digest: Digest) -> Iterator[CatalogImport]:
    """Yield the imported versions. A `.dsb` file has no name, so its imports count as direct."""
    manifests, own = manifests_of(stores.blobs, digest, digest), {digest}
    for importer, manifest in manifests.items():
        for text, entry in manifest.bundle_imports():
            if entry.version:
                asked = str(parse_ref(text.removeprefix(CATALOG_SCHEME))) if importer in own else ""
                yield CatalogImport(entry.version, entry.bundle, asked)
            elif importer in own:
                own.add(entry.bundle)
