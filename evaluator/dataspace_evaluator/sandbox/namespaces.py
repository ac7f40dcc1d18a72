"""A mount that only one script sees, and that goes when the script does."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Started = TypeVar("Started")

_CLONE_NEWNS, _MS_REC, _MS_SLAVE = 0x20000, 0x4000, 0x80000


def with_overlay(target: bytes, options: str, start: Callable[[], Started]) -> Started | None:
    """Start a process that sees an overlay at `target`. None if this machine allows none."""
    libc = ctypes.CDLL(None)
    # Without `volatile`, unmounting would wait for the whole disk to be flushed.
    data = f"{options},volatile".encode()

    def mount_and_start() -> Started | None:
        has_failed = (
            libc.unshare(_CLONE_NEWNS)
            or libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)
            or libc.mount(b"overlay", target, b"overlay", ctypes.c_ulong(0), data)
        )
        return None if has_failed else start()

    # A mount namespace belongs to a thread, so this takes one that does nothing else.
    with ThreadPoolExecutor(1, "mount") as thread:
        return thread.submit(mount_and_start).result()
