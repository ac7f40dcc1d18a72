"""Whether a kill for lack of memory struck a script on the host, rather than one beside it."""

import re
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from .exits import KILLED, Exit

_SMALLEST_VICTIM = 32 << 20
_NEARLY = 0.8


class Suspect:
    """The kernel counts kills without saying whose, but it picks the largest process.

    So a script is clear if it never had a large one. Otherwise all the processes that it had at
    the time must have lived on, and they must account for its peak, since samples miss brief ones.
    """

    def __init__(self, count_kills: Callable[[], int]) -> None:
        self._count_kills = count_kills
        self._kills = count_kills()
        self._sizes: Mapping[int, int] = {}
        self._largest = 0
        self._survivors: list[int] = []
        """For each kill, the largest process that outlasted it, or 0 unless they all did."""
        self._lock = threading.Lock()

    def observe(self, sizes: Mapping[int, int]) -> None:
        """Takes the resident memory of each of the script's processes, by id."""
        with self._lock, suppress(OSError):  # The run has just ended.
            before, self._sizes = self._sizes, sizes
            self._largest = max([self._largest, *sizes.values()])
            if (kills := self._count_kills()) != self._kills:
                self._kills = kills
                largest = max((sizes.get(pid, 0) for pid in before), default=0)
                self._survivors.append(largest if all(map(_lives_on, {*before, *sizes})) else 0)

    def was_struck(self, exit: Exit) -> bool:
        self.observe({})
        if not self._survivors or exit.status == KILLED:
            return bool(self._survivors)
        peak = max(exit.mem, self._largest)
        has_survived = not exit.status and min(self._survivors) > _NEARLY * peak
        return peak >= _SMALLEST_VICTIM and not has_survived


def _lives_on(pid: int) -> bool:
    """A kill is counted while its victim still has all its memory, and a signal waiting."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        waiting = re.search(rb"^ShdPnd:\s*(\w+)", status.read(), re.MULTILINE)
        return bool(waiting and not int(waiting[1], 16) & 1 << signal.SIGKILL - 1)
    return False
