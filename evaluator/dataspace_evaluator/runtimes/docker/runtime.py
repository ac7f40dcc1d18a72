"""Running a script in a Docker container."""

import os
import posixpath
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from typing import Any

import docker.errors
from docker.types import DriverConfig, LogConfig, Mount

from ...core import platform
from ...core.errors import DataspaceError, ExecError, RunError
from ...model.artifacts import ArtifactRef
from ...model.execs import ExecSpec
from ...sandbox.cgroups import kills_in
from ...sandbox.exit_status import Exit, deadline
from ...sandbox.layout import Sandbox
from ...sandbox.logs import Log
from ...sandbox.scratch import CONTAINERS
from ...sandbox.usage import UsageMonitor
from .container_files import has_foreign_files, resolve_in_container
from .entrypoints import activation
from .images import Images

SCRIPT = "/.dataspace/script.sh"

_WORKSPACE = "/work"
_LABEL = "dataspace.run"
# The engine hears of a kill for memory too late to be relied on, if the script then exits at once.
# So the first process runs the script, and afterwards reads the kernel's own counts onto stderr.
_SUPERVISOR = """/bin/bash "$@" 2>&1
status=$?
cd /sys/fs/cgroup
for f in memory.{events,peak} memory/memory.{oom_control,max_usage_in_bytes}; do
    [[ -r $f ]] && echo "$(<$f)"
done >&2
times >&2
exit $status"""
_LACKS_INPUT = "an input is not mounted"


class _NotStartedError(ExecError):
    """The container failed before its script began."""


