"""Chooses which machines to rent for the execs that are waiting. No I/O is done here."""

from collections.abc import Sequence
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from ...model.execs import Resources
from ..protocol import Demand
from .pricing import (
    DISK_PRICE,
    MAX_DISK_BYTES,
    SYSTEM_DISK_BYTES,
    USABLE_DISK_FRACTION,
    GiB,
    InstanceType,
    PriceList,
)

MIN_WORK_PER_SLOT_SECONDS = 120.0
"""The work that justifies renting room for one more exec. A machine takes as long to start."""
MIN_DISK_BYTES = 100 * GiB
SLOTS_PER_CPU = 4
MAX_ALTERNATIVES = 8

_MAX_ALTERNATIVE_COST_RATIO = 1.35
_MAX_CPUS = 64
"""The limit unless one exec needs more. A larger machine is no cheaper, and is a larger loss."""


class WorkerCapacity(Struct, frozen=True):
    """What execs can use on a machine that is running, or will be."""

    resources: Resources
    is_spot: bool

    def can_run(self, demand: Demand) -> bool:
        return demand.size.fits(self.resources) and _allows_market(demand, self)


class LaunchRequest(Struct, frozen=True):
    """A request to EC2 for a number of like machines."""

    instance_types: list[InstanceType]
    """The types that will do. The first is the best value."""
    disk: int
    is_spot: bool
    number: int = 1

    @property
    def max_hourly_cost(self) -> float:
        """Return the most that each machine costs. Spot prices never pass the price on demand."""
        return max(each.hourly_cost(self.disk) for each in self.instance_types)


class _Candidate(Struct, frozen=True, kw_only=True):
    """One machine, filled with as many of the waiting execs as it holds."""

    rank: tuple[bool, float, float]
    """The lowest is the best."""
    instance_type: InstanceType
    disk: int
    used: Resources
    remaining: list[Demand]


def plan_launches(
    demands: Sequence[Demand],
    busy: Sequence[WorkerCapacity],
    starting: Sequence[WorkerCapacity],
    instance_types: Sequence[InstanceType],
    budget: float,
    *,
    use_spot: bool,
) -> list[LaunchRequest]:
    """Return the workers to launch for the waiting execs, within `budget` dollars an hour.

    `busy` are the machines that already run execs, and `starting` those that have none yet.
    """
    remaining = [_worth_renting_for(demand, busy) for demand in demands]
    remaining.sort(key=lambda demand: (demand.need == "steady", _weight(demand.size)), reverse=True)
    for worker in starting:
        remaining, _ = _pack(remaining, worker)
    requests: list[LaunchRequest] = []
    while remaining := [demand for demand in remaining if demand.number > 0]:
        is_spot = use_spot and remaining[0].need != "steady"
        best = _best_machine(remaining, instance_types, budget, is_spot=is_spot)
        if not best:
            remaining = remaining[1:]
            continue
        request = _with_alternatives(best, instance_types, budget, is_spot=is_spot)
        remaining = best.remaining
        budget -= request.max_hourly_cost
        if requests and replace(requests[-1], number=1) == request:
            request = replace(request, number=requests.pop().number + 1)
        requests.append(request)
    return requests


def scheduler_request(prices: PriceList) -> LaunchRequest:
    """Return the request for the machine that runs Dask's scheduler."""
    return LaunchRequest(prices.for_schedulers(), SYSTEM_DISK_BYTES, is_spot=False)


def largest_capacities(
    cap: float, instance_types: Sequence[InstanceType], prices: PriceList
) -> list[Resources]:
    """Return each type's capacity with the largest disk that the cap allows beside a scheduler."""
    budget = cap - scheduler_request(prices).max_hourly_cost - 0.001
    disks = {each: _largest_disk(each, budget) for each in instance_types}
    return list({each.capacity(disk) for each, disk in disks.items() if disk >= MIN_DISK_BYTES})


