"""Finding and killing the processes that host scripts started."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process


def kill_processes_under(path: bytes) -> None:
    """Kill every process of the sandboxes under this path, even one that has left its session.

    All are stopped first, since a script that outlived its child might go on and exit with 0.
    """
    stopped: set[Process] = set()
    try:
        # A process may have started another since it was listed.
        while found := _processes_under(path) - stopped:
            stopped |= found
            _send(signal.SIGSTOP, found)
    finally:
        _send(signal.SIGKILL, stopped)


def _processes_under(path: bytes) -> set[Process]:
    """Return the processes whose temporary directory, or whose session leader's, is under here."""
    import psutil

    prefix = os.fsdecode(path) + "/"
    sessions: dict[Process, int] = {}
    marked: set[int] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # The process is gone, or is another user's.
            sessions[process] = os.getsid(process.pid)
            variables = process.environ()
            if any(variables.get(name, "").startswith(prefix) for name in ("tmp", "TMPDIR")):
                marked.add(process.pid)
    return {process for process, session in sessions.items() if marked & {process.pid, session}}


def _send(number: signal.Signals, processes: set[Process]) -> None:
    import psutil

    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
