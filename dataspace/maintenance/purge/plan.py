"""Working out what a purge removes and bans. Nothing here changes anything."""

from collections.abc import Collection, Iterable, Iterator, Set

from msgspec import Struct
from msgspec.structs import replace

from dataspace_evaluator.core.digests import Digest, digest_of
from dataspace_evaluator.engine.keys import entry_kind, inputs_in
from dataspace_evaluator.language.syntax.lexer import decode_text
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.model.execs import CacheEntry
from dataspace_evaluator.model.executions import Execution
from dataspace_evaluator.storage.gc.roots import root_names, rooted_blobs
from dataspace_evaluator.storage.gc.tombstones import TRIVIAL

from ...catalog.protocol import NO_PARAMS, Result, Version
from ...evaluation.job_results import artifacts_of_job
from ...jobs.model import Job
from ...principal import Principal
from ...runs.erase import without_arguments
from ...runs.journal import Run
from ..owner_stores import OwnerStores
from .provenance import Derivation, DerivationGraph
from .source_tracing import ModuleSources, mentions
from .text_tracing import TextTracer, built_inputs
from .version_contents import VersionContents, VersionKey, artifacts_of, key_of


class PurgePlan(Struct):
    """What a purge would remove, ban and edit."""

    banned: set[Digest]
    prefix_bans: set[tuple[Digest, str]]
    """Bytes that are banned only from the names under a prefix."""
    blobs: set[Digest]
    indexes: set[Digest]
    """The blobs that are manifests and listings."""
    held_elsewhere: set[Digest]
    """The blobs that stay in the shared store, for another machine's versions."""
    left_elsewhere: int
    """The number of blobs in `held_elsewhere` that hold the data, or were derived from it."""
    taken_from_others: set[Digest]
    """Files that were named, and so go although another machine has published them."""
    versions: list[Version]
    results: list[Result]
    records: list[CacheEntry]
    attempts: list[tuple[Run, Attempt]]
    unnamed_attempts: list[tuple[Run, Attempt]]
    """The attempts that stay, but lose the names that they took from the data."""
    runs: list[Run]
    """The runs to edit, already without the text that may quote the data."""
    jobs: list[str]
    left: dict[str, int]
    """The number of the files that each independent version has, and keeps."""


def plan_purge(
    stores: OwnerStores, principal: Principal, named: Collection[Version], files: Set[Digest]
) -> PurgePlan:
    """Return the plan for purging the named versions, and the files with these digests.

    A file of a named version stays if an independent version has it too. The `files` go wherever
    they are, and so does each version that has one, or has served what was derived from one.
    """
    stores.catalog_cache.catch_up()
    # A purged dir may well hold an empty file or a zero, which is no reason to purge all of those.
    traced = files - TRIVIAL
    if not traced:
        traced = files - {digest_of(b"")}
    return _Planner(stores, principal, named, traced).plan()


