"""Whether, and how, to try a failed exec again."""

from msgspec import Struct
from msgspec.structs import replace

from ..core.diagnostics import show_duration, show_size
from ..model.execs import ExecSpec, Resources, RetryReason

PAUSES = (1.0, 2.0, 4.0)
"""Seconds before each retry, unless it is for memory."""
MAX_RETRIES = len(PAUSES)
MAX_LOSSES = 4
"""Of an executor, after which an exec is no longer started again: it may be what kills them."""
MIN_MEMORY_LIMIT = 32 << 20


class Retry(Struct, frozen=True):
    how: str
    at_least: Resources
    pause: float = 0.0


def memory_limit(spec: ExecSpec, size: Resources, capacity: Resources) -> int:
    """Only a container that says what it needs has a limit, which history can only raise."""
    if not (spec.image and spec.resources.mem):
        return 0
    return min(max(spec.resources.mem, size.mem, MIN_MEMORY_LIMIT), capacity.mem)


def next_try(
    spec: ExecSpec,
    retry_reason: RetryReason | None,
    retries: int,
    size: Resources,
    capacity: Resources,
) -> Retry | None:
    """`size` is what the failed try had, and `capacity` the most that the next can have."""
    # An effect may have been half done. Only the script can say that repeating it is safe.
    if not retry_reason or retries >= MAX_RETRIES or (spec.effect and retry_reason != "temporary"):
        return None
    later = f"in {show_duration(PAUSES[retries])}"
    limit = memory_limit(spec, size, capacity)
    if retry_reason == "temporary":
        return Retry(later, size, PAUSES[retries])
    if retry_reason == "disk":
        return Retry(f"alone, {later}", replace(capacity, mem=size.mem), PAUSES[retries])
    if max(limit, size.mem) >= capacity.mem:
        return None
    more = limit * 2 ** (retries + 1)
    if limit and more < capacity.mem and retries + 1 < MAX_RETRIES:
        return Retry(f"with {show_size(more)}", Resources(size.cpu, more))
    everything = Resources(capacity.cpu, capacity.mem)
    return Retry(f"alone, with all {show_size(capacity.mem)}", everything)
