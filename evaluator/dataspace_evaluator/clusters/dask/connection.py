"""A run's connection to a Dask scheduler, which makes each worker an executor."""

import asyncio
import logging
import os
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, Protocol

import dask.config
from distributed import Client, Security
from distributed.versions import VersionMismatchWarning
from msgspec import msgpack

from ...core.errors import (
    DataspaceError,
    ExecError,
    RefusedError,
    RunError,
    UnavailableError,
    in_words,
)
from ...runtimes.host.fingerprint import own_search_path
from ...runtimes.oci.registry_logins import login_for
from ...storage.blobs.tiered import TieredStore
from .. import software
from ..agent import server
from ..agent.messages import LAPSE, OPERATION, PollReply, PollRequest, RegisterRequest
from ..agent.staging import InputStager
from ..local_executor import LocalExecutor
from .executor import Context, DaskExecutor

CONNECT_TIMEOUT = 15.0

_ROLL_INTERVAL = 0.5
_GREETING_TIME = 15.0
"""Seconds after which a worker that has not answered no longer holds the run up."""
_STOP_TIMEOUT = 20.0
_TRANSFERS = 16
_LOGIN_LIFETIME = 1800
_decode = msgpack.Decoder(PollReply).decode


class Listener(Protocol):
    """Called on the link's thread."""

    def met(self, executor: DaskExecutor) -> None: ...

    def parted(self, executor: DaskExecutor, why: str) -> None:
        """Once for each: when it says that it is leaving, or else when it is lost."""

    def refused(self, worker: str, error: DataspaceError) -> None: ...

    def counted(self, workers: int) -> None:
        """This many of the scheduler's have been met or refused, and no other is about to be."""

    def broke(self, error: DataspaceError) -> None:
        """The scheduler is out of reach, and the link is over."""


