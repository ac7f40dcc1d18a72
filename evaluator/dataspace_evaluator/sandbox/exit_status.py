"""How a script ended, and the timeout that may end it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

TEMPORARY_FAILURE = 75
KILLED = 137


class Exit(Struct):
    """A runtime's report of how a script ended."""

    status: int = 0
    """The status as a shell gives it, which is 128 plus its number for a signal."""
    timed_out: bool = False
    out_of_memory: bool = False
    """True if the kernel killed one of the script's processes, whatever the script did next."""
    cpu_seconds: float = 0.0
    mem: int = 0
    """The peak memory in bytes that the kernel noted, which samples may have missed."""


@contextmanager
def deadline(seconds: float | None, exit: Exit, kill: Callable[[], None]) -> Iterator[None]:
    """Set `exit.timed_out` and call `kill` if the block takes longer than so many seconds."""
    if not seconds:
        yield
        return

    def expire() -> None:
        exit.timed_out = True
        kill()

    timer = threading.Timer(seconds, expire)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
