"""Seeing and ending a cluster's machines, apart from any run."""

from msgspec import Struct

from ...storage.s3.bucket import Bucket
from . import access
from .deployment import NOTES, read_deployment
from .machines import Machines
from .pricing import find_offers


class Running(Struct, frozen=True):
    id: str
    job: str
    type: str
    market: str
    state: str
    launched: float
    dollars_per_hour: float


def running_machines(url: str, cache_directory: str) -> list[Running]:
    bucket = Bucket(url)
    machines = [m for m in Machines(bucket, read_deployment(bucket)).all() if m.is_alive]
    offers = find_offers(bucket.aws, cache_directory).by_name if machines else {}
    return [
        Running(
            m.id,
            "worker" if m.scheduler else "scheduler",
            m.type,
            "spot" if m.is_spot else "on-demand",
            m.state,
            m.launched,
            round(offers[m.type].rate(m.disk, is_spot=m.is_spot), 4) if m.type in offers else 0,
        )
        for m in machines
    ]


def take_down(url: str) -> int:
    """Returns how many there were. Clients that admitted themselves are shut out again."""
    bucket = Bucket(url)
    machines = Machines(bucket, deployment := read_deployment(bucket))
    ids = [m.id for m in machines.all() if m.state not in ("shutting-down", "terminated")]
    machines.terminate(ids)
    bucket.delete([NOTES + entry.name for entry in bucket.entries(NOTES)])
    for network, about in access.admitted(bucket.aws, deployment.security_group).items():
        if access.is_clients(about):
            access.shut_out(bucket.aws, deployment.security_group, network, about)
    return len(ids)
