"""The runtime that runs scripts directly on this machine, with no isolation.

A run that finds everything in the cache imports this module for its fingerprints, so whatever is
slow to load is imported later.
"""

from __future__ import annotations

import logging
import os
import select
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...core import platform
from ...model.artifacts import ArtifactRef
from ...model.execs import ExecSpec, Facts
from ...sandbox.cgroups import OomKillCounter
from ...sandbox.exit_status import Exit, deadline
from ...sandbox.oom import OomDetector
from ...sandbox.processes import kill_processes_under
from ..protocol import Runtime, RuntimeContext, Variables
from .fingerprint import HostPrograms

if TYPE_CHECKING:
    from subprocess import Popen

    from ...sandbox.layout import Sandbox
    from ...sandbox.logs import ScriptLog
    from ...sandbox.usage import UsageMonitor

log = logging.getLogger(__name__)

_POLL_MILLISECONDS = 50
_READ_BYTES = 1 << 20
_PEAK_MARGIN_BYTES = 1 << 20


class HostRuntime(Runtime):
    """Runs each script as a process group of the current user."""

    def __init__(self, context: RuntimeContext) -> None:
        self._programs = HostPrograms(context.stat_cache, context.search_path)
        self._oom_kills: OomKillCounter | None = None
        self._lock = threading.Lock()
        self._running: dict[int, Sandbox] = {}
        """The sandbox of each script that is running, by the id of its process group."""
        self._is_stopped = False
        self._inherited_peak = 0
        """A peak of up to this many bytes may be only what a script inherited from this process."""
        # Anyone else would need a user namespace, in which `sudo` and `ssh` do not work.
        self._may_overlay = os.geteuid() == 0

    def fingerprint(self, spec: ExecSpec) -> Facts:
        return self._programs.facts(spec)

    def run(
        self,
        sandbox: Sandbox,
        variables: Variables,
        memory_limit: int,
        script_log: ScriptLog,
        monitor: UsageMonitor,
    ) -> Exit:
        from subprocess import DEVNULL

        with self._lock:
            oom_kills = self._oom_kills = self._oom_kills or OomKillCounter()
        read_end, write_end = os.pipe()
        try:
            try:
                oom_detector = OomDetector(oom_kills.read)
                sandbox.prepare(may_overlay=self._may_overlay)
                process = self._start(
                    sandbox,
                    [*sandbox.supervisor_args, *sandbox.spec.shell_flags, sandbox.script_path],
                    variables,
                    stdin=DEVNULL,
                    stdout=write_end,
                    stderr=write_end,
                    start_new_session=True,
                )
            finally:
                os.close(write_end)
            monitor.find_process = lambda: process.pid
            monitor.on_sample = oom_detector.observe
            exit = self._wait(process, sandbox, read_end, script_log)
        finally:
            os.close(read_end)
        exit.out_of_memory = oom_detector.was_oom_killed(exit)
        return exit

    def collect(self, sandbox: Sandbox) -> tuple[ArtifactRef, ...]:
        self._programs.require_unchanged(sandbox.spec)
        return sandbox.collect()

    def shell(self, sandbox: Sandbox, variables: Variables, args: Sequence[str]) -> int:
        sandbox.prepare(may_overlay=self._may_overlay)
        code = self._start(sandbox, ["--norc", *args], variables).wait()
        kill_processes_under(sandbox.root)
        return _shell_status(code)

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for scratch in {sandbox.scratch for sandbox in self._running.values()}:
                kill_processes_under(scratch.path)
            for group in self._running:
                _kill_group(group)

    def close(self) -> None:
        if self._oom_kills:
            self._oom_kills.close()

    def _start(
        self, sandbox: Sandbox, args: Sequence[str | bytes], variables: Variables, **options: Any
    ) -> Popen[bytes]:
        """Start bash in a prepared sandbox. The options are those of `Popen`."""
        from subprocess import Popen

        bash = self._programs.bash
        # Without SHELL, bash looks up the user's login shell, which differs and takes time.
        env = {b"PATH": self._programs.path, b"SHELL": bash, **sandbox.variables(), **variables}
        start: Callable[[], Popen[Any]] = partial(
            Popen, [bash, *args], cwd=sandbox.working_directory, env=env, **options
        )
        mount_options = sandbox.overlay.mount_options(b"") if sandbox.overlay else None
        if mount_options:
            if process := _start_in_overlay(sandbox.root, mount_options, start):
                return process
            log.info("this machine allows no overlay mounts, so large inputs are copied")
            self._may_overlay = False
            sandbox.replace_overlay_with_copies()
        return start()

    def _wait(
        self, process: Popen[bytes], sandbox: Sandbox, pipe: int, script_log: ScriptLog
    ) -> Exit:
        """Copy a script's output to its log until it exits, and kill whatever it left running."""

        def kill() -> None:
            kill_processes_under(sandbox.root)
            with self._lock:
                if process.pid in self._running:
                    _kill_group(process.pid)

        with self._lock:
            self._running[process.pid] = sandbox
            if self._is_stopped:
                _kill_group(process.pid)
        exit = Exit()
        sandbox.tidy_scratch()
        with deadline(sandbox.spec.timeout, exit, kill):
            is_closed = _drain(pipe, script_log, lambda: platform.has_exited(process.pid))
            _, status, usage = os.wait4(process.pid, 0)
        with self._lock:
            del self._running[process.pid]
            # What the script left running could still change its outputs.
            _kill_group(process.pid)
        if not is_closed:
            kill_processes_under(sandbox.root)
            _drain(pipe, script_log, lambda: True)
        process.returncode = exit.status = _shell_status(os.waitstatus_to_exitcode(status))
        exit.cpu_seconds = usage.ru_utime + usage.ru_stime
        # A child's peak starts out as that of its parent.
        peak = platform.peak_memory(usage)
        if peak > self._inherited_peak:
            self._inherited_peak = platform.own_peak_memory() + _PEAK_MARGIN_BYTES
            exit.mem = peak if peak > self._inherited_peak else 0
        return exit


def _start_in_overlay(
    target: bytes, options: str, start: Callable[[], Popen[bytes]]
) -> Popen[bytes] | None:
    """Start a process that alone sees an overlay at `target`. Return None if mounting fails."""
    from concurrent.futures import ThreadPoolExecutor

    def mount_and_start() -> Popen[bytes] | None:
        return start() if platform.mount_overlay_for_thread(target, options) else None

    # A mount namespace belongs to a thread, so this takes one that does nothing else.
    with ThreadPoolExecutor(1, "mount") as thread:
        return thread.submit(mount_and_start).result()


def _drain(pipe: int, script_log: ScriptLog, may_stop: Callable[[], bool]) -> bool:
    """Copy from the pipe to the log, and return whether every writer has closed the pipe.

    A background job may hold the pipe past the script's end, so `may_stop` can end this sooner.
    """
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    is_last_turn = False
    while True:
        events = poll.poll(0 if is_last_turn else _POLL_MILLISECONDS)
        if events == [(pipe, select.POLLHUP)]:
            return True
        if is_last_turn:
            return False
        is_last_turn = may_stop()
        if events:
            script_log.write(os.read(pipe, _READ_BYTES))


def _shell_status(code: int) -> int:
    """Convert Python's exit code, which is negative for a signal, to a shell's."""
    return code if code >= 0 else 128 - code


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
