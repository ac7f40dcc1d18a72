"""Getting one run's machines from EC2: under the cap, in the right market, of what can be had."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec.structs import replace

from ...diagnostics import counted, show_duration
from ...errors import UnavailableError
from ...protocols import Want
from .choosing import Order, Room, choose
from .deployment import Deployment
from .machines import Machine, Machines
from .offers import SYSTEM_DISK, Offer, Offers
from .roster import Roster

MAX_SPOT_LOSSES = 3
"""In one run, after which it rents on demand."""
SCARCE_FOR = 60.0
"""Seconds for which a type that could not be had is not asked for."""


class Supply:
    def __init__(
        self,
        machines: Machines,
        roster: Roster,
        deployment: Deployment,
        offers: Offers,
        notify: Callable[[str], None],
    ) -> None:
        self._machines, self._roster = machines, roster
        self._deployment, self._offers = deployment, offers
        self._notify, self._say_once = notify, cache(notify)
        self._scarce: dict[tuple[str, bool], float] = {}
        self._spot_losses = 0
        self._stuck_since = 0.0
        self._last_refusal = ""

    def scheduler_order(self) -> Order | None:
        order = Order(self._offers.for_schedulers(), SYSTEM_DISK, is_spot=False)
        return order if order.most <= self._budget() else None

    def worker_orders(
        self, wants: Sequence[Want], busy: Sequence[Room], coming: Sequence[Room]
    ) -> list[Order]:
        offers = self._offers.for_workers(self._deployment.instance_types)
        use_spot = self._spot_losses < MAX_SPOT_LOSSES
        plan = partial(choose, wants, busy, coming, budget=self._budget())
        orders = plan(self._plentiful(offers, is_spot=use_spot), use_spot=use_spot)
        if use_spot and not orders and self._scarce:
            return plan(self._plentiful(offers, is_spot=False), use_spot=False)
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
        if refusal:
            self._last_refusal = refusal
            self._say_once(f"EC2 has too few {market} machines: {refusal}")
            until = time.monotonic() + SCARCE_FOR
            self._scarce |= {(offer.name, order.is_spot): until for offer in offers}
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
        elif not any(until > now for until in self._scarce.values()):
            cap = self._deployment.max_dollars_per_hour
            self._say_once(f"waiting for machines to end, at the cap of ${cap:g} an hour")
        elif now - (since := self._stuck_since or now) > self._deployment.boot_seconds:
            cause = f"EC2 has had no machine to give for {show_duration(now - since)}"
            remedy = "try later, or allow more types and subnets with `dataspace cluster setup`"
            raise UnavailableError(cause, remedy, detail=self._last_refusal)
        else:
            self._stuck_since = since

    def _budget(self) -> float:
        spent = sum(map(self._roster.most, self._roster.alive()))
        return self._deployment.max_dollars_per_hour - spent

    def _plentiful(self, offers: Sequence[Offer], *, is_spot: bool) -> list[Offer]:
        now = time.monotonic()
        return [offer for offer in offers if self._scarce.get((offer.name, is_spot), 0) < now]
