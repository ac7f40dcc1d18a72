"""A user who is not root, and a container that writes as root."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from dataspace_evaluator.storage.blobs.disk import LARGE_SIZE
from support import write
from support.engine import one_exec


def as_nobody():
    """It may still read anything, wherever Python is installed, but it can remove only its own."""
    if os.geteuid():
        return []
    os.chown(".", 65534, 65534)
    socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        f"--groups={os.stat(socket).st_gid}",
        *reading,
    ]


@pytest.fixture
def open_directory(monkeypatch):
    monkeypatch.chdir(path := tempfile.mkdtemp())
    monkeypatch.setenv("DATASPACE_HOME", "home")
    yield
    shutil.rmtree(path)


@pytest.mark.usefixtures("open_directory")
@pytest.mark.parametrize("status", [0, 1])
def test_what_root_wrote_comes_through_and_is_cleared_away(image, status):
    as_root = "umask 077; mkdir $0/d $tmp/d; id -u > $0/d/f; touch $tmp/d/f"
    script = f"""root-bash -pc '{as_root}' {{{{out}}}}
        f={{{{file("large")}}}}; stat -c %h $f > {{{{out}}}}/links; echo >> $f; exit {status}"""
    write({"main.rf": one_exec(script, "out dir", image), "large": bytes(LARGE_SIZE)})
    command = [*as_nobody(), "dataspace", "run", "main.rf", "-o", "got"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert os.listdir("home/tmp") == []
    if not status:
        assert (Path("got/d/f").read_text(), Path("got/links").read_text()) == ("0\n", "2\n")


def test_a_script_may_turn_into_a_user_with_no_rights(cli, image):
    script = 'stat -c %a /tmp /arg {{out}}/.. {{out}} > {{out}}/modes; : {{file("main.rf")}}'
    write({"main.rf": one_exec(script, "out dir", image)})
    cli.ok("run", "main.rf", "-o", "got")
    assert Path("got/modes").read_text().split() == ["1777", "777", "777", "777"]
