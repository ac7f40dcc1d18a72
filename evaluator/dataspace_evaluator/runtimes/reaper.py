"""Cleaning up after a run that was killed.

A run that starts scripts also starts a shell, which waits for the run to die and then runs this
module. If that shell is killed too, the next run that starts scripts cleans up instead.
"""

import logging
import os
import subprocess
import sys
from contextlib import closing

from ..sandbox.processes import kill_processes_under
from ..sandbox.scratch import OWNER, PREFIX, remove_scratch, runtime_of_containers
from ..storage.locks import Locks
from .registry import DEFAULT_RUNTIME, RUNTIMES, load_runtime

log = logging.getLogger(__name__)

_WATCH = 'read -r _; exec "$0" -P -m dataspace_evaluator.runtimes.reaper "$1"'


class OrphanReaper:
    """A process that cleans up a run's scratch directory if the run dies without closing it."""

    def __init__(self, scratch: bytes) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH, sys.executable, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def close(self) -> None:
        with self._shell:
            self._shell.kill()


def sweep(parent: bytes) -> None:
    """Clean up after each of this user's dead runs that had its scratch directory in `parent`."""
    for name in os.listdir(parent):
        if name.startswith(PREFIX):
            try:
                _clean_up(parent + b"/" + name, wait=False)
            except OSError:
                log.debug("cannot clean up %s", os.fsdecode(name), exc_info=True)


def _clean_up(scratch: bytes, *, wait: bool) -> None:
    if os.lstat(scratch).st_uid != os.geteuid() or not os.path.exists(scratch + OWNER):
        return
    with closing(Locks(scratch + OWNER)) as owner:
        if not owner.acquire(wait=wait):
            return
        log.info("cleaning up after the dead run in %s", os.fsdecode(scratch))
        kill_processes_under(scratch)
        name = runtime_of_containers(scratch)
        if name is not None:
            # The name is missing if the disk was full when the run wrote it.
            runtime = next((each for each in RUNTIMES if each.name == name), DEFAULT_RUNTIME)
            load_runtime(runtime).clean_up(scratch)
        remove_scratch(scratch)


if __name__ == "__main__":
    _clean_up(os.fsencode(sys.argv[1]), wait=True)
