"""One new module and one line in the registry are all that a runtime needs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import dataspace
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.runtimes.registry import RUNTIMES
from support import ROOT, write
from support.engine import one_exec
from support.toy_runtime import REGISTRY_LINE, TOY

MAIN = f"""
import sys
sys.path.append({str(ROOT / "tests")!r})
from dataspace_evaluator.runtimes.registry import RUNTIMES
from support.toy_runtime import REGISTRY_LINE
RUNTIMES.update(REGISTRY_LINE)
from dataspace.__main__ import main
main()
"""


def run_in_toy(**env):
    """Run `main.rf` in a new process, and return its output and how many execs it executed."""
    args = ["run", "main.rf", "--runtime", "toy", "-o", "-", "--report", "report.json"]
    done = subprocess.run(
        [sys.executable, "-c", MAIN, *args], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads(Path("report.json").read_text())["executed"]


def test_the_command_line_runs_and_caches_with_it():
    write({"main.rf": one_exec("printf %s $TOY > {{out}}", image="sandpit")})
    assert run_in_toy() == ("sandpit", 1)
    assert run_in_toy() == ("sandpit", 0)
    # It does not claim to be hermetic, so its fingerprint is in the key.
    assert run_in_toy(TOY_VERSION="2") == ("sandpit", 1)


def test_an_exec_that_asks_for_the_host_still_runs_there():
    write({"main.rf": one_exec("printf %s ${TOY-host} > {{out}}")})
    assert run_in_toy() == ("host", 1)


def test_python_accepts_its_name(monkeypatch):
    with pytest.raises(UsageError, match='`runtime` is "docker" or "host"'):
        dataspace.Client(runtime="toy")
    monkeypatch.setitem(RUNTIMES, TOY, REGISTRY_LINE[TOY])
    write({"main.rf": one_exec("printf %s $TOY > {{out}}", image="sandpit")})
    assert dataspace.Client(runtime="toy").run("main.rf").read_text() == "sandpit"
