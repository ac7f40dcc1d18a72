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
from ..owner import OwnerStores
from .holdings import Holdings, VersionKey, artifacts_of, key_of
from .provenance import Derivation, Derivations
from .source_tracing import Sources, mentions
from .text_tracing import TextTracer, built_inputs


class Purge(Struct):
    """What a purge would do."""

    banned: set[Digest]
    prefix_bans: set[tuple[Digest, str]]
    """Bytes that are banned only from the names under a prefix."""
    blobs: set[Digest]
    indexes: set[Digest]
    """Those of the blobs that are manifests and listings."""
    held_elsewhere: set[Digest]
    """Those of the blobs that stay in the shared store, for another machine's versions."""
    left_elsewhere: int
    """How many of those hold the data or what came of it."""
    taken_from_others: set[Digest]
    """Files that were named, and so go although another machine has published them."""
    versions: list[Version]
    results: list[Result]
    records: list[CacheEntry]
    attempts: list[tuple[Run, Attempt]]
    unnamed_attempts: list[tuple[Run, Attempt]]
    """These stay, but without the names that they took from the data."""
    runs: list[Run]
    """These are as they will be, without what they may quote."""
    jobs: list[str]
    left: dict[str, int]
    """How many of the files each independent version has."""


def plan_purge(
    stores: OwnerStores, principal: Principal, named: Collection[Version], files: Set[Digest]
) -> Purge:
    """Of the named versions' files, those stay that an independent version has too. These `files`
    go wherever they are, and so does each version that has one or has served what came of one."""
    stores.catalog_cache.catch_up()
    # A dir that is purged may well hold an empty file or a zero, which is no reason to chase those.
    return _Planner(stores, principal, named, files - TRIVIAL or files - {digest_of(b"")}).plan()


