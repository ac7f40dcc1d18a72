"""What one run knows of a cluster's machines, and what they have cost it. No I/O is done here."""

from msgspec.structs import replace

from .machines import Machine
from .pricing import Offers

_UNLISTED_FOR = 120.0
"""Seconds for which EC2 may not list a machine that it has launched."""
_LEAST_BILLED = 60.0


class Inventory:
    def __init__(self, offers: Offers, started: float) -> None:
        self.machines: dict[str, Machine] = {}
        self.own: set[str] = set()
        """Those that this run launched."""
        self.used: set[str] = set()
        self._offers = offers
        self.started = started
        self._ended: dict[str, float] = {}

    def update(self, listed: list[Machine], now: float) -> None:
        unlisted = (m for m in self.machines.values() if now - m.launched > _UNLISTED_FOR)
        self.machines |= {m.id: replace(m, state="terminated") for m in unlisted}
        self.machines |= {machine.id: machine for machine in listed}
        for machine in self.machines.values():
            if not machine.is_alive:
                self._ended.setdefault(machine.id, now)

    def add(self, launched: list[Machine]) -> None:
        self.machines |= {machine.id: machine for machine in launched}
        self.own.update(machine.id for machine in launched)

    def end(self, id: str, now: float) -> None:
        self._ended.setdefault(id, now)

    def alive(self) -> list[Machine]:
        """Oldest first."""
        found = (m for m in self.machines.values() if m.is_alive and m.id not in self._ended)
        return sorted(found, key=lambda machine: (machine.launched, machine.id))

    def most(self, machine: Machine) -> float:
        """Dollars an hour, as they count against the cap."""
        offer = self._offers.by_name.get(machine.type)
        return offer.rate(machine.disk) if offer else 0.0

    def past(self, cap: float) -> list[Machine]:
        """Every client finds the same ones, so two that launch at once do not both back off."""
        total, beyond = 0.0, []
        for machine in self.alive():
            total += self.most(machine)
            beyond += [machine] * (total > cap + 1e-9)
        return beyond

    def dollars(self, now: float, idle_seconds: float) -> float:
        """With the time for which its machines will stay up, waiting for more."""
        total = 0.0
        for id in (self.own | self.used) & self.machines.keys():
            machine = self.machines[id]
            end = self._ended.get(id, now + idle_seconds * (id in self.own))
            seconds = max(
                end - max(machine.launched, self.started), _LEAST_BILLED * (id in self.own)
            )
            if offer := self._offers.by_name.get(machine.type):
                total += offer.rate(machine.disk, is_spot=machine.is_spot) * seconds / 3600
        return total
