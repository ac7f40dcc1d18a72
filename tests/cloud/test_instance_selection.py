"""The choice of machines to rent, and what they cost, as pure state."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.clusters.ec2.instance_selection import WorkerCapacity, plan_launches
from dataspace_evaluator.clusters.ec2.inventory import Inventory
from dataspace_evaluator.clusters.ec2.machines import Machine
from dataspace_evaluator.clusters.ec2.pricing import InstanceType, PriceList
from dataspace_evaluator.clusters.protocol import Demand
from dataspace_evaluator.model.execs import Resources

GiB = 1 << 30
needs = st.sampled_from(["container", "steady"])


def instance_type(name, cpus, mem, price):
    return InstanceType(name, cpus, mem * GiB, price, price / 3, True)


TYPES = [
    instance_type(f"{family}.{cpus}", cpus, ratio * cpus, price * cpus)
    for family, ratio, price in (("c", 2, 0.04), ("ca", 2, 0.045), ("m", 4, 0.05), ("r", 8, 0.065))
    for cpus in (2, 4, 8, 16, 32, 64, 128)
]


def demand(number, cpu=1, mem=1, need="container", seconds=None):
    return Demand(need, Resources(cpu, mem * GiB), number, seconds)


SMALL = WorkerCapacity(TYPES[0].capacity(), is_spot=True)


@pytest.mark.parametrize(
    ("demands", "busy", "coming", "rented"),
    [
        pytest.param([demand(1)], [], [], {"c.2": 1}, id="the-cheapest-that-holds-it"),
        pytest.param([demand(1, mem=100)], [], [], {"r.16": 1}, id="for-memory"),
        pytest.param([demand(128)], [], [], {"c.64": 2}, id="few-large-but-not-huge"),
        pytest.param([demand(1, cpu=100)], [], [], {"c.128": 1}, id="huge-if-it-must"),
        pytest.param([demand(1, mem=100), demand(8)], [], [], {"r.16": 1}, id="small-ones-fill-it"),
        pytest.param([demand(2)], [], [SMALL], {}, id="one-is-coming"),
        pytest.param([demand(2, need="steady")], [], [SMALL], {"c.2": 1}, id="spot-will-not-do"),
        pytest.param([demand(100, seconds=1)], [SMALL], [], {}, id="too-brief-to-be-worth-it"),
        pytest.param([demand(100, seconds=1)], [], [], {"c.2": 1}, id="brief-but-nowhere-to-run"),
    ],
)
def test_which_machines_are_rented(demands, busy, coming, rented):
    requests = plan_launches(demands, busy, coming, TYPES, 100, use_spot=True)
    assert {request.instance_types[0].name: request.number for request in requests} == rented
    assert all(request.is_spot == (demands[0].need != "steady") for request in requests)


@given(
    st.lists(
        st.builds(
            demand, st.integers(1, 50), st.sampled_from([0.1, 1, 7]), st.integers(0, 90), needs
        ),
        max_size=4,
    ),
    st.floats(0, 30),
)
def test_whatever_is_rented_is_of_use_and_under_the_cap(demands, budget):
    requests = plan_launches(demands, [], [], TYPES, budget, use_spot=True)
    assert sum(request.max_hourly_cost * request.number for request in requests) <= budget + 1e-9
    for request in requests:
        assert all(
            any(w.size.fits(o.capacity(request.disk)) for w in demands)
            for o in request.instance_types
        )
    assert bool(requests) >= (bool(demands) and budget > 1.1)


def test_two_clients_agree_which_machines_are_past_the_cap_and_a_run_is_charged_its_part():
    inventory = Inventory(PriceList({o.name: o for o in TYPES}), started=3600)
    old, new = (
        Machine(id=id, type="c.64", is_spot=False, launched=at, disk=0, software="", scheduler="s")
        for id, at in (("b", 0), ("a", 3600))
    )
    inventory.add_launched([new])
    inventory.update([old], now=3601)
    assert (inventory.over_cap(6), inventory.over_cap(3)) == ([], [new])
    inventory.used.add("b")
    rate = 2.56 + (875 * 0.05 + 13_000 * 0.006) / 730  # With its disk's speed.
    assert inventory.total_cost(7200, idle_seconds=1800) == pytest.approx(rate + 1.5 * rate)
