"""What a rented machine runs: Dask's scheduler or a worker. When this returns, it is terminated."""

import asyncio
import os
import signal
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import requests
from distributed import Scheduler, Security, Status, Worker
from msgspec import json

from ...core import platform
from ...core.errors import DataspaceError, UnavailableError
from ...sandbox.cgroups import memory_capacity
from ...storage.s3.bucket import Bucket
from ..agent.messages import LAPSE, OPERATION
from ..agent.server import WorkerAgent
from .certificate import cluster_security
from .deployment import IDLE, INTERRUPTED, PORT, Note, read_note, write_note
from .instance_selection import SLOTS_PER_CPU
from .startup import Orders

_KEPT_MEMORY = 400 << 20
_STARTS = 3
_TICK = 1.0
_FAREWELL = 2.0
"""Seconds for clients to hear that a worker is leaving."""
_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


class Metadata:
    """Version 2 of the instance metadata service."""

    def __init__(self) -> None:
        usual = "http://169.254.169.254"
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            usual = ""
        self._url = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", usual).rstrip("/")
        self._http = requests.Session()
        self._http.trust_env = False

    def get(self, path: str) -> str:
        """Empty if there is no such thing."""
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
        token = self._http.put(f"{self._url}/latest/api/token", headers=lifetime, timeout=5)
        proof = {"X-aws-ec2-metadata-token": token.text}
        answer = self._http.get(f"{self._url}/latest/meta-data/{path}", headers=proof, timeout=5)
        if answer.status_code != 404:
            answer.raise_for_status()
        return answer.text if answer.ok else ""

    def is_interrupted(self) -> bool:
        with suppress(requests.RequestException):
            return bool(self.get("spot/instance-action"))
        return False


class Instance:
    def __init__(self, orders: Orders, metadata: Metadata) -> None:
        self._orders, self._metadata = orders, metadata
        self._bucket = Bucket(orders.repository)
        self._id, self._address = metadata.get("instance-id"), metadata.get("local-ipv4")

    def serve(self) -> None:
        try:
            security = cluster_security(self._bucket)
            asyncio.run(
                self._work(security) if self._orders.scheduler else self._schedule(security)
            )
        except Exception as error:
            write_note(self._bucket, self._id, Note(problem=_cause_of(error)))
            raise

    async def _schedule(self, security: Security) -> None:
        where: dict[str, Any] = {"protocol": "tls", "host": self._address, "port": PORT}
        new = partial(Scheduler, security=security, worker_ttl=60, **where, **_DASHBOARD)
        async with await _start(new) as dask:
            write_note(
                self._bucket, self._id, Note(self._address, self._metadata.get("public-ipv4"))
            )
            # The client that launched it needs a moment to notice.
            deadline = time.monotonic() + max(self._orders.idle_seconds, 10 * _TICK)
            while time.monotonic() < deadline:
                await _tick()
                # A client that is suspended keeps its connection.
                heard = (
                    c.last_seen for name, c in dask.clients.items() if name in dask.client_comms
                )
                if dask.workers or time.time() - max(heard, default=0) < LAPSE:
                    deadline = time.monotonic() + self._orders.idle_seconds + _TICK

    async def _work(self, security: Security) -> None:
        is_spot = self._metadata.get("instance-life-cycle") == "spot"
        new = partial(self._new_worker, await self._find_scheduler(), security, is_spot=is_spot)
        async with await _start(new) as worker:
            agent: WorkerAgent = worker.plugins[OPERATION]
            while worker.status not in (Status.closing, Status.closed):
                await _tick()
                if is_spot and await asyncio.to_thread(self._metadata.is_interrupted):
                    agent.leave(INTERRUPTED)  # What is running has two minutes to finish.
                if agent.idle_seconds() > self._orders.idle_seconds + _TICK:
                    agent.leave(IDLE)
                    await asyncio.sleep(_FAREWELL)
                    if agent.idle_seconds() > _FAREWELL + _TICK:
                        return

    def _new_worker(self, scheduler: str, security: Security, *, is_spot: bool) -> Worker:
        # On the host's network, a container could ask the metadata service for this machine's role.
        agent = WorkerAgent(self._id, is_spot=is_spot, network="bridge")
        return Worker(
            f"tls://{scheduler}:{PORT}",
            security=security,
            protocol="tls",
            host=self._address,
            name=self._id,
            nthreads=SLOTS_PER_CPU * platform.usable_cpu_count(),
            memory_limit=memory_capacity() - _KEPT_MEMORY,
            local_directory=os.getcwd(),
            death_timeout=60,
            plugins=(agent,),
            **_DASHBOARD,
        )

    async def _find_scheduler(self) -> str:
        id, deadline = self._orders.scheduler, time.monotonic() + self._orders.boot_seconds
        while time.monotonic() < deadline:
            if (note := read_note(self._bucket, id)).address:
                return note.address
            if note.problem:
                raise UnavailableError(f"its scheduler, {id}, gave up: {note.problem}")
            await _tick()
        raise UnavailableError(f"its scheduler, {id}, never started")


async def _start(new_node: Callable[[], Awaitable[Any]]) -> Any:
    """Another try takes a second, and another machine minutes."""
    for _ in range(_STARTS - 1):
        try:
            return await new_node()
        except RuntimeError:
            traceback.print_exc()
        await _tick()
    return await new_node()


def _cause_of(error: Exception) -> str:
    """Dask's own error says only that it failed to start."""
    if isinstance(error, DataspaceError):
        return error.diagnostics[0].cause
    return f"{error} {error.__cause__!r}" if error.__cause__ else repr(error)


async def _tick() -> None:
    """With no next tick, as when the process hangs or cannot shut down, the alarm kills it."""
    signal.alarm(int(3 * LAPSE))
    await asyncio.sleep(_TICK)


if __name__ == "__main__":
    Instance(json.decode(os.environ["DATASPACE_ORDERS"], type=Orders), Metadata()).serve()
