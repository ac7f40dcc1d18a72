"""The task state machine, driven by lists of events. conftest.py validates it after each event."""

import random
from types import SimpleNamespace

import pytest

from dataspace_evaluator.core.digests import digest_of
from dataspace_evaluator.engine import state
from dataspace_evaluator.engine.progress import Counts
from dataspace_evaluator.engine.retries import MAX_REBUILDS, MAX_REPAIRS
from dataspace_evaluator.engine.tasks import BlobRequest, TaskState, WorkState
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.model.execs import ExecSpec
from dataspace_evaluator.model.executions import Execution, short_forms


def outputs(text):
    return (File(1, digest_of(text.encode())),)


class Run:
    """A table whose events and commands are text, such as `succeeded a x` and `Settle a`.

    A task's key is its letter, and `e` is an effect. `a=x` is the task `a`, bound by a version to
    the outputs `x`.
    """

    def __init__(self):
        self.counts = Counts()
        self.table = state.TaskTable(self.counts)
        self.table.evaluation_began()
        self.tasks = {}
        self.requests = {}

    def send(self, event):
        name, *arguments = event.split()
        commands = getattr(self, name)(*arguments)
        self.table.validate()
        return ", ".join(map(self._text, commands))

    def _text(self, command):
        subject = getattr(command, command.__struct_fields__[0])
        if isinstance(command, state.CheckBlobs):
            self.requests[self._name(subject)] = subject
        replacing = " replacing" if getattr(command, "replace", False) else ""
        return f"{type(command).__name__} {self._name(subject)}{replacing}"

    def _name(self, subject):
        if isinstance(subject, BlobRequest):
            return self._name(subject.work) if subject.work else "value"
        task = getattr(subject, "task", subject)
        return next((name for name, each in self.tasks.items() if each is task), subject)

    def ask(self, name, cached=None):
        key, _, bound = name.partition("=")
        execution = Execution("v", "", "", key, short_forms(outputs(bound))) if bound else None
        node = SimpleNamespace(spec=ExecSpec(script=(), outputs=(), effect=key == "e"))
        task, is_first = self.table.register(node, key, execution, hermetic=False)
        self.tasks[name] = task
        if not is_first or task.state is not TaskState.NEW:
            return []
        return self.table.looked_up([task], {task: outputs(cached)} if cached else {})

    def check(self, name, *makers):
        """Report the makers of the lost blobs that a task's inputs, or the run's value, have."""
        request = BlobRequest([]) if name == "value" else self.requests.pop(name)
        return self.table.blobs_checked(request, [self.tasks[maker] for maker in makers])

    def assigned(self, name, cached=None):
        work = self.tasks[name].work
        self.table.lock_granted(work)
        return self.table.about_to_start(work, cached and outputs(cached))

    def refused(self, name):
        return self.table.lock_refused(self.tasks[name].work, 1)

    def succeeded(self, name, text):
        return self.table.succeeded(self.tasks[name].work, outputs(text))

    def retried(self, name):
        return self.table.retried(self.tasks[name].work, 1)

    def input_lost(self, name):
        return self.table.input_lost(self.tasks[name].work)

    def failed(self, name):
        return self.table.failed(self.tasks[name].work)

    def allowed(self, name):
        return self.table.effect_allowed(self.tasks[name])

    def committed(self, key=None, text=None):
        return self.table.committed({key: outputs(text)} if key else {})

    def restart(self):
        return self.table.evaluation_began()

    def halt(self):
        return self.table.halted()


def started(name):
    return [
        (f"ask {name}", f"CheckBlobs {name}"),
        (f"check {name}", f"Queue {name}"),
        (f"assigned {name}", f"Start {name}"),
    ]


A_IS_CACHED = [("ask a x", "Settle a")]
A_IS_REBUILDING_FOR_B = [
    *A_IS_CACHED,
    ("ask b", "CheckBlobs b"),
    ("check b a", "CheckBlobs a"),
    ("check a", "Queue a"),
    ("assigned a", "Start a"),
]

