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
    from .pricing import PriceList

MAX_LOSSES_ON_SPOT = 2
"""How many machines an exec may lose before it gets one on demand, which EC2 never takes back."""
DISK_PER_INPUT_BYTE = 3
"""An input is in the worker's cache, perhaps copied for the script, and outputs come on top."""


class Ec2Cluster:
    """A `Cluster` of machines that are rented as execs wait for them.

    Execs with no container run on this machine, since no rented one has its programs.
    """

    def __init__(self, context: ClusterContext) -> None:
        self._context = context
        self._local = LocalCluster(replace(context, jobs=None))
        self._fleet: Fleet | None = None
        self._checked_buckets: set[str] = set()
        self._clamp = lru_cache(1024)(self._clamp_uncached)

    def open(self, listener: ClusterListener) -> None:
        self._listener = listener
        self._local.open(listener)

    def admit(self, spec: ExecSpec, losses: int) -> Capability:
        if not spec.runtime.is_shareable:
            return "here"
        if spec.image and not spec.image.locator:
            remedy = "push it to a registry, and name it by that"
            raise RefusedError(f"the image `{spec.image.name}` is only on this machine", remedy)
        if self._clamp(spec.resources) != spec.resources:
            raise self._too_large(spec.resources)
        self._check_sources(spec)
        return "steady" if losses >= MAX_LOSSES_ON_SPOT else "container"

    def fit(self, need: Capability, size: Resources, input_size: int) -> Resources:
        if need == "here":
            return self._local.fit(need, size, input_size)
        return self._clamp(replace(size, disk=max(size.disk, DISK_PER_INPUT_BYTE * input_size)))

    def ceiling(self, need: Capability, had: Resources) -> Resources:
        if need == "here":
            return had
        return self._clamp(Resources(had.cpu, 2 * had.mem, 2 * had.disk))

    def set_demand(self, demands: Sequence[Demand]) -> None:
        demands = [demand for demand in demands if demand.need != "here"]
        if demands and not self._fleet:
            from .fleet import Fleet

            self._fleet = Fleet(
                self._context, self._bucket, self._deployment, self._prices, self._listener
            )
        if self._fleet:
            self._fleet.set_demand(demands)

    def close(self) -> None:
        fleet, self._fleet = self._fleet, None
        if fleet:
            self._context.charge(fleet.close())
        self._local.close()

    def _clamp_uncached(self, size: Resources) -> Resources:
        """Return the largest part of a request that some machine under the cap can hold."""
        if any(map(size.fits, self._capacities)):
            return size
        parts = (size.at_most(capacity) for capacity in self._capacities)
        return max(parts, key=lambda part: (part.mem, part.cpu, part.disk), default=Resources(0))

    def _too_large(self, size: Resources) -> RefusedError:
        """Return the error for a request that either the cap or EC2's types rule out."""
        asked = f"{size.cpu:g} cores and {show_size(size.mem)}"
        if size.disk:
            asked += f", with {show_size(size.disk)} of disk"
        types = self._prices.for_workers(self._deployment.instance_types)
        if large_enough := [each for each in types if size.fits(each.capacity())]:
            cheapest = min(large_enough, key=lambda each: each.price)
            cap = self._deployment.max_dollars_per_hour
            cause = f"no machine under the cap of ${cap:g} an hour has {asked}"
            how = "`dataspace cluster setup --max-dollars-per-hour` raises the cap"
            return RefusedError(cause, f"{cheapest.name} costs about ${cheapest.price:.2f}; {how}")
        largest = max((each.capacity() for each in types), key=lambda c: (c.mem, c.cpu))
        remedy = f"the largest has {largest.cpu:g} cores and {show_size(largest.mem)} for execs"
        return RefusedError(f"no type of machine has {asked}", remedy)

    def _check_sources(self, spec: ExecSpec) -> None:
        """Raise if workers may not read the exec's S3 inputs. Each bucket is checked once."""
        from .iam import check_source

        for remote_files in filter(None, map(remote_files_in, spec.inputs())):
            remote = remote_files[0].remote
            assert remote
            bucket_url = "/".join(remote.url.split("/")[:3])
            if bucket_url.startswith("s3:") and bucket_url not in self._checked_buckets:
                check_source(self._bucket.aws, self._deployment, remote.url)
                self._checked_buckets.add(bucket_url)

    @cached_property
    def _capacities(self) -> list[Resources]:
        from .instance_selection import largest_capacities

        types = self._prices.for_workers(self._deployment.instance_types)
        return largest_capacities(self._deployment.max_dollars_per_hour, types, self._prices)

    @property
    def _bucket(self) -> Bucket:
        from ...storage.s3.bucket import bucket_of

        assert self._context.store.shared
        return bucket_of(self._context.store.shared)

    @cached_property
    def _deployment(self) -> Deployment:
        from .deployment import read_deployment
        from .iam import check_role, policy_for

        found = read_deployment(self._bucket)
        if found.role:  # The user manages this role, and may have changed it since setup.
            check_role(self._bucket.aws, found, policy_for(self._bucket, found, found.role_arn))
        return found

    @cached_property
    def _prices(self) -> PriceList:
        from .pricing import load_price_list

        prices = load_price_list(self._bucket.aws, self._context.cache_directory("prices"))
        if not any(each.is_price_known for each in prices.by_name.values()):
            note = "note: AWS's price list is out of reach, so prices on demand are estimated"
            self._context.notify(note)
        return prices
