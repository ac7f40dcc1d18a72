"""Runs one client's jobs on a worker: it loads their inputs, runs them, and uploads outputs."""

import io
import logging
import threading
from collections.abc import Sequence
from functools import lru_cache, partial

from ...core.activity import Activity
from ...core.errors import DataspaceError, ExecError, RunError, explain
from ...model.artifacts import Artifact, ArtifactRef, File, files_of
from ...model.execs import ExecSpec, Facts, Outcome
from ...runtimes.oci.registry_logins import login_for
from ...storage.blobs import transfer
from ..local_executor import LocalExecutor
from ..outputs import upload_outputs
from .cache import WorkerCache
from .messages import AgentError, JobRequest, JobResult, unpack

log = logging.getLogger(__name__)

_MAX_LOADED_DIRS = 16
"""How many dirs are kept loaded, since many execs often share one."""


class RunExecutor:
    """One run's share of a worker. It has its own `LocalExecutor`, so it can be stopped alone."""

    def __init__(self, cache: WorkerCache, search_path: bytes, network: str) -> None:
        self._cache = cache
        self._client_logins: dict[str, dict[str, str]] = {}
        self._local = LocalExecutor(
            cache.database,
            cache.store,
            cache.stat_cache,
            notify=partial(log.info, "%s"),
            network=network,
            search_path=search_path,
            logins=lambda registry: self._client_logins.get(registry) or login_for(registry),
            deliver=self._deliver,
        )
        self._load = partial(transfer.load, cache.store, with_digests=True)
        self._load_cached = lru_cache(_MAX_LOADED_DIRS)(self._load)
        self._starting = threading.Lock()
        """Held while an exec starts, so that none starts after `close` has stopped the others."""
        self._is_closed = False

    def run_job(self, request: JobRequest, activity: Activity) -> JobResult:
        """Run a job to its end, and return its result or its error. Any thread may call this."""
        try:
            return activity.perform(partial(self._run_job, request, activity))
        except (DataspaceError, OSError) as error:
            log.debug("the job %d failed", request.id, exc_info=True)
            return JobResult(error=AgentError.of(explain(error)))

    def close(self) -> None:
        """Stop the execs that are running, and refuse any more."""
        with self._starting:
            self._is_closed = True
        self._local.close()

    def _run_job(self, request: JobRequest, activity: Activity) -> JobResult:
        cache = self._cache
        inline_blobs = [cache.store.put(io.BytesIO(blob)).identity for blob in request.blobs]
        with cache.using(inline_blobs, disk=0):
            work = unpack(request.packed, self._load_artifact)
            inputs = list(work.inputs()) if isinstance(work, ExecSpec) else work
            files = [file for artifact in inputs for file in files_of(artifact)]
            with cache.using([file.digest for file in files if file.digest], request.size.disk):
                if isinstance(work, ExecSpec):
                    return JobResult.of(self._execute(work, request, activity))
                return self._read_remote_files(files, activity)

    def _load_artifact(self, ref: ArtifactRef) -> Artifact:
        return self._load_cached(ref) if ref.kind == "dir" else self._load(ref)

    def _execute(self, spec: ExecSpec, request: JobRequest, activity: Activity) -> Outcome:
        with self._starting:
            if self._is_closed:
                raise RunError("the run was stopped")
            _require_same_facts(request.machine_facts, self._local.machine_facts(spec))
            self._client_logins |= request.logins
            future = self._local.start(
                spec, request.secrets, request.settings, request.memory_limit, activity
            )
        return future.result()

    def _read_remote_files(self, files: Sequence[File], activity: Activity) -> JobResult:
        activity.begin("reading sources", sum(file.size for file in files))
        self._cache.store.prefetch(files)
        digests = [file.identity for file in files]
        self._cache.touch(digests)
        return JobResult(digests=digests)

    def _deliver(self, spec: ExecSpec, outcome: Outcome) -> None:
        self._cache.touch(upload_outputs(self._cache.store, outcome, is_worker=True))


def _require_same_facts(client_facts: Facts, worker_facts: Facts) -> None:
    """Raise unless the worker has the client's programs, from which the exec's key was made."""
    client, worker = dict(client_facts), dict(worker_facts)
    if differing := [name for name in client | worker if client.get(name) != worker.get(name)]:
        remedy = "with no container, workers need the very programs that are on your PATH"
        raise ExecError(f"a worker differs from this machine in its {min(differing)}", remedy)
