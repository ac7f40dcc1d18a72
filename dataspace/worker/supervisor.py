"""A worker: claims jobs, gives each a process, and holds it to its lease and its limits."""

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
from ..jobs.queue import LEASE
from ..maintenance.owner import OwnerStores
from ..util.signals import on_ending
from .runner import perform

log = logging.getLogger(__name__)

CACHE_ONLY_SLOTS = 4
"""Jobs that compute nothing have places of their own, so that a long one holds up no reader."""
LOOKER_CPU_SECONDS = 30.0

_TICK = 0.05
_GRACE = 20.0


class Limits(Struct, frozen=True):
    """On a job's own process, which interprets its module. Its execs have theirs."""

    cpu_seconds: float
    memory: int


class _Child(Struct):
    job: Job
    process: BaseProcess
    renewed: float
    stop_by: float | None = None


class Worker:
    def __init__(self, stores: OwnerStores, places: int, limits: Limits) -> None:
        self._settings, self._jobs = stores.settings, stores.jobs
        self._places = {False: places, True: CACHE_ONLY_SLOTS}
        self._limits = limits
        self._children: list[_Child] = []

    def work(self) -> None:
        """Until it is told to stop, when it hands its jobs back."""
        # An exception could strike between a claim and its process, or while handing back.
        received: list[int] = []
        on_ending(lambda number, _: received.append(number))
        try:
            while not received:
                try:
                    self._children = [child for child in self._children if self._tend(child)]
                    self._claim()
                    wait([child.process.sentinel for child in self._children], _TICK)
                except UnavailableError as error:
                    log.warning("%s", error)
                    time.sleep(1)
        finally:
            for child in self._children:
                child.process.terminate()
            for child in self._children:
                child.process.join(_GRACE)
                child.process.kill()
                with suppress(UnavailableError):
                    self._jobs.hand_back(child.job)

    def _claim(self) -> None:
        for cached_only, places in self._places.items():
            taken = sum(child.job.cached_only == cached_only for child in self._children)
            if taken < places and (job := self._jobs.claim(cached_only=cached_only)):
                # A fork has everything imported already, and this process has no other thread.
                process = multiprocessing.get_context("fork").Process(
                    target=_in_child, args=(self._settings, job)
                )
                process.start()
                self._children.append(_Child(job, process, time.monotonic()))
                if not cached_only:
                    log.info("job %s of %s: attempt %d", job.id, job.question, job.attempts)

    def _tend(self, child: _Child) -> bool:
        """False once it is over."""
        now = time.monotonic()
        if not child.process.is_alive():
            self._jobs.abandon(child.job)  # Which does nothing to one that has ended properly.
            return False
        if child.stop_by:
            if now > child.stop_by:
                child.process.kill()
        elif excess := self._excess(child):
            child.process.kill()
            cause = f"evaluating the module took more than the {excess} that this server allows"
            self._jobs.finish(
                child.job, ErrorInfo.of(RefusedError(cause, "do such work in an exec"))
            )
        elif not self._jobs.is_held(child.job):
            # It was cancelled, or has just finished, or another worker has taken it.
            child.process.terminate()
            child.stop_by = now + _GRACE
        elif now - child.renewed > LEASE / 5:
            self._jobs.renew(child.job)
            child.renewed = now
        return True

    def _excess(self, child: _Child) -> str:
        allowed = self._limits.cpu_seconds
        allowed = min(allowed, LOOKER_CPU_SECONDS) if child.job.cached_only else allowed
        with suppress(psutil.Error, IndexError):
            process = psutil.Process(child.process.pid)
            if process.memory_info().rss > self._limits.memory:
                return f"{show_size(self._limits.memory)} of memory"
            # Other threads hash and copy, for as long as the data takes.
            interpreter = next(t for t in process.threads() if t.id == process.pid)
            if interpreter.user_time + interpreter.system_time > allowed:
                return f"{show_duration(allowed)} of processor time"
        return ""


def _in_child(settings: Settings, job: Job) -> None:
    def disregard_endings() -> None:
        on_ending(lambda *_: None)

    def interrupt(*_: object) -> None:
        disregard_endings()
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        on_ending(interrupt)
        platform.die_with_parent()
        os.setsid()  # Ctrl-C is for the worker, which hands the job back.
        # The worker stops the process of any job that has ended, and may catch this one leaving.
        perform(settings, job, before_finishing=disregard_endings)
