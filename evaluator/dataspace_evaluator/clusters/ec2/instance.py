"""The program on a rented machine: Dask's scheduler or a worker. The machine ends with it."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import requests
from distributed import Scheduler, Security, Status, Worker
from msgspec import json

from ...core import platform
from ...core.errors import DataspaceError, UnavailableError
from ...sandbox.cgroups import memory_capacity
from ...storage.s3.bucket import Bucket
from ..agent.messages import SILENCE_TIMEOUT_SECONDS
from ..agent.server import WorkerAgent
from ..dask import plugin
from ..dask.tls import security_of
from .deployment import (
    IDLE,
    INTERRUPTED,
    SCHEDULER_PORT,
    MachineStatus,
    read_status,
    read_tls_pem,
    tls_parameter,
    write_status,
)
from .instance_selection import SLOTS_PER_CPU
from .startup import BootSettings

log = logging.getLogger(__name__)

_RESERVED_MEMORY_BYTES = 400 << 20
"""The memory that execs may not reserve, which is left for the system and this process."""
_START_ATTEMPTS = 3
_TICK_SECONDS = 1.0
_DRAIN_SECONDS = 2.0
"""How long clients have to hear that an idle worker is draining."""
_NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


class MetadataClient:
    """Reads version 2 of the instance metadata service."""

    def __init__(self) -> None:
        default_url = "http://169.254.169.254"
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            default_url = ""
        self._url = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", default_url).rstrip("/")
        self._http = requests.Session()
        self._http.trust_env = False

    def get(self, path: str) -> str:
        """Return the value at a path, or an empty string if there is none."""
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        token = self._http.put(f"{self._url}/latest/api/token", headers=lifetime, timeout=5)
        headers = {"X-aws-ec2-metadata-token": token.text}
        answer = self._http.get(f"{self._url}/latest/meta-data/{path}", headers=headers, timeout=5)
        if answer.status_code != 404:
            answer.raise_for_status()
        return answer.text if answer.ok else ""

    def is_interrupted(self) -> bool:
        """Return whether EC2 has given notice that it will take this spot machine back."""
        try:
            return bool(self.get("spot/instance-action"))
        except requests.RequestException as error:
            log.debug("cannot ask for an interruption notice: %s", error)
            return False


class Instance:
    """This machine, which serves until it has been idle for long enough."""

    def __init__(self, settings: BootSettings, metadata: MetadataClient) -> None:
        self._settings = settings
        self._metadata = metadata
        self._bucket = Bucket(settings.repository)
        self._id = metadata.get("instance-id")
        self._address = metadata.get("local-ipv4")

    def serve(self) -> None:
        """Run the scheduler or the worker. Write a failure to the bucket, for clients to show."""
        try:
            security = security_of(read_tls_pem(self._bucket), tls_parameter(self._bucket))
            run = self._run_worker if self._settings.scheduler else self._run_scheduler
            asyncio.run(run(security))
        except Exception as error:
            write_status(self._bucket, self._id, MachineStatus(problem=_cause_of(error)))
            raise

    async def _run_scheduler(self, security: Security) -> None:
        where: dict[str, Any] = {"protocol": "tls", "host": self._address, "port": SCHEDULER_PORT}
        new = partial(Scheduler, security=security, worker_ttl=60, **where, **_NO_DASHBOARD)
        async with await _start_with_retries(new) as scheduler:
            status = MachineStatus(self._address, self._metadata.get("public-ipv4"))
            write_status(self._bucket, self._id, status)
            # The client that launched this machine needs a moment to notice it.
            deadline = time.monotonic() + max(self._settings.idle_seconds, 10 * _TICK_SECONDS)
            while time.monotonic() < deadline:
                await _tick()
                if scheduler.workers or _has_live_client(scheduler):
                    deadline = time.monotonic() + self._settings.idle_seconds + _TICK_SECONDS

    async def _run_worker(self, security: Security) -> None:
        is_spot = self._metadata.get("instance-life-cycle") == "spot"
        new = partial(self._new_worker, await self._find_scheduler(), security, is_spot=is_spot)
        async with await _start_with_retries(new) as worker:
            agent: WorkerAgent = worker.plugins[plugin.NAME].agent
            while worker.status not in (Status.closing, Status.closed):
                await _tick()
                if is_spot and await asyncio.to_thread(self._metadata.is_interrupted):
                    agent.drain(INTERRUPTED)  # What is running has two minutes to finish.
                if agent.idle_seconds() > self._settings.idle_seconds + _TICK_SECONDS:
                    agent.drain(IDLE)
                    await asyncio.sleep(_DRAIN_SECONDS)
                    if agent.idle_seconds() > _DRAIN_SECONDS + _TICK_SECONDS:
                        return

    def _new_worker(self, scheduler: str, security: Security, *, is_spot: bool) -> Worker:
        # On the host's network, a container could ask the metadata service for this machine's role.
        agent_plugin = plugin.AgentPlugin(instance_id=self._id, is_spot=is_spot, network="bridge")
        return Worker(
            f"tls://{scheduler}:{SCHEDULER_PORT}",
            security=security,
            protocol="tls",
            host=self._address,
            name=self._id,
            nthreads=SLOTS_PER_CPU * platform.usable_cpu_count(),
            memory_limit=memory_capacity() - _RESERVED_MEMORY_BYTES,
            local_directory=os.getcwd(),
            death_timeout=60,
            plugins=(agent_plugin,),
            **_NO_DASHBOARD,
        )

    async def _find_scheduler(self) -> str:
        """Wait for the scheduler to write its address, and return that."""
        id = self._settings.scheduler
        deadline = time.monotonic() + self._settings.boot_seconds
        while time.monotonic() < deadline:
            status = read_status(self._bucket, id)
            if status.address:
                return status.address
            if status.problem:
                raise UnavailableError(f"its scheduler, {id}, gave up: {status.problem}")
            await _tick()
        raise UnavailableError(f"its scheduler, {id}, never started")


def _has_live_client(scheduler: Any) -> bool:
    """Return whether a client was heard lately. One that is suspended keeps its connection."""
    connected = (each for name, each in scheduler.clients.items() if name in scheduler.client_comms)
    return any(time.time() - client.last_seen < SILENCE_TIMEOUT_SECONDS for client in connected)


async def _start_with_retries(new_node: Callable[[], Awaitable[Any]]) -> Any:
    """Start a scheduler or a worker. Another try takes a second, and another machine minutes."""
    for _ in range(_START_ATTEMPTS - 1):
        try:
            return await new_node()
        except RuntimeError:
            log.warning("Dask failed to start, and will be tried again", exc_info=True)
        await _tick()
    return await new_node()


def _cause_of(error: Exception) -> str:
    """Describe an error with its cause, since Dask's own says only that it failed to start."""
    if isinstance(error, DataspaceError):
        return error.diagnostics[0].cause
    return f"{error} {error.__cause__!r}" if error.__cause__ else repr(error)


async def _tick() -> None:
    """Sleep briefly, and reset the alarm that kills this process if it hangs or cannot exit."""
    signal.alarm(int(3 * SILENCE_TIMEOUT_SECONDS))
    await asyncio.sleep(_TICK_SECONDS)


if __name__ == "__main__":
    boot_settings = json.decode(os.environ["DATASPACE_BOOT_SETTINGS"], type=BootSettings)
    Instance(boot_settings, MetadataClient()).serve()
