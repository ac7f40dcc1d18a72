"""Who is blamed for a kill, with real processes. The test says when one is counted and sampled."""

import os
from subprocess import PIPE

import pytest

from dataspace_evaluator.sandbox.exit_status import Exit
from dataspace_evaluator.sandbox.oom import OomDetector
from support.cloud import running

LARGE = 1 << 30


@pytest.fixture
def shell():
    """It has a child for a moment, for each line that it is given."""
    script = "while read -r _; do /bin/true; echo; done"
    with running(["bash", "-c", script], stdin=PIPE, stdout=PIPE, bufsize=0) as process:
        yield process


@pytest.fixture
def kills():
    return []


@pytest.fixture
def suspect(kills, shell):
    """It has been sampled once, and then a kill has been counted."""
    (suspect := OomDetector(kills.__len__)).observe({shell.pid: LARGE})
    kills.append("a kill")
    return suspect


def is_blamed(suspect, shell, samples=2, status=0):
    for _ in range(samples):
        suspect.observe({shell.pid: LARGE})
    return suspect.was_oom_killed(Exit(status))


def test_a_script_that_outlasts_a_kill_is_clear_of_that_one_unless_it_fails(suspect, shell, kills):
    assert not is_blamed(suspect, shell)
    assert is_blamed(suspect, shell, status=1)
    kills.append("another")
    assert is_blamed(suspect, shell, samples=0)


def test_a_sample_that_began_before_the_kill_clears_nothing(suspect, shell):
    assert is_blamed(suspect, shell, samples=1)


def test_a_victim_that_is_sampled_as_it_dies_is_no_survivor(suspect, shell):
    shell.kill()
    os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)
    assert is_blamed(suspect, shell)


def test_a_victim_may_have_come_and_gone_between_two_samples(suspect, shell):
    shell.stdin.write(b"\n")
    shell.stdout.readline()
    assert is_blamed(suspect, shell, samples=5)