class DockerRuntime:
    def __init__(self, images: Images, scratch: bytes, network: str = "host") -> None:
        self._network = network
        self._images = images
        self._labels = {_LABEL: os.path.basename(scratch).decode()}
        self._lock = threading.Lock()
        self._containers: set[str] = set()
        self._stopped = False
        self._may_overlay = True
        os.close(os.open(scratch + CONTAINERS, os.O_CREAT, 0o600))

    def run(
        self,
        sandbox: Sandbox,
        variables: dict[bytes, bytes],
        memory_limit: int,
        log: Log,
        monitor: UsageMonitor,
    ) -> Exit:
        spec = sandbox.spec
        arguments = [*["-l"] * spec.login, *spec.shell_flags, SCRIPT]
        with self._prepared(sandbox, may_overlay=self._may_overlay):
            while True:
                supervisor = _check_of_overlay(sandbox) + self._activation(spec) + _SUPERVISOR
                command = ["-pc", supervisor, "bash", *sandbox.supervisor, *arguments]
                with self._container_for(sandbox, command, variables, memory_limit) as container:
                    try:
                        return self._run(container, spec, log, monitor)
                    except _NotStartedError:
                        if not (sandbox.overlay and sandbox.overlay.files):
                            raise
                self._may_overlay = False
                sandbox.copy_instead()

    def collect(self, sandbox: Sandbox) -> tuple[ArtifactRef, ...]:
        on_host = {to: sandbox.root + area for to, area in _areas(sandbox.spec).items()}
        return sandbox.collect(partial(resolve_in_container, on_host))

    def shell(self, sandbox: Sandbox, variables: dict[bytes, bytes], args: Sequence[str]) -> int:
        start = self._activation(sandbox.spec) + 'exec /bin/bash "$@"'
        command = ["-pc", start, "bash", *["-l"] * sandbox.spec.login, *args]
        variables = {b"script": SCRIPT.encode()} | variables
        options = {"stdin_open": True, "tty": sys.stdin.isatty() and sys.stdout.isatty()}
        with (
            self._prepared(sandbox, may_overlay=False),
            self._container_for(sandbox, command, variables, 0, **options) as container,
        ):
            # The SDK cannot hand over a terminal.
            return subprocess.call(["docker", "start", "--attach", "--interactive", container])

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            containers = list(self._containers)
        for container in containers:
            _remove(self._images, container)

    def _activation(self, spec: ExecSpec) -> str:
        assert spec.image
        return activation(self._images.require(spec.image).entrypoint)

    @contextmanager
    def _prepared(self, sandbox: Sandbox, *, may_overlay: bool) -> Iterator[None]:
        assert sandbox.spec.image
        self._images.require(sandbox.spec.image)
        may_overlay = may_overlay and self._images.traits().mounts_overlays
        sandbox.prepare(seen_at=b"", may_overlay=may_overlay)
        sandbox.open_to_all()
        sandbox.has_started()
        try:
            yield
        finally:
            if os.geteuid() and has_foreign_files(sandbox.root):
                self._take_back(sandbox)

    def _take_back(self, sandbox: Sandbox) -> None:
        """Only root can hand over another user's files, and only the engine can be root."""
        assert sandbox.spec.image
        mounts = [Mount("/sandbox", os.fsdecode(sandbox.root), "bind")]
        held = self._images.require(sandbox.spec.image)
        with self._images.engine() as engine, suppress(docker.errors.APIError):
            container = engine.create_container(
                held.id,
                platform=held.foreign_platform,
                entrypoint=["chown", "-hR", self._images.traits().user, "/sandbox"],
                user="0",
                labels=self._labels,
                host_config=self._host_config(engine, mounts, network_mode="none"),
            )
            try:
                engine.start(container)
                engine.wait(container)
            finally:
                _remove(self._images, container["Id"])

    @contextmanager
    def _container_for(
        self,
        sandbox: Sandbox,
        command: list[str],
        variables: dict[bytes, bytes],
        memory_limit: int,
        **options: Any,
    ) -> Iterator[str]:
        spec = sandbox.spec
        assert spec.image
        try:
            environment = {name.decode(): value.decode() for name, value in variables.items()}
        except UnicodeDecodeError:
            raise ExecError("Docker takes only UTF-8 text in `env` and `secrets`") from None
        held, traits = self._images.require(spec.image), self._images.traits()
        memory_limit = memory_limit if traits.accounts_memory else 0
        defaults = dict.fromkeys(("HOME", "TMPDIR", "tmp"), "/tmp")
        defaults |= {"REANA_WORKSPACE": _WORKSPACE} if spec.workspace else {}
        with self._images.engine() as engine:
            container: str = engine.create_container(
                held.id,
                platform=held.foreign_platform,
                entrypoint=["/bin/bash"],
                command=command,
                user=traits.user,
                environment=defaults | environment,
                working_dir=posixpath.join(_WORKSPACE, spec.workdir) if spec.workspace else None,
                labels=self._labels,
                host_config=self._host_config(
                    engine,
                    [_mount(sandbox, to, area) for to, area in _areas(spec).items()],
                    network_mode=self._network if spec.network else "none",
                    log_config=LogConfig(type="none"),
                    mem_limit=memory_limit or None,
                    memswap_limit=memory_limit or None,
                    oom_score_adj=500,
                ),
                **options,
            )["Id"]
        try:
            with self._lock:
                if self._stopped:
                    raise RunError("the run was stopped")
                self._containers.add(container)
            yield container
        finally:
            with self._lock:
                self._containers.discard(container)
            _remove(self._images, container)

    def _host_config(self, engine: docker.APIClient, mounts: list[Mount], **options: Any) -> Any:
        traits = self._images.traits()
        if traits.uses_selinux:
            # Only this older form of a bind mount can ask for a label that containers may use.
            options["binds"] = [f"{mount['Source']}:{mount['Target']}:z" for mount in mounts]
        else:
            options["mounts"] = mounts
        return engine.create_host_config(userns_mode=traits.userns_mode, **options)

    def _run(self, container: str, spec: ExecSpec, log: Log, monitor: UsageMonitor) -> Exit:
        exit, report = Exit(), b""
        with (
            self._images.engine() as engine,
            closing(engine.attach(container, stream=True, demux=True)) as output,
        ):
            try:
                engine.start(container)
            except docker.errors.APIError as error:
                remedy = "the image must have /bin/bash, and the engine must be on this machine"
                cause, detail = "the container did not start", str(error.explanation)
                raise _NotStartedError(cause, remedy, detail=detail) from None
            monitor.find_process = cache(partial(self._first_process, container))
            with deadline(spec, exit, partial(self._kill, container)):
                for printed, reported in output:
                    log.write(printed or b"")
                    report = (report + (reported or b""))[-4096:]
                exit.status = engine.wait(container)["StatusCode"]
            if report.endswith(_LACKS_INPUT.encode()):
                raise _NotStartedError(_LACKS_INPUT)
            # Without a control group of its own, it has read the counts of other processes too.
            counts = report if self._images.traits().accounts_memory else b""
            if b"oom_kill " in counts:
                exit.out_of_memory = kills_in(counts) > 0
            else:
                exit.out_of_memory = engine.inspect_container(container)["State"]["OOMKilled"]
        if not (times := re.findall(rb"(\d+)m(\d+\.\d+)s", report)):
            log.write(report)  # The supervisor did not get that far, and this may say why.
        exit.cpu_seconds = sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)
        # This counts the files that it read and wrote as well, so samples are better.
        if not monitor.mem and (peak := re.search(rb"^\d+$", counts, re.MULTILINE)):
            exit.mem = int(peak[0])
        return exit

    def _first_process(self, container: str) -> int | None:
        """None unless the engine numbers processes as we do."""
        with suppress(DataspaceError, OSError), self._images.engine() as engine:
            pid = int(engine.inspect_container(container)["State"]["Pid"])
            return pid if container in platform.cgroups_of(pid) else None
        return None

    def _kill(self, container: str) -> None:
        with suppress(DataspaceError), self._images.engine() as engine:
            engine.kill(container)


