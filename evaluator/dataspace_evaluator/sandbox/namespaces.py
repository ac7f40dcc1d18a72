"""A mount that only one script sees, and that goes when the script does."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..core import platform

Started = TypeVar("Started")


def with_overlay(target: bytes, options: str, start: Callable[[], Started]) -> Started | None:
    """Start a process that sees an overlay at `target`. None if this machine allows none."""

    def mount_and_start() -> Started | None:
        return start() if platform.mount_overlay_for_thread(target, options) else None

    # A mount namespace belongs to a thread, so this takes one that does nothing else.
    with ThreadPoolExecutor(1, "mount") as thread:
        return thread.submit(mount_and_start).result()
