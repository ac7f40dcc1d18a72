"""The Compose file, on base images that are made of this machine's packages."""

import os
import shutil
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from support import ROOT, debian, write
from support.engine import docker, one_exec, run_counted, wait_for
from support.server import free_port

WHEELS = ROOT / ".venv/server-wheels"
PIP = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": "/wheels", "PIP_BREAK_SYSTEM_PACKAGES": 1}
# As much of the official image's behaviour as the Compose file relies on.
POSTGRES = {
    "database/Dockerfile": """
ARG BASE
FROM $BASE
COPY start /
RUN echo postgres:x:999:999::/tmp:/bin/bash >/etc/passwd && ln -sf /usr/lib/postgresql/*/bin/* /usr/bin \\
    && install -d -o 999 -m 700 /var/lib/postgresql/data /var/run/postgresql
USER 999
ENV PGDATA=/var/lib/postgresql/data
STOPSIGNAL SIGINT
CMD ["bash", "-e", "/start"]
""",
    "database/start": """
if [[ ! -e $PGDATA/PG_VERSION ]]; then
    initdb -U "$POSTGRES_USER" --pwfile <(echo "$POSTGRES_PASSWORD") -E UTF8 --no-sync
    echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
    postgres --single postgres <<<"CREATE DATABASE $POSTGRES_USER"
fi
exec postgres -h '*'
""",
}


def compose(*args, **options):
    command = ["docker-compose", *args]
    done = subprocess.run(command, cwd=ROOT / "deploy", capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def empty_store():
    shutil.rmtree(store := os.environ["DATASPACE_STORE"], ignore_errors=True)
    subprocess.run(["install", "-d", "-o", "10001", "-g", "10001", "-m", "700", store], check=True)
    return store


def start():
    def is_up():
        with suppress(requests.RequestException):
            return requests.get(f"{os.environ['DATASPACE_URL']}/healthz", timeout=30).ok

    compose("up", "-d")
    wait_for(is_up)


@pytest.fixture
def deployment(docker_engine, tmp_path, monkeypatch):
    debian.require("docker-compose", "python3-pip", "postgresql", "tar")
    if os.getuid() or not WHEELS.exists():
        pytest.skip("needs root, and the wheels that .ci/run downloads")
    packages = ["python3-pip", "postgresql", "tar"]
    with debian.base_image(packages, {"wheels": WHEELS}, PIP) as base, debian.image_name() as db:
        write(POSTGRES)
        docker("build", "--force-rm", f"--build-arg=BASE={base}", "-t", db, "database")
        settings = {
            "COMPOSE_PROJECT_NAME": f"dataspace-test-{uuid.uuid4().hex[:8]}",
            "BASE": base,
            "POSTGRES_IMAGE": db,
            "POSTGRES_PASSWORD": f"@/:{uuid.uuid4()}",
            "DOCKER_GID": os.stat("/var/run/docker.sock").st_gid,
            "DATASPACE_STORE": tmp_path / "store",
            "DATASPACE_PORT": (port := free_port()),
            "DATASPACE_URL": f"http://127.0.0.1:{port}",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        try:
            empty_store()
            compose("build", "--force-rm")
            start()
            yield
        finally:
            print(compose("logs"))
            compose("down", "--volumes", "--rmi", "local")


def test_it_serves_and_is_restored_from_a_backup(deployment, image, cli, tmp_path, monkeypatch):
    token = compose("exec", "-T", "server", "dataspace", "token", "create", "--role", "publish")
    compose("exec", "-T", "server", "dataspace", "grant", "/", "image:127.0.0.1:1")
    monkeypatch.setenv("DATASPACE_TOKEN", token)
    script = "wc -c <{{table}} >{{out}}; id -u >>{{out}}; echo $RANDOM$RANDOM >>{{out}}"
    before = 'val table = file("table")'
    write({"table": b"x" * 20_000_000, "size.rf": one_exec(script, image=image, before=before)})
    cli.ok("publish", "table", "table")
    cli.ok("publish", "size", "size.rf")
    assert run_counted(cli, "size")[0] == 1
    assert (served := cli.ok("get", "size", "-o", "-")).split()[:2] == ["20000000", "10001"]

    login = requests.get(
        f"{os.environ['DATASPACE_URL']}/login?token={token}",
        headers={"X-Forwarded-Proto": "https"},
        allow_redirects=False,
    )
    assert "; Secure" in login.headers["Set-Cookie"]

    compose("down")
    start()
    monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "second"))
    assert cli.ok("get", "size", "-o", "-") == served

    subprocess.run([ROOT / "deploy/backup.sh", "backup"], check=True)
    compose("down", "--volumes")
    subprocess.run(["tar", "-xf", "backup/store.tar", "-C", empty_store()], check=True)
    compose("up", "-d", "database")
    psql = "until pg_isready -h 127.0.0.1; do sleep 1; done; psql -U dataspace -v ON_ERROR_STOP=1"
    compose(
        "exec", "-T", "database", "sh", "-c", psql, input=Path("backup/catalog.sql").read_text()
    )
    start()
    assert "2 versions" in compose("exec", "-T", "server", "dataspace", "fsck")
    monkeypatch.setenv("DATASPACE_HOME", str(tmp_path / "third"))
    assert cli.ok("get", "size", "-o", "-") == served
    cli.ok("get", "table", "-o", "copy")
    assert Path("copy").read_bytes() == Path("table").read_bytes()
