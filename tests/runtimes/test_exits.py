"""A log that speaks of a full disk fails an exec only where the disk may have been full."""

import pytest

from dataspace_evaluator.sandbox import usage
from support import write
from support.engine import one_exec


@pytest.mark.parametrize("message", ["No space left on device", "Disk quota exceeded"])
@pytest.mark.parametrize(
    ("command", "is_tight", "fails"),
    [("echo MESSAGE", True, False), ("cat {{log}}", False, False), ("cat {{log}}", True, True)],
)
def test_a_script_that_succeeds_and_prints_the_error(
    cli, monkeypatch, no_pauses, message, command, is_tight, fails
):
    monkeypatch.setattr(usage, "may_have_quota", lambda _: is_tight)
    monkeypatch.setattr(usage, "_LOW_DISK_BYTES", 1 << 60 if is_tight else 0)
    monkeypatch.setattr(usage, "_FEW_INODES", 0)
    monkeypatch.setattr(usage.UsageMonitor, "_missed_full_disk", lambda *_: False)
    script = command.replace("MESSAGE", message) + "; echo done > {{out}}"
    write({"log": message, "m.rf": one_exec(script, before='val log = file("log")')})
    if fails:
        assert "the disk was full" in cli.fails("run", "m.rf")
    else:
        assert cli.ok("run", "m.rf", "-o", "-") == "done"
