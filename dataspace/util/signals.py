"""The signals that ask a process to end."""

import signal
from collections.abc import Callable
from types import FrameType


def on_termination(handler: Callable[[int, FrameType | None], object]) -> None:
    """Handle SIGINT, SIGTERM and SIGHUP, except for any that the process was told to ignore."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` ignores SIGHUP, for example.
            signal.signal(number, handler)
