"""How a script ended, and what that means."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from ..core.diagnostics import show_duration
from ..core.errors import ExecError
from ..model.execs import ExecSpec, RetryReason
from .logs import NO_QUOTA, NO_SPACE, Log
from .usage import UsageMonitor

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
    spec: ExecSpec, exit: Exit, log: Log, monitor: UsageMonitor
) -> tuple[ExecError, RetryReason | None] | None:
    """None if its outputs can be trusted. A status of 0 is not enough for that."""
    retry_reason: RetryReason | None = None
    cause, remedy = f"the script failed with status {exit.status}", _HINTS.get(exit.status, "")
    if exit.timed_out:
        cause = f"the script ran past its timeout of {show_duration(spec.timeout or 0)}"
        remedy = "raise `timeout`, which reruns nothing else"
    elif exit.out_of_memory:
        retry_reason, cause, remedy = "memory", "the script was killed for lack of memory", ""
    elif _ran_out_of_disk(spec, exit, log, monitor):
        retry_reason, cause = "disk", "the disk was full while the script ran"
        remedy = "free some space, as with `dataspace gc`"
        if not monitor.saw_full_disk:
            remedy += "; if the log only quotes that error, have the script write it to a file"
    elif exit.status == TEMPORARY_FAILURE:
        retry_reason = "temporary"
    elif not exit.status:
        return None
    elif b"Argument list too long" in log.tail:
        cause = "the script gave a program more arguments than it can take"
        remedy = "pass the files as one dir, made with `dirs.Make`, and go through it with `find`"
    if not (spec.network or remedy):
        remedy = "it had no network, since its name lacks the grant `network`"
    return ExecError(cause, remedy, detail=log.excerpt()), retry_reason


def _ran_out_of_disk(spec: ExecSpec, exit: Exit, log: Log, monitor: UsageMonitor) -> bool:
    """A script may only be quoting an error, so its word counts if something else bears it out."""

    def is_in_script(message: bytes) -> bool:
        return any(isinstance(part, bytes) and message in part for part in spec.script)

    if (
        log.says_no_space
        and not is_in_script(NO_SPACE)
        and (exit.status or monitor.saw_little_room)
    ):
        return True
    if (
        log.says_no_quota
        and not is_in_script(NO_QUOTA)
        and (exit.status or monitor.may_have_quota())
    ):
        return True
    return monitor.saw_full_disk