# Each case has the events with the commands that they give, then each task's state and outputs,
# and then how many execs were executed, were cached and failed.
CASES = {
    "a hit": ([*A_IS_CACHED, ("ask a", "")], "a done x", (0, 1, 0)),
    "a miss": (
        [*started("a"), ("succeeded a x", "Record a, Settle a"), ("committed", "Release a")],
        "a done x",
        (1, 0, 0),
    ),
    "a lost blob is rebuilt to equal bytes": (
        [*A_IS_REBUILDING_FOR_B, ("succeeded a x", "Record a replacing, Queue b")],
        "a done x, b building",
        (1, 0, 0),
    ),
    "a lost blob is rebuilt to different bytes": (
        [
            *A_IS_REBUILDING_FOR_B,
            ("succeeded a y", "Record a replacing, ReportStale a"),
            ("restart", ""),
            ("ask a", ""),
        ],
        "a done y, b new",
        (1, 0, 0),
    ),
    "two requests share one rebuild": (
        [
            *A_IS_REBUILDING_FOR_B,
            ("check value a", ""),
            ("succeeded a x", "Record a replacing, Queue b, Resume value"),
        ],
        "a done x, b building",
        (1, 0, 0),
    ),
    "nothing starts on stale inputs": (
        [
            *A_IS_REBUILDING_FOR_B,
            *started("c")[:2],
            ("succeeded a y", "Record a replacing, ReportStale a"),
            ("assigned c", "Release c"),
        ],
        "a done y, b building, c new",
        (1, 0, 0),
    ),
    "a rebuild fails": (
        [*A_IS_REBUILDING_FOR_B, ("failed a", "Release a"), ("check value a", "")],
        "a rebuild_failed x, b building",
        (0, 1, 1),
    ),
    "a repair": (
        [
            *A_IS_CACHED,
            *started("b"),
            ("input_lost b", "Release b, CheckBlobs b"),
            *A_IS_REBUILDING_FOR_B[2:],
            ("succeeded a x", "Record a replacing, Queue b"),
            ("assigned b", "Start b"),
            ("succeeded b y", "Record b, Settle b"),
        ],
        "a done x, b done y",
        (2, 0, 0),
    ),
    "a blob is repaired before a second exec reports its loss": (
        [
            *A_IS_CACHED,
            *started("b"),
            *started("c"),
            ("input_lost b", "Release b, CheckBlobs b"),
            *A_IS_REBUILDING_FOR_B[2:],
            ("succeeded a x", "Record a replacing, Queue b"),
            ("input_lost c", "Release c, CheckBlobs c"),
            ("check c", "Queue c"),
        ],
        "a done x, b building, c building",
        (1, 0, 0),
    ),
    "another run wins the lock, and records its outputs": (
        [
            *started("a")[:2],
            ("refused a", "Requeue a"),
            ("assigned a x", "Release a, Reuse a, Settle a"),
        ],
        "a done x",
        (0, 1, 0),
    ),
    "another run wins the lock, and fails": (
        [*started("a")[:2], ("refused a", "Requeue a"), ("assigned a", "Start a")],
        "a building",
        (0, 0, 0),
    ),
    "another run has rebuilt a blob to different bytes": (
        [*A_IS_REBUILDING_FOR_B[:-1], ("assigned a y", "Release a, ReportStale a")],
        "a done y, b building",
        (0, 1, 0),
    ),
    "another machine records other outputs first": (
        [
            *started("a"),
            ("succeeded a x", "Record a, Settle a"),
            ("committed a y", "Release a, ReportStale a"),
        ],
        "a done y",
        (1, 0, 0),
    ),
    "a late result after a restart is kept": (
        [*started("a"), ("restart", ""), ("succeeded a x", "Record a, Settle a"), ("ask a", "")],
        "a done x",
        (1, 0, 0),
    ),
    "an exec that runs through a restart is not started twice": (
        [*started("a"), ("restart", ""), ("ask a", ""), ("succeeded a x", "Record a, Settle a")],
        "a done x",
        (1, 0, 0),
    ),
    "a late rebuild resumes no request from before the restart": (
        [*A_IS_REBUILDING_FOR_B, ("restart", ""), ("succeeded a x", "Record a replacing")],
        "a done x, b new",
        (1, 0, 0),
    ),
    "an exec that is no longer wanted is not repaired": (
        [*started("a"), ("restart", ""), ("input_lost a", "Release a")],
        "a new",
        (0, 0, 0),
    ),
    "a failure lasts through a restart": (
        [*started("a"), ("failed a", "Release a"), ("restart", ""), ("ask a", "")],
        "a failed",
        (0, 0, 1),
    ),
    "a retry keeps its lock": (
        [
            *started("a"),
            ("retried a", "Requeue a"),
            ("assigned a", "Start a"),
            ("succeeded a x", "Record a, Settle a"),
            ("committed", "Release a"),
        ],
        "a done x",
        (1, 0, 0),
    ),
    "a retry that is dropped releases its lock": (
        [*started("a"), ("retried a", "Requeue a"), ("halt", "Release a")],
        "a new",
        (0, 0, 0),
    ),
    "an effect is deferred, and is never recorded or rebuilt": (
        [
            ("ask e", "DeferEffect e"),
            ("allowed e", "CheckBlobs e"),
            *started("e")[1:],
            ("succeeded e x", "Release e, Settle e"),
            ("check value e", "Resume value"),
        ],
        "e done x",
        (1, 0, 0),
    ),
    "an effect that asked for a retry may be begun again after a restart": (
        [
            ("ask e", "DeferEffect e"),
            ("allowed e", "CheckBlobs e"),
            *started("e")[1:],
            ("retried e", "Requeue e"),
            ("restart", "CancelEffect e, Release e"),
        ],
        "e new",
        (0, 0, 0),
    ),
    "a version takes no other outputs, from the cache or from its exec": (
        [
            *started("a=x")[:2],
            ("assigned a=x y", "Start a=x"),
            ("succeeded a=x y", "Release a, ReportMismatch a=x"),
        ],
        "a=x failed",
        (0, 0, 1),
    ),
    "a version's outputs are not recorded for a key that others use": (
        [
            *started("a"),
            *started("a=x"),
            ("succeeded a=x x", "Settle a=x"),
            ("succeeded a y", "Record a, Settle a"),
            ("committed", "Release a"),
        ],
        "a done y, a=x done x",
        (2, 0, 0),
    ),
}


