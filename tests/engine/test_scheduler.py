"""The scheduler, the estimator and the retry rules, as pure state."""

from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.engine.oom_retry import memory_limit
from dataspace_evaluator.engine.retries import next_try
from dataspace_evaluator.engine.scheduling.estimates import ResourceEstimator
from dataspace_evaluator.engine.scheduling.scheduler import Scheduler
from dataspace_evaluator.model.execs import HOST_RUNTIME, ExecSpec, Resources, Step, Usage
from dataspace_evaluator.runtimes.registry import DOCKER

MiB, GiB = 1 << 20, 1 << 30
CAPACITY = Resources(4, 8, 8)
requests = st.builds(
    Resources, st.sampled_from([0.1, 1, 3, 4, 9]), st.integers(0, 9), st.integers(0, 9)
)


class Machine:
    def __init__(self, capacity=CAPACITY, max_running=100):
        self.asked, self.started, self.running = [], [], []
        self.scheduler = Scheduler(max_running, lambda task: self.asked[task].at_most(capacity))
        self.scheduler.add("machine", capacity, frozenset({"here"}), 100)

    def submit(self, request, priority=0):
        self.asked.append(request)
        self.scheduler.submit(len(self.asked) - 1, priority, request, "here")
        return len(self.asked) - 1

    def finish(self, task):
        self.running.remove(task)
        self.scheduler.finish(task)

    def assign(self):
        assigned = self.scheduler.assign()
        self.started += assigned
        self.running += assigned
        return assigned


@given(
    st.lists(st.tuples(requests, st.integers(0, 3)) | st.integers(0, 9), max_size=60),
    st.integers(1, 6),
)
def test_tasks_fit_and_each_starts_once(events, max_running):
    """An event is a new request with its priority, or which of the running tasks finishes."""
    machine = Machine(max_running=max_running)
    for event in [*events, *[0] * len(events)]:
        if isinstance(event, tuple):
            machine.submit(*event)
        elif machine.running:
            machine.finish(machine.running[event % len(machine.running)])
        machine.assign()
        assert len(machine.running) <= max_running
        for name in ("cpu", "mem", "disk"):
            most = getattr(CAPACITY, name)
            used = sum(min(getattr(machine.asked[task], name), most) for task in machine.running)
            assert used <= most + 1e-6
        assert machine.running or len(machine.started) == len(machine.asked)
    assert (sorted(machine.started), machine.running) == (list(range(len(machine.asked))), [])


@given(
    st.lists(requests, min_size=1, max_size=5),
    requests,
    st.lists(requests, min_size=1, max_size=4),
    st.data(),
)
def test_a_large_task_waits_for_two_waves_at_most(first, large, stream, data):
    """However many more urgent tasks keep coming. No task takes more than three ticks."""
    machine, ends = Machine(), {}
    for request in first:
        machine.submit(request)
        ends |= dict.fromkeys(machine.assign(), data.draw(st.integers(1, 3)))
        if len(machine.started) < len(machine.asked):
            break
    else:
        machine.submit(large)
    waiter = len(machine.asked) - 1
    for tick in count(1):
        ends |= {task: tick - 1 + data.draw(st.integers(1, 3)) for task in machine.assign()}
        if waiter in machine.started:
            break
        assert tick <= 6
        for request in stream:
            machine.submit(request, priority=tick)
        for task in [task for task in machine.running if ends[task] <= tick]:
            machine.finish(task)


def test_small_tasks_use_the_room_that_a_large_one_cannot_yet():
    machine = Machine()
    long, large = machine.submit(Resources(1)), machine.submit(Resources(4))
    small = [machine.submit(Resources(1)) for _ in range(6)]
    assert machine.assign() == [long, *small[:3]]
    machine.finish(small[0])
    assert machine.assign() == [small[3]]
    for task in (long, *small[1:3]):
        machine.finish(task)
        assert machine.assign() == []
    machine.finish(small[3])
    assert machine.assign() == [large]


def test_the_most_urgent_goes_first_and_equals_keep_their_order():
    machine = Machine()
    for priority in (1, 5, 1, 3):
        machine.submit(Resources(1), priority)
    assert machine.assign() == [1, 3, 0, 2]


def test_fractions_of_a_core_add_up():
    machine = Machine(Resources(3))
    for _ in range(31):
        machine.submit(Resources(0.1))
    assert len(machine.assign()) == 30


STEP = Step("main.f", "main.rf", 1, "", "profile")
SEEN = Usage(mem=400 * MiB, input_size=GiB)


@pytest.mark.parametrize(
    ("earlier", "now", "asked", "input_size", "mem"),
    [
        pytest.param(0, 0, 8 * GiB, GiB, 8 * GiB, id="nothing-known"),
        pytest.param(0, 1, MiB, GiB, 500 * MiB, id="one-raises"),
        pytest.param(2, 17, 8 * GiB, GiB, 8 * GiB, id="too-few-to-lower"),
        pytest.param(3, 0, 8 * GiB, MiB, 500 * MiB, id="earlier-runs-lower"),
        pytest.param(0, 20, 8 * GiB, GiB, 500 * MiB, id="this-run-lowers"),
        pytest.param(3, 0, 8 * GiB, 2 * GiB, 1000 * MiB, id="scaled-by-input"),
        pytest.param(3, 0, 8 * GiB, 3 * GiB, 8 * GiB, id="input-beyond-experience"),
    ],
)
def test_memory_is_sized_from_use(earlier, now, asked, input_size, mem):
    estimator = ResourceEstimator(lambda _: [SEEN] * earlier)
    for _ in range(now):
        estimator.add(STEP, SEEN)
    assert estimator.size(STEP, Resources(2, asked), input_size) == Resources(2, mem)


@pytest.mark.parametrize(
    ("runtime", "asked", "limits"),
    [
        (DOCKER, GiB, [1, 2, 8, 64]),
        (DOCKER, 20 * GiB, [20, 40, 64]),
        (DOCKER, 99 * GiB, [64]),
        (DOCKER, 0, [0, 0]),
        (HOST_RUNTIME, GiB, [0, 0]),
    ],
)
def test_retries_for_memory_reach_the_whole_machine_and_stop(runtime, asked, limits):
    spec = ExecSpec(script=(), outputs=(), runtime=runtime, resources=Resources(1, asked))
    capacity = Resources(8, 64 * GiB)
    sizes = [spec.resources.at_most(capacity)]
    while retry := next_try(spec, "memory", len(sizes) - 1, sizes[-1], capacity):
        sizes.append(retry.at_least)
    assert [memory_limit(spec, size, capacity) // GiB for size in sizes] == limits
    assert sizes[-1].mem == capacity.mem


def test_an_effect_is_retried_only_if_it_asks():
    spec = ExecSpec(script=(), outputs=(), effect=True)
    retried = [
        bool(next_try(spec, t, 0, Resources(), CAPACITY)) for t in ("memory", "disk", "temporary")
    ]
    assert retried == [False, False, True]
