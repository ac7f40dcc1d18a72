"""`runs`, `why`, `logs`, `shell` and `forget`."""

import shutil
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click
import msgspec

from dataspace_evaluator.core.diagnostics import counted, printable, show_duration, show_size
from dataspace_evaluator.core.errors import NotFoundError, UsageError
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.language.types.modules import abbreviate
from dataspace_evaluator.model.attempts import Attempt
from dataspace_evaluator.model.execs import Usage

from ..backends.protocol import Backend
from ..evaluation.executors import local_executor
from ..evaluation.options import RunOptions
from ..jobs.model import Job
from ..runs.explain import explain_run
from ..runs.history import History
from ..runs.journal import Run
from ..runs.reconstruct import spec_of
from . import jobs, options
from .output import emit, emit_json, emit_table, notify
from .reasons import identity_as_json, reason_lines, reasons_as_json

_EXEC = click.argument("text", metavar="[EXEC]", default="")
_FOLLOW_INTERVAL = 0.2


@click.command(short_help="List past and live runs, or one run's execs.")
@click.argument("text", metavar="[RUN or JOB]", default="")
@click.option("-n", "--limit", default=20, type=click.IntRange(1), help="List this many runs.")
@click.option("-f", "--follow", is_flag=True, help="Wait for JOB to end, and print its value.")
@click.option("--cancel", is_flag=True, help="Stop JOB.")
@options.as_json
@click.pass_obj
def runs(
    backend: Backend, text: str, limit: int, follow: bool, cancel: bool, wants_json: bool
) -> None:
    """List the latest runs that involved an exec, and a server's jobs; or the execs that RUN ran.

    \b
    dataspace runs
    dataspace runs 12
    dataspace runs --follow 5c1e09a7b3d2
    """
    if follow or cancel or backend.is_job_id(text):
        jobs.attend(backend, text, follow=follow, cancel=cancel, wants_json=wants_json)
        return
    history = backend.stores.history
    if not text:
        listed = list(islice(history.runs(), min(limit, sys.maxsize)))
        served = backend.recent_jobs(limit)
        if wants_json:
            emit_json([*map(_run_as_json, listed), *map(jobs.as_json, served)])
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
        notify(_nothing_ran(run))


@click.command(short_help="Say what made each exec of a run run.")
@click.argument("text", metavar="[RUN or EXEC]", default="")
@options.as_json
@click.pass_obj
def why(backend: Backend, text: str, wants_json: bool) -> None:
    """Say which change made each exec run, in RUN or else the latest run.

    Given EXEC, which is an id, a label or the digest of an output, say why it last ran.

    \b
    dataspace why
    dataspace why 'align.Sorted (HG00100)'
    """
    history = backend.stores.history
    found = history.find(text) if _names_an_exec(text) else []
    wanted = {(run.id, attempt.id) for run, attempt in found}
    explained = []
    for run in {run.id: run for run, _ in found}.values() or [history.run(_number(text))]:
        attempts, used = history.attempts(run), history.ids_used(run)
        for attempt, reasons in explain_run(
            history, backend.stores.repository, run, attempts, used
        ):
            if not wanted or (run.id, attempt.id) in wanted:
                explained.append((attempt, reasons))
    if wants_json:
        emit_json(reasons_as_json(explained))
    else:
        emit("\n".join(reason_lines(explained)) or _nothing_ran(run))


@click.command(short_help="Print what execs printed.")
@_EXEC
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the exec ends.")
@click.pass_obj
def logs(backend: Backend, text: str, follow: bool) -> None:
    """Print the log of EXEC: an id, a label, or the digest of an output.

    With a run's number, or with nothing for the latest run, print those of its execs that failed,
    or all of them if none did. With the id of a server's job, print the ends of its execs' logs.

    \b
    dataspace logs
    dataspace logs align.Sorted --follow
    """
    if backend.is_job_id(text):
        if follow:
            raise UsageError("a job's logs cannot be followed", f"use `runs --follow {text}`")
        for log in backend.jobs.logs(text):
            emit(f"==> {log.title} {log.id}: {log.state} <==\n{log.tail}".removesuffix("\n"))
        return
    found = _find(backend.stores.history, text)
    for run, attempt in found:
        if len(found) > 1:
            if not (attempt.log or attempt.state != "done"):
                continue
            emit(f"==> {attempt.title} {attempt.id}: {attempt.problem or attempt.state} <==")
        _print_log(backend, run, attempt, follow)
    if len(found) > 1 and all(not a.log and a.state == "done" for _, a in found):
        notify(f"none of the {len(found):,} execs printed anything")


