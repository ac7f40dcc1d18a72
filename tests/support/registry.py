"""A real image registry on loopback. A test module imports the fixture from here."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from .engine import wait_for


@pytest.fixture(scope="session")
def registry(docker_engine, tmp_path_factory):
    """Its `host:port`."""
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    if not (program := shutil.which("docker-registry", path=path)):
        pytest.skip("needs the `docker-registry` program, from the Debian package of that name")
    directory = tmp_path_factory.mktemp("registry")
    config, log = directory / "config.yml", directory / "log"
    storage = {"filesystem": {"rootdirectory": str(directory / "data")}}
    http = {"addr": "127.0.0.1:0"}
    config.write_text(json.dumps({"version": 0.1, "storage": storage, "http": http}))
    with (
        log.open("w") as out,
        subprocess.Popen([program, "serve", config], stdout=out, stderr=out) as server,
    ):
        try:
            yield wait_for(lambda: re.search(r"listening on (127[\d.]+:\d+)", log.read_text()))[1]
        finally:
            server.kill()
