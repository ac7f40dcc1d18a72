"""The `logs` command."""

import shutil
import sys
import time
from contextlib import ExitStack, suppress

import click

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.model.attempts import Attempt

from ..backends.protocol import Backend
from ..runs.journal import Run
from .exec_lookup import exec_argument, find_execs
from .output import emit, notify

_FOLLOW_INTERVAL_SECONDS = 0.2


@click.command(short_help="Print the logs of execs.")
@exec_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the exec ends.")
@click.pass_obj
def logs(backend: Backend, text: str, follow: bool) -> None:
    """Print the log of EXEC, which is an id, a label or the digest of an output.

    Given a run's number, print the logs of the run's failed execs, or of all its execs if none
    failed. With no argument, do that for the latest run. Given the id of a server's job, print the
    end of each exec's log.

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
    found = find_execs(backend.stores.history, text)
    for run, attempt in found:
        if len(found) > 1:
            if attempt.state == "done" and not attempt.log:
                continue
            emit(f"==> {attempt.title} {attempt.id}: {attempt.problem or attempt.state} <==")
        _print_log(backend, run, attempt, follow)
    if len(found) > 1 and all(not a.log and a.state == "done" for _, a in found):
        notify(f"none of the {len(found):,} execs printed anything")


def _print_log(backend: Backend, run: Run, attempt: Attempt, follow: bool) -> None:
    """Print an exec's log from its spool file if that still exists, and else from the store."""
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
            time.sleep(_FOLLOW_INTERVAL_SECONDS)
            attempts = backend.stores.history.attempts(backend.stores.history.run(run.id))
            attempt = next(
                a for a in attempts if (a.key, a.started) == (attempt.key, attempt.started)
            )
        if spool:
            shutil.copyfileobj(spool, out)
        elif attempt.log and backend.stores.blobs.missing([attempt.log]):
            notify(f"the log of {attempt.title} has been collected")
        elif attempt.log:
            shutil.copyfileobj(
                stack.enter_context(backend.stores.blobs.open_blob_ranged(attempt.log)), out
            )
        else:
            was_killed = attempt.state == "stopped" and not attempt.usage
            notify(f"{attempt.title} {'has no log' if was_killed else 'printed nothing'}")
    out.flush()
