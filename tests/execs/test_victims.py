"""Who is blamed for a kill, with real processes. The test says when one is counted and sampled."""

import os
from contextlib import ExitStack

import pytest

from dataspace_evaluator.execs.exits import Exit
from dataspace_evaluator.execs.victims import Suspect
from support.cloud import running

LARGE = 1 << 30


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda: stack.enter_context(running(["sleep", 600]))


@pytest.fixture
def kills():
    return []


@pytest.fixture
def suspect(kills):
    return Suspect(kills.__len__)


def test_a_large_process_that_outlasts_a_kill_is_clear(suspect, kills, start):
    suspect.observe(sizes := {start().pid: LARGE})
    kills.append("another's")
    suspect.observe(sizes)
    assert not suspect.was_struck(Exit(mem=LARGE))
    assert suspect.was_struck(Exit(mem=2 * LARGE)), "a larger one came and went between samples"


def test_a_victim_that_was_sampled_as_it_died_is_no_survivor(suspect, kills, start):
    suspect.observe(sizes := {(victim := start()).pid: LARGE})
    victim.kill()
    os.waitid(os.P_PID, victim.pid, os.WEXITED | os.WNOWAIT)
    kills.append(victim)
    suspect.observe(sizes)
    assert suspect.was_struck(Exit(mem=LARGE))


def test_a_process_that_takes_the_place_of_a_brief_victim_is_no_survivor(suspect, kills, start):
    suspect.observe(shell := {start().pid: 1 << 20})
    kills.append("never sampled")
    suspect.observe(shell | {start().pid: LARGE})
    assert suspect.was_struck(Exit(mem=LARGE))
