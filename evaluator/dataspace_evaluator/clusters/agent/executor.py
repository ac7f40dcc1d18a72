"""What one client's run has on a worker, and how the worker does a job for it."""

import io
import threading
from contextlib import suppress
from functools import lru_cache, partial

from msgspec import Struct

from ...core.activity import Activity, current_activity
from ...core.errors import DataspaceError, ExecError, RunError, explain
from ...model.artifacts import Artifact, ArtifactRef, File, files_of
from ...model.execs import ExecSpec, Facts, Outcome
from ...runtimes.oci.registry_logins import login_for
from ...storage.blobs import transfer
from ...storage.blobs.disk import LARGE_SIZE
from ...storage.blobs.tiered import in_parallel_by_size
from ..local_executor import LocalExecutor
from .cache import WorkerCache
from .messages import ActivityStatus, Ended, ErrorInfo, Start, unpack

_LOG_AT_ONCE = 256 << 10
_LOADED = 16
"""How many dirs are kept loaded, since many execs often share one."""


class Job(Struct, eq=False):
    start: Start
    activity: Activity
    ended: Ended | None = None

    def doing(self, offset: int) -> ActivityStatus:
        activity, log = self.activity, b""
        with suppress(OSError), open(activity.spool, "rb") as spool:
            spool.seek(offset)
            log = spool.read(_LOG_AT_ONCE)
        return ActivityStatus(activity.doing, activity.done, activity.total, log)


class RunExecutor:
    def __init__(self, cache: WorkerCache, path: bytes, network: str) -> None:
        self._local = LocalExecutor(
            cache.database,
            cache.store,
            cache.stat_cache,
            lambda _: None,
            network=network,
            search_path=path,
            logins=lambda registry: self._logins.get(registry) or login_for(registry),
            deliver=self._deliver,
        )
        self._cache = cache
        self._logins: dict[str, dict[str, str]] = {}
        self._starting = threading.Lock()
        self._is_closed = False
        self._load = lru_cache(_LOADED)(partial(transfer.load, cache.store, with_digests=True))

    def perform(self, job: Job) -> Ended:
        """On a thread of its own."""
        try:
            return job.activity.perform(partial(self._perform, job.start, job.activity))
        except (DataspaceError, OSError) as error:
            return Ended(problem=ErrorInfo.of(explain(error)))

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
        self._local.close()

    def _perform(self, start: Start, activity: Activity) -> Ended:
        store = self._cache.store
        sent = [store.put(io.BytesIO(blob)).identity for blob in start.blobs]
        with self._cache.using(sent, 0):
            work = unpack(start.packed, self._artifact)
            artifacts = list(work.inputs()) if isinstance(work, ExecSpec) else work
            files = [file for artifact in artifacts for file in files_of(artifact)]
            with self._cache.using([f.digest for f in files if f.digest], start.size.disk):
                if isinstance(work, ExecSpec):
                    return Ended.of(self._execute(work, start, activity))
                activity.begin("reading sources", sum(file.size for file in files))
                store.prefetch(files)
                self._cache.note(digests := [file.identity for file in files])
                return Ended(digests=digests)

    def _artifact(self, stored: ArtifactRef) -> Artifact:
        return self._load(stored) if stored.kind == "dir" else self._load.__wrapped__(stored)

    def _execute(self, spec: ExecSpec, start: Start, activity: Activity) -> Outcome:
        with self._starting:
            if self._is_closed:
                raise RunError("the run was stopped")
            _require_same(start.machine_facts, self._local.machine_facts(spec))
            self._logins |= start.logins
            future = self._local.start(
                spec, start.secrets, start.settings, start.memory_limit, activity
            )
        return future.result()

    def _deliver(self, spec: ExecSpec, outcome: Outcome) -> None:
        """Asking whether a small blob is there costs as much as sending it."""
        store = self._cache.store
        assert store.shared
        blobs = {blob for stored in outcome.outputs for blob in transfer.blobs_in(store, stored)}
        sizes = store.local.sizes(blobs | {outcome.log} if outcome.log else blobs)
        current_activity().begin("uploading outputs", sum(sizes.values()))
        shared = store.shared

        def upload(file: File) -> None:
            if file.size < LARGE_SIZE or not shared.has_now(file.identity):
                store.upload(file)

        in_parallel_by_size(upload, [File(size, digest) for digest, size in sizes.items()])
        self._cache.note(sizes)


def _require_same(expected: Facts, found: Facts) -> None:
    """The key was made of the client's programs, so no others may do the work."""
    theirs, ours = dict(expected), dict(found)
    for name in sorted(name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name)):
        remedy = "with no container, workers need the very programs that are on your PATH"
        raise ExecError(f"a worker differs from this machine in its {name}", remedy)
