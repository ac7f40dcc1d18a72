"""Shows a call's progress in the notebook cell that made the call."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context

from dataspace_evaluator.engine.progress import Progress

from ..util.progress_text import phase_of, status_of

_INTERVAL_SECONDS = 0.5
"""A call that ends within the first interval shows nothing."""
_MAX_ROWS = 8


@contextmanager
def watched() -> Iterator[Progress]:
    """Yield a `Progress`, which is shown in the current cell if this is a notebook."""
    progress, ipython = Progress(), sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield progress
        return
    done = threading.Event()
    # The context says which cell the output belongs to.
    thread = threading.Thread(target=copy_context().run, args=(_show, progress, done), daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        done.set()
        thread.join()


def _show(progress: Progress, done: threading.Event) -> None:
    started, handle = time.monotonic(), sys.modules["IPython"].display.DisplayHandle()
    show = handle.display
    while not done.wait(_INTERVAL_SECONDS):
        rows = (f"  {a.name}  {phase_of(a)}" for a in list(progress.activities)[:_MAX_ROWS])
        show({"text/plain": "\n".join([status_of(progress, started), *rows])}, raw=True)
        show = handle.update
    if show == handle.update:
        show({"text/plain": status_of(progress, started)}, raw=True)
