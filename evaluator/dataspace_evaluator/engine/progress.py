"""How a run is going. The engine writes it, and any thread may read it."""

from collections.abc import Callable

from msgspec import Struct

from ..core.activity import Activity, Result


class Counts(Struct):
    """Of execs."""

    executed: int = 0
    cached: int = 0
    failed: int = 0
    retried: int = 0
    cached_on_host: int = 0
    dollars: float = 0.0
    """What the machines that were rented for them cost, as an estimate."""


class Backlog(Struct, frozen=True):
    running: int = 0
    waiting: int = 0
    """Execs that are known to be needed and have not started. Some may turn out to be cached."""
    seconds_left: float = 0.0
    is_partial: bool = False
    """Whether that leaves out steps that have never been timed."""


class Progress:
    def __init__(self) -> None:
        self.counts = Counts()
        self.activities: dict[Activity, None] = {}
        self.backlog: Callable[[], Backlog] = Backlog

    def perform(self, activity: Activity, work: Callable[[], Result]) -> Result:
        """Do it on this thread, in plain view."""
        self.activities[activity] = None
        try:
            return activity.perform(work)
        finally:
            del self.activities[activity]
