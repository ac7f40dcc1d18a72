"""The worker agent, which answers clients and shares its machine between their runs."""

import asyncio
import logging
import os
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from msgspec import Struct, field, msgpack
from msgspec.structs import replace

from ...core import platform
from ...core.activity import Activity
from ...core.errors import DataspaceError, RefusedError, UnavailableError, explain
from ...model.capacity import ResourcePool
from ...model.execs import Resources
from ...sandbox.cgroups import memory_capacity
from ..local_executor import MAX_RUNNING
from .cache import WorkerCache
from .executor import RunExecutor
from .messages import (
    SILENCE_TIMEOUT_SECONDS,
    AgentError,
    JobProgress,
    JobRequest,
    JobResult,
    PollRequest,
    RegisterRequest,
    Reply,
    WorkerInfo,
    host_identity,
)

log = logging.getLogger(__name__)

_MAX_LOG_BYTES_PER_POLL = 256 << 10
_decode_request = msgpack.Decoder(RegisterRequest | PollRequest).decode


class _Job(Struct, eq=False):
    request: JobRequest
    activity: Activity
    result: JobResult | None = None

    @property
    def reservation(self) -> Resources:
        """Return what the job takes from the pool. The cache evicts blobs to make disk space."""
        return replace(self.request.size, disk=0)

    def progress(self, log_offset: int) -> JobProgress:
        activity = self.activity
        text = b""
        # There is no spool before the script starts, or after it ends.
        with suppress(OSError), open(activity.spool, "rb") as spool:
            spool.seek(log_offset)
            text = spool.read(_MAX_LOG_BYTES_PER_POLL)
        return JobProgress(doing=activity.doing, done=activity.done, total=activity.total, log=text)


class _Run(Struct, eq=False):
    executor: RunExecutor
    last_heard: float = field(default_factory=time.monotonic)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    jobs: dict[int, _Job] = {}
    """The jobs whose results the client does not have yet."""
    is_staging: bool = False


