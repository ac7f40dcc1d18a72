"""`runs`, `logs`, `shell`, `forget`, `verify`, and progress."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from dataspace.cli import progress
from support import write
from support.engine import as_json, module, one_exec, run_counted, started, until, wait_for


@pytest.mark.parametrize("command", ["why", "logs", "shell", "runs 7", "why 0", "forget nothing"])
def test_an_empty_history_gets_a_message(cli, command):
    assert cli.fails(*command.split()).startswith("error: ")


def test_runs_are_listed_with_their_counts(cli):
    write({"pure.rf": "val Main = 1"})
    module('(sh("echo a"), sh("test -e fixed"))')
    cli.fails("run", "main.rf")
    write({"fixed": ""})
    for target in ("main.rf", "pure.rf", "main.rf:Main/0"):
        cli.ok("run", target)
    fields = "id", "target", "state", "executed", "cached", "failed"
    assert [tuple(run[f] for f in fields) for run in as_json(cli, "runs")] == [
        (3, "main.rf:Main/0", "done", 0, 1, 0),
        (2, "main.rf", "done", 1, 1, 0),
        (1, "main.rf", "failed", 1, 0, 1),
    ]
    assert len(cli.ok("runs", "-n", 2).splitlines()) == 3
    assert "main.sh (test -e fixed): the script failed with status 1" in cli.ok("runs", 1)


def test_a_log_is_found_by_id_label_output_or_run_even_once_cached(cli):
    write({"main.rf": one_exec("echo said; echo 1 > {{out}}")})
    digest = cli.ok("run", "main.rf")
    [attempt] = as_json(cli, "runs", 1)["execs"]
    cli.ok("run", "main.rf")
    for text in (attempt["id"], attempt["id"][:6], "main.Main", "Main", "main.rf:Main", digest, 1):
        assert cli.ok("logs", text) == "said"
    assert "did you mean `main.Main`" in cli.fails("logs", "main.Mian")


def test_a_live_log_can_be_read_and_followed(cli):
    module(f'sh("echo early; {until("[ -e go ]")}; echo late")')
    with started("run", "main.rf"):
        wait_for(lambda: cli("logs").out == "early\n")
        assert as_json(cli, "runs")[0]["state"] == "running"
        with started("logs", "sh", "--follow") as follower:
            assert follower.stdout.readline() == "early\n"
            write({"go": ""})
            assert (follower.stdout.read(), follower.wait()) == ("late\n", 0)


def shell(*args, **options):
    return subprocess.run(["dataspace", "shell", *args], capture_output=True, text=True, **options)


def test_a_shell_has_the_failed_execs_inputs_and_variables(cli, any_image):
    before = one_exec("echo made > {{out}}").replace("Main", "made")
    script = """cat {{made}} {{file("a")}} {{dir("d")}}/b {{make("$/files").Create("inline")}}
        echo $MODE; echo > {{out}}; false"""
    write(
        {
            "main.rf": one_exec(script, "out file", any_image, 'env := ["MODE": "!"]', before),
            "a": "a",
            "d/b": "b",
        }
    )
    cli.fails("run", "main.rf")
    assert shell("-c", "bash $script", cwd="/").stdout == "made\nabinline!\n"
    done = shell(input="echo $MODE; exit 3")
    assert (done.stdout, done.returncode) == ("!\n", 3)
    write({"a": "z"})
    assert "a has changed since this exec ran" in shell("Main", "-c", ":").stderr


def on_a_terminal(*args):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen(
        ["setsid", "-c", "dataspace", *args], stdin=theirs, stdout=theirs, stderr=theirs, env=env
    )
    os.close(theirs)
    return process, open(ours, "r+b", buffering=0)


def read_until(terminal, pattern):
    seen = b""
    while not re.search(pattern, re.sub(rb"\x1b\[[0-9;?]*[a-zA-Z]", b"", seen)):
        with suppress(OSError):
            seen += terminal.read(4096)
            continue
        pytest.fail(f"it ended with {seen}")


def test_a_shell_takes_the_terminal(cli, any_image):
    write({"main.rf": one_exec("touch {{out}}", image=any_image)})
    cli.ok("run", "main.rf")
    process, terminal = on_a_terminal("shell")
    with process, terminal:
        read_until(terminal, rb"[#$] $")
        terminal.write(b"(echo $((6 * 7)); exec sleep 100)\n")
        read_until(terminal, rb"42")
        terminal.write(b"\x03")
        read_until(terminal, rb"[#$] $")
        terminal.write(b"exit 5\n")
        assert process.wait() == 5


def test_progress_is_live_on_a_terminal():
    slow = until("[ -e go ]")
    module(f'[sh(s) | s <- ["sleep 0.3", ": [b]1; {slow}", ": 2; {slow}"]]')
    process, terminal = on_a_terminal("run", "main.rf", "-j", "1")
    with process, terminal:
        read_until(
            terminal,
            rb"1 executed, 1 running, 1 waiting, about \S+ left\s+\S+s +main.sh \(: \[b\]1;.* running",
        )
        write({"go": ""})
        read_until(terminal, rb"execs: 3 executed")


def test_progress_is_plain_lines_elsewhere(cli, monkeypatch):
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 0.05)
    module('sh("sleep 0.5")')
    printed = cli("run", "main.rf").err
    assert re.search(r"^\[\S+s\] 1 running$", printed, re.MULTILINE)
    assert not re.search("[\x1b\r]", printed)


def test_forgetting_reruns_one_exec_and_only_what_then_changes(cli):
    first = one_exec(f"cat {os.getcwd()}/unseen > {{{{out}}}}").replace("Main", "first")
    write({"main.rf": first + one_exec("cat {{first}} > {{out}}; echo >> {{out}}"), "unseen": "1"})
    cli.ok("run", "main.rf")
    for text, counts in [("1", (1, 1, 0)), ("2", (2, 0, 0))]:
        write({"unseen": text})
        cli.ok("forget", "first")
        assert "has no cached result" in cli.fails("forget", "first")
        assert run_counted(cli, "main.rf") == counts


def test_forgetting_many_has_to_be_meant(cli):
    module('[sh(": a"), sh(": b")]')
    cli.ok("run", "main.rf")
    assert "any of 2 execs" in cli.fails("forget", "sh", status=2)
    cli.ok("forget", "sh", "--all")
    assert run_counted(cli, "main.rf") == (2, 0, 0)


def test_verify_blames_only_the_exec_that_varies_and_changes_nothing(cli):
    write({"main.rf": """
        val noisy = exec(image := "host") (out dir) {" cd {{out}}; echo $SRANDOM > noise; echo > same "}
        val known = exec(image := "host", nondeterministic := true) (out file) {" echo $SRANDOM > {{out}} "}
        val Steady = exec(image := "host") (out dir) {" echo > {{out}}/f "}
        val Main = exec(image := "host") (out file) {" cat {{noisy}}/* {{known}} {{Steady}}/f > {{out}} "}
    """})  # fmt: skip
    assert cli.ok("verify", "main.rf:Steady") == "1 exec gave the same bytes again"
    before, outcome = cli.ok("run", "main.rf"), cli("verify", "main.rf")
    assert (outcome.status, outcome.out) == (1, "main.noisy\n  its output out/noise changed\n")
    assert "1 of 3 execs gave other bytes" in outcome.err
    assert cli.ok("run", "main.rf") == before
