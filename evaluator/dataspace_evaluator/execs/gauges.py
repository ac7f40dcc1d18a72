"""Measuring scripts while they run. One thread does it, and never looks at a brief one."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

_TICK = 0.1
_MAX_INTERVAL = 2.0
_SHARE_OF_TIME, _SHARE_FOR_ALL = 0.02, 0.1
_NO_ROOM = 256 << 10
_NO_ROOM_FOR_ROOT = 32 << 20
"""Root may use the blocks that are kept from others, but ext4 calls 16 MiB free that nobody can."""


class Gauge:
    """The peaks of one exec."""

    def __init__(self, root: bytes) -> None:
        self.mem = self.disk = 0
        self.saw_full_disk = False
        self.find_process: Callable[[], int | None] = lambda: None
        """The ancestor of the script's processes."""
        self.on_sample: Callable[[dict[int, int]], None] = lambda _: None
        """Is told the resident memory of each of them, by id."""
        self._root = root
        self._started = time.monotonic()
        self._memory_due, self._disk_due = self._started + _TICK, self._started + 1

    def sample(self, share_of_time: float) -> None:
        self.check_room()
        if time.monotonic() >= self._memory_due:
            import_module("psutil")  # Counted as the first sample's cost, it would delay the next.
            self._memory_due = self._timed(self._sample_memory, share_of_time)
        if time.monotonic() >= self._disk_due:
            self._disk_due = self._timed(self._sample_disk, share_of_time)

    def check_room(self) -> None:
        with suppress(OSError):
            disk = os.statvfs(self._root)
            has_reserve = not os.geteuid() and disk.f_bfree * disk.f_frsize > _NO_ROOM_FOR_ROOT
            is_full = disk.f_blocks and disk.f_bavail * disk.f_frsize < _NO_ROOM and not has_reserve
            self.saw_full_disk |= bool(is_full or (disk.f_files and not disk.f_ffree))

    def _timed(self, sample: Callable[[], None], share_of_time: float) -> float:
        """Returns when it is next due: less often as the script ages, or if it is costly."""
        start = time.thread_time()
        sample()
        now, cost = time.monotonic(), time.thread_time() - start
        return now + max(min((now - self._started) / 10, _MAX_INTERVAL), cost / share_of_time)

    def _sample_memory(self) -> None:
        sizes = _memory_below(pid) if (pid := self.find_process()) else {}
        self.mem = max(self.mem, sum(private for _, private in sizes.values()))
        self.on_sample({id: resident for id, (resident, _) in sizes.items()})

    def _sample_disk(self) -> None:
        blocks = 0
        for directory, _, names in os.walk(self._root):
            for name in names:
                with suppress(OSError):
                    blocks += os.lstat(directory + b"/" + name).st_blocks
        self.disk = max(self.disk, blocks * 512)


def _memory_below(pid: int) -> dict[int, tuple[int, int]]:
    """For each process, all its resident memory and the part that no file backs."""
    import psutil

    sizes = {}
    with suppress(psutil.Error):
        ancestor = psutil.Process(pid)
        for process in (ancestor, *ancestor.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_info()
                sizes[process.pid] = memory.rss, memory.rss - memory.shared
    return sizes


class Gauges:
    def __init__(self) -> None:
        self._gauges: set[Gauge] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._sample, name="gauges", daemon=True).start()

    @contextmanager
    def watching(self, root: bytes) -> Iterator[Gauge]:
        gauge = Gauge(root)
        self._gauges.add(gauge)
        try:
            yield gauge
        finally:
            self._gauges.remove(gauge)
            gauge.check_room()

    def close(self) -> None:
        self._closed.set()

    def _sample(self) -> None:
        while not self._closed.wait(_TICK):
            gauges = list(self._gauges)
            for gauge in gauges:
                gauge.sample(min(_SHARE_OF_TIME, _SHARE_FOR_ALL / len(gauges)))
