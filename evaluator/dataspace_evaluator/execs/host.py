"""Running a script on this machine, with no container."""

import os
import signal
import subprocess
import threading
from contextlib import suppress

from ..errors import ExecError
from ..storage.trees import resolve_on_host
from ..tokens import Stored
from .programs import HostPrograms
from .sandbox import LOG_TAIL_SIZE, Sandbox, script_failed


class HostRunner:
    def __init__(self, programs: HostPrograms) -> None:
        self._programs = programs
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._stopped = False

    def run(self, sandbox: Sandbox, variables: dict[bytes, bytes]) -> tuple[Stored, ...]:
        root, spec = sandbox.root, sandbox.spec
        if spec.mounts:
            raise ExecError("only a container can mount a dir at a fixed path", "give it an image")
        sandbox.prepare(seen_at=root)
        scratch = dict.fromkeys((b"HOME", b"TMPDIR", b"tmp"), root + b"/tmp")
        # Without SHELL, bash looks up the user's login shell, which differs and takes time.
        fixed = {b"PATH": self._programs.path, b"SHELL": self._programs.bash, **scratch}
        with open(root + b"/log", "a+b", buffering=0) as log:
            process = subprocess.Popen(
                [self._programs.bash, *spec.shell_flags, root + b"/script.sh"],
                cwd=os.path.join(root, b"work", os.fsencode(spec.workdir)),
                env=fixed | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            if status := self._wait(process):
                log.seek(max(log.seek(0, os.SEEK_END) - LOG_TAIL_SIZE, 0))
                raise script_failed(status if status > 0 else 128 - status, log.read())
        self._programs.confirm(spec)
        return sandbox.collect(resolve_on_host)

    def _wait(self, process: "subprocess.Popen[bytes]") -> int:
        with self._lock:
            self._groups.add(process.pid)
            if self._stopped:
                _kill_group(process.pid)
        status = process.wait()
        with self._lock:
            self._groups.remove(process.pid)
            # What the script left running could still change its outputs.
            _kill_group(process.pid)
        return status

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for group in self._groups:
                _kill_group(group)
            if self._groups:
                _kill_sessions(self._groups)


def _kill_sessions(sessions: set[int]) -> None:
    """`timeout` and job control start process groups of their own, but stay in the session."""
    with suppress(FileNotFoundError):
        for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(process) in sessions:
                    _kill_group(os.getpgid(process))


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
