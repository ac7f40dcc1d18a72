"""What a run asks of EC2 when it is refused, with an account and a clock that are simulated."""

from itertools import count
from types import SimpleNamespace

import pytest

from dataspace_evaluator.clusters.ec2 import launcher
from dataspace_evaluator.clusters.ec2.deployment import Deployment
from dataspace_evaluator.clusters.ec2.instance_selection import WorkerCapacity
from dataspace_evaluator.clusters.ec2.inventory import Inventory
from dataspace_evaluator.clusters.ec2.launch_errors import LaunchFailure, main_failure
from dataspace_evaluator.clusters.ec2.machines import Machine
from dataspace_evaluator.clusters.ec2.pricing import GiB, InstanceType, PriceList, disk_speed
from dataspace_evaluator.clusters.protocol import Demand
from dataspace_evaluator.core.errors import UnavailableError
from dataspace_evaluator.model.execs import Resources

SIZES = {"large": 2, "xlarge": 4, "2xlarge": 8, "4xlarge": 16, "8xlarge": 32, "16xlarge": 64}
PRICES = PriceList(
    {
        f"m5.{s}": InstanceType(f"m5.{s}", n, 4 * n * GiB, n / 20, n / 50, True)
        for s, n in SIZES.items()
    }
)


class Account:
    """It has a quota of vCPUs in each market, and knows its instance profile from `ready_at`."""

    def __init__(self, monkeypatch, on_demand, spot, ready_at=0):
        self.now, self.fleets, self.said, self.started = 1.0, 0, [], []
        self._left, self._ready_at, self._ids = {False: on_demand, True: spot}, ready_at, count()
        monkeypatch.setattr(launcher, "time", SimpleNamespace(monotonic=lambda: self.now))
        inventory = Inventory(PRICES, 0)
        self._launcher = launcher.Launcher(self, inventory, Deployment(), PRICES, self.said.append)

    def launch(self, request, scheduler):
        self.fleets += 1
        if self.now < self._ready_at:
            return [], LaunchFailure("InvalidParameterValue", "Invalid IAM Instance Profile ARN")
        smallest = min(request.instance_types, key=lambda each: each.cpus)
        number = min(request.number, self._left[request.is_spot] // smallest.cpus)
        self._left[request.is_spot] -= number * smallest.cpus
        ids = (str(next(self._ids)) for _ in range(number))
        started = [
            Machine(
                id=id,
                type=smallest.name,
                is_spot=request.is_spot,
                launched=0,
                disk=request.disk,
                software="",
                scheduler="s",
            )
            for id in ids
        ]
        self.started += started
        return started, LaunchFailure(
            "VcpuLimitExceeded", "over"
        ) if number < request.number else None

    def run(self, cpus, number, seconds):
        demands = [Demand("container", Resources(cpus, GiB), number, None)]
        while self.now < seconds:
            workers = [
                WorkerCapacity(PRICES.by_name[m.type].capacity(m.disk), m.is_spot)
                for m in self.started
            ]
            for request in self._launcher.plan_workers(demands, [], workers):
                self._launcher.launch(request, "s")
            self._launcher.check_stall(is_stalled=not self.started)
            self.now += 0.5


def test_a_small_quota_is_used_in_both_markets_and_seldom_asked_again(monkeypatch):
    (account := Account(monkeypatch, on_demand=3, spot=5)).run(1, 100, 900)
    assert sorted((m.type, m.is_spot) for m in account.started) in (
        [("m5.large", False), ("m5.xlarge", True)],
        [("m5.large", False), ("m5.large", True), ("m5.large", True)],
    )
    assert account.fleets < 60
    assert not any("too few" in line or "being lost" in line for line in account.said)


def test_an_exec_that_the_quota_cannot_hold_fails_at_once(monkeypatch):
    account = Account(monkeypatch, on_demand=3, spot=5)
    with pytest.raises(UnavailableError, match="quota of vCPUs") as caught:
        account.run(8, 1, 900)
    assert (account.now < 10, "L-1216C47A" in caught.value.diagnostics[0].remedy) == (True, True)


def test_a_profile_that_ec2_does_not_know_yet_costs_seconds(monkeypatch):
    (account := Account(monkeypatch, on_demand=99, spot=99, ready_at=8)).run(2, 1, 12)
    assert [(m.type, m.is_spot) for m in account.started] == [("m5.large", True)]
    assert account.said == ["starting 1 spot machine: m5.large"]


@pytest.mark.parametrize(
    ("codes", "reason"),
    [
        ("VolumeLimitExceeded", "capacity"),
        ("InsufficientVolumeCapacity ServiceUnavailable", "capacity"),
        ("NeverHeardOf InsufficientInstanceCapacity", "capacity"),
        ("Unsupported VcpuLimitExceeded", "quota"),
        ("Unsupported InvalidParameterCombination", "permanent"),
        ("Unsupported", "not offered"),
    ],
)
def test_a_fleet_is_given_up_only_if_no_pool_could_do_better(codes, reason):
    assert main_failure([LaunchFailure(code, "") for code in codes.split()]).reason == reason


def test_a_disks_speed_grows_with_the_cores_and_is_paid_for():
    speeds = [disk_speed(cpus) for cpus in (2, 4, 16, 64, 192)]
    assert speeds == [(125, 3000), (125, 3000), (500, 4000), (1000, 16000), (1000, 16000)]
    extras = [
        PRICES.by_name[name].hourly_cost(0) - PRICES.by_name[name].price for name in PRICES.by_name
    ]
    assert (extras[0], round(extras[-1], 2)) == (0, 0.17)
