"""The one loop that restarts a run, and every reason to restart."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from enum import Enum
from typing import TypeVar

log = logging.getLogger(__name__)

_Engine = TypeVar("_Engine")
_Result = TypeVar("_Result")


class RestartReason(Enum):
    REBUILT_DIFFERENTLY = "a lost output was rebuilt, and came out different"
    RUN_ELSEWHERE = "another machine recorded other outputs for an exec first"
    DELIVERY_FAILED = "a file of the value was lost or damaged, and can be repaired"
    RESULT_RECORDED_ELSEWHERE = "another run recorded a version's result first"
    EXECUTION_RECORDED_ELSEWHERE = "another run recorded a version's execution first"
    SERVED_BYTES_LOST = "the bytes of a version's recorded result are lost"
    SERVER_RECORDED_RESULT = "the server has recorded a result that could not be made here"


_KEEP_THE_ENGINE = {
    RestartReason.REBUILT_DIFFERENTLY,
    RestartReason.RUN_ELSEWHERE,
    RestartReason.DELIVERY_FAILED,
}
"""After these, the engine's tasks still hold and its running execs go on. The other reasons change
what versions are bound to, so they need a new engine."""


class Restart(Exception):
    """What a run has worked out so far is stale, so the run has to start again."""

    def __init__(self, reason: RestartReason) -> None:
        super().__init__(reason.value)
        self.reason = reason


def run_with_restarts(
    open_engine: Callable[[], AbstractContextManager[_Engine]], run: Callable[[_Engine], _Result]
) -> _Result:
    """Call `run` with an engine, and call it again each time that it raises `Restart`."""
    with ExitStack() as stack:
        engine = stack.enter_context(open_engine())
        while True:
            try:
                return run(engine)
            except Restart as restart:
                reason = restart.reason
            log.info("restarting, because %s", reason.value)
            if reason not in _KEEP_THE_ENGINE:
                stack.close()
                engine = stack.enter_context(open_engine())
