"""Lists and terminates a cluster's machines, for `cluster status` and `cluster down`."""

from msgspec import Struct

from ...storage.s3.bucket import Bucket
from . import security_group
from .deployment import STATUS_PREFIX, read_deployment
from .machines import Machine, Machines
from .pricing import PriceList, load_price_list


class MachineSummary(Struct, frozen=True, kw_only=True):
    """One row of `cluster status`. Its fields are those of `--json`."""

    id: str
    job: str
    type: str
    market: str
    state: str
    launched: float
    dollars_per_hour: float


def running_machines(url: str, cache_directory: str) -> list[MachineSummary]:
    """Return the live machines of the cluster of the shared store at `url`, oldest first."""
    bucket = Bucket(url)
    machines = [m for m in Machines(bucket, read_deployment(bucket)).list_all() if m.is_alive]
    if not machines:
        return []
    prices = load_price_list(bucket.aws, cache_directory)
    return [_summarize(machine, prices) for machine in machines]


def terminate_cluster(url: str) -> int:
    """Terminate every machine, and revoke the rules that clients added. Return how many ended."""
    bucket = Bucket(url)
    deployment = read_deployment(bucket)
    machines = Machines(bucket, deployment)
    ids = [m.id for m in machines.list_all() if m.state not in ("shutting-down", "terminated")]
    machines.terminate(ids)
    bucket.delete([STATUS_PREFIX + entry.name for entry in bucket.entries(STATUS_PREFIX)])
    group = deployment.security_group
    for network, description in security_group.authorized_networks(bucket.aws, group).items():
        if security_group.is_client_rule(description):
            security_group.revoke(bucket.aws, group, network, description)
    return len(ids)


def _summarize(machine: Machine, prices: PriceList) -> MachineSummary:
    instance_type = prices.by_name.get(machine.type)
    cost = instance_type.hourly_cost(machine.disk, is_spot=machine.is_spot) if instance_type else 0
    return MachineSummary(
        id=machine.id,
        job="worker" if machine.scheduler else "scheduler",
        type=machine.type,
        market="spot" if machine.is_spot else "on-demand",
        state=machine.state,
        launched=machine.launched,
        dollars_per_hour=round(cost, 4),
    )
