"""Deciding whether a script failed, why, and whether another attempt might succeed."""

from msgspec import Struct

from ..core.diagnostics import show_duration
from ..core.errors import DataspaceError, ExecError
from ..model.execs import ExecSpec, RetryReason
from .exit_status import KILLED, TEMPORARY_FAILURE, Exit
from .logs import NO_QUOTA, NO_SPACE, ScriptLog
from .usage import UsageMonitor

_HINTS = {
    127: "a command was not found",
    KILLED: "something killed it",
    141: "a pipe was closed early, as by `head`; scripts run with `pipefail`",
}


class Failure(Struct, frozen=True):
    error: DataspaceError
    retry_reason: RetryReason | None = None


def diagnose(
    spec: ExecSpec, exit: Exit, script_log: ScriptLog, monitor: UsageMonitor
) -> Failure | None:
    """Return why a script failed, or None if its outputs can be trusted.

    A status of 0 is not enough, since a script may ignore a kill or a full disk.
    """
    retry_reason: RetryReason | None = None
    cause = f"the script failed with status {exit.status}"
    remedy = _HINTS.get(exit.status, "")
    if exit.timed_out:
        cause = f"the script ran past its timeout of {show_duration(spec.timeout or 0)}"
        remedy = "raise `timeout`, which reruns nothing else"
    elif exit.out_of_memory:
        retry_reason = "memory"
        cause = "the script was killed for lack of memory"
        remedy = ""
    elif _ran_out_of_disk(spec, exit, script_log, monitor):
        retry_reason = "disk"
        cause = "the disk was full while the script ran"
        remedy = "free some space, as with `dataspace gc`"
        if not monitor.saw_full_disk:
            remedy += "; if the log only quotes that error, have the script write it to a file"
    elif exit.status == TEMPORARY_FAILURE:
        retry_reason = "temporary"
    elif not exit.status:
        return None
    elif b"Argument list too long" in script_log.tail:
        cause = "the script gave a program more arguments than it can take"
        remedy = "pass the files as one dir, made with `dirs.Make`, and go through it with `find`"
    if not spec.network and not remedy:
        remedy = "it had no network, since its name lacks the grant `network`"
    return Failure(ExecError(cause, remedy, detail=script_log.excerpt()), retry_reason)


def _ran_out_of_disk(
    spec: ExecSpec, exit: Exit, script_log: ScriptLog, monitor: UsageMonitor
) -> bool:
    """Return whether the disk was full.

    A script may only be quoting an error, so its log counts only with other evidence.
    """

    def is_in_script(message: bytes) -> bool:
        return any(isinstance(part, bytes) and message in part for part in spec.script)

    if (
        script_log.says_no_space
        and not is_in_script(NO_SPACE)
        and (exit.status or monitor.saw_low_disk)
    ):
        return True
    if (
        script_log.says_no_quota
        and not is_in_script(NO_QUOTA)
        and (exit.status or monitor.may_have_quota())
    ):
        return True
    return monitor.saw_full_disk
