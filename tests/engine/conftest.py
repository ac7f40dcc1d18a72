from functools import wraps
from itertools import count
from typing import get_type_hints

import pytest

from dataspace_evaluator.engine.state import Command, TaskTable

EVENTS = [
    name
    for name, method in vars(TaskTable).items()
    if not name.startswith("_") and get_type_hints(method).get("return") == list[Command]
]


@pytest.fixture(autouse=True)
def validate_after_each_event(monkeypatch):
    """Check the task table's invariants throughout each run that is made in this process."""
    events = count()

    def validating(method):
        @wraps(method)
        def event(table, *args, **options):
            commands = method(table, *args, **options)
            # Validating a large table after every event would take quadratic time.
            if next(events) % (1 + len(table.tasks) // 10) == 0:
                table.validate()
            return commands

        return event

    assert "succeeded" in EVENTS
    for name in EVENTS:
        monkeypatch.setattr(TaskTable, name, validating(getattr(TaskTable, name)))
