"""How a script ended, and what that means."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from ..core.diagnostics import show_duration
from ..core.errors import ExecError
from ..model.execs import ExecSpec, Trouble
from .logs import NO_QUOTA, NO_SPACE, Log
from .usage import Gauge

TEMPORARY_FAILURE = 75
KILLED = 137

_HINTS = {
    127: "a command was not found",
    KILLED: "something killed it",
    141: "a pipe was closed early, as by `head`; scripts run with `pipefail`",
}


class Exit(Struct):
    status: int = 0
    """As a shell gives it: 128 and more for a signal."""
    timed_out: bool = False
    out_of_memory: bool = False
    """The kernel killed one of its processes, whatever the script made of that."""
    cpu_seconds: float = 0.0
    mem: int = 0
    """A peak that the kernel noted, which samples may have missed."""


@contextmanager
def deadline(spec: ExecSpec, exit: Exit, kill: Callable[[], None]) -> Iterator[None]:
    def expire() -> None:
        exit.timed_out = True
        kill()

    timer = threading.Timer(spec.timeout, expire) if spec.timeout else None
    if timer:
        timer.start()
    try:
        yield
    finally:
        if timer:
            timer.cancel()


def judge(
    spec: ExecSpec, exit: Exit, log: Log, gauge: Gauge
) -> tuple[ExecError, Trouble | None] | None:
    """None if its outputs can be trusted. A status of 0 is not enough for that."""
    trouble: Trouble | None = None
    cause, remedy = f"the script failed with status {exit.status}", _HINTS.get(exit.status, "")
    if exit.timed_out:
        cause = f"the script ran past its timeout of {show_duration(spec.timeout or 0)}"
        remedy = "raise `timeout`, which reruns nothing else"
    elif exit.out_of_memory:
        trouble, cause, remedy = "memory", "the script was killed for lack of memory", ""
    elif _ran_out_of_disk(spec, exit, log, gauge):
        trouble, cause = "disk", "the disk was full while the script ran"
        remedy = "free some space, as with `dataspace gc`"
        if not gauge.saw_full_disk:
            remedy += "; if the log only quotes that error, have the script write it to a file"
    elif exit.status == TEMPORARY_FAILURE:
        trouble = "temporary"
    elif not exit.status:
        return None
    elif b"Argument list too long" in log.tail:
        cause = "the script gave a program more arguments than it can take"
        remedy = "pass the files as one dir, made with `dirs.Make`, and go through it with `find`"
    if not (spec.network or remedy):
        remedy = "it had no network, since its name lacks the grant `network`"
    return ExecError(cause, remedy, detail=log.excerpt()), trouble


def _ran_out_of_disk(spec: ExecSpec, exit: Exit, log: Log, gauge: Gauge) -> bool:
    """A script may only be quoting an error, so its word counts if something else bears it out."""

    def is_in_script(message: bytes) -> bool:
        return any(isinstance(part, bytes) and message in part for part in spec.script)

    if log.says_no_space and not is_in_script(NO_SPACE) and (exit.status or gauge.saw_little_room):
        return True
    if log.says_no_quota and not is_in_script(NO_QUOTA) and (exit.status or gauge.may_have_quota()):
        return True
    return gauge.saw_full_disk
