"""What one run knows of a cluster's machines, and what they have cost it. No I/O is done here."""

from msgspec.structs import replace

from .machines import Machine
from .pricing import PriceList

_LISTING_DELAY_SECONDS = 120.0
"""How long EC2 may take to list a machine that it has launched."""
_MIN_BILLED_SECONDS = 60.0


class Inventory:
    """The machines that a run has seen, by id, whether or not they have since ended."""

    def __init__(self, prices: PriceList, started: float) -> None:
        self.machines: dict[str, Machine] = {}
        self.launched: set[str] = set()
        """The machines that this run launched."""
        self.used: set[str] = set()
        """The machines that this run has connected to, whoever launched them."""
        self.started = started
        self._prices = prices
        self._ended_at: dict[str, float] = {}

    def update(self, listed: list[Machine], now: float) -> None:
        """Take in EC2's listing. A machine that it omits has ended, unless it is very new."""
        old = [m for m in self.machines.values() if now - m.launched > _LISTING_DELAY_SECONDS]
        self.machines |= {machine.id: replace(machine, state="terminated") for machine in old}
        self.machines |= {machine.id: machine for machine in listed}
        for machine in self.machines.values():
            if not machine.is_alive:
                self.mark_ended(machine.id, now)

    def add_launched(self, machines: list[Machine]) -> None:
        self.machines |= {machine.id: machine for machine in machines}
        self.launched.update(machine.id for machine in machines)

    def mark_ended(self, id: str, now: float) -> None:
        self._ended_at.setdefault(id, now)

    def alive(self) -> list[Machine]:
        """Return the machines that have not ended, oldest first."""
        found = (m for m in self.machines.values() if m.is_alive and m.id not in self._ended_at)
        return sorted(found, key=lambda machine: (machine.launched, machine.id))

    def max_hourly_cost(self, machine: Machine) -> float:
        """Return what a machine counts for against the cap, which is its cost on demand."""
        instance_type = self._prices.by_name.get(machine.type)
        return instance_type.hourly_cost(machine.disk) if instance_type else 0.0

    def over_cap(self, cap: float) -> list[Machine]:
        """Return the newest machines, which take the cluster's cost over the cap.

        Every client finds the same ones, so two that launch at once do not both back off.
        """
        total = 0.0
        excess = []
        for machine in self.alive():
            total += self.max_hourly_cost(machine)
            if total > cap + 1e-9:
                excess.append(machine)
        return excess

    def total_cost(self, now: float, idle_seconds: float) -> float:
        """Return the run's cost in dollars, with the time for which its machines will stay idle."""
        total = 0.0
        for id in (self.launched | self.used) & self.machines.keys():
            machine = self.machines[id]
            start = max(machine.launched, self.started)
            if id in self.launched:
                end = self._ended_at.get(id, now + idle_seconds)
                seconds = max(end - start, _MIN_BILLED_SECONDS)
            else:
                seconds = max(self._ended_at.get(id, now) - start, 0)
            if instance_type := self._prices.by_name.get(machine.type):
                hourly_cost = instance_type.hourly_cost(machine.disk, is_spot=machine.is_spot)
                total += hourly_cost * seconds / 3600
        return total