class WorkerAgent:
    """Runs the jobs of any number of clients on this machine, within its capacity.

    A transport passes each request to `handle`. Create the agent and call its methods on one event
    loop. Each job has a thread of its own.
    """

    def __init__(
        self,
        directory: str,
        *,
        slots: int,
        memory_limit: int | None = None,
        instance_id: str = "",
        is_spot: bool = False,
        network: str = "host",
    ) -> None:
        """Start an agent that keeps its caches in `directory`, and runs `slots` jobs at most."""
        self._directory = directory
        self._instance_id = instance_id
        self._is_spot = is_spot
        self._network = network
        memory = memory_capacity()
        capacity = Resources(
            cpu=min(slots, platform.usable_cpu_count()), mem=min(memory_limit or memory, memory)
        )
        self._pool = ResourcePool(capacity=capacity, slots=slots, free=capacity)
        self._caches: dict[tuple[str, str], WorkerCache] = {}
        self._runs: dict[str, _Run] = {}
        self._queued: deque[tuple[_Run, _Job]] = deque()
        self._running: set[_Job] = set()
        self._drain_reason = ""
        self._last_busy = time.monotonic()
        self._threads = ThreadPoolExecutor(MAX_RUNNING, "job")
        self._watchdog = asyncio.create_task(self._end_silent_runs())

    async def handle(self, data: bytes) -> bytes:
        """Return the encoded reply to an encoded request."""
        request = _decode_request(data)
        try:
            if isinstance(request, RegisterRequest):
                reply = await self._register(request)
            else:
                reply = await self._poll(request)
        except (DataspaceError, OSError) as error:
            log.debug("refusing a request of the run %s", request.run_id, exc_info=True)
            reply = Reply(error=AgentError.of(explain(error)))
        reply.drain_reason = self._drain_reason
        return msgpack.encode(reply)

    def idle_seconds(self) -> float:
        """Return the time since any run had work here. An ended run's stuck job does not count."""
        now = time.monotonic()
        if any(run.jobs or run.is_staging for run in self._runs.values()):
            self._last_busy = now
        return now - self._last_busy

    def drain(self, reason: str) -> None:
        """Tell every client to send no more jobs. `reason` completes "the machine ..."."""
        self._drain_reason = self._drain_reason or reason
        for run in self._runs.values():
            run.has_news.set()

    async def close(self) -> None:
        """End every run, with its scripts."""
        self._watchdog.cancel()
        await asyncio.gather(*map(self._end_run, list(self._runs)))
        self._threads.shutdown(wait=False)
        for cache in self._caches.values():
            cache.close()

    async def _register(self, request: RegisterRequest) -> Reply:
        self._last_busy = time.monotonic()
        cache = self._cache_for(request)
        assert cache.store.shared
        if await asyncio.to_thread(cache.store.shared.existing_id) != request.store_id:
            cause = f"its {request.store_url} is not the store that this machine has there"
            raise RefusedError(cause, "give it the same AWS_ENDPOINT_URL")
        disk = await asyncio.to_thread(cache.available_bytes)
        self._runs[request.run_id] = _Run(RunExecutor(cache, request.search_path, self._network))
        info = WorkerInfo(
            capacity=replace(self._pool.capacity, disk=disk),
            slots=self._pool.slots,
            host_identity=host_identity(),
            instance_id=self._instance_id,
            is_spot=self._is_spot,
        )
        return Reply(info=info)

    def _cache_for(self, request: RegisterRequest) -> WorkerCache:
        key = request.store_id, request.store_url
        if key not in self._caches:
            home = os.path.join(self._directory, f"dataspace-{len(self._caches)}")
            self._caches[key] = WorkerCache(home, request.store_url)
        return self._caches[key]

    async def _poll(self, request: PollRequest) -> Reply:
        if not (run := self._runs.get(request.run_id)):
            raise UnavailableError("the worker has ended this run, which had fallen silent")
        run.last_heard = time.monotonic()
        for job_request in request.jobs:
            job = _Job(job_request, Activity("", "waiting for another run"))
            run.jobs[job_request.id] = job
            self._queued.append((run, job))
        self._start_queued_jobs()
        if request.ends_run:
            await self._end_run(request.run_id)
        if request.log_offsets is None:
            return Reply()
        run.is_staging = request.is_staging
        with suppress(TimeoutError):
            await asyncio.wait_for(run.has_news.wait(), request.wait_seconds)
        run.has_news.clear()
        results = {id: job.result for id, job in run.jobs.items() if job.result}
        run.jobs = {id: job for id, job in run.jobs.items() if id not in results}
        offsets = request.log_offsets
        progress = {id: job.progress(offsets.get(id, 0)) for id, job in run.jobs.items()}
        return Reply(progress=progress, results=results)

    def _start_queued_jobs(self) -> None:
        """Start jobs in order while they fit. One client keeps within capacity; several may not."""
        while self._queued:
            run, job = self._queued[0]
            if self._running and not self._pool.has_room_for(job.reservation):
                return
            self._queued.popleft()
            self._running.add(job)
            self._pool.reserve(job.reservation)
            future = self._threads.submit(run.executor.run_job, job.request, job.activity)
            asyncio.wrap_future(future).add_done_callback(partial(self._finish_job, run, job))

    def _finish_job(self, run: _Run, job: _Job, future: asyncio.Future[JobResult]) -> None:
        if error := future.exception():
            log.error("a job failed unexpectedly", exc_info=error)
            failure = UnavailableError(f"a worker failed: {error!r}")
            job.result = JobResult(error=AgentError.of(failure))
        else:
            job.result = future.result()
        self._running.remove(job)
        self._pool.release(job.reservation)
        self._last_busy = time.monotonic()
        run.has_news.set()
        self._start_queued_jobs()

    async def _end_run(self, run_id: str) -> None:
        """Drop the run's queued jobs, stop its running ones, and wait for their results."""
        if not (run := self._runs.pop(run_id, None)):
            return
        self._queued = deque((other, job) for other, job in self._queued if other is not run)
        for job in run.jobs.values():
            job.activity.is_cancelled = True
        await asyncio.to_thread(run.executor.close)
        while not self._running.isdisjoint(run.jobs.values()):
            await asyncio.sleep(0.01)
        run.has_news.set()

    async def _end_silent_runs(self) -> None:
        while True:
            await asyncio.sleep(1)
            cutoff = time.monotonic() - SILENCE_TIMEOUT_SECONDS
            if silent := [id for id, run in self._runs.items() if run.last_heard < cutoff]:
                log.info("ending the runs whose clients are silent: %s", ", ".join(silent))
                # The wait is limited, so that a run that will not end keeps no later one alive.
                endings = [asyncio.create_task(self._end_run(id)) for id in silent]
                await asyncio.wait(endings, timeout=1)
