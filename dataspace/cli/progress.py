"""Shows a run's progress: live on a terminal, and as an occasional line anywhere else."""

import os
import sys
import threading
import time

from dataspace_evaluator.core.diagnostics import show_duration
from dataspace_evaluator.engine.progress import Progress

from ..util.progress_text import phase_of, status_of
from .output import notify

LINE_INTERVAL_SECONDS = 60.0
_DRAW_DELAY_SECONDS = 0.25
"""A run that ends sooner draws nothing, and so does not wait for rich to be imported."""
_MAX_ROWS = 12


class Display:
    """Shows progress on stderr from a background thread, until it is closed."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._started = time.monotonic()
        self._closed = threading.Event()
        is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._thread = threading.Thread(target=self._draw if is_live else self._print, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _print(self) -> None:
        while not self._closed.wait(LINE_INTERVAL_SECONDS):
            notify(status_of(self._progress, self._started))

    def _draw(self) -> None:
        if self._closed.wait(_DRAW_DELAY_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.table import Table
        from rich.text import Text

        # Lines that are printed meanwhile appear above the live display.
        console = Console(file=sys.stderr, soft_wrap=True, markup=False, highlight=False)
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        ) as live:
            while not self._closed.is_set():
                start, activities = time.thread_time(), list(self._progress.activities)
                rows = Table.grid(padding=(0, 2))
                for activity in activities[:_MAX_ROWS]:
                    age = show_duration(time.monotonic() - activity.started)
                    name = Text(activity.name, no_wrap=True, overflow="ellipsis")
                    rows.add_row(Text(f"{age:>8}", "dim"), name, Text(phase_of(activity), "cyan"))
                if len(activities) > _MAX_ROWS:
                    rows.add_row("", Text(f"and {len(activities) - _MAX_ROWS:,} more", "dim"))
                whole = Table.grid()
                whole.add_row(Text(status_of(self._progress, self._started), "bold"))
                if activities:
                    whole.add_row(rows)
                live.update(whole, refresh=True)
                # Drawing may take at most about 3% of a core.
                self._closed.wait(max(0.2, 30 * (time.thread_time() - start)))


def summarise(progress: Progress) -> None:
    """Print how many execs ran or were cached, and what the machines cost."""
    counts = progress.counts
    if counts.executed or counts.cached or counts.failed:
        text = f"execs: {counts.executed:,} executed, {counts.cached:,} cached"
        if counts.cached_on_host:
            text += f" ({counts.cached_on_host:,} from this host, not hermetic)"
        others = {"retried": counts.retried, "failed": counts.failed}
        notify(text + "".join(f", {number:,} {what}" for what, number in others.items() if number))
    if counts.dollars:
        notify(f"machines: about ${max(counts.dollars, 0.01):,.2f}")
