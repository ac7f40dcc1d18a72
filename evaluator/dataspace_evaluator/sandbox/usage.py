"""Measuring scripts while they run. One thread samples their use, and another the disk's room."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from ..core import platform
from ..storage.sources.filesystems import may_have_quota

_TICK = 0.1
_MAX_INTERVAL = 2.0
_SHARE_OF_TIME, _SHARE_FOR_ALL = 0.02, 0.1
_NO_ROOM = 256 << 10
_NO_ROOM_FOR_ROOT = 32 << 20
"""Root may use the blocks that are kept from others, but ext4 calls 16 MiB free that nobody can."""
_LITTLE_ROOM, _FEW_INODES = 1 << 30, 20_000
_FASTEST_FILL, _FASTEST_CREATION = 8 << 30, 200_000
"""Bytes and files in a second. The disk is looked at again before this pace could fill it."""
_MIN_PAUSE = 0.0002


class UsageMonitor:
    """The peaks of one exec."""

    def __init__(self, root: bytes) -> None:
        self.mem = self.disk = 0
        self.saw_full_disk = self.saw_little_room = False
        self.find_process: Callable[[], int | None] = lambda: None
        """The ancestor of the script's processes."""
        self.on_sample: Callable[[dict[int, int]], None] = lambda _: None
        """Is told the resident memory of each of them, by id."""
        self._root = root
        self._started = time.monotonic()
        self._last_room: tuple[float, float, float] = self._started, 0, 0
        """When the disk was last seen, its room, and the bytes that it was losing in a second."""
        self._memory_due, self._disk_due = self._started + _TICK, self._started + 1

    def sample(self, share_of_time: float) -> None:
        if time.monotonic() >= self._memory_due:
            import_module("psutil")  # Counted as the first sample's cost, it would delay the next.
            self._memory_due = self._timed(self._sample_memory, share_of_time)
        if time.monotonic() >= self._disk_due:
            self._disk_due = self._timed(self._sample_disk, share_of_time)

    def check_room(self) -> float:
        """Return the seconds until the disk should be looked at again."""
        try:
            # The exec's own directory may not have been made yet.
            disk = os.statvfs(os.path.dirname(self._root))
        except OSError:
            return _TICK
        room = disk.f_bavail * disk.f_frsize if disk.f_blocks else math.inf
        if not os.geteuid():
            room = max(room, disk.f_bfree * disk.f_frsize - _NO_ROOM_FOR_ROOT)
        inodes = disk.f_favail if disk.f_files else math.inf
        self.saw_full_disk |= room < _NO_ROOM or not inodes or self._missed_full_disk(room)
        self.saw_little_room |= room < _LITTLE_ROOM or inodes < _FEW_INODES
        if self.saw_full_disk:
            return _TICK
        return max(min(room / _FASTEST_FILL, inodes / _FASTEST_CREATION, _TICK), _MIN_PAUSE)

    def may_have_quota(self) -> bool:
        return may_have_quota(os.path.dirname(self._root))

    def _missed_full_disk(self, room: float) -> bool:
        """Whether room was freed during a late sample, after it was due to run out."""
        now, (then, earlier_room, pace) = time.monotonic(), self._last_room
        if room >= _LITTLE_ROOM:
            self._last_room = now, 0, 0
            return False
        elapsed = max(now - then, _MIN_PAUSE)
        self._last_room = now, room, min((earlier_room - room) / elapsed, _FASTEST_FILL)
        return room > earlier_room and pace * elapsed > earlier_room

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
                sizes[process.pid] = memory.rss, platform.private_memory(memory)
    return sizes


class UsageSampler:
    def __init__(self) -> None:
        self._sampler: set[UsageMonitor] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._sample, name="gauges", daemon=True).start()
        self._is_room_short = threading.Event()
        threading.Thread(target=self._check_room, name="disk", daemon=True).start()

    @contextmanager
    def watching(self, root: bytes) -> Iterator[UsageMonitor]:
        monitor = UsageMonitor(root)
        self._sampler.add(monitor)
        if monitor.check_room() < _TICK:
            self._is_room_short.set()
        try:
            yield monitor
        finally:
            self._sampler.remove(monitor)
            monitor.check_room()

    def close(self) -> None:
        self._closed.set()

    def _check_room(self) -> None:
        """Look more often as the disk fills, since a program that fills it may clear up at once."""
        while not self._closed.is_set():
            self._is_room_short.clear()
            pauses = [monitor.check_room() for monitor in list(self._sampler)]
            self._is_room_short.wait(min(pauses, default=_TICK))

    def _sample(self) -> None:
        while not self._closed.wait(_TICK):
            sampler = list(self._sampler)
            for monitor in sampler:
                monitor.sample(min(_SHARE_OF_TIME, _SHARE_FOR_ALL / len(sampler)))
