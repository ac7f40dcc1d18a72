"""What an exec will need, going by others of its step."""

from collections.abc import Callable

from msgspec import Struct

from ...model.execs import Resources, Step, Usage

HEADROOM = 1.25
MIN_MEMORY = 64 << 20
TRUSTED_FROM_EARLIER_RUNS = 3
TRUSTED_FROM_THIS_RUN = 20
"""How many execs it takes to set aside less memory than was asked for. One is enough for more."""


class _Profile(Struct):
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
        self.is_trusted |= self.count >= TRUSTED_FROM_THIS_RUN


class ResourceEstimator:
    def __init__(self, history: Callable[[str], list[Usage]]) -> None:
        self._history = history
        self._profiles: dict[str, _Profile] = {}

    def learn(self, step: Step, usage: Usage) -> None:
        self._profile(step).add(usage)

    def seconds(self, step: Step) -> float | None:
        profile = self._profile(step)
        return profile.seconds / profile.count if profile.count else None

    def size(self, step: Step, request: Resources, input_size: int) -> Resources:
        """Cores stay as asked for: what a script got while it competed for them says little."""
        seen = self._profile(step)
        growth = max(input_size / max(seen.largest_input, 1 << 20), 1)
        # Far beyond the sizes seen, use may be flat or proportional, and the request knows better.
        is_alike = growth <= 2
        scale = HEADROOM * (growth if is_alike else 1)
        floor = min(request.mem, MIN_MEMORY) if seen.is_trusted and is_alike else request.mem
        mem, disk = max(floor, int(seen.mem * scale)), max(request.disk, int(seen.disk * scale))
        return Resources(request.cpu, mem, disk)

    def _profile(self, step: Step) -> _Profile:
        if not (profile := self._profiles.get(step.profile)):
            profile = _Profile()
            for usage in self._history(step.profile):
                profile.add(usage)
            profile.is_trusted = profile.count >= TRUSTED_FROM_EARLIER_RUNS
            profile = self._profiles.setdefault(step.profile, profile)
        return profile
