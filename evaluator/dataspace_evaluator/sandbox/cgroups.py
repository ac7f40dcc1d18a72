"""Reading this process's memory limit and out-of-memory kills from control groups, v1 or v2."""

import logging
import os
import re
from contextlib import suppress

from ..core import platform

log = logging.getLogger(__name__)


def memory_capacity() -> int:
    """Return the machine's bytes of memory, or the lower limit of a container or a batch job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in platform.memory_cgroup_files("memory.limit_in_bytes", "memory.max"):
        # A group with no limit has the word `max` in place of a number.
        with suppress(OSError, ValueError), open(path) as stream:
            limits.append(int(stream.read()))
    return min(limits)


def oom_kills_in(text: bytes) -> int:
    """Return the count on the `oom_kill` line of one of the kernel's files, or else 0."""
    found = re.search(rb"^oom_kill (\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


class OomKillCounter:
    """Counts the processes in this one's control group that were killed for lack of memory."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        try:
            self._descriptor = os.open(platform.oom_counter_path(), os.O_RDONLY)
        except OSError as error:
            log.info("kills for lack of memory cannot be detected on this machine: %s", error)

    def read(self) -> int:
        if self._descriptor is None:
            return 0
        return oom_kills_in(os.pread(self._descriptor, 1 << 14, 0))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
