"""The scheduler with many executors, and the choice of machines to rent, as pure state."""

import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.clusters.ec2.instance_selection import Room, choose
from dataspace_evaluator.clusters.ec2.inventory import Inventory
from dataspace_evaluator.clusters.ec2.machines import Machine
from dataspace_evaluator.clusters.ec2.pricing import Offer, Offers
from dataspace_evaluator.clusters.protocol import Demand
from dataspace_evaluator.engine.scheduling.scheduler import Scheduler
from dataspace_evaluator.model.execs import Resources
from support import ROOT

GiB = 1 << 30
ALL = frozenset({"container", "steady"})
WHOLE = Resources(8, 8, 8)

sizes = st.builds(Resources, st.sampled_from([0.5, 1, 3, 8]), st.integers(0, 8), st.integers(0, 8))
needs = st.sampled_from(sorted(ALL))
events = st.one_of(
    st.tuples(
        st.just("submit"), sizes, needs, st.integers(0, 2), st.lists(st.integers(0, 5), max_size=2)
    ),
    st.tuples(
        st.just("add"), sizes, st.sampled_from([ALL, frozenset({"container"})]), st.integers(1, 4)
    ),
    st.tuples(st.sampled_from(["finish", "remove"]), st.integers(0, 99)),
)


@given(st.lists(events, max_size=80))
def test_tasks_go_only_where_they_fit_and_an_idle_alloc_is_never_overlooked(events):
    tasks, executors, leaving, started = [], [], set(), []
    scheduler = Scheduler(float("inf"), lambda task: tasks[task][0])

    def assign():
        for task in scheduler.assign():
            assert scheduler.running[task].executor not in leaving
            started.append(task)
        for number, (capacity, capabilities, slots) in enumerate(executors):
            here = [
                task
                for task, placement in scheduler.running.items()
                if placement.executor == number
            ]
            assert sum((tasks[task][0] for task in here), Resources(0)).fits(capacity)
            assert (len(here) <= slots, {tasks[task][1] for task in here} <= capabilities) == (
                True,
                True,
            )
            for task, need, _ in scheduler.waiting() if not here and number not in leaving else ():
                assert not (need in capabilities and tasks[task][0].fits(capacity))

    for what, *args in [*events, ("add", WHOLE, ALL, 1), *[("finish", 0)] * len(events)]:
        if what == "submit":
            size, need, kind, near = args
            tasks.append((size, need))
            scheduler.submit(len(tasks) - 1, -size.cpu, kind, need, near)
        elif what == "add":
            executors.append(args)
            scheduler.add(len(executors) - 1, *args)
        elif what == "remove" and executors:
            leaving.add(args[0] % len(executors))
            scheduler.remove(args[0] % len(executors))
        elif what == "finish" and scheduler.running:
            scheduler.finish(list(scheduler.running)[args[0] % len(scheduler.running)])
        assign()
    assert sorted(started) == list(range(len(tasks)))


def test_a_task_for_a_whole_alloc_is_not_starved_by_a_stream_of_small_ones():
    scheduler = Scheduler(float("inf"), lambda task: WHOLE if task == "large" else Resources(1))
    for executor in range(5):
        scheduler.add(executor, WHOLE, ALL, 99)
    for task in range(1000):
        scheduler.submit(task, 0, "small", "container")
    running = scheduler.assign()
    scheduler.submit("large", 1, "large", "container")
    finished = 0
    while "large" not in running:
        scheduler.finish(running.pop(0))
        running, finished = running + scheduler.assign(), finished + 1
    assert finished <= 2 * 40


def test_a_simulated_cluster_stays_busy():
    found = runpy.run_path(str(ROOT / "bench/simulation.py"))["simulate"](
        executors=50, execs=40_000
    )
    assert (found["done"], found["placed"] > 40_000, found["busy_while_work_waits"] > 0.9) == (
        40_000,
        True,
        True,
    )


def offer(name, cpus, mem, price):
    return Offer(name, cpus, mem * GiB, price, price / 3, True)


OFFERS = [
    offer(f"{family}.{cpus}", cpus, ratio * cpus, price * cpus)
    for family, ratio, price in (("c", 2, 0.04), ("ca", 2, 0.045), ("m", 4, 0.05), ("r", 8, 0.065))
    for cpus in (2, 4, 8, 16, 32, 64, 128)
]


def want(number, cpu=1, mem=1, need="container", seconds=None):
    return Demand(need, Resources(cpu, mem * GiB), number, seconds)


SMALL = Room(OFFERS[0].capacity(), is_spot=True)


@pytest.mark.parametrize(
    ("wants", "busy", "coming", "rented"),
    [
        pytest.param([want(1)], [], [], {"c.2": 1}, id="the-cheapest-that-holds-it"),
        pytest.param([want(1, mem=100)], [], [], {"r.16": 1}, id="for-memory"),
        pytest.param([want(128)], [], [], {"c.64": 2}, id="few-large-but-not-huge"),
        pytest.param([want(1, cpu=100)], [], [], {"c.128": 1}, id="huge-if-it-must"),
        pytest.param([want(1, mem=100), want(8)], [], [], {"r.16": 1}, id="small-ones-fill-it"),
        pytest.param([want(2)], [], [SMALL], {}, id="one-is-coming"),
        pytest.param([want(2, need="steady")], [], [SMALL], {"c.2": 1}, id="spot-will-not-do"),
        pytest.param([want(100, seconds=1)], [SMALL], [], {}, id="too-brief-to-be-worth-it"),
        pytest.param([want(100, seconds=1)], [], [], {"c.2": 1}, id="brief-but-nowhere-to-run"),
    ],
)
def test_which_machines_are_rented(wants, busy, coming, rented):
    orders = choose(wants, busy, coming, OFFERS, 100, use_spot=True)
    assert {order.offers[0].name: order.number for order in orders} == rented
    assert all(order.is_spot == (wants[0].need != "steady") for order in orders)


@given(
    st.lists(
        st.builds(
            want, st.integers(1, 50), st.sampled_from([0.1, 1, 7]), st.integers(0, 90), needs
        ),
        max_size=4,
    ),
    st.floats(0, 30),
)
def test_whatever_is_rented_is_of_use_and_under_the_cap(wants, budget):
    orders = choose(wants, [], [], OFFERS, budget, use_spot=True)
    assert sum(order.most * order.number for order in orders) <= budget + 1e-9
    for order in orders:
        assert all(any(w.size.fits(o.capacity(order.disk)) for w in wants) for o in order.offers)
    assert bool(orders) >= (bool(wants) and budget > 1.1)


def test_two_clients_agree_which_machines_are_past_the_cap_and_a_run_is_charged_its_part():
    roster = Inventory(Offers({o.name: o for o in OFFERS}), started=3600)
    old, new = (Machine(id, "c.64", False, at, 0, "", "s") for id, at in (("b", 0), ("a", 3600)))
    roster.add([new])
    roster.update([old], now=3601)
    assert (roster.past(6), roster.past(3)) == ([], [new])
    roster.used.add("b")
    rate = 2.56 + (875 * 0.05 + 13_000 * 0.006) / 730  # With its disk's speed.
    assert roster.dollars(7200, idle_seconds=1800) == pytest.approx(rate + 1.5 * rate)
