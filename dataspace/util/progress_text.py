"""Describes a run's progress in words, for a terminal and for a notebook."""

import time

from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.diagnostics import show_duration, show_size
from dataspace_evaluator.engine.progress import Progress


def status_of(progress: Progress, started: float) -> str:
    counts, backlog = progress.counts, progress.backlog()
    numbers = {
        "executed": counts.executed,
        "cached": counts.cached,
        "failed": counts.failed,
        "running": backlog.running,
        "waiting": backlog.waiting,
    }
    parts = [f"{number:,} {what}" for what, number in numbers.items() if number]
    if backlog.seconds_left:
        roughly = "at least" if backlog.is_partial else "about"
        parts.append(f"{roughly} {show_duration(max(backlog.seconds_left, 1))} left")
    return f"[{show_duration(time.monotonic() - started)}] {', '.join(parts)}".rstrip()


def phase_of(activity: Activity) -> str:
    done, total = activity.done, activity.total
    amount = f" {show_size(min(done, total))} of {show_size(total)}" if total >= 1 << 20 else ""
    return activity.doing + amount
