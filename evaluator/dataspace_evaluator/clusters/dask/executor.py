"""One Dask worker as an executor of one run."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

from msgspec import Struct

from ...core.activity import Activity
from ...core.errors import DataspaceError, RunError
from ...model.artifacts import Artifact, File
from ...model.execs import ExecSpec, Outcome, Resources
from ...runtimes.oci.references import Reference
from ..agent.messages import ActivityStatus, Ended, PollReply, PollRequest, RegisterReply, Start
from ..agent.staging import InputStager
from ..local_executor import LocalExecutor

Result = TypeVar("Result")

_BUSY_WAIT, _IDLE_WAIT = 0.5, 2.0
_LINGER = 0.02
"""Seconds. Once a job ends, the next is usually about to come, and can go with the next poll."""


class Context(Struct, frozen=True):
    """What the executors of one connection share."""

    local: LocalExecutor
    stager: InputStager
    loop: asyncio.AbstractEventLoop
    threads: Executor
    login_for: Callable[[str], dict[str, str]]


class _Job(Struct):
    activity: Activity
    ended: asyncio.Future[Ended]
    logged: int = 0


class DaskExecutor:
    def __init__(
        self,
        context: Context,
        name: str,
        run: str,
        welcome: RegisterReply,
        call: Callable[[PollRequest], Awaitable[PollReply]],
    ) -> None:
        self.name, self.welcome = name, welcome
        self.capacity = welcome.capacity
        self._context, self._run, self._call = context, run, call
        self._ids = count()
        self._jobs: dict[int, _Job] = {}
        self._sending = 0
        self._unsent: list[Start] = []
        self._has_unsent = asyncio.Event()
        self._end: Ended | None = None
        """How every job ends from now on."""

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        local, stager = self._context.local, self._context.stager
        start = Start(next(self._ids), b"", [], size, memory_limit)
        start.secrets, start.settings = local.secrets.of(spec), local.secrets.settings(spec)
        start.machine_facts = local.machine_facts(spec)
        activity.spool = local.new_spool()
        return self._begin(self._do(start, spec, list(spec.inputs()), activity, stager.receive))

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        start = Start(next(self._ids), b"", [], Resources(0, 0, sum(file.size for file in files)))
        learn = partial(self._context.stager.learn, files)
        return self._begin(self._do(start, files, files, activity, learn))

    async def tend(self, on_leaving: Callable[[str], None]) -> None:
        """Carry jobs there and news back, until that fails."""
        while True:
            offsets = {id: job.logged for id, job in self._jobs.items()}
            wait = _BUSY_WAIT if offsets or self._sending else _IDLE_WAIT
            ask = PollRequest(
                self._run, self._take_unsent(), offsets, wait, is_sending=self._sending > 0
            )
            poll = asyncio.ensure_future(self._call(ask))
            poll.add_done_callback(lambda _: self._has_unsent.set())
            try:
                while not poll.done():
                    await self._has_unsent.wait()
                    if not poll.done() and (starts := self._take_unsent()):
                        await self._call(PollRequest(self._run, starts))
                    if not self._unsent:
                        self._has_unsent.clear()
            finally:
                poll.cancel()
            self._hear(reply := poll.result())
            if reply.leaving:
                on_leaving(reply.leaving)
            if reply.ended and not self._unsent:
                self._has_unsent.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_unsent.wait(), _LINGER)

    async def stop(self) -> None:
        """End the run there, and hear how its jobs ended."""
        self._hear(await self._call(PollRequest(self._run, [], {}, is_last=True)))

    def abandon(self, error: DataspaceError, *, is_lost: bool) -> None:
        self._end = Ended.of(Outcome(error=error, retry_reason="lost" if is_lost else None))
        while self._jobs:
            self._jobs.popitem()[1].ended.set_result(self._end)

    def _begin(self, work: Coroutine[Any, Any, Outcome]) -> Future[Outcome]:
        async def to_an_outcome() -> Outcome:
            try:
                return await work
            except asyncio.CancelledError:  # The link has closed while it was moving files.
                return Outcome(error=RunError("the run was stopped"))

        return asyncio.run_coroutine_threadsafe(to_an_outcome(), self._context.loop)

    async def _do(
        self,
        start: Start,
        work: ExecSpec | Sequence[File],
        artifacts: Sequence[Artifact],
        activity: Activity,
        conclude: Callable[[Ended], Outcome],
    ) -> Outcome:
        def prepare() -> None:
            activity.begin("sending inputs")
            start.packed, start.blobs = self._context.stager.send(work, artifacts)
            if isinstance(work, ExecSpec) and work.image and work.image.locator:
                registry = Reference.parse(work.image.locator).registry
                start.logins = {registry: self._context.login_for(registry)}

        loop, threads = self._context.loop, self._context.threads
        self._sending += 1
        try:
            await loop.run_in_executor(threads, activity.perform, prepare)
        finally:
            self._sending -= 1
        if self._end:
            return self._end.outcome()
        self._jobs[start.id] = job = _Job(activity, loop.create_future())
        self._unsent.append(start)
        self._has_unsent.set()
        ended = await job.ended
        if job.logged:
            with suppress(OSError):
                os.unlink(activity.spool)
        if any(stored.is_index for stored in ended.outputs):  # Its listing has to be fetched.
            return await loop.run_in_executor(threads, conclude, ended)
        return conclude(ended)

    def _take_unsent(self) -> list[Start]:
        starts, self._unsent = self._unsent, []
        return starts

    def _hear(self, reply: PollReply) -> None:
        for id, doing in reply.doing.items():
            if job := self._jobs.get(id):
                _show(job, doing)
        for id, ended in reply.ended.items():
            if job := self._jobs.pop(id, None):
                job.ended.set_result(ended)


def _show(job: _Job, doing: ActivityStatus) -> None:
    activity = job.activity
    activity.doing, activity.done, activity.total = doing.doing, doing.done, doing.total
    if doing.log:
        with suppress(OSError), open(activity.spool, "ab") as spool:
            job.logged += spool.write(doing.log)
