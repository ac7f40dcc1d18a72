"""Getting one run's machines from EC2: under the cap, in the right market, of what can be had."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from ...core.diagnostics import counted, show_duration
from ...core.errors import UnavailableError
from ..protocol import Demand
from .deployment import Deployment
from .instance_selection import Order, Room, choose
from .inventory import Inventory
from .launch_errors import Refusal
from .machines import Machine, Machines
from .pricing import SYSTEM_DISK, Offer, Offers

MAX_SPOT_LOSSES = 3
"""In one run, after which it rents on demand."""
SCARCE_FOR = 60.0
"""Seconds for which a type that could not be had is not asked for."""
TOO_NEW_FOR = 3.0
"""Seconds to wait for EC2 to know a new template or instance profile."""
MAX_QUOTA_PAUSE = 900.0
"""Seconds. The pause after a quota is reached starts at `SCARCE_FOR`, and doubles up to this."""

_RAISE_QUOTA = (
    "in Service Quotas, raise EC2's `Running On-Demand Standard instances` (L-1216C47A) and "
    "`All Standard Spot Instance Requests` (L-34B43A08), or ask for fewer cores"
)


class _Quota(Struct, frozen=True):
    """What is known of the account's quota of vCPUs in one market."""

    refused_cpus: int
    """Only smaller machines are asked for."""
    until: float
    pause: float
    machines: frozenset[str]
    """Those that used it up. There may be room once one of them ends."""
    refusal: Refusal


