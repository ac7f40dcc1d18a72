"""The four reasons to run an exec again, each with its counter and its limit."""

from msgspec import Struct
from msgspec.structs import replace

from ..core.diagnostics import show_duration
from ..model.execs import ExecSpec, Resources, RetryReason
from .oom_retry import more_memory

PAUSES_SECONDS = (1.0, 2.0, 4.0)
"""The pause before each retry, unless the retry is for memory."""

MAX_RETRIES = len(PAUSES_SECONDS)
MAX_LOSSES = 4
"""An exec that has lost this many executors is not started again: it may be what kills them."""
MAX_REBUILDS = 3
"""More rebuilds of one task would mean a disk that loses whatever it is given."""
MAX_REPAIRS = 10
"""An exec may start this often only to find an input gone."""


class TaskRetries(Struct, gc=False):
    """The counters that last for a whole run."""

    rebuilds: int = 0
    """How often the task's lost outputs have had to be made again."""
    repairs: int = 0
    """How often its exec has started only to find an input gone."""


class WorkRetries(Struct, gc=False):
    """The counters of one work item, and what its failed attempts have shown."""

    failures: int = 0
    """How often it was retried for memory, for disk or because its script asked."""
    losses: int = 0
    """How often it was started again because its executor was lost."""
    at_least: Resources | None = None
    """The least that its next attempt needs."""
    exceeded_memory_limit: int = 0
    """The last memory limit that it was killed for, in bytes."""


class Retry(Struct, frozen=True):
    description: str
    at_least: Resources
    pause_seconds: float = 0.0


def next_try(
    spec: ExecSpec,
    retry_reason: RetryReason | None,
    failures: int,
    size: Resources,
    capacity: Resources,
) -> Retry | None:
    """Return how to retry a failed exec, or None if it is not to be retried.

    `size` is what the failed attempt had, and `capacity` the most that the next can have.
    """
    if not retry_reason or failures >= MAX_RETRIES:
        return None
    # An effect may have been half done. Only the script can say that repeating it is safe.
    if spec.effect and retry_reason != "temporary":
        return None
    pause = PAUSES_SECONDS[failures]
    if retry_reason == "temporary":
        return Retry(f"in {show_duration(pause)}", size, pause)
    if retry_reason == "disk":
        return Retry(f"alone, in {show_duration(pause)}", replace(capacity, mem=size.mem), pause)
    number = failures + 1
    larger = more_memory(spec, size, capacity, factor=2**number, is_last=number == MAX_RETRIES)
    return Retry(*larger) if larger else None
