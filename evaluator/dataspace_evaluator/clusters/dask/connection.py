"""A run's connection to a Dask scheduler, which makes an executor of each worker's agent."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import dask.config
from distributed import Client, Security

from ...core.errors import (
    DataspaceError,
    ExecError,
    RefusedError,
    RunError,
    UnavailableError,
    in_words,
)
from .. import software
from ..agent.client import AgentClient, RemoteExecutor
from ..agent.messages import SILENCE_TIMEOUT_SECONDS
from ..context import ClusterContext
from . import plugin
from .log_forwarding import forward_dask_log

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 15.0

_LIST_INTERVAL_SECONDS = 0.5
_REGISTRATION_GRACE_SECONDS = 15.0
"""The time after which a worker that has not answered no longer holds the run up."""
_STOP_TIMEOUT_SECONDS = 20.0
_LOST = "was lost"


class ConnectionListener(Protocol):
    """Is told what a connection finds. It is called on the connection's thread."""

    def on_worker_joined(self, executor: RemoteExecutor) -> None:
        """Start using a worker that has registered the run."""

    def on_worker_left(self, executor: RemoteExecutor, reason: str) -> None:
        """Stop using a worker. This is called once: when it starts to drain, or else is lost."""

    def on_worker_refused(self, address: str, error: DataspaceError) -> None:
        """Take note of a worker that cannot be used."""

    def on_workers_polled(self, number: int) -> None:
        """Take note that so many workers have joined or been refused, and no other is about to."""

    def on_disconnect(self, error: DataspaceError) -> None:
        """Take note that the scheduler is out of reach, and that no more workers will join."""


