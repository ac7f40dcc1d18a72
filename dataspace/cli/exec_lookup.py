"""Finds the runs and execs that a command's argument names."""

import click

from dataspace_evaluator.core.diagnostics import counted
from dataspace_evaluator.core.errors import NotFoundError, UsageError
from dataspace_evaluator.model.attempts import Attempt

from ..runs.history import History
from ..runs.journal import Run

exec_argument = click.argument("text", metavar="[EXEC]", default="")


def names_an_exec(text: str) -> bool:
    """Return False for a run's number or an empty text. An exec's id may be all digits too."""
    return bool(text) and not (text.isdecimal() and len(text) < 6)


def run_number(text: str) -> int | None:
    return int(text) if text else None


def find_execs(history: History, text: str) -> list[tuple[Run, Attempt]]:
    """Return the execs that the text names, each with its run.

    A run's number stands for the run's failed execs, or for all its execs if none failed.
    """
    if names_an_exec(text):
        return history.find(text)
    run = history.run(run_number(text))
    attempts = history.attempts(run)
    failed = {attempt.id for attempt in attempts if attempt.state == "failed"}
    if not attempts:
        raise NotFoundError(
            nothing_ran_message(run), "name an exec by its label, such as `main.Main`"
        )
    return [(run, attempt) for attempt in attempts if not failed or attempt.id in failed]


def only_exec(found: list[tuple[Run, Attempt]], remedy: str) -> tuple[Run, Attempt]:
    """Return the one exec that was found, or raise UsageError if there are several."""
    if len(found) > 1:
        listed = "\n".join(f"{attempt.id}  {attempt.title}" for _, attempt in found[:20])
        raise UsageError(f"that could be any of {len(found):,} execs", remedy, detail=listed)
    return found[0]


def nothing_ran_message(run: Run) -> str:
    return f"run {run.id} of {run.target} ran nothing: {counted(run.counts.cached, 'exec')} cached"
