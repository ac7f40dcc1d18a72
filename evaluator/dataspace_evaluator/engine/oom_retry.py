"""An exec's memory limit, and how much more memory it gets after an out-of-memory kill."""

from ..core.diagnostics import show_size
from ..model.execs import ExecSpec, Resources

MIN_MEMORY_LIMIT_BYTES = 32 << 20


def memory_limit(spec: ExecSpec, size: Resources, capacity: Resources) -> int:
    """Return the bytes of memory that an exec is held to, or zero for no limit.

    An exec has a limit only if it sets `mem` and its runtime can enforce that. History can only
    raise the limit.
    """
    if not (spec.runtime.can_limit_memory and spec.resources.mem):
        return 0
    return min(max(spec.resources.mem, size.mem, MIN_MEMORY_LIMIT_BYTES), capacity.mem)


def more_memory(
    spec: ExecSpec, size: Resources, capacity: Resources, *, factor: int, is_last: bool
) -> tuple[str, Resources] | None:
    """Return a description and the size of the next attempt, or None if it had all the memory.

    The limit grows by `factor`. The last retry, and an exec with no limit, get a whole executor.
    """
    limit = memory_limit(spec, size, capacity)
    if max(limit, size.mem) >= capacity.mem:
        return None
    if limit and limit * factor < capacity.mem and not is_last:
        return f"with {show_size(limit * factor)}", Resources(size.cpu, limit * factor)
    return f"alone, with all {show_size(capacity.mem)}", Resources(capacity.cpu, capacity.mem)
