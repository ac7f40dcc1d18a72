"""Runs that are killed, and runs that share a store."""

import os
import random
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import read_tree, write
from support.engine import as_json, module, one_exec, run_counted, started, until, wait_for

# Outputs are written in two goes, so that a kill can fall between them. Some are large.
PROGRAM = """
param salt int
func part(n int) = exec(image := "host") (out dir) {"
    echo {{n}} >> PROJECT/ran
    printf %{{n * 9000}}s > {{out}}/f; sleep 0.00{{n % 10}}; echo {{n}} {{salt}} >> {{out}}/f
"}
func add(total file, d dir) = exec(image := "host") (out file) {"
    cp {{total}} {{out}}; tail -c 9 {{d}}/f | tr -d ' ' >> {{out}}; wc -c < {{d}}/f >> {{out}}
"}
val Main = fold(add, [part(n) | n <- range(1, 25)], make("$/files").Create(""))
"""


def expected(salt):
    return "".join(f"{n}{salt}\n{n * 9000 + len(f'{n} {salt}') + 1}\n" for n in range(1, 25))


@pytest.fixture
def program(project):
    write({"main.rf": PROGRAM.replace("PROJECT", str(project)), "ran": ""})


def ran():
    return Path("ran").read_text().split()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("program")
def test_kills_at_random_moments(cli, home, seed):
    chance, killed = random.Random(seed), 0
    for salt in range(8):
        write({"ran": "", "got": "old"})
        with started("run", "main.rf", "-salt", salt, "-o", "got") as run:
            # By progress rather than by the clock, so that kills land mid-run on any machine.
            goal = chance.randrange(25)
            while len(ran()) < goal and run.poll() is None:
                time.sleep(0.001)
            time.sleep(chance.random() * (0.03 if goal else 0.3))
        killed += run.returncode == -signal.SIGKILL
        assert Path("got").read_text() in ("old", expected(salt))
        cli.ok("fsck")
        assert cli.ok("run", "main.rf", "-salt", salt, "-o", "-") + "\n" == expected(salt)
    assert killed >= 4
    cli.ok("gc")
    cli.ok("fsck")
    wait_for(lambda: not os.listdir(home / "tmp") + os.listdir(home / "leases"))


def test_a_killed_run_resumes_where_it_was(cli):
    module(f'sh("sleep 0.3; echo first >> ran") ~> sh("echo second >> ran; {until("[ -e go ]")}")')
    with started("run", "main.rf"):
        wait_for(lambda: os.path.exists("ran") and "second" in ran())
    write({"go": ""})
    assert run_counted(cli, "main.rf") == (1, 1, 0)
    assert ran() == ["first", "second", "second"]


@pytest.mark.slow
@pytest.mark.usefixtures("program")
def test_runs_that_share_execs_run_each_once(cli, home):
    with ExitStack() as stack:
        runs = [
            stack.enter_context(started("run", "main.rf", "-salt", 1, "-o", "-")) for _ in range(3)
        ]
        assert [run.communicate()[0] for run in runs] == [expected(1)] * 3
    assert sorted(map(int, ran())) == list(range(1, 25))
    counts = [(run["executed"], run["cached"]) for run in as_json(cli, "runs")]
    assert (sum(executed for executed, _ in counts), set(map(sum, counts))) == (48, {48})
    assert not os.listdir(home / "tmp")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["killed", "failed"])
def test_a_waiting_run_takes_over(ending):
    module(f'sh("if mkdir first; then {until("[ -e fail ]")}; false; fi")')
    with started("run", "main.rf") as first:
        wait_for(Path("first").exists)
        with started("run", "main.rf") as second:
            assert second.stderr.readline() == "waiting for another run of main.sh\n"
            first.kill() if ending == "killed" else write({"fail": ""})
            assert second.wait() == 0


@pytest.mark.slow
@pytest.mark.usefixtures("program")
def test_collecting_beside_live_runs_and_publishers_takes_nothing_of_theirs(cli):
    data = {f"{n}": f"{n:0{n * 1000}}" for n in range(1, 150)}
    write({f"data/{name}": text for name, text in data.items()})
    with (
        started("run", "main.rf", "-salt", 1, "-o", "-") as run,
        started("publish", "d", "data") as publish,
    ):
        while None in (run.poll(), publish.poll()):
            cli.ok("gc", "--keep", "0", "--results-only")
        out, err = run.communicate()
    assert (out, len(ran()), "rebuilding" in err) == (expected(1), 24, False)
    cli.ok("get", "d", "-o", "got")
    assert read_tree("got") == data
    cli.ok("fsck")


def test_a_result_is_recorded_before_it_is_delivered(cli):
    write({"main.rf": one_exec("echo a > {{out}}")})
    os.mkfifo("unread")
    with started("run", "main.rf", "-o", "unread"):
        wait_for(lambda: as_json(cli, "plan", "main.rf")["cached"])
    assert run_counted(cli, "main.rf") == (0, 1, 0)
