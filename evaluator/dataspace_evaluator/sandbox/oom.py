"""Whether a kill for lack of memory struck a script on the host, rather than one beside it."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from ..core import platform
from .exit_status import KILLED, Exit

_SMALLEST_VICTIM = 32 << 20

_Census = dict[int, int]
"""By process, the page faults of the children that it has outlived, which samples may not see."""


class OomDetector:
    """The kernel counts kills without saying whose, but it picks the largest process.

    So a script is clear if it never had a large one, or if none of its processes began or ended
    between a sample that was wholly before the kill and one that was wholly after.
    """

    def __init__(self, count_kills: Callable[[], int]) -> None:
        self._count_kills = count_kills
        self._at_start = count_kills()
        self._counted = self._cleared = self._at_start
        """The kills by the end of the last sample, and those that it is known to have outlasted."""
        self._before: _Census = {}
        self._largest = 0
        self._lock = threading.Lock()

    def observe(self, sizes: Mapping[int, int]) -> None:
        """Takes the resident memory of each of the script's processes, by id."""
        with self._lock, suppress(OSError):  # The run has just ended.
            self._largest = max([self._largest, *sizes.values()])
            census = _census_of(sizes)
            if census and census == self._before:
                self._cleared = self._counted
            self._counted = self._count_kills()
            if self._counted == self._cleared:
                self._before = census

    def was_oom_killed(self, exit: Exit) -> bool:
        self.observe({})
        # One that failed while memory was short deserves another try, whoever the victim was.
        if self._counted == (self._at_start if exit.status else self._cleared):
            return False
        return exit.status == KILLED or max(exit.mem, self._largest) >= _SMALLEST_VICTIM


def _census_of(pids: Iterable[int]) -> _Census:
    """Empty if one is gone, or going: a kill is counted while its victim is still there."""
    census = {}
    with suppress(OSError):
        for pid in pids:
            if platform.is_being_killed(pid):
                return {}
            census[pid] = platform.page_faults_of_children(pid)
        return census
    return {}
