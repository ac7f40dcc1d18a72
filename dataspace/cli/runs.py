"""The `runs` command, for this machine's runs and a server's jobs."""

import sys
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

import click
import msgspec

from dataspace_evaluator.core.diagnostics import printable, show_duration, show_size
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.language.types.modules import abbreviate
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.model.execs import Usage

from ..backends.protocol import Backend
from ..jobs.model import Job
from ..runs.journal import Run
from . import options
from .evaluate import show_value
from .exec_lookup import nothing_ran_message
from .output import emit, emit_json, emit_table, notify
from .why import identity_as_json


@click.command(short_help="List past and live runs, or one run's execs.")
@click.argument("text", metavar="[RUN or JOB]", default="")
@click.option(
    "-n",
    "--limit",
    default=20,
    type=click.IntRange(1),
    help="List at most this many runs. The default is 20.",
)
@click.option("-f", "--follow", is_flag=True, help="Wait for JOB to end, and print its value.")
@click.option("--cancel", is_flag=True, help="Stop JOB.")
@options.as_json
@click.pass_obj
def runs(
    backend: Backend, text: str, limit: int, follow: bool, cancel: bool, wants_json: bool
) -> None:
    """List recent runs and a server's jobs, or show one of them.

    Only runs that involved an exec are listed. Given the number of a RUN, list the execs that it
    ran. Given the id of a JOB, show its state.

    \b
    dataspace runs
    dataspace runs 12
    dataspace runs --follow 5c1e09a7b3d2
    """
    if follow or cancel or backend.is_job_id(text):
        _job_command(backend, text, follow=follow, cancel=cancel, wants_json=wants_json)
        return
    history = backend.stores.history
    if not text:
        listed = list(islice(history.runs(), min(limit, sys.maxsize)))
        served = backend.recent_jobs(limit)
        if wants_json:
            emit_json([*map(_run_as_json, listed), *map(msgspec.to_builtins, served)])
        elif listed or served:
            emit_table([_RUN_COLUMNS, *map(_run_row, listed), *map(_job_row, served)])
        else:
            notify("no run has involved an exec yet")
        return
    if not (text.isdecimal() and len(text) < 19):
        raise UsageError(f"{text!r} is not a run's number", "`dataspace runs` lists them")
    run = history.run(int(text))
    attempts = history.attempts(run)
    if wants_json:
        emit_json(_run_as_json(run) | {"execs": [_attempt_as_json(each) for each in attempts]})
    elif attempts:
        emit_table([_ATTEMPT_COLUMNS, *map(_attempt_row, attempts)])
    else:
        notify(nothing_ran_message(run))


def _job_command(
    backend: Backend, id: str, *, follow: bool, cancel: bool, wants_json: bool
) -> None:
    """Show, follow or cancel one of the server's jobs."""
    jobs = backend.jobs
    if not backend.is_job_id(id) or (follow and cancel):
        raise UsageError(
            "give a job's id, and `--follow` or `--cancel`", "`dataspace runs` lists them"
        )
    job = jobs.cancel(id) if cancel else jobs.get(id)
    if follow:
        show_value(backend, partial(jobs.wait_for, job), wants_json=wants_json)
    elif wants_json:
        emit_json(msgspec.to_builtins(job))
    else:
        problem = f"\n{job.problem.error()}" if job.problem else ""
        emit(printable(f"job {job.id} of {job.question}: {job.state}{problem}"))


_RUN_COLUMNS = "RUN", "STARTED", "TOOK", "STATE", "EXECUTED", "CACHED", "FAILED", "COMMAND"
_ATTEMPT_COLUMNS = "ID", "STATE", "TOOK", "CPU", "MEMORY", "SET ASIDE", "DISK", "EXEC"


def _run_row(run: Run) -> tuple[str, ...]:
    command = f"{run.command} {run.target}"
    return _row(str(run.id), run.started, _seconds(run), run.state, run.counts, command, run.params)


def _job_row(job: Job) -> tuple[str, ...]:
    command, counts = f"{job.question.command} {job.question}", job.status.counts or Counts()
    return _row(
        job.id, job.submitted, job.seconds(), job.state, counts, command, job.question.params
    )


def _row(
    id: str,
    start: float,
    seconds: float,
    state: str,
    counts: Counts,
    command: str,
    params: Mapping[str, object],
) -> tuple[str, ...]:
    numbers = (f"{n:,}" for n in (counts.executed, counts.cached, counts.failed))
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(start))
    flags = "".join(f" -{name}={value}" for name, value in params.items())
    return (
        id,
        started,
        show_duration(seconds),
        state,
        *numbers,
        printable(abbreviate(command + flags, 80)),
    )


def _attempt_row(attempt: Attempt) -> tuple[str, ...]:
    age = time.time() - attempt.started if attempt.state == "running" else 0
    usage = attempt.usage or Usage(age)
    times = (show_duration(s) if s else "-" for s in (usage.seconds, usage.cpu_seconds))
    amounts = usage.mem, attempt.size.mem if attempt.size else 0, usage.disk
    sizes = (show_size(amount) if amount else "-" for amount in amounts)
    title = f"{attempt.title}: {attempt.problem}" if attempt.problem else attempt.title
    return attempt.id, attempt.state, *times, *sizes, title


def _seconds(run: Run) -> float:
    return (time.time() if run.state == "running" else run.updated) - run.started


def _iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


def _run_as_json(run: Run) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in ("id", "command", "target", "params", "state")}
    times = {"started": _iso(run.started), "seconds": round(_seconds(run), 3)}
    return fields | times | msgspec.structs.asdict(run.counts) | {"problem": run.problem}


def _attempt_as_json(attempt: Attempt) -> dict[str, Any]:
    return identity_as_json(attempt) | {
        "state": attempt.state,
        "problem": attempt.problem,
        "started": _iso(attempt.started),
        "set_aside": attempt.size and msgspec.structs.asdict(attempt.size),
        "used": attempt.usage and msgspec.structs.asdict(attempt.usage),
    }
