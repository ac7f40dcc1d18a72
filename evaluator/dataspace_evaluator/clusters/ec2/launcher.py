"""Launches one run's machines: under the cap, in the right market, and of types that EC2 has."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from ...core.diagnostics import counted, show_duration
from ...core.errors import UnavailableError
from ..protocol import Demand
from .deployment import Deployment
from .instance_selection import LaunchRequest, WorkerCapacity, plan_launches, scheduler_request
from .inventory import Inventory
from .launch_errors import LaunchFailure
from .machines import Machine, Machines
from .pricing import InstanceType, PriceList

log = logging.getLogger(__name__)

MAX_SPOT_LOSSES = 3
"""How many spot machines a run may lose, or fail to get, before it rents on demand."""
CAPACITY_BACKOFF_SECONDS = 60.0
"""How long a type that EC2 lacked is not asked for."""
PROPAGATION_BACKOFF_SECONDS = 3.0
"""How long to wait for EC2 to know a new template or instance profile."""
MAX_QUOTA_BACKOFF_SECONDS = 900.0
"""The back-off at a quota starts at `CAPACITY_BACKOFF_SECONDS`, and doubles up to this."""

_RAISE_QUOTA = (
    "in Service Quotas, raise EC2's `Running On-Demand Standard instances` (L-1216C47A) and "
    "`All Standard Spot Instance Requests` (L-34B43A08), or ask for fewer cores"
)


class _Quota(Struct, frozen=True, kw_only=True):
    """What is known of the account's quota of vCPUs in one market, once it has been reached."""

    refused_cpus: int
    """The cores of the smallest machine that was refused. Only smaller ones are asked for."""
    until: float
    backoff_seconds: float
    machines: frozenset[str]
    """The machines that used the quota up. There may be room once one of them ends."""
    failure: LaunchFailure


