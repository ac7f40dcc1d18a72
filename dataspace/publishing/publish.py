"""Freezing a program or data, and making it a version."""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from dataspace_bundler.bundle.freeze import freeze
from dataspace_bundler.bundle.manifest import manifests_of
from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import RefusedError, UsageError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.effects import Import
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.modules import Module
from dataspace_evaluator.model.artifacts import is_remote
from dataspace_evaluator.storage.gc.tombstones import TRIVIAL, purged

from ..backends.http import claims
from ..catalog.protocol import Catalog, CatalogImport, Publication, Submission, late_claim
from ..catalog.refs import Ref, parse_ref
from ..catalog.sql.checks import bool_exports, inherited_checks
from ..evaluation.evaluate import Evaluation, Request, permissions_here
from ..evaluation.targets import Program, Target
from ..session import RunOptions, Session
from .candidates import Outcome, data_of, evaluate_candidate, require_bool_exports
from .data import DataBundler, checked_content, note_ignored, refuse_table_options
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
    with session.executor(options) as executor:
        if isinstance(what, str):
            return data.path(what, copy_sources=copy_sources)
        refuse_table_options(data.options, "a module")
        if what.target.member or not isinstance(what.loaded.module, Module):
            raise UsageError("only a whole module of your own can be bundled")
        values = Evaluation(session, Request("get", what, params), Progress()).complete_params()
        urls = {n: v.name for n, v in params.items() if isinstance(v, Import) and is_remote(v.url)}
        resolve = executor.resolve if options.runtime == "docker" else None
        digest = freeze(
            what.loaded,
            values,
            repository,
            sources,
            session.contents,
            resolve,
            urls,
            copy_sources=copy_sources,
        )
    note_ignored(session, sources)
    return digest


def commit(session: Session, catalog: Catalog, submission: Submission) -> Publication:
    """With a shared store, its blobs are there before anyone can ask for them."""
    _refuse_purged(session, submission)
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
    submission = Submission(
        ref,
        digest,
        program.loaded.interface,
        catalog_imports(session, digest),
        how.message,
        how.breaking,
        how.dry_run,
        how.checks,
        checked_content(session, session.manifest(digest)),
        how.based_on,
        dropped_checks=how.dropped_checks,
    )
    # A dry run of `refresh` evaluates nothing, since its imports may not have been published.
    if not (how.dry_run and how.based_on):
        submission = replace(submission, checks=_checks_to_run(session.catalog, submission))
    # A refresh runs someone's published module, and not the user's own files.
    permissions = permissions_here(session, options, "" if how.based_on else ref.name)
    require_bool_exports(program, submission.checks)
    session.repository.sync()
    request = Request("get", program, {}, options, permissions=permissions, is_unpublished=True)
    if session.settings.url:
        submission = _prepared_for_server(session, submission, request, how.materialize, progress)
    elif submission.checks or (how.materialize and not how.dry_run):
        members = _members(submission, materialize=bool(how.materialize))
        outcome = _evaluate_here(session, submission, request, progress, submission.checks, members)
        submission = replace(submission, results=outcome.results)
    published = progress.perform(
        Activity(str(ref), "publishing"), partial(commit, session, session.catalog, submission)
    )
    if not (how.dry_run or session.settings.url):
        session.catalog_cache.resolve(Ref(ref.name))  # So that the first reader need not ask.
    return published


def catalog_imports(session: Session, digest: Digest) -> tuple[CatalogImport, ...]:
    return tuple(sorted(set(_imports(session, digest))))


def _refuse_purged(session: Session, submission: Submission) -> None:
    """Refuse bytes that are banned under the name, which the store may hold for other names."""
    bans, name = session.repository.bans, submission.ref.name
    if bans.has_any_under(name):
        blobs = set(submission.blobs(session.repository)) - TRIVIAL
        if submission.content:
            blobs.add(submission.content.digest)
        if banned := bans.banned_under(name, blobs):
            raise purged(min(banned))


