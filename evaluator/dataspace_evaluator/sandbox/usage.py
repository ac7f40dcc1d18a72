"""Measuring scripts as they run. One thread samples their usage, and another free disk space."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from ..core import platform
from ..storage.sources.filesystems import may_have_quota

_TICK_SECONDS = 0.1
_MAX_INTERVAL_SECONDS = 2.0
_CPU_SHARE_PER_EXEC, _CPU_SHARE_IN_ALL = 0.02, 0.1
_FULL_DISK_BYTES = 256 << 10
_UNUSABLE_BYTES = 32 << 20
"""Root may use the reserved blocks, but ext4 counts as free 16 MiB that nobody can use."""
_LOW_DISK_BYTES, _FEW_INODES = 1 << 30, 20_000
_MAX_BYTES_PER_SECOND, _MAX_FILES_PER_SECOND = 8 << 30, 200_000
"""The disk is checked again before a script that writes this fast could fill it."""
_MIN_PAUSE_SECONDS = 0.0002


class UsageMonitor:
    """Records the peak memory and disk of one exec, and whether the disk filled up meanwhile."""

    def __init__(self, root: bytes) -> None:
        self.mem = self.disk = 0
        self.saw_full_disk = self.saw_low_disk = False
        self.find_process: Callable[[], int | None] = lambda: None
        """Returns the id of the ancestor of the script's processes, if that is known."""
        self.on_sample: Callable[[dict[int, int]], None] = lambda _: None
        """Is called with the resident bytes of each of the script's processes, by id."""
        self._root = root
        self._started = time.monotonic()
        self._last_check: tuple[float, float, float] = self._started, 0, 0
        """The time of the last check, the free bytes then, and the bytes lost per second."""
        self._memory_due, self._disk_due = self._started + _TICK_SECONDS, self._started + 1

    def sample(self, cpu_share: float) -> None:
        """Measure whatever is due, using at most this share of one core on average."""
        if time.monotonic() >= self._memory_due:
            # If this import counted as the first sample's cost, it would delay the next sample.
            import_module("psutil")
            self._memory_due = self._timed(self._sample_memory, cpu_share)
        if time.monotonic() >= self._disk_due:
            self._disk_due = self._timed(self._sample_disk, cpu_share)

    def check_free_space(self) -> float:
        """Note whether the disk is full or low, and return the seconds until the next check."""
        try:
            # The exec's own directory may not have been made yet.
            disk = os.statvfs(os.path.dirname(self._root))
        except OSError:
            return _TICK_SECONDS
        free = disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf
        if os.geteuid() == 0:
            free = max(free, disk.f_bfree * disk.f_frsize - _UNUSABLE_BYTES)
        inodes = disk.f_favail if disk.f_files else math.inf
        self.saw_full_disk |= free < _FULL_DISK_BYTES or not inodes or self._missed_full_disk(free)
        self.saw_low_disk |= free < _LOW_DISK_BYTES or inodes < _FEW_INODES
        if self.saw_full_disk:
            return _TICK_SECONDS
        return max(
            min(free / _MAX_BYTES_PER_SECOND, inodes / _MAX_FILES_PER_SECOND, _TICK_SECONDS),
            _MIN_PAUSE_SECONDS,
        )

    def may_have_quota(self) -> bool:
        return may_have_quota(os.path.dirname(self._root))

    def _missed_full_disk(self, free: float) -> bool:
        """Return whether the disk probably filled up and was freed again between two checks."""
        now, (then, earlier_free, fill_rate) = time.monotonic(), self._last_check
        if free >= _LOW_DISK_BYTES:
            self._last_check = now, 0, 0
            return False
        elapsed = max(now - then, _MIN_PAUSE_SECONDS)
        self._last_check = now, free, min((earlier_free - free) / elapsed, _MAX_BYTES_PER_SECOND)
        return free > earlier_free and fill_rate * elapsed > earlier_free

    def _timed(self, sample: Callable[[], None], cpu_share: float) -> float:
        """Take a sample, and return when the next is due.

        Samples become rarer as the script ages, and when they are costly.
        """
        start = time.thread_time()
        sample()
        now, cost = time.monotonic(), time.thread_time() - start
        return now + max(min((now - self._started) / 10, _MAX_INTERVAL_SECONDS), cost / cpu_share)

    def _sample_memory(self) -> None:
        pid = self.find_process()
        sizes = _memory_of_process_tree(pid) if pid else {}
        self.mem = max(self.mem, sum(private for _, private in sizes.values()))
        self.on_sample({id: resident for id, (resident, _) in sizes.items()})

    def _sample_disk(self) -> None:
        blocks = 0
        for directory, _, names in os.walk(self._root):
            for name in names:
                with suppress(OSError):
                    blocks += os.lstat(directory + b"/" + name).st_blocks
        self.disk = max(self.disk, blocks * 512)


def _memory_of_process_tree(pid: int) -> dict[int, tuple[int, int]]:
    """Return the resident and the private bytes of a process and each descendant, by id."""
    import psutil

    sizes = {}
    with suppress(psutil.Error):  # A process may exit at any moment.
        ancestor = psutil.Process(pid)
        for process in (ancestor, *ancestor.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_info()
                sizes[process.pid] = memory.rss, platform.private_memory(memory)
    return sizes


class UsageSampler:
    """Runs the two threads that update the monitors of all of a run's execs."""

    def __init__(self) -> None:
        self._monitors: set[UsageMonitor] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._sample, name="usage", daemon=True).start()
        self._is_disk_low = threading.Event()
        threading.Thread(target=self._watch_free_space, name="disk", daemon=True).start()

    @contextmanager
    def watching(self, root: bytes) -> Iterator[UsageMonitor]:
        """Yield a monitor for the sandbox at `root`, and update it until the block ends."""
        monitor = UsageMonitor(root)
        self._monitors.add(monitor)
        if monitor.check_free_space() < _TICK_SECONDS:
            self._is_disk_low.set()
        try:
            yield monitor
        finally:
            self._monitors.remove(monitor)
            monitor.check_free_space()

    def close(self) -> None:
        self._closed.set()

    def _watch_free_space(self) -> None:
        """Check more often as the disk fills, since whatever fills it may clean up at once."""
        while not self._closed.is_set():
            self._is_disk_low.clear()
            pauses = [monitor.check_free_space() for monitor in list(self._monitors)]
            self._is_disk_low.wait(min(pauses, default=_TICK_SECONDS))

    def _sample(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            monitors = list(self._monitors)
            for monitor in monitors:
                monitor.sample(min(_CPU_SHARE_PER_EXEC, _CPU_SHARE_IN_ALL / len(monitors)))
