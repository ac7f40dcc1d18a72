"""Our part of a Dask worker. It answers clients, and shares the machine out between their runs.

All of it runs on the worker's event loop, and each job on a thread.
"""

import asyncio
import os
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import WorkerPlugin
from msgspec import Struct, msgpack
from msgspec.structs import replace

from ...core import platform
from ...core.activity import Activity
from ...core.errors import DataspaceError, RefusedError, UnavailableError, explain
from ...model.execs import Resources
from ...sandbox.cgroups import memory_capacity
from .. import software
from ..local_executor import MAX_RUNNING
from .cache import WorkerCache
from .executor import Job, RunExecutor
from .messages import (
    LAPSE,
    OPERATION,
    Ended,
    ErrorInfo,
    PollReply,
    PollRequest,
    RegisterReply,
    RegisterRequest,
    view_of_machine,
)

_decode = msgpack.Decoder(RegisterRequest | PollRequest).decode


async def install(dask_worker: Any) -> str:
    """Run on a worker by the first client to meet it. Returns which code it has."""
    if OPERATION not in dask_worker.plugins:
        await dask_worker.plugin_add(WorkerAgent(), OPERATION, catch_errors=False)
    return software.digest()


class _Run(Struct, eq=False):
    run_executor: RunExecutor
    heard: float
    news: asyncio.Event
    jobs: dict[int, Job] = {}
    is_sending: bool = False


class WorkerAgent(WorkerPlugin):
    name = OPERATION

    def __init__(self, machine: str = "", *, is_spot: bool = False, network: str = "host") -> None:
        self._last_busy = time.monotonic()
        self._machine, self._is_spot, self._network = machine, is_spot, network
        self._leaving = ""
        self._caches: dict[tuple[str, str], WorkerCache] = {}
        self._runs: dict[str, _Run] = {}
        self._queued: deque[tuple[_Run, Job]] = deque()
        self._running: set[Job] = set()

    def setup(self, worker: Any) -> None:
        self._worker, self._last_busy = worker, time.monotonic()
        self._threads = ThreadPoolExecutor(MAX_RUNNING, "job")
        self._watch = asyncio.ensure_future(self._drop_the_silent())
        worker.handlers[OPERATION] = self._answer

    async def teardown(self, worker: Any) -> None:
        self._watch.cancel()
        await asyncio.gather(*map(self._end, list(self._runs)))
        for cache in self._caches.values():
            cache.close()

    def idle_seconds(self) -> float:
        """A job of a run that has ended does not count: it may be stuck for good."""
        now = time.monotonic()
        if any(run.jobs or run.is_sending for run in self._runs.values()):
            self._last_busy = now
        return now - self._last_busy

    def leave(self, why: str) -> None:
        """Tell every client to start nothing more here."""
        self._leaving = self._leaving or why
        for run in self._runs.values():
            run.news.set()

    async def _answer(self, data: bytes) -> bytes:
        try:
            message = _decode(data)
            reply = await (
                self._greet(message)
                if isinstance(message, RegisterRequest)
                else self._serve(message)
            )
        except (DataspaceError, OSError) as error:
            reply = PollReply(ErrorInfo.of(explain(error)))
        reply.leaving = self._leaving
        return msgpack.encode(reply)

    async def _greet(self, hello: RegisterRequest) -> PollReply:
        self._last_busy = time.monotonic()
        if not (cache := self._caches.get(key := (hello.store_id, hello.repository))):
            home = os.path.join(self._worker.local_directory, f"dataspace-{len(self._caches)}")
            cache = self._caches[key] = WorkerCache(home, hello.repository)
        shared = cache.store.shared
        assert shared
        if await asyncio.to_thread(shared.existing_id) != hello.store_id:
            cause = f"its {hello.repository} is not the store that this machine has there"
            raise RefusedError(cause, "give it the same AWS_ENDPOINT_URL")
        threads, limit = self._worker.state.nthreads, self._worker.memory_manager.memory_limit
        self._capacity = Resources(
            min(threads, platform.usable_cpu_count()),
            min(limit or 1 << 62, memory_capacity()),
            await asyncio.to_thread(cache.room),
        )
        run_executor = RunExecutor(cache, hello.path, self._network)
        self._runs[hello.run] = _Run(run_executor, time.monotonic(), asyncio.Event())
        welcome = RegisterReply(
            self._capacity, threads, view_of_machine(), self._machine, self._is_spot
        )
        return PollReply(welcome=welcome)

    async def _serve(self, ask: PollRequest) -> PollReply:
        if not (run := self._runs.get(ask.run)):
            raise UnavailableError("it has given this run up for dead")
        run.heard = time.monotonic()
        for start in ask.starts:
            run.jobs[start.id] = job = Job(start, Activity("", "waiting for another run"))
            self._queued.append((run, job))
        self._start_what_fits()
        if ask.is_last:
            await self._end(ask.run)
        if ask.offsets is None:
            return PollReply()
        run.is_sending = ask.is_sending
        with suppress(TimeoutError):
            await asyncio.wait_for(run.news.wait(), ask.wait)
        run.news.clear()
        ended = {id: job.ended for id, job in run.jobs.items() if job.ended}
        run.jobs = {id: job for id, job in run.jobs.items() if id not in ended}
        doing = {id: job.doing(ask.offsets.get(id, 0)) for id, job in run.jobs.items()}
        return PollReply(doing=doing, ended=ended)

    def _start_what_fits(self) -> None:
        """Each client keeps within the capacity, but several together would not."""
        while self._queued:
            run, job = self._queued[0]
            taken = sum((other.start.size for other in self._running), job.start.size)
            has_slot = len(self._running) < self._worker.state.nthreads
            if self._running and not (has_slot and replace(taken, disk=0).fits(self._capacity)):
                return
            self._queued.popleft()
            self._running.add(job)
            future = asyncio.wrap_future(self._threads.submit(run.run_executor.perform, job))
            future.add_done_callback(partial(self._finished, run, job))

    def _finished(self, run: _Run, job: Job, future: asyncio.Future[Ended]) -> None:
        if error := future.exception():
            job.ended = Ended(problem=ErrorInfo.of(UnavailableError(f"a worker failed: {error!r}")))
        else:
            job.ended = future.result()
        self._running.remove(job)
        self._last_busy = time.monotonic()
        run.news.set()
        self._start_what_fits()

    async def _end(self, name: str) -> None:
        if not (run := self._runs.pop(name, None)):
            return
        self._queued = deque(each for each in self._queued if each[0] is not run)
        for job in run.jobs.values():
            job.activity.is_cancelled = True
        await asyncio.to_thread(run.run_executor.close)
        while not self._running.isdisjoint(run.jobs.values()):
            await asyncio.sleep(0.01)
        run.news.set()

    async def _drop_the_silent(self) -> None:
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            silent = [name for name, run in self._runs.items() if now - run.heard > LAPSE]
            if silent:  # One that will not end must not keep the next alive.
                await asyncio.wait([asyncio.create_task(self._end(n)) for n in silent], timeout=1)
