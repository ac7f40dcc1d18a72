"""What the kernel's control groups, of either version, say of this process's memory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

_ROOT = "/sys/fs/cgroup"


def memory_capacity() -> int:
    """The machine's, or less inside a container or a batch job."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _own_files("memory.limit_in_bytes", "memory.max"):
        with suppress(OSError, ValueError), open(path) as stream:
            limits.append(int(stream.read()))
    return min(limits)


def kills_in(text: bytes) -> int:
    found = re.search(rb"^oom_kill (\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


class KillCounter:
    """How many processes in this one's group have been killed for lack of memory."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):
            paths = _own_files("memory.oom_control", "memory.events")
            self._descriptor = os.open(next(paths, "/proc/vmstat"), os.O_RDONLY)

    def read(self) -> int:
        return 0 if self._descriptor is None else kills_in(os.pread(self._descriptor, 1 << 14, 0))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _own_files(name_in_v1: str, name_in_v2: str) -> Iterator[str]:
    """Those of this process's group, then those of the groups above it."""
    with suppress(OSError), open("/proc/self/cgroup", errors="replace") as groups:
        for _, controllers, group in (line.rstrip("\n").split(":", 2) for line in groups):
            if controllers in ("memory", ""):
                segments = f"{controllers}{group}".rstrip("/").split("/")
                for depth in range(len(segments), 0, -1):
                    name = name_in_v1 if controllers else name_in_v2
                    if os.path.exists(path := os.path.join(_ROOT, *segments[:depth], name)):
                        yield path
