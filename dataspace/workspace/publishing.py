"""Freezing a program or data, and making it a version."""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from dataspace_bundler.freeze import freeze
from dataspace_bundler.loader import CATALOG_SCHEME
from dataspace_bundler.manifest import manifests_of
from dataspace_evaluator.activity import Activity
from dataspace_evaluator.digests import Digest
from dataspace_evaluator.errors import RefusedError, UsageError
from dataspace_evaluator.flow.progress import Progress
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.model import RecordType, kind_of
from dataspace_evaluator.language.types.modules import Module
from dataspace_evaluator.tokens import is_remote

from ..catalog.checks import bool_exports, inherited_checks
from ..catalog.protocol import Catalog, CatalogImport, Publication, Submission
from ..catalog.refs import Ref, parse_ref
from .evaluation import Evaluation, Request, rights_here
from .parts import is_data
from .plain_data import DataBundler, checked_content, refuse_table_options
from .session import RunOptions, Session
from .targets import Program, Target
from .unlisted_columns import refuse_unlisted_breaks


class PublishOptions(Struct, frozen=True):
    message: str = ""
    breaking: bool = False
    dry_run: bool = False
    checks: tuple[str, ...] = ()
    materialize: bool | None = None
    based_on: Digest | None = None
    dropped_checks: tuple[str, ...] = ()


def bundle(
    session: Session,
    what: Program | str,
    params: Mapping[str, Value],
    options: RunOptions,
    data: DataBundler | None = None,
    *,
    copy_sources: bool = False,
) -> Digest:
    """Freeze a program, or the data at a path or URL, into the repository."""
    repository, sources = session.repository, session.sources()
    data = data or DataBundler(session)
    with session.alloc(options) as alloc:
        if isinstance(what, str):
            return data.path(what, copy_sources=copy_sources)
        refuse_table_options(data.options, "a module")
        if what.target.member or not isinstance(what.loaded.module, Module):
            raise UsageError("only a whole module of your own can be bundled")
        values = Evaluation(session, Request("get", what, params), Progress()).complete_params()
        urls = {n: v.name for n, v in params.items() if isinstance(v, Import) and is_remote(v.url)}
        resolve = alloc.resolve if options.runtime == "docker" else None
        return freeze(
            what.loaded,
            values,
            repository,
            sources,
            session.contents,
            resolve,
            urls,
            copy_sources=copy_sources,
        )


def commit(session: Session, catalog: Catalog, submission: Submission) -> Publication:
    """With a shared store, its blobs are there before anyone can ask for them."""
    if not session.settings.url:  # A server does this itself.
        refuse_unlisted_breaks(session.repository, catalog, submission)
    if submission.dry_run or not session.repository.url or session.settings.url:
        return catalog.publish(submission)
    is_first = not session.own_catalog.identity()
    session.preserve(blobs := set(submission.blobs(session.repository)))
    published = catalog.publish(submission)
    if is_first:  # Only now has the catalog a name under which to keep them.
        session.preserve(blobs)
    return published


def publish(
    session: Session,
    ref: Ref,
    digest: Digest,
    how: PublishOptions,
    options: RunOptions,
    progress: Progress,
) -> Publication:
    """Whatever is quick to refuse is refused before anything is computed."""
    program = Program(Target(ref.name), session.loader().load_bundle(digest, ref.name))
    manifest = session.manifest(digest)
    submission = Submission(
        ref,
        digest,
        program.loaded.interface,
        catalog_imports(session, digest),
        how.message,
        how.breaking,
        how.dry_run,
        how.checks,
        checked_content(session, manifest),
        how.based_on,
        dropped_checks=how.dropped_checks,
    )
    # A dry run of `refresh` evaluates nothing, since its imports may not have been published.
    if not (how.dry_run and how.based_on):
        submission = replace(submission, checks=_checks_to_run(session.catalog, submission))
    # A refresh runs someone's published module, and not the user's own files.
    rights = rights_here(session, options, "" if how.based_on else ref.name)
    materialize = how.materialize
    if materialize is None:  # A server will not run a script on its host unless it is told to.
        may_run = options.trust or not how.based_on
        materialize = (
            bool(session.settings.url and manifest.runs_on_host and may_run)
            and not program.required_params()
        )
    session.repository.sync()
    if submission.checks or (materialize and not how.dry_run):
        version = session.catalog.publish(replace(submission, dry_run=True)).version
        program = replace(program, loaded=replace(program.loaded, version=str(version)))
        request = Request("get", program, {}, options, rights=rights, is_unpublished=True)
        for member in submission.checks:
            _check(session, request, member, progress)
        if materialize and not how.dry_run:
            evaluation = Evaluation(session, replace(request, members=data_of(program)), progress)
            evaluation.evaluate()
            submission = replace(submission, results=tuple(evaluation.offered))
    published = progress.perform(
        Activity(str(ref), "publishing"), partial(commit, session, session.catalog, submission)
    )
    if not (how.dry_run or session.settings.url):
        session.mirror.resolve(Ref(ref.name))  # So that the first reader need not ask.
    return published


def data_of(program: Program) -> RecordType:
    """Every export that is data. A unit is there only to `Copy`."""
    exports = program.loaded.interface.exports.fields
    return RecordType(
        {name: t for name, t in exports.items() if is_data(t) and kind_of(t) != "unit"}
    )


def catalog_imports(session: Session, digest: Digest) -> tuple[CatalogImport, ...]:
    return tuple(sorted(set(_imports(session, digest))))


def _checks_to_run(catalog: Catalog, submission: Submission) -> tuple[str, ...]:
    """Add the name's checks to those that were asked for. The catalog refuses any left out."""
    if not (runnable := bool_exports(submission.interface) - set(submission.dropped_checks)):
        return submission.checks
    inherited = inherited_checks(catalog.versions(submission.ref.name), submission)
    checks = [check for check in inherited if check in runnable]
    return tuple(dict.fromkeys([*checks, *submission.checks]))


def _check(session: Session, request: Request, member: str, progress: Progress) -> None:
    name = request.program.target.module
    checked = replace(request.program, target=Target(name, member))
    if kind_of(type := checked.member_type()) != "bool":
        raise UsageError(f"`--check` takes a member that is a bool, and `{member}` is {type}")
    if not Evaluation(session, replace(request, program=checked), progress).evaluate()[0]:
        raise RefusedError(f"the check `{member}` is false, so {name} was not published")


def _imports(session: Session, digest: Digest) -> Iterator[CatalogImport]:
    """Those of an imported `.dsb` file count as direct, since it has no name to be listed under."""
    manifests, own = manifests_of(session.repository, digest, digest), {digest}
    for importer, manifest in manifests.items():
        for text, entry in manifest.bundle_imports():
            if entry.version:
                asked = str(parse_ref(text.removeprefix(CATALOG_SCHEME))) if importer in own else ""
                yield CatalogImport(entry.version, entry.bundle, asked)
            elif importer in own:
                own.add(entry.bundle)
