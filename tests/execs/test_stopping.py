"""Nothing outlives a run."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import write
from support.engine import docker, one_exec, wait_for


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_every_process_and_container(any_image, home, ending):
    # With `set -m`, as under `timeout`, a child has a process group of its own.
    script = """sleep 100 & a=$!; set -m; sleep 100 & echo $$ $a $! > {{out}}/new
        mv {{out}}/new {{out}}/pids; wait"""
    write({"main.rf": one_exec(script, "out dir", any_image)})
    with subprocess.Popen(
        ["env", "--default-signal", "dataspace", "run", "main.rf"], stderr=subprocess.PIPE
    ) as run:
        try:
            pids = wait_for(lambda: list(home.glob("tmp/*/*/return/0/pids")))[0].read_text().split()
        finally:
            run.send_signal(ending)
        assert (run.communicate()[1].splitlines()[-1], run.returncode) == (b"interrupted", 130)
    if any_image == "host":
        wait_for(lambda: not any(map(is_alive, pids)))
    else:
        assert docker("ps", "-aq", "--filter", f"label=dataspace.pid={run.pid}") == ""
    assert not os.listdir(home / "tmp")


def test_what_a_script_leaves_running_is_ended(cli):
    write({"main.rf": one_exec("sleep 100 & echo $! > {{out}}")})
    pid = cli.ok("run", "main.rf", "-o", "-")
    wait_for(lambda: not is_alive(pid))


@pytest.mark.parametrize("status", [0, 1])
def test_a_finished_container_is_removed(cli, image, status):
    write({"main.rf": one_exec(f"touch {{{{out}}}}; exit {status}", image=image)})
    assert cli("run", "main.rf").status == status
    assert docker("ps", "-aq", "--filter", f"label=dataspace.pid={os.getpid()}") == ""
