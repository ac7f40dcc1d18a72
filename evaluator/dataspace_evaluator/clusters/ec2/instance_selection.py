"""Which machines to rent for the execs that are waiting. No I/O is done here."""

from collections.abc import Sequence
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from ...model.execs import Resources
from ..protocol import Demand
from .pricing import DISK_PRICE, MAX_DISK, SYSTEM_DISK, USABLE_DISK, GiB, Offer, Offers

WORTH_A_MACHINE = 120.0
"""Seconds of work for each place that is rented. A machine takes about as long to start."""
MIN_DISK = 100 * GiB
SLOTS_PER_CPU = 4
MAX_ALTERNATIVES = 8

_DEAREST_ALTERNATIVE = 1.35
_MAX_CPUS = 64
"""Unless an exec needs more. A larger machine is no cheaper, and more is lost with it."""


class Room(Struct, frozen=True):
    """A machine that is running, or will be."""

    capacity: Resources
    is_spot: bool


class Order(Struct, frozen=True):
    offers: list[Offer]
    """Any of them will do. The first is the cheapest."""
    disk: int
    is_spot: bool
    number: int = 1

    @property
    def most(self) -> float:
        """Dollars an hour for each. Spot prices move, but never past the price on demand."""
        return max(offer.rate(self.disk) for offer in self.offers)


def choose(
    wants: Sequence[Demand],
    busy: Sequence[Room],
    coming: Sequence[Room],
    offers: Sequence[Offer],
    budget: float,
    *,
    use_spot: bool,
) -> list[Order]:
    """`coming` are machines that have no exec yet, and `budget` is in dollars an hour."""
    left = [_worth_renting(want, busy) for want in wants]
    left.sort(key=lambda want: (want.need == "steady", _weight(want.size)), reverse=True)
    for room in coming:
        left, _ = _pack(left, room)
    orders: list[Order] = []
    while left := [want for want in left if want.number > 0]:
        is_spot = use_spot and left[0].need != "steady"
        if not (found := _best(left, offers, budget, is_spot)):
            left = left[1:]
            continue
        order, left = found
        budget -= order.most
        if orders and replace(orders[-1], number=1) == order:
            order = replace(order, number=orders.pop().number + 1)
        orders.append(order)
    return orders


def largest_under(cap: float, offers: Sequence[Offer], region: Offers) -> list[Resources]:
    """The capacity of each type with the largest disk that the cap allows, beside a scheduler."""
    cap -= Order(region.for_schedulers(), SYSTEM_DISK, is_spot=False).most
    disks = {offer: _largest_disk(offer, cap - 0.001) for offer in offers}
    return list({offer.capacity(disk) for offer, disk in disks.items() if disk >= MIN_DISK})


def _worth_renting(want: Demand, busy: Sequence[Room]) -> Demand:
    """Brief execs are done sooner by the machines that there are than by new ones."""
    if want.seconds is None:
        return want
    places = sum(_how_many(want, room, room.capacity) for room in busy)
    more = ceil(want.number * want.seconds / WORTH_A_MACHINE) - places
    return want._replace(number=min(want.number, max(more, 0 if places else 1)))


def _best(
    wants: list[Demand], offers: Sequence[Offer], budget: float, is_spot: bool
) -> tuple[Order, list[Demand]] | None:
    """The machine for the first want that does most for its price, and what still waits."""
    options = []
    for offer in offers:
        if wants[0].size.fits(capacity := offer.capacity(_largest_disk(offer, budget))):
            left, used = _pack(wants, Room(capacity, is_spot))
            disk = max(ceil((used.disk + SYSTEM_DISK) / USABLE_DISK / GiB) * GiB, MIN_DISK)
            if offer.rate(disk) <= budget:
                # The few cents for a faster disk are no reason to rent many small machines.
                cost = (offer.rate(disk, is_spot=is_spot) - offer.disk_speed_price) / _weight(used)
                is_huge = offer.cpus > _MAX_CPUS and used != wants[0].size
                options.append(((is_huge, cost, offer.price), offer, left, used, disk))
    if not options:
        return None
    _, best, left, used, disk = min(options, key=lambda option: option[0])
    dearest = min(_DEAREST_ALTERNATIVE * best.rate(disk), budget)
    others = [
        o for o in offers if o != best and used.fits(o.capacity()) and o.rate(disk) <= dearest
    ]
    others.sort(key=lambda offer: offer.rate(disk, is_spot=is_spot))
    return Order([best, *others][:MAX_ALTERNATIVES], disk, is_spot), left


def _largest_disk(offer: Offer, budget: float) -> int:
    return min(int((budget - offer.rate(0)) / DISK_PRICE) * GiB, MAX_DISK)


def _pack(wants: list[Demand], room: Room) -> tuple[list[Demand], Resources]:
    """What is left once the machine is full, and what it holds."""
    left, used = [], Resources(0)
    for want in wants:
        number = max(min(want.number, _how_many(want, room, room.capacity - used)), 0)
        used += Resources(number * want.size.cpu, number * want.size.mem, number * want.size.disk)
        left.append(want._replace(number=want.number - number))
    return left, used


def _how_many(want: Demand, room: Room, free: Resources) -> int:
    if room.is_spot and want.need == "steady":
        return 0
    cpu = max(want.size.cpu, 1 / SLOTS_PER_CPU)
    pairs = (free.cpu + 1e-6, cpu), (free.mem, want.size.mem), (free.disk, want.size.disk)
    return min(int(has // needs) for has, needs in pairs if needs)


def _weight(size: Resources) -> float:
    """A core costs about as much as 8 GiB."""
    return size.cpu + size.mem / (8 * GiB)
