"""Finding images, in the engine and in a real registry."""

import io
import subprocess
import tarfile
import uuid

import pytest

from support import write
from support.engine import docker, imported_image, one_exec, run_counted
from support.registry import registry  # noqa: F401

SCRIPT = "cp /version {{out}}"


@pytest.fixture
def push(registry):  # noqa: F811
    """Moves the tag that `main.rf` names, in the registry alone."""
    tag, pushed = f"{registry}/tools/{uuid.uuid4().hex}:latest", []
    write({"main.rf": one_exec(SCRIPT, image=tag)})

    def push(version):
        with imported_image({"version": version}, tag):
            docker("push", tag)
            pushed.append(docker("inspect", "--format", "{{.Id}}", tag))
        return tag

    yield push
    subprocess.run(["docker", "rmi", "--force", *pushed], capture_output=True)


def test_a_tag_is_pulled_if_the_engine_lacks_it_or_on_request(cli, push):
    tag = push("1")
    first = cli("run", "main.rf", "-o", "-")
    assert (first.out, f"pulling {tag}" in first.err) == ("1", True)
    old = docker("inspect", "--format", "{{.Id}}", tag)
    push("2")
    docker("tag", old, tag)
    assert run_counted(cli, "main.rf") == (0, 1, 0)
    assert cli.ok("run", "main.rf", "--pull", "-o", "-") == "2"


def test_a_frozen_image_is_pulled_again_by_digest(cli, push):
    tag = push("1")
    cli.ok("bundle", "main.rf", "-o", "main.dsb")
    docker("rmi", tag)
    push("2")
    outcome = cli("run", "main.dsb", "-o", "-")
    assert (outcome.out, "@sha256:" in outcome.err) == ("1", True)


def test_a_frozen_image_that_was_never_pushed(cli, docker_engine):
    with imported_image({"version": "1"}) as name:
        write({"main.rf": one_exec(SCRIPT, image=name)})
        cli.ok("bundle", "main.rf", "-o", "main.dsb")
    assert "docker load" in cli.fails("run", "main.dsb")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("{}/absent", "cannot pull the image"),
        ("{}/a b", "is not the name of an image"),
        ("http://{}/a", "is not the name of an image"),
    ],
)
def test_an_image_that_is_nowhere(cli, registry, name, message):  # noqa: F811
    write({"main.rf": one_exec(SCRIPT, image=name.format(registry))})
    assert message in cli.fails("run", "main.rf")


def test_an_image_without_bash(cli, docker_engine):
    archive, name = io.BytesIO(), f"127.0.0.1:1/no-bash:{uuid.uuid4().hex}"
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("empty"))
    docker("import", "-", name, input=archive.getvalue())
    try:
        write({"main.rf": one_exec(SCRIPT, image=name)})
        assert "must have /bin/bash" in cli.fails("run", "main.rf")
    finally:
        docker("rmi", name)


def test_a_stopped_engine_never_means_the_host(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    write({"main.rf": one_exec("touch {{out}}", image="127.0.0.1:1/tools")})
    assert "cannot reach the Docker engine" in cli.fails("run", "main.rf")
    assert run_counted(cli, "main.rf", "--runtime", "host") == (1, 0, 0)
