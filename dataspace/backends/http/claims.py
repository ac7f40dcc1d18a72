"""Has a server evaluate what is being published, or claims the results if it cannot.

A claim is a result that was computed on the publisher's machine. Whatever it needs from its imports
is first computed by the server, so that it is based on the values that those imports serve.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import asdict, replace

from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import RefusedError
from dataspace_evaluator.engine.progress import Counts, Progress
from dataspace_evaluator.language.eval.selectors import key_text
from dataspace_evaluator.language.types.model import ListType, MapType, RecordType, Type, kind_of
from dataspace_evaluator.model.executions import Execution

from ...catalog.protocol import NO_PARAMS, Assumption, Submission
from ...catalog.refs import parse_ref
from ...evaluation.encoding import Path, is_data
from ...evaluation.options import RunOptions
from ...evaluation.request import Request
from ...evaluation.results.parts import ImportedPart
from ...evaluation.targets import Program, Target, load_program
from ...evaluation.verify import varying_execs
from ...jobs.model import Job
from ...publishing.candidates import Outcome
from ...stores import Stores
from .catalog import HttpCatalog
from .jobs import HttpJobs, required_answer

_MAX_JOBS = 32
"""If more parts of one member are needed, the server is asked for the whole member."""


class Server(NamedTuple):
    """A server's catalog and jobs, with the stores that this machine computes claims in."""

    stores: Stores
    catalog: HttpCatalog
    jobs: HttpJobs


def evaluate_on_server(
    server: Server, submission: Submission, members: tuple[str, ...], progress: Progress
) -> Job:
    """Return the job once it has succeeded, or has shown that the server cannot compute this.

    The server first tries without running an exec. That needs no slot in its queue, and often
    shows that a grant is missing.
    """
    counts = progress.counts
    for cached_only in (True, False):
        job = server.catalog.evaluate(submission, members, cached_only=cached_only)
        try:
            job = server.jobs.follow(job, Progress() if cached_only else progress)
        except KeyboardInterrupt:
            server.jobs.cancel(job.id)
            raise
        if not job.is_cache_miss:
            break
    progress.counts = counts  # A refresh counts the execs of several versions.
    if not job.is_beyond_server:
        for field, number in asdict(job.status.counts or Counts()).items():
            setattr(counts, field, getattr(counts, field) + number)
        required_answer(job)
    return job


def obstacle_on_server(server: Server, submission: Submission, members: tuple[str, ...]) -> str:
    """Return why the server could not compute these members, if it can tell without running any."""
    submission = replace(submission, checks=())
    job = server.catalog.evaluate(submission, members, cached_only=True, is_probe=True)
    return _obstacle_of(server.jobs.follow(job, Progress()))


def obstacle_when_run(
    server: Server, submission: Submission, members: tuple[str, ...], progress: Progress
) -> str:
    """Have the server compute these members, and return why it cannot, if so."""
    submission = replace(submission, checks=())
    return _obstacle_of(evaluate_on_server(server, submission, members, progress))


def _obstacle_of(job: Job) -> str:
    return job.problem.message if job.problem and job.is_beyond_server else ""


def claim(
    server: Server,
    submission: Submission,
    members: tuple[str, ...],
    job: Job,
    evaluate_here: Callable[[tuple[str, ...], tuple[str, ...]], Outcome],
    request: Request,
    progress: Progress,
) -> Submission:
    """Return the submission with this machine's results for what the server's job could not do.

    `evaluate_here` takes the checks and the members to evaluate.
    """
    asked: set[tuple[str, Digest]] = set()
    is_whole = False
    while True:
        computed = job.status.computed
        checks = tuple(check for check in submission.checks if is_whole or check not in computed)
        claimed = tuple(member for member in members if is_whole or member not in computed)
        outcome = evaluate_here(checks, claimed)
        new = [part for part in outcome.imported if part.result.key not in asked]
        asked.update(part.result.key for part in new)
        if _serve_imported_parts(server, new):
            # The server may have lacked only the parts that the imports have now served.
            job = evaluate_on_server(server, submission, members, progress)
            if not job.is_beyond_server:
                return replace(submission, job=job.id)
            continue
        assumptions = tuple(map(_assumption, outcome.imported))
        results = outcome.results if members else ()  # Offering any result claims every member.
        offer = replace(submission, results=results, assumptions=assumptions, job=job.id)
        if claimed == members or not _must_claim_more(server, offer, claimed):
            _require_repeatable(server, outcome.imported, request.options, progress)
            exports = submission.interface.exports.fields
            types = RecordType({name: exports[name] for name in (*claimed, *checks)})
            if unrecorded := _unrecorded_executions(server, submission, outcome):
                _require_same_again(server, replace(request, members=types), unrecorded, progress)
            return offer
        is_whole = True


