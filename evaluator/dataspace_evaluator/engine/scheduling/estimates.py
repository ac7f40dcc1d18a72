"""Estimates the time, memory and disk that an exec needs, from others of its step."""

from collections.abc import Callable

from msgspec import Struct

from ...model.execs import Resources, Step, Usage

HEADROOM = 1.25
MIN_MEMORY_BYTES = 64 << 20
SAMPLES_FROM_EARLIER_RUNS = 3
SAMPLES_FROM_THIS_RUN = 20
"""It takes this many execs to reserve less memory than was asked for, and one to reserve more."""


class _Profile(Struct):
    """The most that one step's execs have used, and their total time."""

    count: int = 0
    seconds: float = 0.0
    mem: int = 0
    disk: int = 0
    largest_input: int = 0
    is_trusted: bool = False

    def add(self, usage: Usage) -> None:
        self.count += 1
        self.seconds += usage.seconds
        self.mem, self.disk = max(self.mem, usage.mem), max(self.disk, usage.disk)
        self.largest_input = max(self.largest_input, usage.input_size)
        if self.count >= SAMPLES_FROM_THIS_RUN:
            self.is_trusted = True


class ResourceEstimator:
    def __init__(self, history: Callable[[str], list[Usage]]) -> None:
        self._history = history
        self._profiles: dict[str, _Profile] = {}

    def add(self, step: Step, usage: Usage) -> None:
        """Count what a successful exec of the step used."""
        self._profile(step).add(usage)

    def seconds(self, step: Step) -> float | None:
        """Return the mean time of the step's execs, or None if none has been timed."""
        profile = self._profile(step)
        return profile.seconds / profile.count if profile.count else None

    def size(self, step: Step, request: Resources, input_size: int) -> Resources:
        """Return the resources to reserve for an exec.

        Cores stay as asked for, since what a script got while it competed for them says little.
        """
        seen = self._profile(step)
        growth = max(input_size / max(seen.largest_input, 1 << 20), 1)
        # For a much larger input, use may be flat or proportional, so the request is the guide.
        is_alike = growth <= 2
        scale = HEADROOM * (growth if is_alike else 1)
        floor = min(request.mem, MIN_MEMORY_BYTES) if seen.is_trusted and is_alike else request.mem
        mem, disk = max(floor, int(seen.mem * scale)), max(request.disk, int(seen.disk * scale))
        return Resources(request.cpu, mem, disk)

    def _profile(self, step: Step) -> _Profile:
        if not (profile := self._profiles.get(step.profile)):
            profile = _Profile()
            for usage in self._history(step.profile):
                profile.add(usage)
            profile.is_trusted = profile.count >= SAMPLES_FROM_EARLIER_RUNS
            profile = self._profiles.setdefault(step.profile, profile)
        return profile
