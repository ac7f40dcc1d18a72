"""Detecting whether an out-of-memory kill struck a host script, and not a process beside it."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from ..core import platform
from .exit_status import KILLED, Exit

log = logging.getLogger(__name__)

_MIN_KILLED_BYTES = 32 << 20

_Snapshot = dict[int, int]
"""The page faults of each process's reaped children, which reveal children that samples missed."""


class OomDetector:
    """Infers from samples whether the kernel killed one of a script's processes.

    The kernel counts kills without naming the victims, but it picks the largest process. So a
    script was not hit if it never had a large process, or if none of its processes began or ended
    between a sample wholly before the kill and a sample wholly after it.
    """

    def __init__(self, count_kills: Callable[[], int]) -> None:
        self._count_kills = count_kills
        self._kills_at_start = count_kills()
        self._kills = self._kills_survived = self._kills_at_start
        """The kernel's count at the last sample, and the count that the script has survived."""
        self._snapshot_before_kills: _Snapshot = {}
        self._largest_process_bytes = 0
        self._lock = threading.Lock()

    def observe(self, sizes: Mapping[int, int]) -> None:
        """Take a sample, given the resident bytes of each of the script's processes, by id."""
        with self._lock, suppress(OSError):  # The counter closes when the run ends.
            self._largest_process_bytes = max([self._largest_process_bytes, *sizes.values()])
            snapshot = _snapshot_of(sizes)
            if snapshot and snapshot == self._snapshot_before_kills:
                self._kills_survived = self._kills
            self._kills = self._count_kills()
            if self._kills == self._kills_survived:
                self._snapshot_before_kills = snapshot

    def was_oom_killed(self, exit: Exit) -> bool:
        """Return whether a script that has ended may have lost a process for lack of memory."""
        self.observe({})
        # A script that failed while memory was short is retried, whichever process was killed.
        if self._kills == (self._kills_at_start if exit.status else self._kills_survived):
            return False
        peak = max(exit.mem, self._largest_process_bytes)
        log.debug("the kernel killed a process while a script ran that peaked at %d bytes", peak)
        return exit.status == KILLED or peak >= _MIN_KILLED_BYTES


def _snapshot_of(pids: Iterable[int]) -> _Snapshot:
    """Return a snapshot of these processes, which is empty if one of them is gone or dying.

    The kernel counts a kill while its victim still exists.
    """
    snapshot = {}
    with suppress(OSError):
        for pid in pids:
            if platform.is_being_killed(pid):
                return {}
            snapshot[pid] = platform.page_faults_of_children(pid)
        return snapshot
    return {}
