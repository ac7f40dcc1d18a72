"""Makes the instances that moto launches real, on this machine.

Three things are stand-ins: the metadata service, which is on loopback; the power switch; and the
base image. moto's made-up addresses are never used: each instance gets one of 127.0.0.0/8.
"""

import base64
import json
import os
import random
import re
import shlex
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from . import ROOT, cloud
from .registry import serve_http

WHEELS = ROOT / ".venv/server-wheels"
DOCKER_SOCKET = "/var/run/docker.sock"


@dataclass(eq=False)
class Instance:
    id: str
    script: str
    is_worker: bool
    is_spot: bool
    address: str = field(
        default_factory=lambda: ".".join(map(str, [127, *random.choices(range(1, 255), k=3)]))
    )
    process: subprocess.Popen = None
    wire: cloud.Wire = None
    """Its way to S3."""
    is_interrupted: bool = False
    has_powered_off: bool = False

    def metadata(self, request):
        """Version 2 alone, which takes a token. It also stands in for the role's credentials."""
        if request.path == "/credentials":
            expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
            keys = {"AccessKeyId": "testing", "SecretAccessKey": "testing123", "Token": None}
            return 200, {}, json.dumps(keys | {"Expiration": expiry}).encode()
        if request.command == "PUT":
            return 200, {}, self.id.encode()
        if request.headers["X-aws-ec2-metadata-token"] != self.id:
            return 401, {}, b""
        known = {"instance-id": self.id, "local-ipv4": self.address}
        known["instance-life-cycle"] = "spot" if self.is_spot else "on-demand"
        known |= {"spot/instance-action": '{"action": "terminate"}'} if self.is_interrupted else {}
        found = known.get(request.path.removeprefix("/latest/meta-data/"))
        return (200, {}, found.encode()) if found else (404, {}, b"")


class Region:
    """With an image, each instance is a container that runs its own start-up script. With none, it
    is a process that runs only the script's last line, which is much quicker."""

    def __init__(self, moto, minio, cluster, directory, image=None):
        self.instances = {}
        self.spoil = lambda instance, exchange: None
        self.prelude = lambda instance: ""
        """Python for an instance that is a process to run first."""
        self.ec2 = cloud.client("ec2", moto)
        self._moto, self._minio, self.cluster = moto, minio, cluster
        self._directory, self._image = directory, image
        self._stack, self._stopped = ExitStack(), threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        for instance in self.instances.values():
            self._pull_the_plug(instance)
        self._stack.close()

    @property
    def workers(self):
        return [instance for instance in list(self.instances.values()) if instance.is_worker]

    def listed(self, *states):
        terms = {
            "tag:dataspace:cluster": [self.cluster],
            "instance-state-name": states or ["running"],
        }
        filters = [{"Name": name, "Values": list(values)} for name, values in terms.items()]
        return [
            i
            for r in self.ec2.describe_instances(Filters=filters)["Reservations"]
            for i in r["Instances"]
        ]

    def take_back(self, instance):
        self._pull_the_plug(instance)
        self.ec2.terminate_instances(InstanceIds=[instance.id])

    def _watch(self):
        while not self._stopped.wait(0.3):
            running = {each["InstanceId"]: each for each in self.listed()}
            for id, described in running.items():
                if id not in self.instances:
                    self._boot(described)
                elif self._has_powered_off(self.instances[id]):
                    self.instances[id].has_powered_off = True
                    self.ec2.terminate_instances(InstanceIds=[id])
            for instance in self.instances.values():
                if instance.id not in running and instance.process.poll() is None:
                    self._pull_the_plug(instance)

    def _boot(self, described):
        id, tags = described["InstanceId"], {tag["Key"] for tag in described["Tags"]}
        data = self.ec2.describe_instance_attribute(InstanceId=id, Attribute="userData")["UserData"]
        is_spot = described.get("InstanceLifecycle") == "spot"
        instance = Instance(
            id, base64.b64decode(data["Value"]).decode(), "dataspace:scheduler" in tags, is_spot
        )
        instance.wire = self._stack.enter_context(cloud.Wire(self._minio))
        instance.wire.spoil = lambda exchange: self.spoil(instance, exchange)
        service = f"http://{self._stack.enter_context(serve_http(instance.metadata))}"
        (home := self._directory / id).mkdir(parents=True)
        env = cloud.NOWHERE | {
            "AWS_ENDPOINT_URL": self._moto,
            "AWS_ENDPOINT_URL_S3": instance.wire.url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": service,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{service}/credentials",
        }
        log = self._stack.enter_context((home / "console").open("w"))
        command, env = (self._container if self._image else self._process)(instance, home, env)
        instance.process = subprocess.Popen(command, cwd=home, env=env, stdout=log, stderr=log)
        self.instances[id] = instance

    def _container(self, instance, home, env):
        (home / "user-data").write_text(instance.script)
        (home / "poweroff").write_text(f"#!/bin/sh\ntouch {home}/off\n")
        for name in ("user-data", "poweroff"):
            (home / name).chmod(0o755)
        env |= {"DATASPACE_HOME": home, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": "/wheels"}
        mounts = {
            home: home,
            DOCKER_SOCKET: DOCKER_SOCKET,
            WHEELS: "/wheels:ro",
            home / "poweroff": "/usr/sbin/poweroff",
        }
        options = [
            *(f"--env={n}={v}" for n, v in env.items()),
            *(f"--volume={a}:{b}" for a, b in mounts.items()),
        ]
        run = "docker", "run", "--rm", "--network=host", f"--name=dataspace-{instance.id}"
        return [*run, *options, self._image, home / "user-data"], None

    def _process(self, instance, home, env):
        exported = shlex.split(re.search(r"^export (.*)", instance.script, re.MULTILINE)[1])
        env |= dict(word.split("=", 1) for word in exported) | {"PATH": os.environ["PATH"]}
        env["PYTHONPATH"] = str(ROOT / "evaluator")  # Another checkout may be the installed one.
        impatient = (
            "from dataspace_evaluator.clusters.agent import messages\n"
            "messages.SILENCE_TIMEOUT_SECONDS = 12"
        )
        run = (
            f"import runpy; runpy.run_module({instance.script.split()[-1]!r}, run_name='__main__')"
        )
        return [sys.executable, "-c", "\n".join((impatient, self.prelude(instance), run))], env

    def _has_powered_off(self, instance):
        if self._image:
            return (self._directory / instance.id / "off").exists()
        return instance.process.poll() is not None

    def _pull_the_plug(self, instance):
        if self._image:
            subprocess.run(
                ["docker", "rm", "--force", f"dataspace-{instance.id}"], capture_output=True
            )
        instance.process.kill()
        instance.process.wait()
