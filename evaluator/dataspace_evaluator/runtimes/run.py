"""One exec from start to finish, wherever its script runs."""

import errno
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Protocol

from ..core.activity import current_activity
from ..core.errors import DataspaceError, ExecError, explain
from ..model.artifacts import ArtifactRef
from ..model.execs import Outcome, RetryReason, Usage
from ..sandbox.exit_status import Exit, judge
from ..sandbox.layout import Sandbox
from ..sandbox.logs import Log
from ..sandbox.usage import UsageMonitor, UsageSampler
from ..storage.blobs.disk import LARGE_SIZE
from ..storage.blobs.protocol import BlobStore

_BRIEF = 0.1
"""Seconds. A script that is over so soon cannot have left much behind."""


class Runner(Protocol):
    def run(
        self,
        sandbox: Sandbox,
        variables: dict[bytes, bytes],
        memory_limit: int,
        log: Log,
        monitor: UsageMonitor,
        /,
    ) -> Exit:
        """Prepare the sandbox and run its script, leaving nothing that could change the outputs."""

    def collect(self, sandbox: Sandbox) -> tuple[ArtifactRef, ...]:
        """Check the outputs, and move them into the blob store."""

    def shell(self, sandbox: Sandbox, variables: dict[bytes, bytes], args: Sequence[str]) -> int:
        """Run bash with these arguments in the script's place, on the user's terminal."""


def run_exec(
    runner: Runner,
    sandbox: Sandbox,
    variables: dict[bytes, bytes],
    secrets: Collection[bytes],
    memory_limit: int,
    sampler: UsageSampler,
    blobs: BlobStore,
) -> Outcome:
    log, started = Log(current_activity().spool, secrets), time.monotonic()
    exit, outputs = Exit(), None
    failure: tuple[DataspaceError, RetryReason | None] | None
    with closing(sandbox):
        try:
            with sampler.watching(sandbox.root) as monitor, closing(log):
                exit = runner.run(sandbox, variables, memory_limit, log, monitor)
            if not (failure := judge(sandbox.spec, exit, log, monitor)):
                outputs = runner.collect(sandbox)
                is_brief = time.monotonic() - started < _BRIEF
                sandbox.is_reusable = is_brief and sandbox.disk_used < LARGE_SIZE
        except (DataspaceError, OSError) as error:
            failure = explain(error), None
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = "the disk has no room for its inputs and outputs"
                failure = ExecError(cause, "free some space, as with `dataspace gc`"), "disk"
    seconds, mem = time.monotonic() - started, max(monitor.mem, exit.mem)
    disk = max(monitor.disk, sandbox.disk_used)
    usage = Usage(seconds, exit.cpu_seconds, mem, disk, sandbox.input_size)
    problem, retry_reason = failure or (None, None)
    return Outcome(outputs or (), problem, retry_reason, usage, log.store(blobs))