def play(events):
    run = Run()
    for event, commands in events:
        assert run.send(event) == commands, event
    return run


@pytest.mark.parametrize(("events", "tasks", "counts"), CASES.values(), ids=CASES)
def test_events(events, tasks, counts):
    run = play(events)
    texts = {None: "", outputs("x"): " x", outputs("y"): " y"}
    states = (f"{name} {task.state}{texts[task.outputs]}" for name, task in run.tasks.items())
    assert ", ".join(states) == tasks
    assert (run.counts.executed, run.counts.cached, run.counts.failed) == counts


def test_a_blob_that_keeps_getting_lost_is_left_for_its_reader_to_report():
    rebuild = [
        ("check value a", "CheckBlobs a"),
        *started("a")[1:],
        ("succeeded a x", "Record a replacing, Resume value"),
    ]
    run = play([*A_IS_CACHED, *rebuild * MAX_REBUILDS])
    assert run.send("check value a") == "Resume value"


def test_effects_wait_for_a_rebuild_that_runs_through_a_restart():
    run = play([*A_IS_REBUILDING_FOR_B, ("restart", "")])
    assert not run.table.rebuilds
    run.send("ask a")
    assert run.table.rebuilds == {run.tasks["a"].work}


def test_a_restart_waits_for_the_queued_rebuilds():
    run = play(A_IS_REBUILDING_FOR_B[:-1])
    assert not run.table.may_restart()
    run.send("assigned a")
    assert run.table.may_restart()


