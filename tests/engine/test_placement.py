"""The scheduler with many executors, as pure state."""

import runpy

from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.engine.scheduling.scheduler import Scheduler
from dataspace_evaluator.model.execs import Resources
from support import ROOT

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
def test_tasks_go_only_where_they_fit_and_an_idle_executor_is_never_overlooked(events):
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


def test_a_task_for_a_whole_executor_is_not_starved_by_a_stream_of_small_ones():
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
