"""A version that release 0.1 served in part goes on from the same executions, or refuses.

That release made the sample. It published `project/split.rf` under four names, and then ran
`get sibling:Left`, `forget split.a`, `get tuned:Tuned -word one`, `get text:Names` and
`get float:First`.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.engine import as_json
from support.store import sql

SAMPLE = Path(__file__).with_name("partly-served-1.tar.xz")


@pytest.fixture(autouse=True)
def sample(home):
    subprocess.run([sys.executable, "-m", "tarfile", "-e", SAMPLE], check=True)
    shutil.move("home", home)


def drawn(cli, command):
    return cli.ok("get", *command.split(), "-o", "-").split()[0]


@pytest.mark.parametrize("collect", [False, True])
@pytest.mark.parametrize(
    ("served", "later"),
    [
        ("sibling:Left", "sibling:Test"),
        ("sibling:Left", "sibling:Tuned -word two"),
        ("tuned:Tuned -word one", "tuned:Test"),
    ],
)
def test_a_later_member_uses_the_old_executions(cli, served, later, collect):
    if collect:
        cli.ok("gc", "--keep", "0")
    assert drawn(cli, later) == drawn(cli, served)


def test_a_result_with_no_file_is_traced_too(cli):
    assert [drawn(cli, "text:Listed")] == as_json(cli, "get", "text:Names")


def test_what_was_served_is_not_run_again(cli):
    assert "execs: 0 executed" in cli("get", "sibling:Test").err


def test_a_member_is_refused_if_it_shares_an_exec_that_now_gives_other_bytes(cli):
    """That release rounded the float in the script, so its execution is of another script."""
    first = drawn(cli, "float:First")
    assert "float@1.0:First was served by an earlier release" in cli.fails("get", "float:Second")
    assert drawn(cli, "float:Train") == drawn(cli, "float:Test")
    assert drawn(cli, "float:First") == first


def test_a_member_is_refused_if_the_old_executions_are_unknown(cli, home):
    sql(home, "DELETE FROM records")
    sql(home, "DELETE FROM attempts")
    assert "shares split.a with this result" in cli.fails("get", "sibling:Test")
