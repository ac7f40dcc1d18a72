"""Passing through collected results, and rebuilding no more of them than is needed."""

import os
from pathlib import Path

import pytest

from dataspace_evaluator.storage.blobs import damage
from support import read_tree, write
from support.engine import as_json, one_exec, run_counted, wait_for, with_drawn_collected
from support.store import sql

MODULE = """
param extra = ""
func step(name string, f file, how string) = exec(image := "host") (out file) {"
    echo {{name}} >> PROJECT/ran; { cat {{f}}; {{how}}; } > {{out}}
"}
val a = exec(image := "host") (out dir) {" echo a >> PROJECT/ran; FIRST > {{out}}/f "}
val b = step("b", map(a)["f"], "echo b")
val c = step("c", b, "echo c")
val Main = step("d", c, "echo d")
val Both = {d: Main, e: step("e", b, "echo e")}
val Size = len(b)
val Copied = make("$/files").Copy(b, "localfile://copy")
"""


def collected(cli, first="echo a"):
    write({"main.rf": MODULE.replace("PROJECT", os.getcwd()).replace("FIRST", first)})
    cli.ok("run", "main.rf")
    cli.ok("gc", "--results-only")
    Path("ran").write_text("")


def ran():
    return "".join(Path("ran").read_text().split())


@pytest.mark.parametrize(
    ("target", "runs"), [("Main", ""), ("Size", ""), ("Both", "abe"), ("Copied", "ab")]
)
def test_only_what_is_needed_is_rebuilt(cli, target, runs):
    collected(cli)
    assert as_json(cli, "plan", f"main.rf:{target}")["would_run"] == len(runs)
    cli.ok("run", f"main.rf:{target}")
    assert ran() == runs


def test_a_result_never_mixes_two_generations(cli):
    collected(cli, first="echo $SRANDOM")
    assert run_counted(cli, "main.rf:Both", "-o", "got") == (5, 0, 0)
    got = read_tree("got")
    assert got["d"].split()[0] == got["e"].split()[0]
    assert sorted(ran()) == list("abcde")
    assert run_counted(cli, "main.rf:Both", "-o", "again") == (0, 5, 0)
    assert read_tree("again") == got


def test_many_that_come_out_different_do_not_each_start_the_run_over(cli):
    write({"main.rf": """
        param how = "cat"
        func noise(n int) = exec(image := "host") (out file) {" echo {{n}} $SRANDOM > {{out}} "}
        val all = [noise(n) | n <- range(0, trace(60))]
        val Main = exec(image := "host") (out file) {" {{how}} {{all}} > {{out}} "}
    """})  # fmt: skip
    cli.ok("run", "main.rf")
    cli.ok("gc", "--results-only")
    outcome = cli("run", "main.rf", "-how", "sort", "-j", 2)
    assert "execs: 61 executed" in outcome.err
    assert 2 <= outcome.err.count("): 60") <= 4


def test_a_rebuild_that_fails_is_reported(cli):
    collected(cli, first=f"test ! -e {os.getcwd()}/broken; echo a")
    write({"broken": ""})
    assert "main.a: the script failed" in cli.fails("run", "main.rf:Both")


@pytest.mark.slow
def test_an_exec_that_writes_what_it_read_is_rebuilt_from_its_source(cli):
    write({"main.rf": """
        func copy(f file, n int) = exec(image := "host") (out file) {" cp {{f}} {{out}} # {{n}} "}
        val Main = fold(copy, range(0, 1500), file("seed"))
    """, "seed": "same"})  # fmt: skip
    cli.ok("run", "main.rf")
    cli.ok("gc", "--keep", "0")
    assert cli.ok("run", "main.rf", "-o", "-") == "same"


def test_nothing_starts_on_inputs_that_are_known_to_be_stale(cli):
    with_drawn_collected(cli, '(sh(":", drawn), load(":", Kept))')
    cli.ok("run", "main.rf", "-j", 1)
    assert Path("loaded").read_text() == cli.ok("run", "main.rf:Kept", "-o", "-") + "\n"


def test_a_task_may_come_from_another_step_once_the_run_starts_over(cli):
    written, filled = (one_exec(f"echo {n} > {{{{out}}}}").partition("=")[2] for n in (1, "{{1}}"))
    was_first = f"if len(drawn) == 1 {{ {written} }} else {{ {filled} }}"
    draw = "cd PROJECT; echo >> grows; cp grows {{out}}"
    with_drawn_collected(cli, f'(sh(":", drawn), {was_first})', draw)
    assert "came out different" in cli("run", "main.rf", "-j", 1, "-o", "got").err
    assert sorted(read_tree("got").values()) == ["\n\n", "1\n"]


@pytest.mark.parametrize(
    "user", ['sh(": %d", Kept)', 'make("$/files").Copy(Kept, "localfile://%d") ~> Kept']
)
def test_a_blob_that_is_repaired_before_its_loss_is_reported(cli, home, monkeypatch, user):
    with_drawn_collected(cli, f"({user % 1}, {user % 2})", "echo same > {{out}}")
    sql(home, "UPDATE blobs SET data = x'00'")
    discard, finders = damage.discard, []

    def slowly(blobs, file):
        finders.append(file)
        is_first = len(finders) == 1
        if is_first:
            wait_for(lambda: len(finders) > 1)
            finders.append(discard(blobs, file))
        else:
            wait_for(lambda: len(finders) > 2 and not blobs.missing([file.digest]))
        return finders[2]

    monkeypatch.setattr(damage, "discard", slowly)
    cli.ok("run", "main.rf", "-j", 2, "-o", "got")
    assert set(read_tree("got").values()) == {"kept same\n"}
