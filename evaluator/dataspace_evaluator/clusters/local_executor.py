"""This machine as an executor, which hands each exec to its runtime."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ..core import platform
from ..core.activity import Activity, current_activity
from ..core.digests import digest_of
from ..core.errors import ContentError, DataspaceError, ExecError, explain
from ..core.parallel import in_parallel
from ..model.artifacts import File
from ..model.execs import (
    ExecSpec,
    Facts,
    Fingerprint,
    Image,
    Outcome,
    Resources,
    RuntimeChoice,
    RuntimeInfo,
)
from ..model.grants import Grantee
from ..runtimes.protocol import Runtime, RuntimeContext, Variables
from ..runtimes.registry import DEFAULT_RUNTIME, load_runtime
from ..sandbox.cgroups import memory_capacity
from ..sandbox.secrets import Secrets
from ..storage.blobs.tiered import TieredStore
from ..storage.contents.inspect import check_file
from ..storage.database import Database
from ..storage.sources.stat_cache import StatCache
from .outputs import upload_outputs

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from ..runtimes.run import ExecRunner

log = logging.getLogger(__name__)

MAX_RUNNING = 1024


class _Pool(NamedTuple):
    """The runner and the threads, which are created only once something has to run."""

    runner: ExecRunner
    threads: ThreadPoolExecutor


class LocalExecutor:
    """Resolves, fingerprints and runs the execs of one run on this machine."""

    def __init__(
        self,
        database: Database,
        blobs: TieredStore,
        stat_cache: StatCache,
        notify: Callable[[str], None],
        *,
        runtime: RuntimeInfo = DEFAULT_RUNTIME,
        cpus: int | None = None,
        always_pull: bool = False,
        allow_aws: bool = False,
        network: str = "host",
        search_path: bytes = b"",
        logins: Callable[[str], dict[str, str]] | None = None,
        deliver: Callable[[ExecSpec, Outcome], None] | None = None,
    ) -> None:
        """Create an executor that runs images in `runtime`. `RuntimeContext` explains most options.

        `deliver` is called with each outcome, to send its blobs to whoever needs them. By default,
        the outputs of shareable execs go to the shared store.
        """
        self.runtime = runtime
        self.secrets = Secrets(allow_aws=allow_aws)
        self._database = database
        self._blobs = blobs
        self._image_runtime = runtime if runtime.runs_images else DEFAULT_RUNTIME
        self._cpus = cpus
        self._deliver = deliver or self._share_outputs
        self._context = RuntimeContext(
            home=database.home,
            stat_cache=stat_cache,
            notify=notify,
            always_pull=always_pull,
            network=network,
            search_path=search_path,
            logins=logins,
        )
        self._lock = threading.Lock()
        self._runtimes: dict[str, Runtime] = {}
        self._started_pool: _Pool | None = None
        # `close` unwinds these in this order.
        self._stop_scripts = ExitStack()
        self._join_threads = ExitStack()
        self._close_runtimes = ExitStack()
        self._close_runner = ExitStack()

    @cached_property
    def capacity(self) -> Resources:
        disk = os.statvfs(self._pool().runner.scratch.path)
        return Resources(
            cpu=self._cpus or platform.usable_cpu_count(),
            mem=memory_capacity(),
            disk=disk.f_bavail * disk.f_frsize,
        )

    def resolve(self, image: str) -> Image:
        """Return the exact image that a name means now."""
        return self._runtime(self._image_runtime).resolve(image, None, ())

    def choose(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> RuntimeChoice:
        """Return the frozen image, or else resolve the name, if all the grantees may use it."""
        image = self._runtime(self._image_runtime).resolve(name, frozen, grantees)
        log.debug("the image %s is %s, and runs in %s", name, image.id, self._image_runtime.name)
        return RuntimeChoice(image, self._image_runtime)

    def require_obtainable(self, image: Image) -> None:
        """Raise if the image could certainly not be run here."""
        self._runtime(self._image_runtime).require_obtainable(image)

    def fingerprint(self, spec: ExecSpec) -> Fingerprint:
        """Return what the exec's result depends on besides its script and inputs."""
        facts = spec.environment.facts + self.machine_facts(spec)
        if spec.aws or spec.links or spec.secrets:
            sources = [(f"source {link.url}", digest_of(link.state)) for link in spec.links]
            facts = (*facts, *sources, *self.secrets.facts(spec))
        return Fingerprint(facts, hermetic=spec.runtime.is_hermetic)

    def machine_facts(self, spec: ExecSpec) -> Facts:
        """Return the part of the exec's fingerprint that may differ on another machine."""
        return () if spec.runtime.is_hermetic else self._runtime(spec.runtime).fingerprint(spec)

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        """Start an exec with this process's secrets."""
        secrets = self.secrets.of(spec)
        return self.start(spec, secrets, self.secrets.settings(spec), memory_limit, activity)

    def start(
        self,
        spec: ExecSpec,
        secrets: Variables,
        settings: Variables,
        memory_limit: int,
        activity: Activity,
    ) -> Future[Outcome]:
        """Start an exec with these variables. The values of `secrets` are masked in its log."""
        runner, threads = self._pool()
        runtime = self._runtime(spec.runtime)
        sandbox = runner.new_sandbox(spec)
        activity.spool = sandbox.root + b".log"
        variables = settings | secrets | dict(spec.env)

        def run() -> Outcome:
            self._require_links_unchanged(spec)
            outcome = runner.run(runtime, sandbox, variables, secrets.values(), memory_limit)
            return self._finish(spec, outcome)

        return threads.submit(activity.perform, run)

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        """Start to fetch remote files into the store, and to fill in their digests."""

        def read_all() -> Outcome:
            self._blobs.prefetch(files)
            return Outcome()

        return self._pool().threads.submit(activity.perform, read_all)

    def new_spool(self) -> bytes:
        """Return a path for the log of an exec that runs on another machine."""
        return self._pool().runner.scratch.new_path() + b".log"

    def shell(self, spec: ExecSpec, args: Sequence[str]) -> int:
        """Run bash with these arguments in place of the exec's script, and keep nothing."""
        with closing(self._pool().runner.new_sandbox(spec)) as sandbox:
            variables = {
                b"script": sandbox.script_path,
                b"TERM": os.environb.get(b"TERM", b"dumb"),
                **self.secrets.settings(spec),
                **self.secrets.of(spec),
                **dict(spec.env),
            }
            return self._runtime(spec.runtime).shell(sandbox, variables, args)

    def close(self) -> None:
        """End the scripts that are running, and remove their files. This may be called again."""
        is_closed = threading.Event()

        def clean_up() -> None:
            try:
                with self._close_runner, self._close_runtimes, self._join_threads:
                    self._stop_scripts.close()
            finally:
                is_closed.set()

        # On another thread, a second Ctrl-C ends only the wait, and not the cleaning.
        threading.Thread(target=clean_up, name="closing").start()
        is_closed.wait()

    def _runtime(self, info: RuntimeInfo) -> Runtime:
        """Return this run's instance of a runtime, creating it on first use."""
        if info.name not in self._runtimes:
            create = load_runtime(info)
            with self._lock:
                if info.name not in self._runtimes:
                    runtime = self._runtimes[info.name] = create(self._context)
                    self._stop_scripts.callback(runtime.stop)
                    self._close_runtimes.callback(runtime.close)
        return self._runtimes[info.name]

    def _pool(self) -> _Pool:
        with self._lock:
            if not self._started_pool:
                # A run that finds everything in the cache does not pay for these imports.
                from concurrent.futures import ThreadPoolExecutor

                from ..runtimes.run import ExecRunner

                directory = self._database.directory("tmp")
                runner = ExecRunner(directory, self._blobs, self._context.stat_cache)
                self._close_runner.callback(runner.close)
                threads = self._join_threads.enter_context(ThreadPoolExecutor(MAX_RUNNING, "exec"))
                self._started_pool = _Pool(runner, threads)
            return self._started_pool

    def _finish(self, spec: ExecSpec, outcome: Outcome) -> Outcome:
        """Check and deliver an outcome. Return one with an error if either step fails."""
        try:
            if not outcome.error:
                self._require_links_unchanged(spec)
                self._check_types(spec, outcome)
            self._deliver(spec, outcome)
        except (DataspaceError, OSError) as error:
            log.debug("cannot check or deliver the outcome of an exec", exc_info=True)
            return replace(outcome, outputs=(), error=outcome.error or explain(error))
        return outcome

    def _require_links_unchanged(self, spec: ExecSpec) -> None:
        """Raise if an object that the script reads by its URL is no longer the one in the key.

        A script cannot be made to read conditionally, so this is checked before and after it runs.
        """
        if spec.links:
            in_parallel(self._blobs.remote.readers.confirm, set(spec.links))

    def _check_types(self, spec: ExecSpec, outcome: Outcome) -> None:
        for number, refinement in spec.refinements:
            current_activity().begin("checking outputs")
            output = outcome.outputs[number]
            subject = f"its output `{spec.outputs[number][0]}`"
            try:
                check_file(self._blobs, File(output.size, output.digest), refinement, subject)
            except ContentError as error:
                raise ExecError.of(error.diagnostics) from None

    def _share_outputs(self, spec: ExecSpec, outcome: Outcome) -> None:
        """Upload the outputs of an exec whose cache entry will be shared."""
        if spec.runtime.is_shareable and self._blobs.shared:
            upload_outputs(self._blobs, outcome, is_worker=False)
