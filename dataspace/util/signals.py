"""The signals that ask a process to end."""

import signal
from collections.abc import Callable
from types import FrameType


def on_ending(handler: Callable[[int, FrameType | None], object]) -> None:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # As under `nohup`.
            signal.signal(ending, handler)