class SchedulerConnection:
    def __init__(
        self,
        address: str,
        security: Security,
        local: LocalExecutor,
        store: TieredStore,
        listener: Listener,
    ) -> None:
        self._address, self._security, self._listener = address, security, listener
        self._loop = asyncio.new_event_loop()
        self._threads = ThreadPoolExecutor(_TRANSFERS, "courier")
        self._context = Context(
            local, InputStager(store), self._loop, self._threads, _fresh_logins()
        )
        self._path = own_search_path()
        self._executors: dict[str, DaskExecutor] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._greeting: dict[str, float] = {}
        """With when each was first seen."""
        self._client: Any = None
        self._closing = asyncio.Event()
        self._has_ended = threading.Event()
        # Whatever goes wrong is reported once, by us.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        warnings.simplefilter("ignore", VersionMismatchWarning)
        self._loop.set_exception_handler(lambda *_: None)
        threading.Thread(target=self._spin, name="dask", daemon=True).start()

    def close(self) -> None:
        """End what is running on the workers, and wait for that, though not for long."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._closing.set)
        self._has_ended.wait(2 * _STOP_TIMEOUT)

    def _spin(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._live())
            finally:
                self._has_ended.set()
                self._threads.shutdown(wait=False)

    async def _live(self) -> None:
        """It outlasts a break, since jobs may be given to executors that have just gone."""
        watch = asyncio.ensure_future(self._watch())
        await self._closing.wait()
        watch.cancel()
        executors = list(self._executors.values())
        stops = (asyncio.wait_for(executor.stop(), _STOP_TIMEOUT) for executor in executors)
        await asyncio.gather(*stops, return_exceptions=True)
        for executor in executors:
            executor.abandon(RunError("the run was stopped"), is_lost=False)
        await asyncio.sleep(0.01 * bool(executors))
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), 2)

    async def _watch(self) -> None:
        try:
            await self._connect()
            while True:
                await self._call_the_roll()
                await asyncio.sleep(_ROLL_INTERVAL / (10 if self._awaits_greetings() else 1))
        except Exception as error:
            for task in self._tasks.values():
                task.cancel()
            cause = f"cannot reach the Dask scheduler at {self._address}: {_in_words(error)}"
            remedy = "check that it is running, and that both sides have the same certificate"
            self._listener.broke(
                error if isinstance(error, DataspaceError) else UnavailableError(cause, remedy)
            )

    async def _connect(self) -> None:
        shared = self._context.stager.shared
        self._store_id = await asyncio.to_thread(lambda: shared.id)
        await asyncio.to_thread(shared.lease.begin)
        self._client = Client(  # type: ignore[no-untyped-call]
            self._address,
            security=self._security,
            asynchronous=True,
            set_as_default=False,
            timeout=CONNECT_TIMEOUT,
            name="dataspace",
        )
        await self._client
        # Otherwise the scheduler opens a connection for each of our messages.
        reuse = {"distributed.scheduler.reuse-broadcast-comm": True}
        await self._client.run_on_scheduler(dask.config.set, reuse)

    async def _call_the_roll(self) -> None:
        present = await asyncio.wait_for(self._client.scheduler.ncores(), LAPSE)
        for worker in self._tasks.keys() - present.keys():
            self._tasks.pop(worker).cancel()
        for worker in present.keys() - self._tasks.keys():
            self._greeting[worker] = time.monotonic()
            self._tasks[worker] = asyncio.ensure_future(self._attend(worker))
        if not self._awaits_greetings():
            self._listener.counted(len(present) - len(self._greeting))

    def _awaits_greetings(self) -> bool:
        return any(time.monotonic() - seen < _GREETING_TIME for seen in self._greeting.values())

    async def _attend(self, worker: str) -> None:
        try:
            executor = self._executors[worker] = await self._greet_patiently(worker)
        except DataspaceError as error:
            self._listener.refused(worker, error)
            return
        finally:
            self._greeting.pop(worker, None)
        parted: list[str] = []

        def part(why: str) -> None:
            if not (parted or self._closing.is_set()):
                parted.append(why)
                self._listener.parted(executor, why)

        self._listener.met(executor)
        try:
            with suppress(Exception):
                await executor.tend(part)
        finally:
            if not self._closing.is_set():
                part("was lost")
                del self._executors[worker]
                executor.abandon(
                    ExecError(f"its worker, {executor.name}, {parted[0]}"), is_lost=True
                )
        # It may only have been slow, and still be running what is now being run elsewhere.
        with suppress(Exception):
            await executor.stop()
        if parted == ["was lost"]:
            self._tasks.pop(worker, None)

    async def _greet_patiently(self, worker: str) -> DaskExecutor:
        """If it has gone, the next roll call cancels this."""
        deadline = time.monotonic() + LAPSE
        while True:
            try:
                return await asyncio.wait_for(self._greet(worker), LAPSE)
            except DataspaceError:
                raise
            except Exception as error:
                if time.monotonic() > deadline:
                    remedy = "check that it is running, and that the scheduler can reach its port"
                    raise UnavailableError(_in_words(error), remedy) from None
            await asyncio.sleep(_ROLL_INTERVAL)

    async def _greet(self, worker: str) -> DaskExecutor:
        found = await self._client.run(server.install, workers=[worker], on_error="return")
        if isinstance(found[worker], OSError):
            raise found[worker]
        if found[worker] != software.digest():
            has = "another version of" if isinstance(found[worker], str) else "no working"
            raise RefusedError(f"it has {has} Dataspace", "install this very version there")
        run, call = os.urandom(8).hex(), partial(self._call, worker)
        reply = await call(
            RegisterRequest(run, self._context.stager.shared.url, self._store_id, self._path)
        )
        assert reply.welcome
        return DaskExecutor(
            self._context, reply.welcome.machine or worker, run, reply.welcome, call
        )

    async def _call(self, worker: str, message: RegisterRequest | PollRequest) -> PollReply:
        request = {"op": OPERATION, "data": msgpack.encode(message)}
        answer = self._client.scheduler.proxy(msg=request, worker=worker)
        reply: PollReply = _decode(await asyncio.wait_for(answer, LAPSE))
        if reply.problem:
            raise reply.problem.error()
        return reply


def _fresh_logins() -> Callable[[str], dict[str, str]]:
    """Asking a credential helper for each exec would be slow, and ECR's logins expire."""
    remembered = cache(lambda registry, _: login_for(registry))
    return lambda registry: remembered(registry, time.monotonic() // _LOGIN_LIFETIME)


def _in_words(error: Exception) -> str:
    return in_words(error) or "it does not answer"
