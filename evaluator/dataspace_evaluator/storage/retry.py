"""The pauses between attempts at a request that may work if it is made again."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from ..core.errors import DataspaceError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PAUSES_SECONDS = (0.1, 0.5, 2.0, 5.0, 15.0)


class Backoff:
    """Growing pauses, which run out after several attempts in a row have brought nothing."""

    def __init__(self) -> None:
        self._failures = 0

    def reset(self) -> None:
        """Start again from the shortest pause, because an attempt has made progress."""
        self._failures = 0

    def wait_or_raise(self, error: DataspaceError) -> None:
        """Sleep until the next attempt is due, or raise the error if no attempt is left."""
        if self._failures == len(PAUSES_SECONDS):
            raise error
        pause = PAUSES_SECONDS[self._failures]
        self._failures += 1
        # The message is left out, since it may hold a signed URL.
        log.info("trying again in %s s after %s", pause, type(error).__name__)
        time.sleep(pause)


def retrying(attempt: Callable[[], Result], transient: type[DataspaceError]) -> Result:
    """Return the result of `attempt`, repeating it after a pause while it raises `transient`."""
    backoff = Backoff()
    while True:
        try:
            return attempt()
        except transient as error:
            backoff.wait_or_raise(error)