class _Planner:
    """Builds the graph of everything that the stores record, and follows the data through it."""

    def __init__(
        self,
        stores: OwnerStores,
        principal: Principal,
        named: Collection[Version],
        files: Set[Digest],
    ) -> None:
        self._stores = stores
        self._principal = principal
        self._named = named
        self._files = files
        self._graph = graph = DerivationGraph(stores.blobs)
        self._versions = stores.catalog.versions()
        self._results = [
            *stores.catalog.all_results(),
            *stores.catalog_cache.all_results(),
        ]
        self._recorded: list[Result | Execution] = [
            *self._results,
            *stores.catalog.all_executions(),
            *stores.catalog_cache.all_executions(),
        ]
        self._runs = list(stores.history.runs())
        self._jobs = [
            (job, graph.blobs(artifacts_of_job(stores.blobs, job))) for job in stores.jobs.all()
        ]
        self._sources = ModuleSources(stores, (version.bundle for version in named))
        self._add_execs()
        self._with_params = [
            graph.add(result, result.inputs, result.artifacts)
            for result in self._results
            if result.params != NO_PARAMS
        ]
        self._contents = contents = VersionContents(
            stores.blobs, graph, self._versions, self._recorded
        )
        # Text is not followed here, since two versions of a table share the execs for common rows.
        self._derived = contents.derived_from(files)
        self._to_withdraw = contents.to_withdraw(set(map(key_of, named)), files, self._derived)
        self._independent = contents.independent_of(self._to_withdraw)
        self._own = contents.other_forms(files).union(
            *(contents.frozen(version.bundle).own_data for version in named)
        )
        self._text = TextTracer(stores.blobs, graph, self._runs, contents.tables.keys())
        self._of_sources = list(self._given_sources())

    def plan(self) -> PurgePlan:
        graph = self._graph
        exempt = self._exempt_blobs()
        while True:
            blobs, reached = self._follow(exempt)
            held = (self._served_for_params(reached) & blobs) - exempt - self._derived
            if not held:
                break
            exempt |= held
        attempts = [each.source for each in reached if isinstance(each.source, tuple)]
        unnamed = self._attempts_to_unname(reached, blobs)
        jobs = self._jobs_to_delete(blobs, {run.id for run, _ in attempts})
        blobs |= self._by_products(reached, jobs) - exempt
        # A root lists a remote file's index, and not the bytes that the file turns out to have.
        rooted = graph.with_files(self._rooted_by_others(blobs)) & blobs
        elsewhere = rooted - self._files
        banned, prefix_bans = self._bans(exempt | elsewhere)
        bundles = {version.bundle for version in self._named}
        touched = self._own.union(*(each.outputs for each in reached)) - TRIVIAL
        return PurgePlan(
            banned=banned,
            prefix_bans=prefix_bans,
            blobs=blobs,
            indexes={digest for digest in blobs if graph.is_listing(digest) or digest in bundles},
            held_elsewhere=elsewhere,
            left_elsewhere=len(elsewhere & touched),
            taken_from_others=rooted - elsewhere,
            versions=[
                v
                for v in self._versions
                if key_of(v) in self._to_withdraw and v.state != "withdrawn"
            ],
            results=[
                *(r for r in self._results if (r.version, r.bundle) in self._to_withdraw),
                *(each.source for each in reached if isinstance(each.source, Result)),
            ],
            records=[
                each.source
                for each in reached
                if isinstance(each.source, CacheEntry)
                # Another machine finds its copy of a remote file by this entry.
                if not (_is_remote_digest(each.source) and each.outputs <= elsewhere)
            ],
            attempts=attempts,
            unnamed_attempts=unnamed,
            runs=self._runs_to_edit(reached),
            jobs=[job.id for job in jobs],
            left={
                str(version): len(shared)
                for version in self._versions
                if key_of(version) in self._independent
                if (shared := touched & self._contents.of(key_of(version)))
            },
        )

    def _add_execs(self) -> None:
        for run in self._runs:
            for attempt in self._stores.history.attempts(run):
                self._graph.add((run, attempt), inputs_in(attempt.key_inputs), attempt.outputs)
        for _, record in self._stores.action_cache.scan():
            if record:
                self._graph.add(record, inputs_in(record.key_inputs), record.outputs)

    def _given_sources(self) -> Iterator[Derivation]:
        """Yield what may hold text of the named modules, or data that their scripts fetched."""
        modules = [version for version in self._named if not version.content]
        if not modules:
            return
        own = ModuleSources(self._stores, (version.bundle for version in modules))
        others = ModuleSources(self._stores, self._independent_modules())
        strings = own.strings() - others.strings()
        names = set(map(str, modules))
        tools = {name for v in modules for name, _ in self._contents.frozen(v.bundle).imports}
        tool_paths = tuple(f"{name}/" for name in tools)
        own_paths = tuple(f"{name}/" for name in names)
        # An exec may first have run from the module's source, or for another version.
        used = {e.key for e in self._recorded if isinstance(e, Execution) and e.version in names}
        interfaces = (self._stores.catalog.interface(version.ref) for version in modules)
        exports_text = any("string" in str(interface.exports) for interface in interfaces)
        keys, outputs = set(), set()
        for each in self._graph.all:
            if isinstance(attempt := each.made, Attempt):
                is_own = attempt.step.path.startswith(own_paths) or (
                    attempt.key in used and own.has_file_of(attempt)
                )
                # A script that takes no input may fetch data.
                has_script = own.has_script(attempt) and (
                    not each.inputs or (is_own and not others.has_script(attempt))
                )
                may_have_strings = (
                    is_own or exports_text or attempt.step.path.startswith(tool_paths)
                )
                given = (hole.text for hole in attempt.holes)
                if has_script or (may_have_strings and mentions(given, strings)):
                    keys.add(attempt.key)
                    outputs |= each.outputs - TRIVIAL
        yield from (each for each in self._graph.execs() if each.made.key in keys)
        for each in self._with_params:
            result = each.source
            assert isinstance(result, Result)
            if result.version in tools and (
                each.outputs & outputs or mentions([decode_text(result.value)], strings)
            ):
                yield each

    def _independent_modules(self) -> set[Digest]:
        plain_data = {version.bundle for version in self._versions if version.content}
        return {bundle for _, bundle in self._independent} - plain_data

    def _exempt_blobs(self) -> set[Digest]:
        """Return the blobs that stay, whatever else gives the same bytes."""
        exempt = set(TRIVIAL).union(*map(self._contents.of, self._independent))
        # A file that another team passed as a param is theirs, though an admin here has it too.
        imported = {
            v for _, bundle in self._to_withdraw for v, _ in self._contents.frozen(bundle).imports
        }
        ours = imported | {version for version, _ in self._to_withdraw}

        def is_theirs(version: str) -> bool:
            return version not in ours and not self._principal.may_see(version)

        for result in self._results:
            if is_theirs(result.version):
                exempt |= self._graph.blobs(result.inputs)
        for job, blobs in self._jobs:
            if is_theirs(job.question.version):
                exempt |= blobs
        return exempt

    def _is_of_withdrawn_version(self, derivation: Derivation) -> bool:
        result = derivation.source
        return isinstance(result, Result) and (result.version, result.bundle) in self._to_withdraw

    def _served_by(self, versions: Set[VersionKey]) -> set[Digest]:
        """Return the blobs that these versions have served, for params that hold no file."""
        results = (r for r in self._results if (r.version, r.bundle) in versions and not r.inputs)
        return self._graph.blobs(stored for result in results for stored in result.artifacts)

    def _served_for_params(self, reached: Collection[Derivation]) -> set[Digest]:
        """Return what independent versions hold for params that did not come of the data."""
        sources = (each.source for each in reached)
        dropped = {(r.version, r.params) for r in sources if isinstance(r, Result)}
        return self._graph.blobs(
            stored
            for each in self._recorded
            if (each.version, each.bundle) in self._independent
            and (each.version, each.params) not in dropped
            for stored in artifacts_of(each)
        )

    def _follow(self, exempt: Set[Digest]) -> tuple[set[Digest], dict[Derivation, None]]:
        """Return the blobs and derivations that come of the data, through files or through text."""
        graph = self._graph
        named = set(map(key_of, self._named))
        data = self._files | (self._own - exempt)
        # What the named versions served is removed but not banned, since other data may give it.
        seeds = data | (self._served_by(named) | {bundle for _, bundle in named}) - exempt
        tainted = {*self._of_sources, *graph.makers(seeds)}
        # A result also comes of whatever its version fetches.
        tainted.update(d for d in self._with_params if not d.outputs.isdisjoint(self._derived))
        bundles = {bundle for _, bundle in self._to_withdraw} - exempt
        tainted.update(self._text.readers_of(bundles))
        candidates = [each for each in graph.all if not self._is_of_withdrawn_version(each)]
        rested_on = (self._contents.served[key] for key in self._to_withdraw)
        served = self._served_by(self._to_withdraw).union(*rested_on) - exempt
        while True:
            blobs, reached = graph.follow(seeds, tainted, exempt, candidates)
            given_text = set(self._text.given_text(blobs, data)) - reached.keys()
            # A publisher's results come with no record of the execs that made them.
            unexplained = served - blobs - _outputs(d for d in candidates if d not in reached)
            if not (given_text or unexplained):
                return blobs, reached
            tainted |= given_text
            seeds = seeds | unexplained

    def _attempts_to_unname(
        self, reached: Collection[Derivation], blobs: Set[Digest]
    ) -> list[tuple[Run, Attempt]]:
        """Return the attempts that stay, but are named after the data or an exec that had it."""
        attempts = {d: d.source for d in self._graph.all if isinstance(d.source, tuple)}
        subjects = {(run.id, a.subject) for d, (run, a) in attempts.items() if d in reached}

        def has_subject(run: Run, attempt: Attempt) -> bool:
            inputs = (named.subject for hole in attempt.holes for named in hole.inputs)
            return any(text and (run.id, text) in subjects for text in (attempt.subject, *inputs))

        return [
            (run, attempt)
            for derivation, (run, attempt) in attempts.items()
            if derivation not in reached
            if has_subject(run, attempt) or self._text.is_named_after(attempt, blobs)
        ]

    def _jobs_to_delete(self, blobs: Set[Digest], runs: Set[int]) -> list[Job]:
        """Return the jobs that involve a withdrawn version, a purged blob or one of these runs."""
        gone = {version for version, _ in self._to_withdraw}
        return [
            job
            for job, cited in self._jobs
            if job.question.version in gone
            or (job.question.candidate and not gone.isdisjoint(job.question.candidate.imports))
            or job.status.run in runs
            or not cited.isdisjoint(blobs)
        ]

    def _by_products(self, reached: Collection[Derivation], jobs: list[Job]) -> set[Digest]:
        """Return the sources, logs, answers and built inputs that go, unless others have them."""
        graph = self._graph
        deleted = {job.id for job in jobs}
        found = {*self._sources.texts, *(job.answer for job in jobs if job.answer)}
        found |= graph.blobs({stored for each in reached for stored in built_inputs(each)})
        others = [each for each in graph.all if each not in reached]
        found -= _outputs(others) | graph.blobs({s for each in others for s in each.inputs})
        found = found.difference(*(cited for job, cited in self._jobs if job.id not in deleted))
        return found | (_logs(reached) - _logs(others))

    def _runs_to_edit(self, reached: Collection[Derivation]) -> list[Run]:
        """Return the finished runs that used the data or may quote it, with that text removed."""
        keys = {each.made.key for each in reached}
        ran = {each.source[0].id for each in reached if isinstance(each.source, tuple)}
        lists = {name for run in self._runs for name in run.reused}
        reused = {n for n in lists if not keys.isdisjoint(self._stores.history.digests([n]))}
        edited = []
        for run in self._runs:
            if run.state == "running":
                continue
            if run.id in ran or not reused.isdisjoint(run.reused):
                edited.append(without_arguments(run))
            elif self._text.may_quote(run):
                edited.append(replace(run, problem=""))
        return edited

    def _rooted_by_others(self, blobs: Set[Digest]) -> set[Digest]:
        """Return the blobs that another machine's catalog keeps in the shared store."""
        if roots := self._stores.shared_roots():
            return roots.held_by_others(blobs)
        shared = self._stores.blobs.shared
        return rooted_blobs(shared, root_names(shared)) & blobs if shared else set()

    def _bans(self, spared: Set[Digest]) -> tuple[set[Digest], set[tuple[Digest, str]]]:
        """Return the bans that hold everywhere, and those that hold under a prefix."""
        prefixes, contents = self._principal.prefixes, self._contents
        if prefixes:  # What other teams have must make no difference that this one can see.
            seen = (key for key in self._independent if self._principal.may_see(key[0]))
            spared = set().union(*map(contents.of, seen))
        files = {digest for digest in self._own if not self._graph.is_listing(digest)}
        banned = {*self._files, *(files - spared)} - TRIVIAL
        trivial = set()
        for version in self._named:
            own = contents.frozen(version.bundle).own_data & files
            # Plain data has the same bundle for anyone who publishes those bytes.
            if version.bundle not in spared and not (version.content and own):
                banned.add(version.bundle)
            if version.content and version.content.digest in TRIVIAL:
                trivial |= {(version.content.digest, p) for p in prefixes or [version.name]}
        if prefixes:
            return set(), trivial | {(digest, prefix) for digest in banned for prefix in prefixes}
        return banned, trivial


def _is_remote_digest(record: CacheEntry) -> bool:
    """Return whether the entry gives the digest of a remote object."""
    return entry_kind(record.key_inputs) == "source"


def _outputs(derivations: Iterable[Derivation]) -> set[Digest]:
    return set().union(*(each.outputs for each in derivations))


def _logs(derivations: Iterable[Derivation]) -> set[Digest]:
    attempts = (each.made for each in derivations)
    return {attempt.log for attempt in attempts if isinstance(attempt, Attempt) and attempt.log}
