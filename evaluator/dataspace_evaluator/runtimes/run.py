"""The steps of running an exec that are the same in every runtime."""

import errno
import logging
import time
from collections.abc import Collection
from contextlib import closing

from ..core.activity import current_activity
from ..core.errors import DataspaceError, ExecError, explain
from ..model.artifacts import ArtifactRef
from ..model.execs import ExecSpec, Outcome, Usage
from ..sandbox.exit_status import Exit
from ..sandbox.failures import Failure, diagnose
from ..sandbox.layout import Sandbox
from ..sandbox.logs import ScriptLog
from ..sandbox.scratch import Scratch, scratch_parent
from ..sandbox.usage import UsageSampler
from ..sandbox.workspace import WorkspaceCache
from ..sandbox.zero_copy import InputLinker
from ..storage.blobs.disk import LARGE_SIZE
from ..storage.blobs.tiered import TieredStore
from ..storage.sources.stat_cache import StatCache
from .protocol import Runtime, Variables
from .reaper import OrphanReaper, sweep

log = logging.getLogger(__name__)

_BRIEF_SECONDS = 0.1
"""A script that is over so soon cannot have left much behind."""


class ExecRunner:
    """Makes the sandboxes of one run, and takes each of them from its inputs to an `Outcome`."""

    def __init__(self, directory: str, blobs: TieredStore, stat_cache: StatCache) -> None:
        """`directory` should be on the store's disk, so that outputs are moved and not copied."""
        parent = scratch_parent(directory)
        sweep(parent)
        self._blobs = blobs
        self._linker = InputLinker(blobs, stat_cache)
        self.scratch = Scratch(parent)
        self._reaper = OrphanReaper(self.scratch.path)
        self._sampler = UsageSampler()
        self._workspace_cache = WorkspaceCache(self.scratch.new_path)

    def new_sandbox(self, spec: ExecSpec) -> Sandbox:
        return Sandbox(spec, self.scratch, self._blobs, self._linker, self._workspace_cache)

    def run(
        self,
        runtime: Runtime,
        sandbox: Sandbox,
        variables: Variables,
        secrets: Collection[bytes],
        memory_limit: int,
    ) -> Outcome:
        """Run a sandbox's script, store its outputs and its log, and close the sandbox."""
        script_log = ScriptLog(current_activity().spool, secrets)
        started = time.monotonic()
        exit = Exit()
        outputs: tuple[ArtifactRef, ...] = ()
        with closing(sandbox):
            try:
                with self._sampler.watching(sandbox.root) as monitor, closing(script_log):
                    exit = runtime.run(sandbox, variables, memory_limit, script_log, monitor)
                failure = diagnose(sandbox.spec, exit, script_log, monitor)
                if not failure:
                    outputs = runtime.collect(sandbox)
                    is_brief = time.monotonic() - started < _BRIEF_SECONDS
                    sandbox.is_reusable = is_brief and sandbox.disk_used < LARGE_SIZE
            except (DataspaceError, OSError) as error:
                log.debug("an exec failed outside its script", exc_info=True)
                failure = _failure_of(error)
        usage = Usage(
            seconds=time.monotonic() - started,
            cpu_seconds=exit.cpu_seconds,
            mem=max(monitor.mem, exit.mem),
            disk=max(monitor.disk, sandbox.disk_used),
            input_size=sandbox.input_size,
        )
        return Outcome(
            outputs=outputs,
            error=failure.error if failure else None,
            retry_reason=failure.retry_reason if failure else None,
            usage=usage,
            log=script_log.store(self._blobs),
        )

    def close(self) -> None:
        # The reaper is closed last, in case this process is killed while it is cleaning up.
        with closing(self._reaper), closing(self.scratch):
            self._sampler.close()


def _failure_of(error: DataspaceError | OSError) -> Failure:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = "the disk has no room for its inputs and outputs"
        return Failure(ExecError(cause, "free some space, as with `dataspace gc`"), "disk")
    return Failure(explain(error))
