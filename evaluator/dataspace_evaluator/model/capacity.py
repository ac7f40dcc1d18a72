"""Accounting for the resources that execs reserve on one machine."""

from msgspec import Struct

from .execs import Resources


class ResourcePool(Struct, eq=False, kw_only=True):
    """A machine's capacity, and how much of it is free. It has no lock."""

    capacity: Resources
    slots: int
    """How many execs may run at once, however small they are."""
    free: Resources
    running: int = 0

    def has_room_for(self, size: Resources) -> bool:
        return self.running < self.slots and size.fits(self.free)

    def reserve(self, size: Resources) -> None:
        self.running += 1
        self.free -= size

    def release(self, size: Resources) -> None:
        self.running -= 1
        # Resetting an empty pool keeps the rounding errors of fractional cores from adding up.
        self.free = self.free + size if self.running else self.capacity
