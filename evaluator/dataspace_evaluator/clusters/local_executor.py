"""This machine as an executor. What only running needs is imported when something first runs."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..core import platform
from ..core.activity import Activity, current_activity
from ..core.digests import digest_of
from ..core.errors import ContentError, DataspaceError, ExecError, explain
from ..core.parallel import in_parallel
from ..model.artifacts import File
from ..model.execs import ExecSpec, Fingerprint, Image, Outcome, Resources
from ..model.grants import Grantee
from ..runtimes.host.fingerprint import HostPrograms
from ..sandbox.secrets import Secrets
from ..storage.blobs import transfer
from ..storage.blobs.tiered import TieredStore
from ..storage.contents.inspect import check_file
from ..storage.database import Database
from ..storage.sources.stat_cache import StatCache

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from ..runtimes.docker.images import Images
    from ..runtimes.run import Runner
    from ..sandbox.layout import Sandbox
    from ..sandbox.scratch import Scratch
    from ..sandbox.usage import UsageSampler
    from ..sandbox.workspace import WorkspaceCache
    from ..sandbox.zero_copy import InputLinker

MAX_RUNNING = 1024


class LocalExecutor:
    network = "host"
    """Docker's, for the containers that may have one."""

    def __init__(
        self,
        database: Database,
        blobs: TieredStore,
        stat_cache: StatCache,
        notify: Callable[[str], None],
        *,
        cpus: int | None = None,
        always_pull: bool = False,
        allow_aws: bool = False,
    ) -> None:
        self.secrets = Secrets(allow_aws=allow_aws)
        self._database = database
        self._blobs = blobs
        self._stat_cache = stat_cache
        self._notify = notify
        self._cpus = cpus
        self._always_pull = always_pull
        self._making_images = threading.Lock()
        self._to_stop = ExitStack()
        self._to_await = ExitStack()
        self._to_release = ExitStack()

    @cached_property
    def capacity(self) -> Resources:
        from ..sandbox.cgroups import memory_capacity

        disk = os.statvfs(self._scratch.path)
        cpus = self._cpus or platform.usable_cpu_count()
        return Resources(cpus, memory_capacity(), disk.f_bavail * disk.f_frsize)

    def resolve(self, image: str) -> Image:
        with self._making_images:
            images = self._images
        return images.resolve(image)

    def require_obtainable(self, image: Image) -> None:
        """Fail if there is no engine, or if it lacks an image that no registry has."""
        with self._making_images:
            images = self._images
        if image.locator:
            with images.engine() as engine:
                engine.ping()
        else:
            images.require(image)

    def resolve_for(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        from ..runtimes.docker.image_grants import resolve_for

        with self._making_images:
            images = self._images
        return resolve_for(images, name, frozen, grantees)

    def fingerprint(self, spec: ExecSpec) -> Fingerprint:
        found = Fingerprint((("image", spec.image.id),), True) if spec.image else None
        found = found or self.programs.fingerprint(spec)
        if not (spec.aws or spec.links or spec.secrets):
            return found
        facts: list[tuple[str, str]] = [
            (f"source {link.url}", digest_of(link.state)) for link in spec.links
        ]
        if spec.aws:
            # One key id reaches other data in another region, or at another endpoint.
            settings = b"\0".join(map(b"=".join, self.secrets.settings(spec).items()))
            facts += [("credentials", self.secrets.aws_identity)]
            facts += [("AWS region or endpoint", digest_of(settings))]
        facts += self.secrets.facts(spec)
        return Fingerprint((*found.facts, *facts), found.hermetic)

    def submit(
        self, spec: ExecSpec, size: Resources, memory_limit: int, activity: Activity
    ) -> Future[Outcome]:
        secrets, settings = self.secrets.of(spec), self.secrets.settings(spec)
        return self.start(spec, secrets, settings, memory_limit, activity)

    def start(
        self,
        spec: ExecSpec,
        secrets: dict[bytes, bytes],
        settings: dict[bytes, bytes],
        memory_limit: int,
        activity: Activity,
    ) -> Future[Outcome]:
        from ..runtimes.run import run_exec

        sandbox = self._sandbox(spec)
        activity.spool = sandbox.root + b".log"
        variables, hidden = settings | secrets | dict(spec.env), secrets.values()
        run = partial(run_exec, self._runner(spec), sandbox, variables, hidden, memory_limit)
        run_it = partial(self._run, spec, partial(run, self._sampler, self._blobs))
        return self._threads.submit(activity.perform, run_it)

    def read(self, files: Sequence[File], activity: Activity) -> Future[Outcome]:
        def read_all() -> Outcome:
            self._blobs.prefetch(files)
            return Outcome()

        return self._threads.submit(activity.perform, read_all)

    def new_spool(self) -> bytes:
        """A path for the log of an exec that runs elsewhere."""
        return self._scratch.new_path() + b".log"

    def shell(self, spec: ExecSpec, args: Sequence[str]) -> int:
        """Run bash with these arguments where the script would have run. Nothing is kept."""
        with closing(self._sandbox(spec)) as sandbox:
            variables = {b"TERM": os.environb.get(b"TERM", b"dumb")} | self.secrets.settings(spec)
            variables |= self.secrets.of(spec) | dict(spec.env)
            return self._runner(spec).shell(sandbox, variables, args)

    def close(self) -> None:
        """On a thread, so that a second Ctrl-C ends the waiting and not the clearing up."""
        is_closed = threading.Event()

        def clear_up() -> None:
            try:
                with self._to_release, self._to_await:
                    self._to_stop.close()
            finally:
                is_closed.set()

        threading.Thread(target=clear_up, name="closing").start()
        is_closed.wait()

    def _runner(self, spec: ExecSpec) -> Runner:
        return self._containers if spec.image else self._host

    def _sandbox(self, spec: ExecSpec) -> Sandbox:
        from ..sandbox.layout import Sandbox

        return Sandbox(spec, self._scratch, self._blobs, self._linker, self._workspace_cache)

    def _run(self, spec: ExecSpec, run: Callable[[], Outcome]) -> Outcome:
        """A script that reads a URL cannot be made to read it conditionally, so it is watched."""
        self._confirm(spec)
        outcome = run()
        try:
            if not outcome.error:
                self._confirm(spec)
                self._check_types(spec, outcome)
            self._deliver(spec, outcome)
        except (DataspaceError, OSError) as error:
            return replace(outcome, outputs=(), error=outcome.error or explain(error))
        return outcome

    def _confirm(self, spec: ExecSpec) -> None:
        if spec.links:
            in_parallel(self._blobs.remote.readers.confirm, set(spec.links))

    def _check_types(self, spec: ExecSpec, outcome: Outcome) -> None:
        for number, refinement in spec.refinements:
            current_activity().begin("checking outputs")
            stored, what = outcome.outputs[number], f"its output `{spec.outputs[number][0]}`"
            try:
                check_file(self._blobs, File(stored.size, stored.digest), refinement, what)
            except ContentError as error:
                raise ExecError.of(error.diagnostics) from None

    def _deliver(self, spec: ExecSpec, outcome: Outcome) -> None:
        """Its record will be shared, so its outputs have to be."""
        if spec.image and self._blobs.shared:
            blobs = [b for t in outcome.outputs for b in transfer.blobs_in(self._blobs, t)]
            current_activity().begin("uploading outputs")
            self._blobs.share(blobs)

    @cached_property
    def programs(self) -> HostPrograms:
        return HostPrograms(self._stat_cache)

    @cached_property
    def _scratch(self) -> Scratch:
        """Beside the store, so that outputs move into it without a copy."""
        from ..sandbox.reaper import OrphanReaper, sweep
        from ..sandbox.scratch import Scratch, scratch_parent

        parent = scratch_parent(self._database.directory("tmp"))
        sweep(parent)
        scratch = Scratch(parent)
        self._to_release.callback(OrphanReaper(scratch.path).dismiss)
        return self._to_release.enter_context(closing(scratch))

    @cached_property
    def _linker(self) -> InputLinker:
        from ..sandbox.zero_copy import InputLinker

        return InputLinker(self._blobs, self._stat_cache)

    @cached_property
    def _workspace_cache(self) -> WorkspaceCache:
        from ..sandbox.workspace import WorkspaceCache

        return WorkspaceCache(self._scratch.new_path)

    @cached_property
    def _sampler(self) -> UsageSampler:
        from ..sandbox.usage import UsageSampler

        return self._to_release.enter_context(closing(UsageSampler()))

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        return self._to_await.enter_context(ThreadPoolExecutor(MAX_RUNNING, "exec"))

    @cached_property
    def _images(self) -> Images:
        from ..runtimes.docker.images import Images

        listings = os.path.join(self._database.home, "images")
        images = Images(self._notify, always_pull=self._always_pull, cache_directory=listings)
        return self._to_release.enter_context(closing(images))

    @cached_property
    def _host(self) -> Runner:
        from ..runtimes.host.runtime import HostRuntime

        runner = HostRuntime(self.programs, self._scratch.path)
        self._to_stop.callback(runner.stop)
        return self._to_release.enter_context(closing(runner))

    @cached_property
    def _containers(self) -> Runner:
        from ..runtimes.docker.runtime import DockerRuntime, remove_containers

        with self._making_images:
            runner = DockerRuntime(self._images, self._scratch.path, self.network)
        self._to_stop.callback(runner.stop)
        self._to_release.callback(remove_containers, self._images, self._scratch.path)
        return runner
