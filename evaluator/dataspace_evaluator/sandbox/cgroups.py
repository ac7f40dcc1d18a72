"""What the kernel's control groups, of either version, say of this process's memory."""

import os
import re
from contextlib import suppress

from ..core import platform


def memory_capacity() -> int:
    """The machine's, or less inside a container or a batch job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in platform.memory_cgroup_files("memory.limit_in_bytes", "memory.max"):
        with suppress(OSError, ValueError), open(path) as stream:
            limits.append(int(stream.read()))
    return min(limits)


def oom_kills_in(text: bytes) -> int:
    found = re.search(rb"^oom_kill (\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


class OomKillCounter:
    """How many processes in this one's group have been killed for lack of memory."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = os.open(platform.oom_counter_path(), os.O_RDONLY)

    def read(self) -> int:
        return (
            0 if self._descriptor is None else oom_kills_in(os.pread(self._descriptor, 1 << 14, 0))
        )

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
