"""The client's side of a worker agent, which presents it to the engine as an executor."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any

from msgspec import Struct, msgpack

from ...core.activity import Activity
from ...core.errors import DataspaceError, RunError
from ...model.artifacts import Artifact, File
from ...model.execs import ExecSpec, Outcome, Resources
from ...runtimes.host.fingerprint import own_search_path
from ...runtimes.oci.references import Reference
from ...runtimes.oci.registry_logins import login_for
from ...storage.blobs.tiered import TieredStore
from ..local_executor import LocalExecutor
from .messages import (
    SILENCE_TIMEOUT_SECONDS,
    JobProgress,
    JobRequest,
    JobResult,
    PollRequest,
    RegisterRequest,
    Reply,
    WorkerInfo,
)
from .staging import InputStager

log = logging.getLogger(__name__)

Transport = Callable[[bytes], Awaitable[bytes]]
"""Carries a request to one agent's `handle`, and returns the reply. Calls may overlap.

Requests hold scripts, secrets and pickles, so it must be private and authenticate both ends.
"""

_BUSY_POLL_SECONDS = 0.5
_IDLE_POLL_SECONDS = 2.0
_LINGER_SECONDS = 0.02
"""The pause after a job ends. The next is usually about to come, and can go with the next poll."""
_STAGING_THREADS = 16
_LOGIN_LIFETIME_SECONDS = 1800
_decode_reply = msgpack.Decoder(Reply).decode


class AgentClient:
    """Registers one run with worker agents, and holds what their executors share."""

    def __init__(self, local: LocalExecutor, store: TieredStore) -> None:
        self.local = local
        self.stager = InputStager(store)
        self.threads = ThreadPoolExecutor(_STAGING_THREADS, "staging")
        self._search_path = own_search_path()
        self._cached_login = cache(lambda registry, _period: login_for(registry))

    async def open(self) -> None:
        """Create the shared store if it is new, and take a lease on it. Call this first."""
        shared = self.stager.shared
        self._store_id = await asyncio.to_thread(lambda: shared.id)
        await asyncio.to_thread(shared.lease.begin)

    async def register(self, transport: Transport, address: str) -> "RemoteExecutor":
        """Open a run on an agent, and return its executor. Raise the agent's refusal, if any."""
        request = RegisterRequest(
            run_id=os.urandom(8).hex(),
            store_url=self.stager.shared.url,
            store_id=self._store_id,
            search_path=self._search_path,
        )
        info = (await _call(transport, request)).info
        assert info
        return RemoteExecutor(self, transport, info.instance_id or address, request.run_id, info)

    def login_for(self, registry: str) -> dict[str, str]:
        """Return a recent login. A credential helper is slow to ask, and ECR's logins expire."""
        return self._cached_login(registry, time.monotonic() // _LOGIN_LIFETIME_SECONDS)

    def close(self) -> None:
        self.threads.shutdown(wait=False)


class _Job(Struct):
    activity: Activity
    result: asyncio.Future[JobResult]
    log_bytes: int = 0

    def show(self, progress: JobProgress) -> None:
        """Copy the worker's progress to the activity, and its new log lines to the spool."""
        activity = self.activity
        activity.doing = progress.doing
        activity.done = progress.done
        activity.total = progress.total
        if progress.log:
            try:
                with open(activity.spool, "ab") as spool:
                    self.log_bytes += spool.write(progress.log)
            except OSError as error:
                log.debug("cannot spool the log of %s: %s", activity.name, error)


class RemoteExecutor:
    """An `Executor` whose jobs run on a worker agent. They move only while `poll_forever` runs.

    Any thread may call `submit` and `read`. The other methods belong to the event loop on which
    the executor was created.
    """

    def __init__(
        self, client: AgentClient, transport: Transport, name: str, run_id: str, info: WorkerInfo
    ) -> None:
        self.name = name
        self.info = info
        self.capacity = info.capacity
        self._client = client
        self._transport = transport
        self._run_id = run_id
        self._loop = asyncio.get_running_loop()
        self._ids = count()
        self._jobs: dict[int, _Job] = {}
        self._jobs_staging = 0
        self._unsent: list[JobRequest] = []
        self._wake_up = asyncio.Event()
        """Set when there is a job to send, or when the pending poll has returned."""
        self._final_result: JobResult | None = None
        """The result of every job from now on, once the executor has been abandoned."""

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        local = self._client.local
        request = JobRequest(
            id=next(self._ids),
            size=size,
            memory_limit=memory_limit,
            secrets=local.secrets.of(spec),
            settings=local.secrets.settings(spec),
            machine_facts=local.machine_facts(spec),
        )
        activity.spool = local.new_spool()
        record = self._client.stager.record_outputs
        return self._schedule(self._run_job(request, spec, list(spec.inputs()), activity, record))

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        size = Resources(cpu=0, disk=sum(file.size for file in files))
        request = JobRequest(id=next(self._ids), size=size)
        record = partial(self._client.stager.record_digests, files)
        return self._schedule(self._run_job(request, files, files, activity, record))

    async def poll_forever(self, on_draining: Callable[[str], None]) -> None:
        """Send jobs and collect their progress, until the transport or the agent raises."""
        while True:
            reply = await self._poll()
            self._apply(reply)
            if reply.drain_reason:
                on_draining(reply.drain_reason)
            if reply.results and not self._unsent:
                self._wake_up.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake_up.wait(), _LINGER_SECONDS)

    async def stop(self) -> None:
        """End the run on the agent, and collect the results of the jobs that this stops."""
        request = PollRequest(run_id=self._run_id, log_offsets={}, ends_run=True)
        self._apply(await _call(self._transport, request))

    def abandon(self, error: DataspaceError, *, is_lost: bool) -> None:
        """Fail every job, now and later, with this error. The engine retries a lost one."""
        outcome = Outcome(error=error, retry_reason="lost" if is_lost else None)
        self._final_result = JobResult.of(outcome)
        while self._jobs:
            _, job = self._jobs.popitem()
            job.result.set_result(self._final_result)

    async def _poll(self) -> Reply:
        """Make one long poll. Jobs that come meanwhile go at once, in requests of their own."""
        is_staging = self._jobs_staging > 0
        request = PollRequest(
            run_id=self._run_id,
            jobs=self._take_unsent(),
            log_offsets={id: job.log_bytes for id, job in self._jobs.items()},
            wait_seconds=_BUSY_POLL_SECONDS if self._jobs or is_staging else _IDLE_POLL_SECONDS,
            is_staging=is_staging,
        )
        poll = asyncio.create_task(_call(self._transport, request))
        poll.add_done_callback(lambda _: self._wake_up.set())
        try:
            while not poll.done():
                await self._wake_up.wait()
                if not poll.done() and (jobs := self._take_unsent()):
                    await _call(self._transport, PollRequest(run_id=self._run_id, jobs=jobs))
                if not self._unsent:
                    self._wake_up.clear()
        finally:
            poll.cancel()
        return poll.result()

    def _apply(self, reply: Reply) -> None:
        for id, progress in reply.progress.items():
            if job := self._jobs.get(id):
                job.show(progress)
        for id, result in reply.results.items():
            if job := self._jobs.pop(id, None):
                job.result.set_result(result)

    def _take_unsent(self) -> list[JobRequest]:
        jobs, self._unsent = self._unsent, []
        return jobs

    def _schedule(self, job: Coroutine[Any, Any, Outcome]) -> Future[Outcome]:
        """Run a job's coroutine on the event loop, from any thread."""

        async def outcome() -> Outcome:
            try:
                return await job
            except asyncio.CancelledError:  # The loop has closed while files were being moved.
                return Outcome(error=RunError("the run was stopped"))

        return asyncio.run_coroutine_threadsafe(outcome(), self._loop)

    async def _run_job(
        self,
        request: JobRequest,
        work: ExecSpec | Sequence[File],
        inputs: Sequence[Artifact],
        activity: Activity,
        record: Callable[[JobResult], Outcome],
    ) -> Outcome:
        """Stage a job's inputs, queue it to be sent, and wait for its result."""

        def stage() -> None:
            activity.begin("sending inputs")
            request.packed, request.blobs = self._client.stager.stage(work, inputs)
            if isinstance(work, ExecSpec) and work.image and work.image.locator:
                registry = Reference.parse(work.image.locator).registry
                request.logins = {registry: self._client.login_for(registry)}

        threads = self._client.threads
        self._jobs_staging += 1
        try:
            await self._loop.run_in_executor(threads, activity.perform, stage)
        finally:
            self._jobs_staging -= 1
        if self._final_result:
            return self._final_result.outcome()
        job = self._jobs[request.id] = _Job(activity, self._loop.create_future())
        self._unsent.append(request)
        self._wake_up.set()
        result = await job.result
        if job.log_bytes:
            with suppress(OSError):  # The spool is in a scratch directory, which is removed later.
                os.unlink(activity.spool)
        # A dir's listing has to be downloaded, which must not block the loop.
        if any(ref.is_index for ref in result.outputs):
            return await self._loop.run_in_executor(threads, record, result)
        return record(result)


async def _call(transport: Transport, request: RegisterRequest | PollRequest) -> Reply:
    data = await asyncio.wait_for(transport(msgpack.encode(request)), SILENCE_TIMEOUT_SECONDS)
    reply: Reply = _decode_reply(data)
    if reply.error:
        raise reply.error.error()
    return reply
