"""What `--verbose` says of the engine's decisions."""

import re

import pytest

from support import write
from support.engine import as_json, module

MODULE = """
val drawn = exec(image := "host") (out file) {" echo $SRANDOM > {{out}} "}
val First = exec(image := "host") (out file) {" echo 1 $(< {{drawn}}) > {{out}} "}
val Second = exec(image := "host") (out file) {" echo 2 $(< {{drawn}}) > {{out}} "}
"""


def logged(cli, *args):
    """Return the engine's log lines, without the ids of execs."""
    outcome = cli("--verbose", "run", *args)
    assert outcome.status == 0
    lines = re.findall(r" dataspace_evaluator\.engine\S*: (.*)", outcome.err)
    return [re.sub(r" \[\w+\]", "", line) for line in lines]


def test_hits_and_misses_are_logged(cli):
    write({"main.rf": MODULE})
    cli.ok("run", "main.rf:First")
    lookups = [line for line in logged(cli, "main.rf:Second") if line.startswith("cache")]
    assert lookups == ["cache hit for main.drawn", "cache miss for main.Second"]


def test_an_exec_is_logged_with_the_id_that_commands_take(cli):
    write({"main.rf": MODULE})
    log = cli("--verbose", "run", "main.rf:First").err
    for each in as_json(cli, "runs", 1)["execs"]:
        assert f"cache miss for {each['label']} [{each['id']}]" in log
    assert log.count("cache miss") == 2


def test_a_rebuild_and_the_restart_that_it_causes_are_logged(cli):
    write({"main.rf": MODULE})
    cli.ok("run", "main.rf:First")
    cli.ok("gc", "--results-only")
    assert [line for line in logged(cli, "main.rf:Second") if line.startswith("re")] == [
        "rebuilding main.drawn, since an output that is needed is lost",
        "restarting, because a lost output was rebuilt, and came out different",
    ]


@pytest.mark.usefixtures("no_pauses")
def test_a_retry_is_logged(cli):
    module('sh("[ -e tried ] || { touch tried; exit 75; }")')
    [line] = [line for line in logged(cli, "main.rf") if line.startswith("retrying")]
    assert line.startswith("retrying main.sh: the script failed with status 75; retry 1 of 3")


def test_nothing_is_logged_by_default(cli):
    write({"main.rf": MODULE})
    assert "cache miss" not in cli("run", "main.rf:First").err
