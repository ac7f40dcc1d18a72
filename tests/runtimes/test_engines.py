"""Engines other than a plain Docker that runs as root, and images that have an entrypoint."""

import os
import subprocess
import tempfile
from pathlib import Path

import docker
import pytest

from dataspace_evaluator.runtimes.docker import runtime
from dataspace_evaluator.storage.blobs.disk import LARGE_SIZE
from support import write
from support.engine import imported_image, one_exec
from support.other_engines import COMMANDS, NOBODY, serve_engine

COUNT = "cd {{d}}; find . -type f | wc -l > {{out}}/count; tail -c 1 large > {{out}}/last"
INPUTS = 'val d = dir("data")'


def write_inputs():
    write({"data/large": b"a" * LARGE_SIZE, "data/small": "s"})


def outputs():
    return {str(p.relative_to("got")): p.read_text() for p in Path("got").rglob("*") if p.is_file()}


@pytest.mark.service
@pytest.mark.parametrize("kind", COMMANDS)
def test_an_engine_gives_what_docker_gives_and_leaves_nothing(kind, monkeypatch):
    script = COUNT + "; mkdir -m 700 {{out}}/d; echo x > {{out}}/d/f"
    user = []
    if kind.startswith("rootless"):
        script += "; chown -R 7:7 {{out}}/d"
        reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *reading]
    with serve_engine(kind) as host, tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("DOCKER_HOST", host)
        monkeypatch.setenv("DATASPACE_HOME", "home")
        monkeypatch.chdir(directory)
        os.chown(".", NOBODY, NOBODY)
        write_inputs()
        with imported_image() as image:
            write({"main.rf": one_exec(script, "out dir", image, "mem := 100*MiB", INPUTS)})
            command = [*user, "dataspace", "run", "main.rf", "-o", "got"]
            done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert outputs() == {"count": "2\n", "last": "a", "d/f": "x\n"}
        assert os.listdir("home/tmp") == []


def test_inputs_are_copied_if_an_engine_mounts_an_empty_volume(cli, image, monkeypatch):
    monkeypatch.setattr(runtime, "DriverConfig", lambda *_: None)
    write_inputs()
    write({"main.rf": one_exec(COUNT, "out dir", image, before=INPUTS)})
    cli.ok("run", "main.rf", "-o", "got")
    assert outputs() == {"count": "2\n", "last": "a"}


def test_under_selinux_every_mount_asks_for_a_label(cli, image, monkeypatch):
    info, create, asked = docker.APIClient.info, docker.APIClient.create_container, []

    def create_and_note(*args, **options):
        asked.append(options["host_config"])
        return create(*args, **options)

    selinux = {"SecurityOptions": ["name=selinux"]}
    monkeypatch.setattr(docker.APIClient, "info", lambda self: info(self) | selinux)
    monkeypatch.setattr(docker.APIClient, "create_container", create_and_note)
    write_inputs()
    write({"main.rf": one_exec(COUNT, "out dir", image, before=INPUTS)})
    cli.ok("run", "main.rf", "-o", "got")
    assert outputs() == {"count": "2\n", "last": "a"}
    [config] = asked
    assert ({bind[-2:] for bind in config["Binds"]}, config.get("Mounts")) == ({":z"}, None)


ACTIVATE = "#!/bin/bash\nset -e\necho banner; cd /bin; export FOUND='a \"b'\n"
PROGRAMS = {
    "bin/wrap": ACTIVATE + 'sleep 600 &\nexec "$@"\n',
    "bin/tool": ACTIVATE + 'touch /tmp/ran; exec cat "$@"\n',
    "bin/broken": ACTIVATE + 'exit 0\nexec "$@"\n',
    "bin/conda": ACTIVATE + '[[ "$1 $2 $3" == "run -n lab" ]]; shift 3; command "$@"\n',
}


@pytest.mark.parametrize(
    ("entrypoint", "found"),
    [
        (["/bin/wrap"], 'a "b'),
        (["wrap", "tool", "--help"], 'a "b'),
        (["env", "--", "/bin/bash", "/bin/wrap"], 'a "b'),
        (["conda", "run", "-n", "lab", "tool"], 'a "b'),
        (["bash", "-c", 'export FOUND=inline && exec "$@"', "--"], "inline"),
        (["tool"], "nothing"),
        (["sleep", "600"], "nothing"),
        (["/absent"], "nothing"),
        (["broken"], "nothing"),
    ],
)
def test_an_entrypoint_sets_the_environment_unless_it_is_a_tool(
    cli, docker_engine, entrypoint, found
):
    script = 'echo "${FOUND-nothing} in $(pwd)" $(ls /tmp) > {{out}}'
    with imported_image(PROGRAMS, entrypoint=entrypoint) as image:
        write({"main.rf": one_exec(script, image=image)})
        assert cli.ok("run", "main.rf", "-o", "-") == f"{found} in /"
