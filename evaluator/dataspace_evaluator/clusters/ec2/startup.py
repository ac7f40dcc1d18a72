"""The script with which a machine starts. Many can read user data, so it holds no secret."""

import shlex
import sys

from msgspec import Struct, json

from ...storage.s3.bucket import Bucket
from .. import software
from .deployment import SOFTWARE_PREFIX, Deployment

MAX_SCRIPT_BYTES = 16 << 10

_SCRIPT = """#!/bin/bash
# However this ends, so does the machine: it was launched to be terminated when it shuts down.
trap poweroff EXIT
set -eu
export AWS_REGION={region} AWS_DEFAULT_REGION={region} DATASPACE_BOOT_SETTINGS={settings}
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


class BootSettings(Struct, frozen=True):
    """What the script passes to the program in `instance`."""

    repository: str
    scheduler: str
    """The id of the scheduler's machine. It is empty on that machine itself."""
    idle_seconds: float
    boot_seconds: float


def upload_software(bucket: Bucket) -> None:
    """Put this package in the bucket for machines to fetch, unless it is there already."""
    if bucket.size(_software_key()) is None:
        bucket.write(_software_key(), software.archive())


def startup_script(bucket: Bucket, deployment: Deployment, scheduler: str) -> str:
    """Return the script for a worker of this scheduler, or for a scheduler if that is empty."""
    settings = BootSettings(bucket.url, scheduler, deployment.idle_seconds, deployment.boot_seconds)
    script = _SCRIPT.format(
        region=shlex.quote(deployment.region),
        settings=shlex.quote(json.encode(settings).decode()),
        seconds=int(deployment.boot_seconds) + 1,
        python=f"python3.{sys.version_info.minor}",
        needs_docker="true" if scheduler else "false",
        requirements=shlex.join(software.requirements()),
        bucket=shlex.quote(bucket.name),
        key=shlex.quote(bucket.prefix + _software_key()),
        digest=software.digest(),
    )
    assert len(script.encode()) < MAX_SCRIPT_BYTES
    return script


def _software_key() -> str:
    return f"{SOFTWARE_PREFIX}{software.digest()}.zip"