def test_an_illegal_transition_is_refused():
    with pytest.raises(AssertionError, match="queued work cannot become queued"):
        play([*started("a")[:2], ("retried a", "")])


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: run.table.locks.clear(),
        lambda run: run.table.rebuilds.clear(),
        lambda run: setattr(run.tasks["a"], "work", None),
        lambda run: setattr(run.tasks["b"], "outputs", outputs("x")),
        lambda run: setattr(run.tasks["a"].work.needed_by[0], "unmet", 0),
    ],
)
def test_validate_notices_damage(damage):
    run = play(A_IS_REBUILDING_FOR_B)
    damage(run)
    with pytest.raises(AssertionError):
        run.table.validate()


NAMES = ["a", "a=x", "b", "c", "d", "e"]


def lost_makers(run, chance, before):
    """Choose makers among the current tasks that come earlier, so that there is no cycle."""
    earlier = {name: run.tasks[name] for name in NAMES[:before] if name in run.tasks}
    current = (name for name, task in earlier.items() if task.generation == run.table.generation)
    return " ".join(name for name in current if earlier[name].outputs and chance.random() < 0.4)


def next_steps(run, chance):
    """Yield the events that would move some unfinished task on."""
    for name, task in run.tasks.items():
        text = chance.choice("xxxy")
        if task.state is TaskState.DEFERRED:
            yield f"allowed {name}"
        elif name in run.requests and run.requests[name].work is task.work:
            yield f"check {name} {lost_makers(run, chance, NAMES.index(name))}"
        elif task.work and task.work.state is WorkState.QUEUED:
            yield from [f"assigned {name}", f"assigned {name}", f"assigned {name} {text}"]
            if not task.work.has_lock:
                yield f"refused {name}"
        elif task.work and task.work.state is WorkState.RUNNING:
            yield from [f"succeeded {name} {text}"] * 6
            yield from [f"retried {name}", f"failed {name}"]
            if task.retries.repairs < MAX_REPAIRS:
                yield f"input_lost {name}"


def outside_events(run, chance):
    name = chance.choice(NAMES)
    return [
        *[f"ask {name}", f"ask {name}" if name == "e" else f"ask {name} x"] * 2,
        f"check value {lost_makers(run, chance, len(NAMES))}",
        chance.choice(["restart", "committed", "committed b y"]),
    ]


def test_random_events_keep_the_invariants():
    kinds = set()
    for seed in range(150):
        chance, run, locks = random.Random(seed), Run(), set()
        for number in range(1000):
            events = list(next_steps(run, chance))
            if number < 80:
                events += outside_events(run, chance)
            event = chance.choice(events) if events else "committed"
            before = {task: task.outputs for task in run.tasks.values() if task.outputs}
            commands = run.send(event).split(", ")
            if event.startswith("assigned"):
                locks.add(event.split()[1][0])
            for command in filter(None, commands):
                kind, subject, *_ = command.split()
                kinds.add(kind)
                if kind == "Release":
                    locks.remove(subject)
                elif kind == "Start":
                    assert subject[0] in locks
                    assert not run.table.stale or run.tasks[subject].work.purpose == "rebuild"
            # Outputs that a node may have seen never change without a restart.
            assert run.table.stale or all(task.outputs == was for task, was in before.items())
            if not events:
                break
        assert (events, locks) == ([], set()), seed
        # Only a failed rebuild, or a restart that is due, can leave work waiting for good.
        has_failure = any(task.state is TaskState.REBUILD_FAILED for task in run.tasks.values())
        assert has_failure or run.table.stale or not run.table.work[WorkState.BLOCKED], seed
    assert kinds == {command.__name__ for command in state.Command.__args__}
