"""The progress of a run. The engine writes it, and any thread may read it."""

from collections.abc import Callable

from msgspec import Struct

from ..core.activity import Activity, Result


class Counts(Struct):
    """The numbers of a run's execs, by what became of them."""

    executed: int = 0
    cached: int = 0
    failed: int = 0
    retried: int = 0
    cached_on_host: int = 0
    dollars: float = 0.0
    """The estimated cost of the machines that were rented for the run."""


class Backlog(Struct, frozen=True):
    """The work that a run is known to have left."""

    running: int = 0
    waiting: int = 0
    """The number of needed execs that have not started. Some may turn out to be cached."""
    seconds_left: float = 0.0
    is_partial: bool = False
    """True if `seconds_left` leaves out steps that have never been timed."""


class Progress:
    def __init__(self) -> None:
        self.counts = Counts()
        self.activities: dict[Activity, None] = {}
        self.backlog: Callable[[], Backlog] = Backlog

    def perform(self, activity: Activity, work: Callable[[], Result]) -> Result:
        """Call `work` on this thread, and show the activity for as long as that takes."""
        self.activities[activity] = None
        try:
            return activity.perform(work)
        finally:
            del self.activities[activity]
