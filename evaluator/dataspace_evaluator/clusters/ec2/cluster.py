"""EC2 as a run's cluster. Nothing is asked of AWS until an exec with an image has to run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...core.diagnostics import show_size
from ...core.errors import RefusedError
from ...model.artifacts import remote_files_in
from ...model.execs import Capability, ExecSpec, Resources
from ..context import ClusterContext
from ..local import LocalCluster
from ..protocol import ClusterListener, Demand

if TYPE_CHECKING:
    from ...storage.s3.bucket import Bucket
    from .deployment import Deployment
    from .fleet import Fleet
    from .pricing import Offers

LOSSES_ON_SPOT = 2
"""After which an exec gets a machine that is not taken back."""
DISK_PER_INPUT = 3
"""An input is in the worker's cache, perhaps copied for the script, and outputs come on top."""


class Ec2Cluster:
    """Execs with no container run on this machine: no rented one has its programs."""

    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._local = LocalCluster(replace(context, jobs=None))
        self._store = context.store
        self._notify, self._charge = context.notify, context.charge
        self._fleet: Fleet | None = None
        self._checked: set[str] = set()
        self._within_reach = lru_cache(1024)(self._largest_part)

    def open(self, watcher: ClusterListener) -> None:
        self._watcher = watcher
        self._local.open(watcher)

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        if not spec.runtime.is_shareable:
            return "here"
        if spec.image and not spec.image.locator:
            remedy = "push it to a registry, and name it by that"
            raise RefusedError(f"the image `{spec.image.name}` is only on this machine", remedy)
        if self._within_reach(spec.resources) != spec.resources:
            raise self._too_large(spec.resources)
        self._check_sources(spec)
        return "steady" if losses >= LOSSES_ON_SPOT else "container"

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        if need == "here":
            return self._local.fit(need, size, input_size)
        return self._within_reach(replace(size, disk=max(size.disk, DISK_PER_INPUT * input_size)))

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        if need == "here":
            return had
        return self._within_reach(Resources(had.cpu, 2 * had.mem, 2 * had.disk))

    def set_demand(self, wants: Sequence[Demand]) -> None:
        wants = [want for want in wants if want.need != "here"]
        if wants and not self._fleet:
            from .fleet import Fleet

            known = self._deployment, self._offers
            self._fleet = Fleet(
                self._context.local, self._store, *known, self._watcher, self._notify
            )
        if self._fleet:
            self._fleet.want(wants)

    def close(self) -> None:
        fleet, self._fleet = self._fleet, None
        if fleet:
            self._charge(fleet.close())
        self._local.close()

    def _largest_part(self, size: Resources) -> Resources:
        """All of it, if some machine under the cap can hold that."""
        if any(map(size.fits, self._capacities)):
            return size
        parts = (size.at_most(capacity) for capacity in self._capacities)
        return max(parts, key=lambda part: (part.mem, part.cpu, part.disk), default=Resources(0))

    def _too_large(self, size: Resources) -> RefusedError:
        asked = f"{size.cpu:g} cores and {show_size(size.mem)}"
        asked += f", with {show_size(size.disk)} of disk" * bool(size.disk)
        offers = self._offers.for_workers(self._deployment.instance_types)
        if holders := [offer for offer in offers if size.fits(offer.capacity())]:
            cheapest, cap = (
                min(holders, key=lambda o: o.price),
                self._deployment.max_dollars_per_hour,
            )
            cause = f"no machine under the cap of ${cap:g} an hour has {asked}"
            how = "`dataspace cluster setup --max-dollars-per-hour` raises the cap"
            return RefusedError(cause, f"{cheapest.name} costs about ${cheapest.price:.2f}; {how}")
        largest = max((offer.capacity() for offer in offers), key=lambda c: (c.mem, c.cpu))
        most = f"the largest has {largest.cpu:g} cores and {show_size(largest.mem)} for execs"
        return RefusedError(f"no type of machine has {asked}", most)

    def _check_sources(self, spec: ExecSpec) -> None:
        """Once for each bucket."""
        from .access import check_source

        for file in (found[0] for token in spec.inputs() if (found := remote_files_in(token))):
            assert file.remote
            place = "/".join(file.remote.url.split("/")[:3])
            if place.startswith("s3:") and place not in self._checked:
                check_source(self._bucket.aws, self._deployment, file.remote.url)
                self._checked.add(place)

    @cached_property
    def _capacities(self) -> list[Resources]:
        """Of the largest machine of each type that the cap has room for, beside a scheduler."""
        from .instance_selection import largest_under

        offers = self._offers.for_workers(self._deployment.instance_types)
        return largest_under(self._deployment.max_dollars_per_hour, offers, self._offers)

    @property
    def _bucket(self) -> Bucket:
        from ...storage.s3.bucket import bucket_of

        assert self._store.shared
        return bucket_of(self._store.shared)

    @cached_property
    def _deployment(self) -> Deployment:
        from .access import check_role, policy_for
        from .deployment import read_deployment

        found = read_deployment(self._bucket)
        if found.role:  # It is the lab's, and may have changed since it was set up.
            check_role(self._bucket.aws, found, policy_for(self._bucket, found, found.role_arn))
        return found

    @cached_property
    def _offers(self) -> Offers:
        from .pricing import find_offers

        offers = find_offers(self._bucket.aws, self._context.cache_directory("prices"))
        if not any(offer.is_price_known for offer in offers.by_name.values()):
            self._notify(
                "note: AWS's price list is out of reach, so prices on demand are estimated"
            )
        return offers