def _worth_renting_for(demand: Demand, busy: Sequence[WorkerCapacity]) -> Demand:
    """Leave out the brief execs that the busy machines would finish before new ones started."""
    if demand.seconds is None:
        return demand
    slots = sum(_how_many_fit(demand, worker, worker.resources) for worker in busy)
    lacking = ceil(demand.number * demand.seconds / MIN_WORK_PER_SLOT_SECONDS) - slots
    return demand._replace(number=min(demand.number, max(lacking, 0 if slots else 1)))


def _best_machine(
    demands: list[Demand], instance_types: Sequence[InstanceType], budget: float, *, is_spot: bool
) -> _Candidate | None:
    """Return the machine that holds the first demand and does the most work for its price."""
    candidates = []
    for each in instance_types:
        capacity = each.capacity(_largest_disk(each, budget))
        if not demands[0].size.fits(capacity):
            continue
        remaining, used = _pack(demands, WorkerCapacity(capacity, is_spot))
        disk_gib = ceil((used.disk + SYSTEM_DISK_BYTES) / USABLE_DISK_FRACTION / GiB)
        disk = max(disk_gib * GiB, MIN_DISK_BYTES)
        if each.hourly_cost(disk) > budget:
            continue
        # The few cents for a faster disk are no reason to rent many small machines.
        cost = each.hourly_cost(disk, is_spot=is_spot) - each.disk_speed_price
        is_needlessly_large = each.cpus > _MAX_CPUS and used != demands[0].size
        rank = is_needlessly_large, cost / _weight(used), each.price
        candidates.append(
            _Candidate(rank=rank, instance_type=each, disk=disk, used=used, remaining=remaining)
        )
    return min(candidates, key=lambda candidate: candidate.rank, default=None)


def _with_alternatives(
    best: _Candidate, instance_types: Sequence[InstanceType], budget: float, *, is_spot: bool
) -> LaunchRequest:
    """Return a request for this machine, or any that holds as much and costs little more."""
    disk = best.disk
    max_cost = min(_MAX_ALTERNATIVE_COST_RATIO * best.instance_type.hourly_cost(disk), budget)
    others = [
        each
        for each in instance_types
        if each != best.instance_type
        and best.used.fits(each.capacity())
        and each.hourly_cost(disk) <= max_cost
    ]
    others.sort(key=lambda each: each.hourly_cost(disk, is_spot=is_spot))
    return LaunchRequest([best.instance_type, *others][:MAX_ALTERNATIVES], disk, is_spot)


def _largest_disk(instance_type: InstanceType, budget: float) -> int:
    return min(int((budget - instance_type.hourly_cost(0)) / DISK_PRICE) * GiB, MAX_DISK_BYTES)


def _pack(demands: list[Demand], worker: WorkerCapacity) -> tuple[list[Demand], Resources]:
    """Fill a machine with execs. Return those that remain, and the resources that are used."""
    remaining = []
    used = Resources(0)
    for demand in demands:
        number = max(min(demand.number, _how_many_fit(demand, worker, worker.resources - used)), 0)
        size = demand.size
        used += Resources(number * size.cpu, number * size.mem, number * size.disk)
        remaining.append(demand._replace(number=demand.number - number))
    return remaining, used


def _how_many_fit(demand: Demand, worker: WorkerCapacity, free: Resources) -> int:
    if not _allows_market(demand, worker):
        return 0
    cpu = max(demand.size.cpu, 1 / SLOTS_PER_CPU)
    pairs = (free.cpu + 1e-6, cpu), (free.mem, demand.size.mem), (free.disk, demand.size.disk)
    return min(int(available // needed) for available, needed in pairs if needed)


def _allows_market(demand: Demand, worker: WorkerCapacity) -> bool:
    return not (worker.is_spot and demand.need == "steady")


def _weight(size: Resources) -> float:
    """Return a size as a number of cores. A core costs about as much as 8 GiB of memory."""
    return size.cpu + size.mem / (8 * GiB)
