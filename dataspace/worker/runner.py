"""Runs one job, in a process that does nothing else."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.digests import Digest
from dataspace_evaluator.core.errors import DataspaceError, ErrorInfo, UnavailableError
from dataspace_evaluator.engine.progress import Progress
from dataspace_evaluator.language.eval.permissions import Permissions, caller_bytes
from dataspace_evaluator.language.eval.python_values import from_python
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.model.artifacts import Kind
from dataspace_evaluator.storage.blobs.transfer import blobs_in

from ..auth.model import GRANT_REMEDY
from ..backends.wiring import open_owner_stores
from ..catalog.refs import parse_ref
from ..config.settings import Settings
from ..evaluation.evaluate import Evaluation
from ..evaluation.job_results import digest_in, named_as_in, store_job_result
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import Target, load_program
from ..jobs.model import ActivityStatus, Job, Status
from ..maintenance.owner_stores import OwnerStores
from ..util.error_boundary import guarded
from . import candidates
from .effect_log import JobEffects

log = logging.getLogger(__name__)

_REPORT_INTERVAL_SECONDS = 0.4
_MAX_LINES = 200
_MAX_LINE_LENGTH = 2000
_MAX_ACTIVITIES = 20


class _Reporter:
    """Keeps the job's row up to date from a thread of its own."""

    def __init__(self) -> None:
        self.progress = Progress()
        self.evaluation: Evaluation | None = None
        self.computed: tuple[str, ...] = ()
        self._lines: deque[str] = deque(maxlen=_MAX_LINES)
        self._line_count = 0

    def notify(self, line: str) -> None:
        self._lines.append(printable(line[:_MAX_LINE_LENGTH]))
        self._line_count += 1

    def status(self) -> Status:
        now, lines, progress = time.monotonic(), tuple(self._lines), self.progress
        shown = list(progress.activities)[:_MAX_ACTIVITIES]
        activities = tuple(ActivityStatus(a.name, a.doing, round(now - a.started)) for a in shown)
        run = self.evaluation.run.id if self.evaluation else 0
        before = max(self._line_count - len(lines), 0)
        counts = replace(progress.counts)
        return Status(
            counts=counts,
            backlog=progress.backlog(),
            activities=activities,
            lines=lines,
            lines_before=before,
            run=run,
            computed=self.computed,
        )

    def keep_reporting(self, stores: OwnerStores, job: Job, done: threading.Event) -> None:
        last = None
        while not done.wait(_REPORT_INTERVAL_SECONDS):
            status = self.status()
            if status != last:
                last = status
                try:
                    stores.jobs.report(job, status)
                except UnavailableError as error:
                    log.debug("cannot report the status of job %s: %s", job.id, error)


def run_job(
    settings: Settings, job: Job, before_finishing: Callable[[], None] = lambda: None
) -> None:
    """Evaluate a job, reporting its status as it goes, and record its value or error."""
    reporter, done = _Reporter(), threading.Event()
    settings = replace(settings, is_frozen=job.question.frozen)
    with open_owner_stores(settings, reporter.notify) as stores:
        jobs = stores.jobs
        thread = threading.Thread(target=reporter.keep_reporting, args=(stores, job, done))
        thread.start()
        outcome: Digest | ErrorInfo
        is_final, params, partial_answer = False, None, None
        try:
            with guarded:
                outcome, is_final, params = _evaluate(stores, job, reporter)
                stores.blobs.sync()
        except candidates.PartlyComputed as partly:
            outcome, partial_answer = ErrorInfo.of(partly.obstacle), partly.answer
            reporter.computed = partly.computed
        except DataspaceError as error:
            log.debug("job %s failed", job.id, exc_info=True)
            outcome, is_final, params = ErrorInfo.of(error), False, None
        finally:
            done.set()
            thread.join()
        before_finishing()
        jobs.report(job, reporter.status())
        jobs.finish(job, outcome, is_final=is_final, params=params, partial_answer=partial_answer)


def _evaluate(
    stores: OwnerStores, job: Job, reporter: _Reporter
) -> tuple[Digest, bool, Digest | None]:
    """Return the answer, whether it can never change, and the params of the results behind it."""

    def start(request: Request) -> Evaluation:
        reporter.evaluation = Evaluation(stores, request, reporter.progress)
        return reporter.evaluation

    _apply_bans(stores, job)
    if job.question.candidate:
        return candidates.run_candidate(stores, job, start), False, None
    evaluation = start(_request(stores, job))
    answer = store_job_result(stores.blobs, stores.sources(), *evaluation.evaluate())
    return answer, evaluation.is_final and job.question.command == "get", evaluation.params_digest


def _apply_bans(stores: OwnerStores, job: Job) -> None:
    """Keep bytes that were purged under the name's prefix out of the job's params and outputs."""
    store, name = stores.blobs, parse_ref(job.question.version).name
    if stores.storage.tombstones.has_any_under(name):
        stores.storage.tombstones.scope = (name,)
        for stored in job.inputs:
            for digest in blobs_in(store, stored):
                stores.storage.tombstones.refuse(digest, "a param")


def _request(stores: OwnerStores, job: Job) -> Request:
    question, sources = job.question, stores.sources()
    version = stores.catalog.resolve(parse_ref(question.version)).available()
    program = load_program(stores, Target.of(version, question.member, question.selectors), version)
    inputs = {(stored.kind, stored.digest): stored for stored in job.inputs}

    def load(data: Any, kind: Kind) -> Value:
        digest = digest_in(data)
        return named_as_in(data, sources.load(inputs[kind, digest])) if digest else None

    params = {n: from_python(v, program.param_type(n), n, load) for n, v in question.params.items()}
    given = list(params.values())
    if job.inputs:
        given.append(bytes(range(256)))  # A module can read any text out of a caller's file.
    permissions = Permissions(stores.access.grants_of, GRANT_REMEDY, caller_bytes(given))
    options = RunOptions(allow_aws=True, cached_only=job.cached_only)
    return Request(
        question.command,
        program,
        params,
        options,
        permissions=permissions,
        effect_log=JobEffects(stores, job),
    )