def _must_claim_more(server: Server, offer: Submission, claimed: tuple[str, ...]) -> bool:
    """Return whether an exec behind these results gave the server different bytes.

    The server then extends the claim to the members that it computed from that exec.
    """
    version = server.catalog.publish(replace(offer, dry_run=True)).version
    return any(set(claim.members) - set(claimed) for claim in version.claims)


def _require_repeatable(
    server: Server, parts: Iterable[ImportedPart], options: RunOptions, progress: Progress
) -> None:
    """Refuse parts of imports that the server would not reproduce, once it could compute them."""
    for group in _by_member(parts):
        for request in _requests(server, group):
            program = load_program(server.stores, request.program.target, request.program.version)
            here = replace(request, program=program, options=options)
            if varying_execs(server.stores, here, progress):
                name = program.name
                raise RefusedError(
                    f"the server cannot compute {name} for the params that this gives it, and it "
                    "is not deterministic, so it might later serve another result for them",
                    f"ask the operator for the grants that {name} needs, and publish again",
                )


def _unrecorded_executions(
    server: Server, submission: Submission, outcome: Outcome
) -> list[Execution]:
    """Return the executions of imports that the server has no record of.

    An import's function may use one of the import's values directly, without any recorded result.
    """
    results = (*outcome.results, *(part.result for part in outcome.imported))
    executions = [each for result in results for each in result.executions or ()]
    unrecorded: list[Execution] = []
    for version, bundle in sorted({(each.version, each.bundle) for each in submission.imports}):
        own = {each.id: each for each in executions if each.version == version}
        if own and not is_data(server.catalog.interface(parse_ref(version)).exports):
            recorded = {each.id for each in server.catalog.executions(version, bundle, own)}
            unrecorded += (each for id, each in own.items() if id not in recorded)
    return unrecorded


def _require_same_again(
    server: Server, request: Request, executions: list[Execution], progress: Progress
) -> None:
    """Refuse the request's results if one of these executions behind them is not deterministic."""
    varying = varying_execs(server.stores, replace(request, is_unpublished=False), progress)
    name = next((each.version for each in executions if each.key in varying), None)
    if name:
        raise RefusedError(
            f"this uses, through a function, a value of {name} that is not deterministic and that "
            "the server has not computed, so the server might later serve another",
            f"get a member of {name} that rests on that value, and publish again",
        )


def _assumption(part: ImportedPart) -> Assumption:
    result = part.result
    if result.params == NO_PARAMS:
        raise RefusedError(
            f"this needs {result.version}:{result.member}, which the server has not served and "
            "cannot compute, and one name's publisher cannot settle another's result",
            "ask its publisher to materialize a new version, or the operator for its grants",
        )
    return Assumption(result.version, result.part, result.fingerprint)


def _by_member(parts: Iterable[ImportedPart]) -> Iterable[list[ImportedPart]]:
    members: dict[tuple[str, Digest, str], list[ImportedPart]] = defaultdict(list)
    for part in parts:
        members[part.result.version, part.result.params, part.result.member].append(part)
    return members.values()


def _serve_imported_parts(server: Server, parts: list[ImportedPart]) -> bool:
    """Have the server compute these parts of imports, and return whether it could for any."""
    has_served = False
    for group in _by_member(parts):
        for request in _requests(server, group):
            job = server.jobs.follow(server.jobs.submit(request), Progress())
            if not job.is_beyond_server:
                required_answer(job)
                has_served = True
    return has_served


def _requests(server: Server, parts: list[ImportedPart]) -> Iterator[Request]:
    """Yield requests that cover these parts of one member."""
    first = parts[0]
    version = server.catalog.resolve(parse_ref(first.result.version))
    interface = server.catalog.interface(version.ref)
    type = interface.exports.fields[first.result.member]
    paths = {tuple(_selectors(type, part.path[1:])) for part in parts}
    leaves = paths - {path[:length] for path in paths for length in range(len(path))}
    for selectors in sorted(leaves) if len(leaves) <= _MAX_JOBS else [()]:
        target = Target.of(version, first.result.member, selectors)
        yield Request("get", Program.described(target, version, interface), first.params)


def _selectors(type: Type, path: Path) -> Iterator[str]:
    """Yield a selector for each step of the path, until a step has no exact selector."""
    for step in path:
        if isinstance(type, RecordType):
            type = type.fields[step]
        elif isinstance(type, ListType):
            type = type.element
        elif isinstance(type, MapType) and kind_of(type.key) in ("string", "int"):
            type = type.value
        else:
            return
        yield step if isinstance(step, str) else key_text(step)
