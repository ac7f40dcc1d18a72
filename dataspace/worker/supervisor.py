"""The worker, which leases jobs, runs each in a process, and enforces their limits."""

import logging
import multiprocessing
import os
import time
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import psutil
from msgspec import Struct

from dataspace_evaluator.core import platform
from dataspace_evaluator.core.diagnostics import show_duration, show_size
from dataspace_evaluator.core.errors import ErrorInfo, RefusedError, UnavailableError

from ..config.settings import Settings
from ..jobs.model import Job
from ..jobs.queue import LEASE_SECONDS
from ..maintenance.owner_stores import OwnerStores
from ..util.signals import on_termination
from .runner import run_job

log = logging.getLogger(__name__)

CACHE_ONLY_SLOTS = 4
"""Cache-only jobs have their own slots, so that a long computation holds up no reader."""
CACHE_ONLY_CPU_SECONDS = 30.0

_POLL_INTERVAL_SECONDS = 0.05
_GRACE_SECONDS = 20.0


class Limits(Struct, frozen=True):
    """Limits on a job's own process, which interprets its module. Its execs have their own."""

    cpu_seconds: float
    memory: int


class _Child(Struct):
    job: Job
    process: BaseProcess
    renewed: float
    stop_by: float | None = None


class Worker:
    def __init__(self, stores: OwnerStores, slots: int, limits: Limits) -> None:
        self._settings, self._jobs = stores.settings, stores.jobs
        self._slots = {False: slots, True: CACHE_ONLY_SLOTS}
        self._limits = limits
        self._children: list[_Child] = []

    def work(self) -> None:
        """Run jobs until the process is told to stop, and then hand the unfinished ones back."""
        # The handler only sets a flag. An exception could strike between leasing a job and
        # starting its process, or while jobs are being handed back.
        received: list[int] = []
        on_termination(lambda number, _: received.append(number))
        try:
            while not received:
                try:
                    self._children = [child for child in self._children if self._supervise(child)]
                    self._lease_jobs()
                    wait(
                        [child.process.sentinel for child in self._children], _POLL_INTERVAL_SECONDS
                    )
                except UnavailableError as error:
                    log.warning("%s", error)
                    time.sleep(1)
        finally:
            for child in self._children:
                child.process.terminate()
            for child in self._children:
                child.process.join(_GRACE_SECONDS)
                child.process.kill()
                with suppress(UnavailableError):
                    self._jobs.hand_back(child.job)

    def _lease_jobs(self) -> None:
        for cached_only, slots in self._slots.items():
            taken = sum(child.job.cached_only == cached_only for child in self._children)
            if taken < slots and (job := self._jobs.lease(cached_only=cached_only)):
                # A fork has everything imported already, and this process has no other thread.
                process = multiprocessing.get_context("fork").Process(
                    target=_in_child, args=(self._settings, job)
                )
                process.start()
                self._children.append(_Child(job, process, time.monotonic()))
                if not cached_only:
                    log.info("job %s of %s: attempt %d", job.id, job.question, job.attempts)

    def _supervise(self, child: _Child) -> bool:
        """Renew a child's lease or stop the child, and return whether its process still exists."""
        now = time.monotonic()
        if not child.process.is_alive():
            if child.process.exitcode and not child.stop_by:
                log.info("job %s: its process ended with %d", child.job.id, child.process.exitcode)
            self._jobs.abandon(child.job)  # This does nothing to a job that has ended properly.
            return False
        if child.stop_by:
            if now > child.stop_by:
                child.process.kill()
        elif limit := self._exceeded_limit(child):
            child.process.kill()
            cause = f"evaluating the module took more than the {limit} that this server allows"
            self._jobs.finish(
                child.job, ErrorInfo.of(RefusedError(cause, "do such work in an exec"))
            )
        elif not self._jobs.is_held(child.job):
            # The job was cancelled, or has just finished, or another worker has taken it.
            child.process.terminate()
            child.stop_by = now + _GRACE_SECONDS
        elif now - child.renewed > LEASE_SECONDS / 5:
            self._jobs.renew(child.job)
            child.renewed = now
        return True

    def _exceeded_limit(self, child: _Child) -> str:
        """Describe the limit that a child has exceeded, or return "" if there is none."""
        allowed = self._limits.cpu_seconds
        allowed = min(allowed, CACHE_ONLY_CPU_SECONDS) if child.job.cached_only else allowed
        with suppress(psutil.Error, IndexError):
            process = psutil.Process(child.process.pid)
            if process.memory_info().rss > self._limits.memory:
                return f"{show_size(self._limits.memory)} of memory"
            # Only the interpreter counts. Other threads hash and copy for as long as the data
            # takes.
            interpreter = next(t for t in process.threads() if t.id == process.pid)
            if interpreter.user_time + interpreter.system_time > allowed:
                return f"{show_duration(allowed)} of processor time"
        return ""


def _in_child(settings: Settings, job: Job) -> None:
    def ignore_termination() -> None:
        on_termination(lambda *_: None)

    def interrupt(*_: object) -> None:
        ignore_termination()
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        on_termination(interrupt)
        platform.die_with_parent()
        os.setsid()  # Ctrl-C is for the worker, which hands the job back.
        # The worker terminates the process of any job that has ended, even while it is exiting.
        run_job(settings, job, before_finishing=ignore_termination)
