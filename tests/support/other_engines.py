"""Podman and further Docker daemons, each in namespaces and a directory of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from . import write
from .cloud import running
from .engine import wait_for

NOBODY = 65534
_AS_NOBODY = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups"
_PODMAN = (
    "podman --root $HOME/data --runroot $HOME/run --tmpdir $HOME/tmp --storage-driver vfs "
    "system service --time 0 unix://$HOME/socket"
)
_DOCKER = (
    "dockerd --host unix://$HOME/socket --data-root $HOME/data --exec-root $HOME/run "
    "--pidfile $HOME/pid --config-file $HOME/daemon.json --storage-driver vfs "
    "--bridge none --iptables=false"
)
COMMANDS = {
    "podman": _PODMAN,
    "rootless podman": f"{_AS_NOBODY} {_PODMAN}",
    "rootless docker": f"{_AS_NOBODY} rootlesskit --copy-up /etc --copy-up /run unshare --net {_DOCKER}",
    "remapped docker": f"{_DOCKER} --userns-remap nobody:nogroup",
}
# `keep-id` is a common setting, and maps ids in yet another way.
_CONTAINERS_CONF = """[containers]
default_ulimits = []
default_capabilities = ["CHOWN", "DAC_OVERRIDE", "FOWNER"]
userns = "{}"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
"""
_ISOLATED = """mount -t tmpfs tmpfs /run
mount --bind $HOME/ids /etc/subuid
mount --bind $HOME/ids /etc/subgid
"""


@contextmanager
def serve_engine(kind):
    """Yields the value for DOCKER_HOST. The engine has no network, and ends with its namespace."""
    needed = ("podman", "dockerd", "rootlesskit", "newuidmap")
    if os.geteuid() or not all(map(shutil.which, needed)):
        pytest.skip("needs root, and `apt-get install podman docker.io rootlesskit uidmap`")
    with tempfile.TemporaryDirectory() as directory:
        home, is_rootless = Path(directory), kind.startswith("rootless")
        settings = _CONTAINERS_CONF.format("keep-id" if is_rootless else "host")
        ids = "nobody:200000:65536\nnogroup:200000:65536\n"
        write({home / "containers.conf": settings, home / "daemon.json": "{}", home / "ids": ids})
        home.chmod(0o755)
        if is_rootless:
            os.chown(home, NOBODY, NOBODY)
        env = dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), directory)
        env |= {"PATH": "/usr/sbin:/usr/bin", "CONTAINERS_CONF": f"{home}/containers.conf"}
        unshare = "unshare --mount --net --pid --fork --mount-proc --kill-child sh -ec".split()
        host = f"unix://{home}/socket"
        with (
            open(home / "log", "wb") as log,
            running(
                [*unshare, _ISOLATED + COMMANDS[kind]], env=env, cwd=home, stderr=log
            ) as engine,
        ):

            def answers():
                assert engine.poll() is None, (home / "log").read_text()
                ask = ["docker", "--host", host, "version"]
                return not subprocess.run(ask, capture_output=True).returncode

            wait_for(answers)
            yield host
