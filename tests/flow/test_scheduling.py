"""Which execs run, and when."""

import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataspace_evaluator.flow.scheduler import Scheduler
from dataspace_evaluator.tasks import Resources
from support import write
from support.engine import one_exec, run_counted

CAPACITY = Resources(4, 8, 8)
requests = st.builds(
    Resources, st.sampled_from([0.1, 1, 3, 4, 9]), st.integers(0, 9), st.integers(0, 9)
)


@given(st.lists(requests | st.integers(0, 9), max_size=60), st.integers(1, 6))
def test_tasks_fit_finish_and_are_never_overtaken(events, max_running):
    """An event is a new request, or which of the running tasks finishes."""
    scheduler = Scheduler(CAPACITY, max_running)
    asked, started, running = [], [], []
    for event in [*events, *[0] * len(events)]:
        if isinstance(event, Resources):
            scheduler.submit(len(asked), event)
            asked.append(event)
        elif running:
            scheduler.finish(running.pop(event % len(running)))
        assigned = scheduler.assign()
        started += assigned
        running += assigned
        assert len(running) <= max_running
        for name in ("cpu", "mem", "disk"):
            most = getattr(CAPACITY, name)
            assert sum(min(getattr(asked[task], name), most) for task in running) <= most + 1e-6
        assert running or len(started) == len(asked)
    assert (started, running) == (list(range(len(asked))), [])


def test_fractions_of_a_core_add_up():
    scheduler = Scheduler(Resources(3), 100)
    for task in range(31):
        scheduler.submit(task, Resources(0.1))
    assert len(scheduler.assign()) == 30


def module(main):
    """`sh(script)` runs a script in the project's directory."""
    start = f"cd {os.getcwd()}; {{{{script}}}}; touch {{{{out}}}}"
    function = one_exec(start).replace("val Main", "func sh(script string)")
    write({"main.rf": f"{function}\nval Main = {main}"})


def until(test):
    return f"until {test}; do ((SECONDS < 60)); sleep 0.01; done"


def test_execs_run_side_by_side(cli):
    meet = until("[ -e 0 -a -e 1 -a -e 2 ]")
    module(f'[sh("touch " + n + "; {meet}") | n <- ["0", "1", "2"]]')
    assert run_counted(cli, "main.rf", "-j", 3) == (3, 0, 0)


def test_one_job_means_one_at_a_time(cli):
    module('[sh("mkdir busy; sleep 0.05; rmdir busy; : " + n) | n <- ["0", "1", "2"]]')
    assert run_counted(cli, "main.rf", "-j", 1) == (3, 0, 0)


@pytest.mark.parametrize(
    "main",
    [
        '{ unused := sh("touch ran"); sh(":") }',
        '{a: sh("touch ran"), b: sh(":")}.b',
        'if len(sh(":")) > 0 { len(sh("touch ran")) } else { 0 }',
    ],
)
def test_what_is_not_needed_does_not_run(cli, main):
    module(main)
    assert run_counted(cli, "main.rf") == (1, 0, 0)
    assert not Path("ran").exists()


def test_independent_execs_finish_after_a_failure_which_is_not_cached(cli):
    module('(sh("test -e mended") ~> sh(": dependent"), sh(": a") ~> sh(": b"))')
    assert run_counted(cli, "main.rf", "-j", 1, status=1) == (2, 0, 1)
    assert run_counted(cli, "main.rf", status=1) == (0, 2, 1)
    write({"mended": ""})
    assert run_counted(cli, "main.rf") == (2, 2, 0)


def test_fail_fast_stops_what_runs_and_starts_nothing(cli):
    wait = until("[ -e never ]")
    module(f'(sh("{wait} || :; touch ran"), sh("false"), sh("touch ran"))')
    assert run_counted(cli, "main.rf", "-j", 2, "--fail-fast", status=1) == (0, 0, 1)
    assert not Path("ran").exists()


def test_finished_work_is_kept_when_the_program_fails(cli):
    module('if len(sh(":")) == 0 { panic("no") } else { 1 }')
    assert [run_counted(cli, "main.rf", status=1) for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]


def test_many_failures_are_summed_up(cli):
    module('[sh("exit " + a + b) | a <- ["1", "2", "3"], b <- ["0", "1", "2", "3"]]')
    message = cli.fails("run", "main.rf")
    assert (message.count("failed with status"), "2 more failed" in message) == (10, True)


def test_a_fold_deeper_than_the_recursion_limit(cli):
    module('fold(func(sum, n int) => sum + 1, range(0, 30000), len(sh(":")))')
    assert cli.ok("run", "main.rf") == "30000"


def test_a_long_chain_of_execs(cli):
    step = one_exec("echo $(($(< {{f}}) + 1)) > {{out}}")
    step = step.replace("val Main", "func step(f file, n int)")
    write({"main.rf": f'{step}\nval Main = fold(step, range(0, 300), file("zero"))', "zero": "0"})
    assert cli.ok("run", "main.rf", "-o", "-") == "300"
    assert run_counted(cli, "main.rf") == (0, 300, 0)


def test_a_module_whose_name_is_not_utf8(cli):
    name = os.fsdecode(b"caf\xe9.rf")
    write({name: one_exec("touch {{out}}")})
    subprocess.run(["dataspace", "run", name], check=True, capture_output=True)
    assert run_counted(cli, name) == (0, 1, 0)