@click.command(short_help="Open a shell in an exec, with its inputs.")
@_EXEC
@click.option("-c", "--command", metavar="SCRIPT", help="Run this, not an interactive shell.")
@options.allow_aws
@click.pass_context
def shell(context: click.Context, text: str, command: str | None, allow_aws: bool) -> None:
    """Open bash where EXEC would start, with its image, variables and inputs. Nothing is kept.

    EXEC is an id, a label or the digest of an output, and by default the one that failed in the
    latest run. `$script` is the path of its script.

    \b
    dataspace shell
    dataspace shell 3f9a1c2b7d -c 'bash -x $script'
    """
    backend: Backend = context.obj
    found = list({a.id: (run, a) for run, a in _find(backend.stores.history, text)}.values())
    failed = [(run, attempt) for run, attempt in found if attempt.state == "failed"]
    run, attempt = _only(failed or found, "give one of their ids")
    if command is None:
        notify(f"in {attempt.title}; `cat $script` shows its script, and `bash $script` runs it")
    # Ctrl-C is for the shell, which would inherit a signal that was ignored.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        spec = spec_of(attempt, backend.stores.repository, backend.stores.sources(run.directory))
        with local_executor(backend.stores, RunOptions(allow_aws=allow_aws)) as executor:
            context.exit(executor.shell(spec, [] if command is None else ["-c", command]))
    finally:
        signal.signal(signal.SIGINT, previous)


@click.command(short_help="Drop an exec's cached result.")
@click.argument("text", metavar="EXEC")
@click.option("--all", "wants_all", is_flag=True, help="Drop all that EXEC matches.")
@click.pass_obj
def forget(backend: Backend, text: str, wants_all: bool) -> None:
    """Drop the cached result of EXEC, so that it runs again when it is next needed.

    EXEC is an id, a label or the digest of an output. What used the result runs again only if it
    then comes out different.

    \b
    dataspace forget download.Genome
    """
    found = list({a.key: (run, a) for run, a in backend.stores.history.find(text)}.values())
    if not wants_all:
        _only(found, "give one of their ids, or `--all`")
    titles = {attempt.key: attempt.title for _, attempt in found}
    if not (forgotten := list(backend.stores.action_cache.get(titles))):
        raise NotFoundError(f"`{text}` has no cached result")
    backend.stores.action_cache.delete(forgotten)
    what = titles[forgotten[0]] if len(forgotten) == 1 else counted(len(forgotten), "result")
    notify(f"forgot {what}")


def _names_an_exec(text: str) -> bool:
    """Otherwise it is a run's number, or is empty. An exec's id may be all digits too."""
    return bool(text) and not (text.isdecimal() and len(text) < 6)


def _number(text: str) -> int | None:
    return int(text) if text else None


def _find(history: History, text: str) -> list[tuple[Run, Attempt]]:
    if _names_an_exec(text):
        return history.find(text)
    run = history.run(_number(text))
    attempts = history.attempts(run)
    failed = {attempt.id for attempt in attempts if attempt.state == "failed"}
    if not attempts:
        raise NotFoundError(_nothing_ran(run), "name an exec by its label, such as `main.Main`")
    return [(run, attempt) for attempt in attempts if not failed or attempt.id in failed]


def _only(found: list[tuple[Run, Attempt]], remedy: str) -> tuple[Run, Attempt]:
    if len(found) > 1:
        listed = "\n".join(f"{attempt.id}  {attempt.title}" for _, attempt in found[:20])
        raise UsageError(f"that could be any of {len(found):,} execs", remedy, detail=listed)
    return found[0]


def _print_log(backend: Backend, run: Run, attempt: Attempt, follow: bool) -> None:
    out = sys.stdout.buffer
    with ExitStack() as stack:
        spool = None
        while attempt.spool:
            with suppress(FileNotFoundError):
                spool = spool or stack.enter_context(open(attempt.spool, "rb"))
                shutil.copyfileobj(spool, out)
                out.flush()
            if not (follow and attempt.state == "running"):
                break
            time.sleep(_FOLLOW_INTERVAL)
            attempts = backend.stores.history.attempts(backend.stores.history.run(run.id))
            attempt = next(
                a for a in attempts if (a.key, a.started) == (attempt.key, attempt.started)
            )
        if spool:
            shutil.copyfileobj(spool, out)
        elif attempt.log and backend.stores.repository.missing([attempt.log]):
            notify(f"the log of {attempt.title} has been collected")
        elif attempt.log:
            shutil.copyfileobj(
                stack.enter_context(backend.stores.repository.open_blob_ranged(attempt.log)), out
            )
        else:
            was_killed = attempt.state == "stopped" and not attempt.usage
            notify(f"{attempt.title} {'has no log' if was_killed else 'printed nothing'}")
    out.flush()


def _nothing_ran(run: Run) -> str:
    return f"run {run.id} of {run.target} ran nothing: {counted(run.counts.cached, 'exec')} cached"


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
    title = attempt.title + f": {attempt.problem}" * bool(attempt.problem)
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
