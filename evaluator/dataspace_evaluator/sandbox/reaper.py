"""Clearing up after a run that was killed.

A run that starts scripts also starts a shell that waits for it to die, and then runs this module.
If that shell is killed too, the next such run does the same for it.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from ..storage.locks import Locks
from .scratch import CONTAINERS, OWNER, PREFIX, remove_scratch

if TYPE_CHECKING:
    from psutil import Process

_WATCH = 'read -r _; exec "$0" -P -m dataspace_evaluator.sandbox.reaper "$1"'


class OrphanReaper:
    def __init__(self, scratch: bytes) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, sys.executable, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        with self._shell:
            self._shell.kill()


def sweep(parent: bytes) -> None:
    """Clear up after each of this user's runs that has died."""
    for name in os.listdir(parent):
        if name.startswith(PREFIX):
            with suppress(OSError):
                clear_up(parent + b"/" + name, wait=False)


def clear_up(scratch: bytes, *, wait: bool) -> None:
    if os.lstat(scratch).st_uid != os.geteuid() or not os.path.exists(scratch + OWNER):
        return
    with closing(Locks(scratch + OWNER)) as owner:
        if not owner.acquire(wait=wait):
            return
        end_processes(scratch)
        if os.path.exists(scratch + CONTAINERS):
            from ..runtimes.docker.images import Images
            from ..runtimes.docker.runtime import remove_containers

            with closing(Images(print)) as images:
                remove_containers(images, scratch)
        remove_scratch(scratch)


def end_processes(path: bytes) -> None:
    """Kill all that the scripts under this path started, even what has left their sessions.

    All are halted first. A script that outlived its child would go on, and might exit with 0.
    """
    halted: set[Process] = set()
    try:
        # A process may have started another since it was listed.
        while found := _processes_under(path) - halted:
            halted |= found
            _send(signal.SIGSTOP, found)
    finally:
        _send(signal.SIGKILL, halted)


def _processes_under(path: bytes) -> set[Process]:
    import psutil

    prefix, sessions, marked = os.fsdecode(path) + "/", {}, set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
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


if __name__ == "__main__":
    clear_up(os.fsencode(sys.argv[1]), wait=True)