def remove_containers(images: Images, scratch: bytes) -> None:
    """Those of the run that had this directory."""
    filters = {"label": f"{_LABEL}={os.path.basename(scratch).decode()}"}
    with suppress(DataspaceError, OSError), images.engine() as engine:
        for container in engine.containers(all=True, quiet=True, filters=filters):
            _remove(images, container["Id"])
        os.unlink(scratch + CONTAINERS)


def _remove(images: Images, container: str) -> None:
    with suppress(DataspaceError), images.engine() as engine:
        engine.remove_container(container, v=True, force=True)


def _areas(spec: ExecSpec) -> dict[bytes, bytes]:
    """From paths in the container to paths in the sandbox."""
    shared = map(str.encode, ["/arg", "/return", "/tmp", *[_WORKSPACE] * bool(spec.workspace)])
    mounts = {path.encode(): b"/mount/%d" % n for n, (path, _) in enumerate(spec.mounts)}
    mounts |= {f"/{name}".encode(): f"/work/{name}".encode() for name in spec.roots}
    return {path: path for path in shared} | {SCRIPT.encode(): b"/script.sh"} | mounts


def _check_of_overlay(sandbox: Sandbox) -> str:
    """Return a command that ends the container if the engine mounted an empty volume instead."""
    lent = sandbox.overlay.files if sandbox.overlay else {}
    volumes = [
        shlex.quote(to.decode())
        for to, area in _areas(sandbox.spec).items()
        if any(path.startswith(area + b"/") for path in lent)
    ]
    is_empty = "(shopt -s dotglob nullglob; set -- {}/*; (($# == 0)))"
    leave = f"{{ printf '{_LACKS_INPUT}' >&2; exit 1; }}"
    return "".join(f"{is_empty.format(volume)} && {leave}\n" for volume in volumes)


def _mount(sandbox: Sandbox, to: bytes, area: bytes) -> Mount:
    """The engine mounts an overlay for any of its users, as a volume."""
    if sandbox.overlay and (options := sandbox.overlay.options(area)):
        driver = DriverConfig("local", {"type": "overlay", "device": "overlay", "o": options})
        return Mount(to.decode(), None, "volume", no_copy=True, driver_config=driver)
    return Mount(to.decode(), os.fsdecode(sandbox.root + area), "bind")