class SchedulerConnection:
    """Follows a scheduler's list of workers, on a thread and an event loop of its own."""

    def __init__(
        self,
        address: str,
        security: Security,
        context: ClusterContext,
        listener: ConnectionListener,
    ) -> None:
        self._address = address
        self._security = security
        self._listener = listener
        self._agents = AgentClient(context.local, context.store)
        self._dask: Any = None
        # The keys of these three are the workers' addresses.
        self._executors: dict[str, RemoteExecutor] = {}
        self._worker_tasks: dict[str, asyncio.Task[None]] = {}
        self._registering_since: dict[str, float] = {}
        self._closing = asyncio.Event()
        self._closed = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_log_loop_exception)
        forward_dask_log()
        threading.Thread(target=self._run_loop, name="dask", daemon=True).start()

    def close(self) -> None:
        """Stop what is running on the workers, and wait a limited time for that."""
        with suppress(RuntimeError):  # The loop has closed already.
            self._loop.call_soon_threadsafe(self._closing.set)
        if not self._closed.wait(2 * _STOP_TIMEOUT_SECONDS):
            log.info("the connection to %s did not close in time", self._address)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._run_until_closed())
            finally:
                self._closed.set()
                self._agents.close()

    async def _run_until_closed(self) -> None:
        """Run on even after a disconnection, as jobs may be given to executors that have gone."""
        watch = asyncio.create_task(self._watch_scheduler())
        await self._closing.wait()
        watch.cancel()
        executors = list(self._executors.values())
        await asyncio.gather(*(_stop(each, _STOP_TIMEOUT_SECONDS) for each in executors))
        for executor in executors:
            executor.abandon(RunError("the run was stopped"), is_lost=False)
        if executors:
            await asyncio.sleep(0.01)  # The abandoned jobs need the loop to report their outcomes.
        if self._dask is not None:
            await _best_effort("close Dask's client", self._dask.close(), timeout=2)

    async def _watch_scheduler(self) -> None:
        try:
            await self._connect()
            while True:
                await self._update_workers()
                speed_up = 10 if self._awaits_registrations() else 1
                await asyncio.sleep(_LIST_INTERVAL_SECONDS / speed_up)
        except Exception as error:
            log.info("the connection to the scheduler at %s ended", self._address, exc_info=True)
            for task in self._worker_tasks.values():
                task.cancel()
            if not isinstance(error, DataspaceError):
                cause = f"cannot reach the Dask scheduler at {self._address}: {_describe(error)}"
                remedy = "check that it is running, and that both sides have the same certificate"
                error = UnavailableError(cause, remedy)
            self._listener.on_disconnect(error)

    async def _connect(self) -> None:
        await self._agents.open()
        log.debug("connecting to the scheduler at %s", self._address)
        self._dask = Client(  # type: ignore[no-untyped-call]
            self._address,
            security=self._security,
            asynchronous=True,
            set_as_default=False,
            timeout=CONNECT_TIMEOUT_SECONDS,
            name="dataspace",
        )
        await self._dask
        # Otherwise the scheduler opens a new connection for each request that it passes on.
        reuse = {"distributed.scheduler.reuse-broadcast-comm": True}
        await self._dask.run_on_scheduler(dask.config.set, reuse)

    async def _update_workers(self) -> None:
        """Start a task for each new worker, and cancel that of each worker that has gone."""
        listed = await asyncio.wait_for(self._dask.scheduler.ncores(), SILENCE_TIMEOUT_SECONDS)
        for address in self._worker_tasks.keys() - listed.keys():
            log.info("the scheduler no longer lists the worker %s", address)
            self._worker_tasks.pop(address).cancel()
        for address in listed.keys() - self._worker_tasks.keys():
            self._registering_since[address] = time.monotonic()
            self._worker_tasks[address] = asyncio.create_task(self._use_worker(address))
        if not self._awaits_registrations():
            self._listener.on_workers_polled(len(listed) - len(self._registering_since))

    def _awaits_registrations(self) -> bool:
        cutoff = time.monotonic() - _REGISTRATION_GRACE_SECONDS
        return any(since > cutoff for since in self._registering_since.values())

    async def _use_worker(self, address: str) -> None:
        """Register with a worker, and poll it until it is lost or the connection closes."""
        try:
            executor = self._executors[address] = await self._register_with_retries(address)
        except DataspaceError as error:
            log.info("not using the worker %s", address, exc_info=True)
            self._listener.on_worker_refused(address, error)
            return
        finally:
            self._registering_since.pop(address, None)
        left_because = ""

        def report_left(reason: str) -> None:
            nonlocal left_because
            if not (left_because or self._closing.is_set()):
                left_because = reason
                log.info("the worker %s %s", executor.name, reason)
                self._listener.on_worker_left(executor, reason)

        log.debug("the worker %s has joined, with %s", executor.name, executor.capacity)
        self._listener.on_worker_joined(executor)
        try:
            await executor.poll_forever(on_draining=report_left)
        except Exception:
            if not self._closing.is_set():
                log.info("the connection to the worker %s ended", executor.name, exc_info=True)
        finally:
            if not self._closing.is_set():
                report_left(_LOST)
                del self._executors[address]
                loss = ExecError(f"its worker, {executor.name}, {left_because}")
                executor.abandon(loss, is_lost=True)
        # The worker may only have been slow, and still be running execs that now run elsewhere.
        await _stop(executor, SILENCE_TIMEOUT_SECONDS)
        if left_because == _LOST:
            self._worker_tasks.pop(address, None)  # If it is still listed, it is registered anew.

    async def _register_with_retries(self, address: str) -> RemoteExecutor:
        """Retry until the worker answers. If it has gone, `_update_workers` cancels this."""
        deadline = time.monotonic() + SILENCE_TIMEOUT_SECONDS
        while True:
            try:
                return await asyncio.wait_for(self._register(address), SILENCE_TIMEOUT_SECONDS)
            except DataspaceError:
                raise
            except Exception as error:
                if time.monotonic() > deadline:
                    remedy = "check that it is running, and that the scheduler can reach its port"
                    raise UnavailableError(_describe(error), remedy) from error
                log.debug("cannot register with the worker %s yet: %r", address, error)
            await asyncio.sleep(_LIST_INTERVAL_SECONDS)

    async def _register(self, address: str) -> RemoteExecutor:
        answers = await self._dask.run(plugin.install, workers=[address], on_error="return")
        answer = answers[address]
        if isinstance(answer, OSError):
            raise answer
        remedy = "install this very version there"
        if isinstance(answer, BaseException):
            raise RefusedError("it has no working Dataspace", remedy) from answer
        if answer != software.digest():
            raise RefusedError("it has another version of Dataspace", remedy)
        return await self._agents.register(partial(self._send, address), address)

    async def _send(self, address: str, request: bytes) -> bytes:
        """Pass a request to a worker's agent through the scheduler, and return the reply."""
        message = {"op": plugin.NAME, "data": request}
        reply: bytes = await self._dask.scheduler.proxy(msg=message, worker=address)
        return reply


async def _stop(executor: RemoteExecutor, timeout: float) -> None:
    await _best_effort(f"end the run on {executor.name}", executor.stop(), timeout)


async def _best_effort(what: str, work: Awaitable[object], timeout: float) -> None:
    try:
        await asyncio.wait_for(work, timeout)
    except Exception:
        log.debug("cannot %s", what, exc_info=True)


def _log_loop_exception(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    log.debug("in the event loop: %s", context["message"], exc_info=context.get("exception"))


def _describe(error: Exception) -> str:
    """Return the error's root cause in words. A timeout has none of its own."""
    return in_words(error) or "it does not answer"