class Launcher:
    """Plans and launches machines, and remembers what EC2 has refused so as not to ask again."""

    def __init__(
        self,
        machines: Machines,
        inventory: Inventory,
        deployment: Deployment,
        prices: PriceList,
        notify: Callable[[str], None],
    ) -> None:
        self._machines = machines
        self._inventory = inventory
        self._deployment = deployment
        self._prices = prices
        self._notify = notify
        self._notify_once = cache(notify)
        self._backoff_until: dict[tuple[str, bool], float] = {}
        """When to ask again, by the type's name and whether the market is the spot market."""
        self._quotas: dict[bool, _Quota] = {}
        """The quotas that have been reached, by whether the market is the spot market."""
        self._spot_losses = 0
        self._stalled_since = 0.0
        self._last_failure = ""

    def plan_scheduler(self) -> LaunchRequest | None:
        """Return the request for a scheduler, or None if the cap leaves no room for one."""
        request = scheduler_request(self._prices)
        return request if request.max_hourly_cost <= self._budget() else None

    def plan_workers(
        self,
        demands: Sequence[Demand],
        busy: Sequence[WorkerCapacity],
        starting: Sequence[WorkerCapacity],
    ) -> list[LaunchRequest]:
        """Return the workers to launch now. Raise if the quota rules out all that would do."""
        types = self._prices.for_workers(self._deployment.instance_types)
        use_spot = self._spot_losses < MAX_SPOT_LOSSES and any(d.need != "steady" for d in demands)
        plan = partial(plan_launches, demands, busy, starting, budget=self._budget())
        requests = plan(self._available(types, is_spot=use_spot), use_spot=use_spot)
        if use_spot and not requests and (self._backoff_until or self._quotas):
            requests = plan(self._available(types, is_spot=False), use_spot=False)
        if not (requests or busy or starting) and (quota := self._quota(is_spot=False)):
            smaller = [each for each in types if each.cpus < quota.refused_cpus]
            may_get_spot = use_spot and not self._quota(is_spot=True)
            if not (may_get_spot or plan(smaller, use_spot=False)) and plan(types, use_spot=False):
                raise _quota_error(quota.failure)
        return requests

    def launch(self, request: LaunchRequest, scheduler: str) -> list[Machine]:
        """Launch workers for a scheduler, or a scheduler if that is empty. Return what started."""
        if not (types := self._available(request.instance_types, is_spot=request.is_spot)):
            return []
        started, failure = self._machines.launch(replace(request, instance_types=types), scheduler)
        self._inventory.add_launched(started)
        market = "spot" if request.is_spot else "on-demand"
        if started and scheduler:
            names = ", ".join(sorted({machine.type for machine in started}))
            self._notify(f"starting {counted(len(started), f'{market} machine')}: {names}")
        if not failure:
            return started
        log.info("EC2 launched %d of %d %s: %s", len(started), request.number, market, failure)
        self._last_failure = str(failure)
        if failure.reason == "propagating":
            for is_spot in (True, False):
                self._back_off(types, PROPAGATION_BACKOFF_SECONDS, is_spot=is_spot)
        elif failure.reason == "quota":
            if not scheduler:
                raise _quota_error(failure)
            self._notify_once(f"the account's quota of vCPUs for {market} machines is used up")
            self._record_quota(types, failure, is_spot=request.is_spot)
        else:
            self._notify_once(f"EC2 has too few {market} machines: {failure}")
            self._back_off(types, CAPACITY_BACKOFF_SECONDS, is_spot=request.is_spot)
            if request.is_spot and not started:
                self._spot_losses += 1
        return started

    def terminate(self, machines: Sequence[Machine]) -> None:
        if machines:
            self._machines.terminate([machine.id for machine in machines])
        for machine in machines:
            self._inventory.mark_ended(machine.id, time.time())

    def count_spot_loss(self) -> None:
        self._spot_losses += 1
        if self._spot_losses >= MAX_SPOT_LOSSES:
            self._notify_once("spot machines keep being lost, so the next ones are on demand")

    def check_stall(self, *, is_stalled: bool) -> None:
        """Raise if the run has had no usable machine for too long because EC2 refuses them.

        Waiting at the cap has no time limit, since other machines are bound to end.
        """
        if not is_stalled:
            self._stalled_since = 0.0
            return
        now = time.monotonic()
        if not self._is_backing_off(now):
            cap = self._deployment.max_dollars_per_hour
            self._notify_once(f"waiting for machines to end, at the cap of ${cap:g} an hour")
            return
        self._stalled_since = self._stalled_since or now
        waited = now - self._stalled_since
        if waited > self._deployment.boot_seconds:
            cause = f"EC2 has had no machine to give for {show_duration(waited)}"
            remedy = "try later, or allow more types and subnets with `dataspace cluster setup`"
            if self._quota(is_spot=False):
                remedy = _RAISE_QUOTA
            raise UnavailableError(cause, remedy, detail=self._last_failure)

    def _budget(self) -> float:
        """Return the dollars an hour that are left under the cap."""
        spent = sum(map(self._inventory.max_hourly_cost, self._inventory.alive()))
        return self._deployment.max_dollars_per_hour - spent

    def _available(self, types: Sequence[InstanceType], *, is_spot: bool) -> list[InstanceType]:
        """Return the types that are worth asking for in this market now."""
        now = time.monotonic()
        quota = self._quota(is_spot=is_spot)
        allowed = (each for each in types if not quota or each.cpus < quota.refused_cpus)
        return [each for each in allowed if self._backoff_until.get((each.name, is_spot), 0) < now]

    def _back_off(self, types: Sequence[InstanceType], seconds: float, *, is_spot: bool) -> None:
        until = time.monotonic() + seconds
        self._backoff_until |= {(each.name, is_spot): until for each in types}

    def _is_backing_off(self, now: float) -> bool:
        if self._quota(is_spot=True) or self._quota(is_spot=False):
            return True
        return any(until > now for until in self._backoff_until.values())

    def _quota(self, *, is_spot: bool) -> _Quota | None:
        """Return the market's quota, unless it is time to try larger machines again."""
        quota = self._quotas.get(is_spot)
        if quota and time.monotonic() < quota.until and quota.machines <= self._alive_ids(is_spot):
            return quota
        return None

    def _record_quota(
        self, refused: Sequence[InstanceType], failure: LaunchFailure, *, is_spot: bool
    ) -> None:
        now = time.monotonic()
        seconds = CAPACITY_BACKOFF_SECONDS
        if earlier := self._quotas.get(is_spot):
            seconds = earlier.backoff_seconds
            if now >= earlier.until:
                seconds = min(2 * seconds, MAX_QUOTA_BACKOFF_SECONDS)
        self._quotas[is_spot] = _Quota(
            refused_cpus=min(each.cpus for each in refused),
            until=now + seconds,
            backoff_seconds=seconds,
            machines=self._alive_ids(is_spot),
            failure=failure,
        )

    def _alive_ids(self, is_spot: bool) -> frozenset[str]:
        return frozenset(m.id for m in self._inventory.alive() if m.is_spot == is_spot)


def _quota_error(failure: LaunchFailure) -> UnavailableError:
    cause = "the account's quota of vCPUs has no room for the smallest machine that would do"
    return UnavailableError(cause, _RAISE_QUOTA, detail=str(failure))
