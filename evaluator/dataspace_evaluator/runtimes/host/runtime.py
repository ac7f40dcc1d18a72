"""Running a script on this machine, with no container."""

import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ...core import platform
from ...core.errors import ExecError
from ...model.artifacts import ArtifactRef
from ...sandbox.cgroups import KillCounter
from ...sandbox.exit_status import Exit, deadline
from ...sandbox.layout import Sandbox
from ...sandbox.logs import Log
from ...sandbox.oom import OomDetector
from ...sandbox.reaper import end_processes
from ...sandbox.usage import UsageMonitor
from ...storage.sources.trees import resolve_on_host
from .fingerprint import HostPrograms

_PATIENCE_MS = 50

_Process = subprocess.Popen[bytes]


class HostRuntime:
    def __init__(self, programs: HostPrograms, scratch: bytes) -> None:
        self._programs = programs
        self._scratch = scratch
        self._kills = KillCounter()
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._stopped = False
        self._inherited = 0
        """A peak up to this may be only what a script took over from this process."""
        # Anyone else would need a user namespace, in which `sudo` and `ssh` do not work.
        self._may_overlay = os.geteuid() == 0

    def run(
        self,
        sandbox: Sandbox,
        variables: dict[bytes, bytes],
        _: int,
        log: Log,
        monitor: UsageMonitor,
    ) -> Exit:
        pipe, script_end = os.pipe()
        try:
            try:
                suspect = OomDetector(self._kills.read)
                start: Callable[..., Any] = partial(
                    subprocess.Popen,
                    stdin=subprocess.DEVNULL,
                    stdout=script_end,
                    stderr=script_end,
                    start_new_session=True,
                )
                self._prepare(sandbox)
                script = sandbox.root + b"/script.sh"
                command: list[str | bytes] = [
                    *sandbox.supervisor,
                    *sandbox.spec.shell_flags,
                    script,
                ]
                process = self._start(sandbox, command, variables, start)
            finally:
                os.close(script_end)
            monitor.find_process, monitor.on_sample = lambda: process.pid, suspect.observe
            exit = self._wait(process, sandbox, pipe, log)
        finally:
            os.close(pipe)
        exit.out_of_memory = suspect.was_oom_killed(exit)
        return exit

    def collect(self, sandbox: Sandbox) -> tuple[ArtifactRef, ...]:
        self._programs.confirm(sandbox.spec)
        return sandbox.collect(resolve_on_host)

    def shell(self, sandbox: Sandbox, variables: dict[bytes, bytes], args: Sequence[str]) -> int:
        variables = {b"script": sandbox.root + b"/script.sh"} | variables
        self._prepare(sandbox)
        status = self._start(sandbox, ["--norc", *args], variables, subprocess.Popen).wait()
        end_processes(sandbox.root)
        return _as_in_a_shell(status)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._groups:
                end_processes(self._scratch)
            for group in self._groups:
                _kill_group(group)

    def close(self) -> None:
        self._kills.close()

    def _prepare(self, sandbox: Sandbox) -> None:
        if sandbox.spec.mounts:
            raise ExecError("only a container can mount a dir at a fixed path", "give it an image")
        sandbox.prepare(seen_at=sandbox.root, may_overlay=self._may_overlay)

    def _start(
        self,
        sandbox: Sandbox,
        args: Sequence[str | bytes],
        variables: dict[bytes, bytes],
        popen: Callable[..., _Process],
    ) -> _Process:
        root, spec, bash = sandbox.root, sandbox.spec, self._programs.bash
        scratch = dict.fromkeys((b"HOME", b"TMPDIR", b"tmp"), root + b"/tmp")
        scratch |= {b"REANA_WORKSPACE": root + b"/work"} if spec.workspace else {}
        # Without SHELL, bash looks up the user's login shell, which differs and takes time.
        env = {b"PATH": self._programs.path, b"SHELL": bash, **scratch, **variables}
        cwd = os.path.join(root, b"work", os.fsencode(spec.workdir))
        start = partial(popen, [bash, *args], cwd=cwd, env=env)
        if sandbox.overlay and (options := sandbox.overlay.options(b"")):
            from ...sandbox.namespaces import with_overlay

            if process := with_overlay(root, options, start):
                return process
            self._may_overlay = False
            sandbox.copy_instead()
        return start()

    def _wait(self, process: _Process, sandbox: Sandbox, pipe: int, log: Log) -> Exit:
        def kill() -> None:
            end_processes(sandbox.root)
            with self._lock:
                if process.pid in self._groups:
                    _kill_group(process.pid)

        with self._lock:
            self._groups.add(process.pid)
            if self._stopped:
                _kill_group(process.pid)
        exit = Exit()
        sandbox.has_started()
        with deadline(sandbox.spec, exit, kill):
            is_closed = _drain(pipe, log, lambda: platform.has_exited(process.pid))
            _, status, usage = os.wait4(process.pid, 0)
        with self._lock:
            self._groups.remove(process.pid)
            # What the script left running could still change its outputs.
            _kill_group(process.pid)
        if not is_closed:
            end_processes(sandbox.root)
            _drain(pipe, log, lambda: True)
        process.returncode = exit.status = _as_in_a_shell(os.waitstatus_to_exitcode(status))
        exit.cpu_seconds = usage.ru_utime + usage.ru_stime
        # A child's peak starts out as that of its parent.
        if (peak := platform.peak_memory(usage)) > self._inherited:
            self._inherited = platform.own_peak_memory() + (1 << 20)
            exit.mem = peak if peak > self._inherited else 0
        return exit


def _drain(pipe: int, log: Log, may_stop: Callable[[], bool]) -> bool:
    """True once nothing has the pipe open. A background job may hold it past the script's end."""
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    is_last_turn = False
    while (events := poll.poll(0 if is_last_turn else _PATIENCE_MS)) != [(pipe, select.POLLHUP)]:
        if is_last_turn:
            return False
        is_last_turn = may_stop()
        if events:
            log.write(os.read(pipe, 1 << 20))
    return True


def _as_in_a_shell(code: int) -> int:
    return code if code >= 0 else 128 - code


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