def _checks_to_run(catalog: Catalog, submission: Submission) -> tuple[str, ...]:
    """Add the name's checks to those that were asked for. The catalog refuses any left out."""
    if not (runnable := bool_exports(submission.interface) - set(submission.dropped_checks)):
        return submission.checks
    inherited = inherited_checks(catalog.versions(submission.ref.name), submission)
    checks = [check for check in inherited if check in runnable]
    return tuple(dict.fromkeys([*checks, *submission.checks]))


def _members(submission: Submission, *, materialize: bool) -> tuple[str, ...]:
    if materialize and not (submission.dry_run or submission.content):
        return tuple(data_of(submission.interface).fields)
    return ()


def _evaluate_here(
    session: Session,
    submission: Submission,
    request: Request,
    progress: Progress,
    checks: tuple[str, ...],
    members: tuple[str, ...],
) -> Outcome:
    version = session.catalog.publish(replace(submission, dry_run=True)).version
    loaded = replace(request.program.loaded, version=str(version))
    request = replace(request, program=replace(request.program, loaded=loaded))
    return evaluate_candidate(
        lambda each: Evaluation(session, each, progress), request, checks, members
    )


def _prepared_for_server(
    session: Session,
    submission: Submission,
    request: Request,
    materialize: bool | None,
    progress: Progress,
) -> Submission:
    """Have the server evaluate the checks and results, or else evaluate them here, as a claim."""
    is_explicit = materialize is not None
    if not (materialize or submission.dry_run or submission.content):
        if not request.program.required_params():
            materialize = _must_materialize(session, submission, is_explicit, progress)
        elif submission.based_on and not request.options.trust:
            _require_computable(session, submission)
    members = _members(submission, materialize=bool(materialize))
    if not (members or submission.checks):
        return submission
    job = claims.evaluate_on_server(session, submission, members, progress)
    if not job.is_beyond_server:
        return replace(submission, job=job.id)
    planned = session.catalog.publish(replace(submission, dry_run=True))
    if not planned.is_new:
        if members and is_explicit and not _claimed_members(session, planned.version.ref):
            raise late_claim(planned.version)
        return replace(submission, job=job.id)
    if not (members or is_explicit or submission.dry_run):
        # A check that passes here says nothing of what the server's own executions would give.
        return _prepared_for_server(session, submission, request, True, progress)
    assert job.problem
    lacking = dict.fromkeys(
        e for e in (*members, *submission.checks) if e not in job.status.computed
    )
    session.notify(
        f"note: the server cannot compute {', '.join(lacking)}, so this machine does: "
        f"{job.problem.message}"
    )
    here = partial(_evaluate_here, session, submission, request, progress)
    return claims.claim(session, submission, members, job, here, request, progress)


def _require_computable(session: Session, submission: Submission) -> None:
    """Refuse a module that has no results to materialize, if the server could compute none."""
    if obstacle := claims.obstacle_on_server(session, submission, ()):
        cause = f"the server could not compute this version for anybody: {obstacle}"
        remedy = (
            "ask the operator for what it lacks, or pass `--trust` if its readers run it themselves"
        )
        raise RefusedError(cause, remedy)


def _must_materialize(
    session: Session, submission: Submission, is_forbidden: bool, progress: Progress
) -> bool:
    """Whether the version may be readable only if its results are computed as it is published."""
    if not is_forbidden and session.manifest(submission.bundle).runs_on_host:
        return True
    if not submission.based_on:
        return False
    # A refresh replaces a version that is in use, and its user did not choose what is in it.
    claimed = _claimed_members(session, submission.ref)
    if claimed and not is_forbidden:
        return True
    members = tuple(data_of(submission.interface).fields)
    wanted = tuple(m for m in members if m in ("Main", *claimed)) if "Main" in members else members
    obstacle = claims.obstacle_on_server(session, submission, wanted)
    if claimed and not obstacle:  # What stopped the server before may be behind an exec.
        obstacle = claims.obstacle_when_run(session, submission, wanted, progress)
    if obstacle and is_forbidden:
        cause = f"nobody could read this version unless it is materialized: {obstacle}"
        raise RefusedError(cause, "leave out `--no-materialize`")
    return bool(obstacle)


def _claimed_members(session: Session, ref: Ref) -> set[str]:
    version = session.catalog.resolve(ref)
    return {m for claim in version.claims if claim.version == str(version) for m in claim.members}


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
