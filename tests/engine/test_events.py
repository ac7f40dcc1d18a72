"""The engine's queue of events."""

import gc
import weakref
from concurrent.futures import Future

from dataspace_evaluator.engine.events import Events


def test_a_handled_future_is_freed_without_the_cycle_collector():
    """The command line seldom collects cycles, and a run has a future for each exec."""
    events, future, results = Events(), Future(), []
    events.when_done(future, lambda done: results.append(done.result()))
    future.set_result("made")
    reference = weakref.ref(future)
    gc.disable()
    try:
        del future
        events.handle_next(None)
        assert (results, reference()) == (["made"], None)
    finally:
        gc.enable()
