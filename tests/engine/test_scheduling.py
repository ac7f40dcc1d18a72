"""Which execs run, and when."""

import os
import subprocess
from pathlib import Path

import pytest

from support import write
from support.engine import module, one_exec, run_counted, until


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
    module('(sh("test -e fixed") ~> sh(": dependent"), sh(": a") ~> sh(": b"))')
    assert run_counted(cli, "main.rf", "-j", 1, status=1) == (2, 0, 1)
    assert run_counted(cli, "main.rf", status=1) == (0, 2, 1)
    write({"fixed": ""})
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
    module('[sh("echo log; exit 1 # " + make("$/strings").FromInt(n)) | n <- range(0, 52)]')
    message = cli.fails("run", "main.rf")
    assert (message.count("    log\n"), "2 more failed" in message) == (50, True)
    assert cli.ok("logs").count("\nlog") == 52


def test_a_fold_deeper_than_the_recursion_limit(cli):
    module('fold(func(sum, n int) => sum + 1, range(0, 30000), len(sh(":")))')
    assert cli.ok("run", "main.rf") == "30000"


@pytest.mark.slow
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


def order():
    return Path("order").read_text().split()


def test_what_unlocks_the_most_goes_first(cli):
    step = one_exec(
        f"echo {{{{name}}}} >> {os.getcwd()}/order; cat {{{{f}}}} <(echo {{{{name}}}}) > {{{{out}}}}"
    )
    write({"seed": "", "main.rf": step.replace("val Main", "func step(f file, name string)") + """
        val seed = file("seed")
        val hub = step(seed, "hub")
        val Main = (
            step(seed, "leaf"),
            fold(step, ["chain", "2nd", "3rd"], seed),
            [step(hub, name) | name <- ["a", "b", "c", "d"]],
        )
    """})  # fmt: skip
    assert run_counted(cli, "main.rf", "-j", 1) == (9, 0, 0)
    assert order()[:2] == ["hub", "chain"]


@pytest.mark.parametrize("asks", ["cpu := 3", "mem := 999 * TiB", "disk := 999 * TiB"])
def test_execs_that_do_not_fit_together_take_turns(cli, asks):
    module('[sh("mkdir busy; sleep 0.05; rmdir busy; : " + n) | n <- ["0", "1", "2"]]', asks)
    assert run_counted(cli, "main.rf", "-j", 4) == (3, 0, 0)


def test_a_request_gives_way_to_what_earlier_runs_used(cli):
    module('[sh(": " + n) | n <- ["a", "b", "c"]]', "mem := 999 * TiB")
    cli.ok("run", "main.rf")
    meet = until("[ -e 0 -a -e 1 ]")
    module(f'[sh("touch " + n + "; {meet}") | n <- ["0", "1"]]', "mem := 999 * TiB")
    assert run_counted(cli, "main.rf", "-j", 2) == (2, 0, 0)


def test_an_error_in_the_program_lets_running_execs_finish_and_starts_no_more(cli):
    slow = f'sh("touch started; {until("[ -e go ]")}; sleep 0.3")'
    fails = f'if len(sh("{until("[ -e started ]")}; touch go")) == 0 {{ panic("no") }} else {{ 1 }}'
    module(f'({slow} ~> sh("touch ran"), {fails})')
    assert run_counted(cli, "main.rf", "-j", 2, status=1) == (2, 0, 0)
    assert not Path("ran").exists()