class Launcher:
    def __init__(
        self,
        machines: Machines,
        roster: Inventory,
        deployment: Deployment,
        offers: Offers,
        notify: Callable[[str], None],
    ) -> None:
        self._machines, self._roster = machines, roster
        self._deployment, self._offers = deployment, offers
        self._notify, self._say_once = notify, cache(notify)
        self._scarce: dict[tuple[str, bool], float] = {}
        self._quotas: dict[bool, _Quota] = {}
        """By whether the market is the spot market."""
        self._spot_losses = 0
        self._stuck_since = 0.0
        self._last_refusal = ""

    def scheduler_order(self) -> Order | None:
        order = Order(self._offers.for_schedulers(), SYSTEM_DISK, is_spot=False)
        return order if order.most <= self._budget() else None

    def worker_orders(
        self, wants: Sequence[Demand], busy: Sequence[Room], coming: Sequence[Room]
    ) -> list[Order]:
        offers = self._offers.for_workers(self._deployment.instance_types)
        use_spot = self._spot_losses < MAX_SPOT_LOSSES and any(w.need != "steady" for w in wants)
        plan = partial(choose, wants, busy, coming, budget=self._budget())
        orders = plan(self._plentiful(offers, is_spot=use_spot), use_spot=use_spot)
        if use_spot and not orders and (self._scarce or self._quotas):
            orders = plan(self._plentiful(offers, is_spot=False), use_spot=False)
        if not (orders or busy or coming) and (quota := self._quota(is_spot=False)):
            below = [offer for offer in offers if offer.cpus < quota.refused_cpus]
            may_get_spot = use_spot and not self._quota(is_spot=True)
            if not (may_get_spot or plan(below, use_spot=False)) and plan(offers, use_spot=False):
                raise _over_quota(quota.refusal)
        return orders

    def launch(self, order: Order, scheduler: str) -> list[Machine]:
        if not (offers := self._plentiful(order.offers, is_spot=order.is_spot)):
            return []
        started, refusal = self._machines.launch(replace(order, offers=offers), scheduler)
        self._roster.add(started)
        market = "spot" if order.is_spot else "on-demand"
        if started and scheduler:
            types = ", ".join(sorted({machine.type for machine in started}))
            self._notify(f"starting {counted(len(started), f'{market} machine')}: {types}")
        if not refusal:
            return started
        self._last_refusal, now = str(refusal), time.monotonic()
        if refusal.reason == "too new":
            pools = ((offer.name, is_spot) for offer in offers for is_spot in (True, False))
            self._scarce |= dict.fromkeys(pools, now + TOO_NEW_FOR)
        elif refusal.reason == "quota":
            if not scheduler:
                raise _over_quota(refusal)
            self._say_once(f"the account's quota of vCPUs for {market} machines is used up")
            self._note_quota(offers, refusal, is_spot=order.is_spot)
        else:
            self._say_once(f"EC2 has too few {market} machines: {refusal}")
            self._scarce |= {(offer.name, order.is_spot): now + SCARCE_FOR for offer in offers}
            self._spot_losses += order.is_spot and not started
        return started

    def terminate(self, machines: Sequence[Machine]) -> None:
        if machines:
            self._machines.terminate([machine.id for machine in machines])
        for machine in machines:
            self._roster.end(machine.id, time.time())

    def count_spot_loss(self) -> None:
        self._spot_losses += 1
        if self._spot_losses >= MAX_SPOT_LOSSES:
            self._say_once("spot machines keep being lost, so the next ones are on demand")

    def mind_stall(self, *, is_stuck: bool) -> None:
        """At the cap, other machines are bound to end. EC2's lack of them need not."""
        now = time.monotonic()
        if not is_stuck:
            self._stuck_since = 0.0
        elif not self._is_refused(now):
            cap = self._deployment.max_dollars_per_hour
            self._say_once(f"waiting for machines to end, at the cap of ${cap:g} an hour")
        elif now - (since := self._stuck_since or now) > self._deployment.boot_seconds:
            cause = f"EC2 has had no machine to give for {show_duration(now - since)}"
            remedy = "try later, or allow more types and subnets with `dataspace cluster setup`"
            remedy = _RAISE_QUOTA if self._quota(is_spot=False) else remedy
            raise UnavailableError(cause, remedy, detail=self._last_refusal)
        else:
            self._stuck_since = since

    def _budget(self) -> float:
        spent = sum(map(self._roster.most, self._roster.alive()))
        return self._deployment.max_dollars_per_hour - spent

    def _plentiful(self, offers: Sequence[Offer], *, is_spot: bool) -> list[Offer]:
        now, quota = time.monotonic(), self._quota(is_spot=is_spot)
        allowed = (offer for offer in offers if not quota or offer.cpus < quota.refused_cpus)
        return [offer for offer in allowed if self._scarce.get((offer.name, is_spot), 0) < now]

    def _is_refused(self, now: float) -> bool:
        has_quota = self._quota(is_spot=True) or self._quota(is_spot=False)
        return bool(has_quota) or any(until > now for until in self._scarce.values())

    def _quota(self, *, is_spot: bool) -> _Quota | None:
        """Return the market's quota, unless it is time to try larger machines again."""
        quota = self._quotas.get(is_spot)
        if quota and time.monotonic() < quota.until and quota.machines <= self._alive(is_spot):
            return quota
        return None

    def _note_quota(self, refused: Sequence[Offer], refusal: Refusal, *, is_spot: bool) -> None:
        pause = SCARCE_FOR
        if earlier := self._quotas.get(is_spot):
            has_run_out = time.monotonic() >= earlier.until
            pause = min(2 * earlier.pause, MAX_QUOTA_PAUSE) if has_run_out else earlier.pause
        cpus, until = min(offer.cpus for offer in refused), time.monotonic() + pause
        self._quotas[is_spot] = _Quota(cpus, until, pause, self._alive(is_spot), refusal)

    def _alive(self, is_spot: bool) -> frozenset[str]:
        return frozenset(m.id for m in self._roster.alive() if m.is_spot == is_spot)


def _over_quota(refusal: Refusal) -> UnavailableError:
    cause = "the account's quota of vCPUs has no room for the smallest machine that would do"
    return UnavailableError(cause, _RAISE_QUOTA, detail=str(refusal))
