"""This machine as an alloc. What only running needs is imported when something first runs."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from ..errors import RefusedError
from ..execs.programs import HostPrograms
from ..execs.sandbox import Sandbox, shape_of
from ..execs.scratch import Scratch
from ..storage.database import Database
from ..storage.disk import DiskRepository
from ..storage.fingerprints import Fingerprints
from ..tasks import Environment, ExecSpec, Image, Resources
from ..tokens import Stored

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from ..execs.containers import ContainerRunner
    from ..execs.host import HostRunner
    from ..execs.images import Images

MAX_RUNNING = 1024

_AWS_VARIABLES = (b"AWS_ACCESS_KEY_ID", b"AWS_SECRET_ACCESS_KEY", b"AWS_SESSION_TOKEN")


class LocalAlloc:
    def __init__(
        self,
        database: Database,
        repository: DiskRepository,
        fingerprints: Fingerprints,
        notify: Callable[[str], None],
        *,
        cpus: int | None = None,
        always_pull: bool = False,
        allow_aws: bool = False,
    ) -> None:
        self._database = database
        self._repository = repository
        self._fingerprints = fingerprints
        self._notify = notify
        self._cpus = cpus
        self._always_pull = always_pull
        self._allow_aws = allow_aws
        self._to_stop = ExitStack()
        self._to_await = ExitStack()
        self._to_release = ExitStack()

    @cached_property
    def capacity(self) -> Resources:
        affinity = getattr(os, "sched_getaffinity", None)
        cpus = self._cpus or (len(affinity(0)) if affinity else os.cpu_count()) or 1
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        disk = os.statvfs(self._scratch.path)
        return Resources(cpus, memory, disk.f_bavail * disk.f_frsize)

    def resolve(self, image: str) -> Image:
        return self._images.resolve(image)

    def environment(self, spec: ExecSpec) -> Environment:
        found = Environment((("image", spec.image.id),), True) if spec.image else None
        found = found or self._programs.environment(spec)
        if not spec.aws:
            return found
        identity = self._credentials()[b"AWS_ACCESS_KEY_ID"].decode()
        return Environment((*found.facts, ("credentials", identity)), found.hermetic)

    def submit(self, spec: ExecSpec) -> Future[tuple[Stored, ...]]:
        runner, scratch = self._containers if spec.image else self._host, self._scratch
        variables = (self._credentials() if spec.aws else {}) | dict(spec.env)

        def run() -> tuple[Stored, ...]:
            with scratch.directory(shape_of(spec)) as root:
                return runner.run(Sandbox(root, spec, self._repository), variables)

        return self._threads.submit(run)

    def close(self) -> None:
        with self._to_release, self._to_await:
            self._to_stop.close()

    def _credentials(self) -> dict[bytes, bytes]:
        if not self._allow_aws:
            cause = "this exec asks for your AWS credentials, with `$aws` in its image"
            raise RefusedError(cause, "pass `--allow-aws` if you trust it")
        if not all(name in os.environb for name in _AWS_VARIABLES[:2]):
            remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            raise RefusedError("this exec asks for AWS credentials, and there are none", remedy)
        return {name: os.environb[name] for name in _AWS_VARIABLES if name in os.environb}

    @cached_property
    def _programs(self) -> HostPrograms:
        return HostPrograms(self._fingerprints)

    @cached_property
    def _scratch(self) -> Scratch:
        """Beside the store, so that outputs move into it without a copy."""
        scratch = Scratch(os.fsencode(self._database.directory("tmp")))
        self._to_release.callback(scratch.close)
        return scratch

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        return self._to_await.enter_context(ThreadPoolExecutor(MAX_RUNNING, "exec"))

    @cached_property
    def _images(self) -> Images:
        from ..execs.images import Images

        images = Images(self._notify, always_pull=self._always_pull)
        self._to_release.callback(images.close)
        return images

    @cached_property
    def _host(self) -> HostRunner:
        from ..execs.host import HostRunner

        runner = HostRunner(self._programs)
        self._to_stop.callback(runner.stop)
        return runner

    @cached_property
    def _containers(self) -> ContainerRunner:
        from ..execs.containers import ContainerRunner

        runner = ContainerRunner(self._images)
        self._to_stop.callback(runner.stop)
        return runner