class _Planner:
    def __init__(
        self,
        stores: OwnerStores,
        principal: Principal,
        named: Collection[Version],
        files: Set[Digest],
    ) -> None:
        self._stores, self._principal, self._named, self._files = stores, principal, named, files
        self._graph = graph = Derivations(stores.blobs)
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
        self._sources = Sources(stores, (version.bundle for version in named))
        self._add_execs()
        self._with_params = [
            graph.add(result, result.inputs, result.artifacts)
            for result in self._results
            if result.params != NO_PARAMS
        ]
        self._holdings = holdings = Holdings(stores.blobs, graph, self._versions, self._recorded)
        # Text is left out of this: two versions of a table share the execs for the rows in both.
        self._derived = holdings.derived_from(files)
        self._doomed = holdings.doomed(set(map(key_of, named)), files, self._derived)
        self._independent = holdings.independent_of(self._doomed)
        self._own = holdings.other_forms(files).union(
            *(holdings.frozen(version.bundle).own_data for version in named)
        )
        self._text = TextTracer(stores.blobs, graph, self._runs, holdings.tables.keys())
        self._of_sources = list(self._given_sources())

    def plan(self) -> Purge:
        graph, innocent = self._graph, self._innocent()
        while True:
            blobs, reached = self._follow(innocent)
            if not (held := (self._served_for_params(reached) & blobs) - innocent - self._derived):
                break
            innocent |= held
        attempts = [each.source for each in reached if isinstance(each.source, tuple)]
        unnamed = self._attempts_to_unname(reached, blobs)
        jobs = self._jobs_to_delete(blobs, {run.id for run, _ in attempts})
        blobs |= self._incidentals(reached, jobs) - innocent
        # A root lists a reference, and not the bytes that it turns out to have.
        rooted = graph.with_files(self._rooted_by_others(blobs)) & blobs
        elsewhere = rooted - self._files
        banned, prefix_bans = self._bans(innocent | elsewhere)
        bundles = {version.bundle for version in self._named}
        touched = self._own.union(*(each.outputs for each in reached)) - TRIVIAL
        return Purge(
            banned=banned,
            prefix_bans=prefix_bans,
            blobs=blobs,
            indexes={digest for digest in blobs if graph.is_listing(digest) or digest in bundles},
            held_elsewhere=elsewhere,
            left_elsewhere=len(elsewhere & touched),
            taken_from_others=rooted - elsewhere,
            versions=[
                v for v in self._versions if key_of(v) in self._doomed and v.state != "withdrawn"
            ],
            results=[
                *(r for r in self._results if (r.version, r.bundle) in self._doomed),
                *(each.source for each in reached if isinstance(each.source, Result)),
            ],
            records=[
                each.source
                for each in reached
                if isinstance(each.source, CacheEntry)
                # Another machine finds its copy of a reference by this record.
                if not (_is_alias(each.source) and each.outputs <= elsewhere)
            ],
            attempts=attempts,
            unnamed_attempts=unnamed,
            runs=self._runs_to_edit(reached),
            jobs=[job.id for job in jobs],
            left={
                str(version): len(shared)
                for version in self._versions
                if key_of(version) in self._independent
                if (shared := touched & self._holdings.of(key_of(version)))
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
        own = Sources(self._stores, (version.bundle for version in modules))
        others = Sources(self._stores, self._independent_modules())
        strings = own.strings() - others.strings()
        names = set(map(str, modules))
        tools = {name for v in modules for name, _ in self._holdings.frozen(v.bundle).imports}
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
                is_in_reach = is_own or exports_text or attempt.step.path.startswith(tool_paths)
                given = (hole.text for hole in attempt.holes)
                if has_script or (is_in_reach and mentions(given, strings)):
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

    def _innocent(self) -> set[Digest]:
        """Return the blobs that stay, whatever else gives the same bytes."""
        innocent = set(TRIVIAL).union(*map(self._holdings.of, self._independent))
        # A file that another team passed as a param is theirs, though an admin here has it too.
        imported = {
            v for _, bundle in self._doomed for v, _ in self._holdings.frozen(bundle).imports
        }
        ours = imported | {version for version, _ in self._doomed}

        def is_theirs(version: str) -> bool:
            return version not in ours and not self._principal.may_see(version)

        for result in self._results:
            if is_theirs(result.version):
                innocent |= self._graph.blobs(result.inputs)
        for job, blobs in self._jobs:
            if is_theirs(job.question.version):
                innocent |= blobs
        return innocent

    def _is_doomed(self, derivation: Derivation) -> bool:
        result = derivation.source
        return isinstance(result, Result) and (result.version, result.bundle) in self._doomed

    def _served_by(self, versions: Set[VersionKey]) -> set[Digest]:
        """Return what they have served, for params that hold no file."""
        results = (r for r in self._results if (r.version, r.bundle) in versions and not r.inputs)
        return self._graph.blobs(stored for result in results for stored in result.artifacts)

    def _served_for_params(self, reached: Collection[Derivation]) -> set[Digest]:
        """Return what independent versions hold for params that did not come of the data."""
        dropped = {(r.version, r.params) for d in reached if isinstance(r := d.source, Result)}
        return self._graph.blobs(
            stored
            for each in self._recorded
            if (each.version, each.bundle) in self._independent
            and (each.version, each.params) not in dropped
            for stored in artifacts_of(each)
        )

    def _follow(self, innocent: Set[Digest]) -> tuple[set[Digest], dict[Derivation, None]]:
        graph, named = self._graph, set(map(key_of, self._named))
        # What they served is removed, but not banned: other data may rightly give the same bytes.
        data = self._files | (self._own - innocent)
        seeds = data | (self._served_by(named) | {bundle for _, bundle in named}) - innocent
        suspects = {*self._of_sources, *graph.makers(seeds)}
        # A result also comes of whatever its version fetches.
        suspects.update(d for d in self._with_params if not d.outputs.isdisjoint(self._derived))
        bundles = {bundle for _, bundle in self._doomed} - innocent
        suspects.update(self._text.readers_of(bundles))
        witnesses = [each for each in graph.all if not self._is_doomed(each)]
        rested_on = (self._holdings.served[key] for key in self._doomed)
        served = self._served_by(self._doomed).union(*rested_on) - innocent
        while True:
            blobs, reached = graph.follow(seeds, suspects, innocent, witnesses)
            given_text = set(self._text.given_text(blobs, data)) - reached.keys()
            # A publisher's results come with no record of the execs that made them.
            unexplained = served - blobs - _outputs(d for d in witnesses if d not in reached)
            if not (given_text or unexplained):
                return blobs, reached
            suspects |= given_text
            seeds = seeds | unexplained

    def _attempts_to_unname(
        self, reached: Collection[Derivation], blobs: Set[Digest]
    ) -> list[tuple[Run, Attempt]]:
        """An exec may be named after the data, or after an earlier exec that was."""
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
        gone = {version for version, _ in self._doomed}
        return [
            job
            for job, cited in self._jobs
            if job.question.version in gone
            or (job.question.candidate and not gone.isdisjoint(job.question.candidate.imports))
            or job.status.run in runs
            or not cited.isdisjoint(blobs)
        ]

    def _incidentals(self, reached: Collection[Derivation], jobs: list[Job]) -> set[Digest]:
        """Return the sources, logs, answers and built inputs that go, unless others have them."""
        graph, deleted = self._graph, {job.id for job in jobs}
        found = {*self._sources.texts, *(job.answer for job in jobs if job.answer)}
        found |= graph.blobs({stored for each in reached for stored in built_inputs(each)})
        others = [each for each in graph.all if each not in reached]
        found -= _outputs(others) | graph.blobs({s for each in others for s in each.inputs})
        found = found.difference(*(cited for job, cited in self._jobs if job.id not in deleted))
        return found | (_logs(reached) - _logs(others))

    def _runs_to_edit(self, reached: Collection[Derivation]) -> list[Run]:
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
        if roots := self._stores.shared_roots():
            return roots.held_by_others(blobs)
        shared = self._stores.blobs.shared
        return rooted_blobs(shared, root_names(shared)) & blobs if shared else set()

    def _bans(self, spared: Set[Digest]) -> tuple[set[Digest], set[tuple[Digest, str]]]:
        """Return the bans that hold everywhere, and those that hold under a prefix."""
        prefixes, holdings = self._principal.prefixes, self._holdings
        if prefixes:  # What other teams have must make no difference that this one can see.
            seen = (key for key in self._independent if self._principal.may_see(key[0]))
            spared = set().union(*map(holdings.of, seen))
        files = {digest for digest in self._own if not self._graph.is_listing(digest)}
        banned = {*self._files, *(files - spared)} - TRIVIAL
        trivial = set()
        for version in self._named:
            own = holdings.frozen(version.bundle).own_data & files
            # Plain data has the same bundle for anyone who publishes those bytes.
            if version.bundle not in spared and not (version.content and own):
                banned.add(version.bundle)
            if version.content and version.content.digest in TRIVIAL:
                trivial |= {(version.content.digest, p) for p in prefixes or [version.name]}
        if prefixes:
            return set(), trivial | {(digest, prefix) for digest in banned for prefix in prefixes}
        return banned, trivial


def _is_alias(record: CacheEntry) -> bool:
    return entry_kind(record.key_inputs) == "source"


def _outputs(derivations: Iterable[Derivation]) -> set[Digest]:
    return set().union(*(each.outputs for each in derivations))


def _logs(derivations: Iterable[Derivation]) -> set[Digest]:
    attempts = (each.made for each in derivations)
    return {attempt.log for attempt in attempts if isinstance(attempt, Attempt) and attempt.log}
