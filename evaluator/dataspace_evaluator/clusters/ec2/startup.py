"""The script with which a machine starts. Many can read it, so it holds no secret."""

import shlex
import sys

from msgspec import Struct, json

from ...storage.s3.bucket import Bucket
from .. import software
from .deployment import SOFTWARE, Deployment

MAX_SIZE = 16 << 10

_SCRIPT = """#!/bin/bash
# However this ends, so does the machine: it was launched to be terminated when it shuts down.
trap poweroff EXIT
set -eu
export AWS_REGION={region} AWS_DEFAULT_REGION={region} DATASPACE_ORDERS={orders}
mkdir -p "${{DATASPACE_HOME:=/var/lib/dataspace}}"
cd "$DATASPACE_HOME"
timeout {seconds} bash -eu <<'INSTALL'
# Early in a boot, the image's own agents may hold dnf's lock.
need() {{
    for pause in 1 5 10 20 0; do dnf install -qy "$1" && return; sleep $pause; done
    false
}}
command -v {python} >/dev/null || need {python}
if {needs_docker} && [[ ! -S /var/run/docker.sock ]]; then
    command -v dockerd >/dev/null || need docker
    systemctl start docker
fi
{python} -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps {requirements}
venv/bin/python - {bucket} {key} <<'FETCH'
import botocore.session, hashlib, io, sys, zipfile
s3 = botocore.session.get_session().create_client("s3")
data = s3.get_object(Bucket=sys.argv[1], Key=sys.argv[2])["Body"].read()
assert hashlib.sha256(data).hexdigest() == "{digest}", "the software has been altered"
zipfile.ZipFile(io.BytesIO(data)).extractall("software")
FETCH
INSTALL
ulimit -n "$(ulimit -Hn)"
PYTHONPATH="$PWD/software" venv/bin/python -m dataspace_evaluator.clusters.ec2.instance
"""


class Orders(Struct, frozen=True):
    repository: str
    scheduler: str
    """The id of its machine. Empty for that machine itself."""
    idle_seconds: float
    boot_seconds: float


def upload_software(bucket: Bucket) -> None:
    if bucket.size(name := f"{SOFTWARE}{software.digest()}.zip") is None:
        bucket.write(name, software.archive())


def script_for(bucket: Bucket, deployment: Deployment, scheduler: str) -> str:
    orders = Orders(bucket.url, scheduler, deployment.idle_seconds, deployment.boot_seconds)
    script = _SCRIPT.format(
        region=shlex.quote(deployment.region),
        orders=shlex.quote(json.encode(orders).decode()),
        seconds=int(deployment.boot_seconds) + 1,
        python=f"python3.{sys.version_info.minor}",
        needs_docker="true" if scheduler else "false",
        requirements=shlex.join(software.requirements()),
        bucket=shlex.quote(bucket.name),
        key=shlex.quote(f"{bucket.prefix}{SOFTWARE}{software.digest()}.zip"),
        digest=software.digest(),
    )
    assert len(script.encode()) < MAX_SIZE
    return script
