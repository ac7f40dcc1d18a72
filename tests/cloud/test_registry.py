"""A kind of cluster is one module and one line in the registry."""

import subprocess
import sys
from pathlib import Path

import pytest

from dataspace.config.settings import check_setting
from dataspace_evaluator.clusters import registry
from dataspace_evaluator.core.errors import UsageError
from support import write
from support.engine import one_exec

TOY = """
from dataspace_evaluator.model.execs import Resources


class ToyCluster:
    '''Like a batch system, it is one executor, whose jobs each ask for their own resources.'''

    capacity = Resources(1000, 1 << 50, 1 << 50)

    def __init__(self, context):
        self.context = context

    def open(self, listener):
        listener.on_executor_joined(self, frozenset({"here"}), 100)

    def admit(self, spec, losses):
        return "here"

    def fit(self, need, size, input_size):
        return size

    def ceiling(self, need, had):
        return had

    def set_demand(self, demands):
        pass

    def close(self):
        self.context.local.close()

    def submit(self, spec, size, memory_limit, activity):
        self.context.notify(f"{self.context.setting} has a job for {size.cpu:g} cores")
        return self.context.local.submit(spec, size, memory_limit, activity)

    def read(self, files, activity):
        return self.context.local.read(files, activity)
"""


@pytest.fixture
def toy(monkeypatch, tmp_path):
    (tmp_path / "toy_cluster.py").write_text(TOY)
    monkeypatch.syspath_prepend(tmp_path)
    kind = registry.ClusterKind(r"toy:\w+", "toy_cluster", "ToyCluster", "`toy:NAME`")
    monkeypatch.setattr(registry, "KINDS", [*registry.KINDS, kind])


def test_the_registry_decides_which_settings_are_valid(toy):
    assert check_setting("cluster", "toy:box") == "toy:box"
    with pytest.raises(UsageError, match=r"`ec2`, or a Dask scheduler's .*, or `toy:NAME`"):
        check_setting("cluster", "toy:")


def test_no_cluster_is_imported_before_it_is_chosen():
    script = "import sys, dataspace.evaluation.executors; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert registry.__name__ in loaded
    assert not {registry.__package__ + kind.module for kind in registry.KINDS} & set(loaded)


def test_a_run_uses_the_registered_cluster(toy, cli, shared, monkeypatch):
    monkeypatch.setenv("DATASPACE_CLUSTER", "toy:box")
    write({"main.rf": one_exec("echo made > {{out}}", options="cpu := 500")})
    assert "toy:box has a job for 500 cores" in cli("run", "main.rf", "-o", "out").err
    assert Path("out").read_text() == "made\n"
