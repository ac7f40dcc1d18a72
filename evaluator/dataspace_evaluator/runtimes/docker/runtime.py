"""The runtime that runs each script in a container of its own, through the Docker API."""

from __future__ import annotations

import logging
import os
import re
import shlex
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import docker.errors
from docker.types import DriverConfig, LogConfig, Mount

from ...core import platform
from ...core.errors import DataspaceError, ExecError, RunError
from ...model.execs import ExecSpec, Image
from ...model.grants import Grantee
from ...sandbox.cgroups import oom_kills_in
from ...sandbox.exit_status import Exit, deadline
from ...sandbox.scratch import CONTAINERS
from ..oci.registry_logins import login_for
from ..protocol import Runtime, RuntimeContext, Variables
from .entrypoints import activation
from .image_grants import resolve_for
from .images import Images, LocalImage

if TYPE_CHECKING:
    from ...sandbox.layout import Sandbox
    from ...sandbox.logs import ScriptLog
    from ...sandbox.usage import UsageMonitor

log = logging.getLogger(__name__)

_RUN_LABEL = "dataspace.run"
# The engine hears of a kill for memory too late to be relied on, if the script then exits at once.
# So the first process runs the script, and afterwards reports the kernel's own counts on stderr.
_FIRST_PROCESS = """/bin/bash "$@" 2>&1
status=$?
cd /sys/fs/cgroup
for f in memory.{events,peak} memory/memory.{oom_control,max_usage_in_bytes}; do
    [[ -r $f ]] && echo "$(<$f)"
done >&2
times >&2
exit $status"""
_MAX_REPORT_BYTES = 4096
_LACKS_INPUT = "an input is not mounted"


class _NotStartedError(ExecError):
    """The container failed before its script began."""


class DockerRuntime(Runtime):
    """Runs scripts on the engine that Docker's own settings name."""

    def __init__(self, context: RuntimeContext) -> None:
        self._images = Images(
            context.notify,
            always_pull=context.always_pull,
            logins=context.logins or login_for,
            cache_directory=os.path.join(context.home, "images"),
        )
        self._network = context.network
        self._lock = threading.Lock()
        self._scratch = b""
        """The run's scratch directory, once the run may have containers."""
        self._containers: set[str] = set()
        self._is_stopped = False
        self._may_overlay = True

    def resolve(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        return resolve_for(self._images, name, frozen, grantees)

    def require_obtainable(self, image: Image) -> None:
        """Raise if there is no engine, or if the engine lacks an image that no registry has."""
        if image.locator:
            with self._images.engine() as engine:
                engine.ping()
        else:
            self._images.require(image)

    def run(
        self,
        sandbox: Sandbox,
        variables: Variables,
        memory_limit: int,
        script_log: ScriptLog,
        monitor: UsageMonitor,
    ) -> Exit:
        spec = sandbox.spec
        args = [*_login_flags(spec), *spec.shell_flags, sandbox.script_path.decode()]
        with self._prepared(sandbox, may_overlay=self._may_overlay):
            while True:
                text = _overlay_check(sandbox) + self._activation(spec) + _FIRST_PROCESS
                command = ["-pc", text, "bash", *sandbox.supervisor_args, *args]
                with self._container(sandbox, command, variables, memory_limit) as container:
                    try:
                        return self._start_and_wait(container, spec, script_log, monitor)
                    except _NotStartedError:
                        if not (sandbox.overlay and sandbox.overlay.files):
                            raise
                        log.info("cannot mount an overlay, so inputs are copied", exc_info=True)
                self._may_overlay = False
                sandbox.replace_overlay_with_copies()

    def shell(self, sandbox: Sandbox, variables: Variables, args: Sequence[str]) -> int:
        text = self._activation(sandbox.spec) + 'exec /bin/bash "$@"'
        command = ["-pc", text, "bash", *_login_flags(sandbox.spec), *args]
        is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        with (
            self._prepared(sandbox, may_overlay=False),
            self._container(sandbox, command, variables, 0, stdin_open=True, tty=is_terminal) as id,
        ):
            # The SDK cannot hand over a terminal.
            return subprocess.call(["docker", "start", "--attach", "--interactive", id])

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            containers = list(self._containers)
        for container in containers:
            _remove(self._images, container)

    def close(self) -> None:
        with closing(self._images):
            if self._scratch:
                _remove_containers(self._images, self._scratch)

    @staticmethod
    def clean_up(scratch: bytes) -> None:
        with closing(Images(print)) as images:
            _remove_containers(images, scratch)

    def _image_of(self, spec: ExecSpec) -> LocalImage:
        """Return the engine's copy of the exec's image, pulling it if necessary."""
        assert isinstance(spec.environment, Image)
        return self._images.require(spec.environment)

    def _activation(self, spec: ExecSpec) -> str:
        return activation(self._image_of(spec).entrypoint)

    @contextmanager
    def _prepared(self, sandbox: Sandbox, *, may_overlay: bool) -> Iterator[None]:
        """Prepare a sandbox for a container, and afterwards make its files this user's again."""
        self._image_of(sandbox.spec)  # A missing image fails the exec before any input is fetched.
        with self._lock:
            if not self._scratch:
                sandbox.scratch.note_containers(sandbox.spec.runtime.name)
                self._scratch = sandbox.scratch.path
        sandbox.prepare(may_overlay=may_overlay and self._images.traits().mounts_overlays)
        sandbox.open_to_all()
        sandbox.tidy_scratch()
        try:
            yield
        finally:
            if os.geteuid() != 0 and _has_foreign_files(sandbox.root):
                self._restore_ownership(sandbox)

    def _restore_ownership(self, sandbox: Sandbox) -> None:
        """Run `chown` in a container, since only the engine can act as root."""
        mounts = [Mount("/sandbox", os.fsdecode(sandbox.root), "bind")]
        image = self._image_of(sandbox.spec)
        with self._images.engine() as engine:
            try:
                container = engine.create_container(
                    image.id,
                    platform=image.foreign_platform,
                    entrypoint=["chown", "-hR", self._images.traits().user, "/sandbox"],
                    user="0",
                    labels={_RUN_LABEL: _run_name(self._scratch)},
                    host_config=self._host_config(engine, mounts, network_mode="none"),
                )
                try:
                    engine.start(container)
                    engine.wait(container)
                finally:
                    _remove(self._images, container["Id"])
            except docker.errors.APIError:
                log.debug("cannot take back the files of another user", exc_info=True)

    @contextmanager
    def _container(
        self,
        sandbox: Sandbox,
        command: list[str],
        variables: Variables,
        memory_limit: int,
        **options: Any,
    ) -> Iterator[str]:
        """Create a container that will run bash, yield its id, and then remove it."""
        variables = sandbox.variables() | variables
        try:
            environment = {name.decode(): value.decode() for name, value in variables.items()}
        except UnicodeDecodeError:
            raise ExecError("Docker takes only UTF-8 text in `env` and `secrets`") from None
        image = self._image_of(sandbox.spec)
        traits = self._images.traits()
        limit = memory_limit if memory_limit and traits.accounts_memory else None
        directory = sandbox.working_directory
        mounts = [_mount(sandbox, target, source) for target, source in sandbox.mounts().items()]
        with self._images.engine() as engine:
            container: str = engine.create_container(
                image.id,
                platform=image.foreign_platform,
                entrypoint=["/bin/bash"],
                command=command,
                user=traits.user,
                environment=environment,
                working_dir=os.fsdecode(directory) if directory else None,
                labels={_RUN_LABEL: _run_name(self._scratch)},
                host_config=self._host_config(
                    engine,
                    mounts,
                    network_mode=self._network if sandbox.spec.network else "none",
                    log_config=LogConfig(type="none"),
                    mem_limit=limit,
                    memswap_limit=limit,
                    oom_score_adj=500,
                ),
                **options,
            )["Id"]
        log.debug("created the container %.12s from %s", container, image.id)
        try:
            with self._lock:
                if self._is_stopped:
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

    def _start_and_wait(
        self, container: str, spec: ExecSpec, script_log: ScriptLog, monitor: UsageMonitor
    ) -> Exit:
        exit = Exit()
        report = b""
        with (
            self._images.engine() as engine,
            closing(engine.attach(container, stream=True, demux=True)) as output,
        ):
            try:
                engine.start(container)
            except docker.errors.APIError as error:
                raise _NotStartedError(
                    "the container did not start",
                    "the image must have /bin/bash, and the engine must be on this machine",
                    detail=str(error.explanation),
                ) from None
            monitor.find_process = cache(partial(self._first_pid, container))
            with deadline(spec.timeout, exit, partial(self._kill, container)):
                for stdout, stderr in output:
                    script_log.write(stdout or b"")
                    report = (report + (stderr or b""))[-_MAX_REPORT_BYTES:]
                exit.status = engine.wait(container)["StatusCode"]
            if report.endswith(_LACKS_INPUT.encode()):
                raise _NotStartedError(_LACKS_INPUT)
            # A container with no control group of its own reports other processes' counts too.
            counts = report if self._images.traits().accounts_memory else b""
            if b"oom_kill " in counts:
                exit.out_of_memory = oom_kills_in(counts) > 0
            else:
                exit.out_of_memory = engine.inspect_container(container)["State"]["OOMKilled"]
        times = re.findall(rb"(\d+)m(\d+\.\d+)s", report)
        if not times:
            script_log.write(
                report
            )  # The first process did not get as far as `times`, and may say why.
        exit.cpu_seconds = sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)
        # The kernel's peak also counts the files that were read and written, so samples are better.
        if not monitor.mem and (peak := re.search(rb"^\d+$", counts, re.MULTILINE)):
            exit.mem = int(peak[0])
        return exit

    def _first_pid(self, container: str) -> int | None:
        """Return the id of a container's first process, if the engine shares our process ids."""
        try:
            with self._images.engine() as engine:
                pid = int(engine.inspect_container(container)["State"]["Pid"])
                return pid if container in platform.cgroups_of(pid) else None
        except (DataspaceError, OSError) as error:
            log.debug("cannot find the processes of the container %.12s: %s", container, error)
            return None

    def _kill(self, container: str) -> None:
        try:
            with self._images.engine() as engine:
                engine.kill(container)
        except DataspaceError:
            log.debug("cannot kill the container %.12s", container, exc_info=True)


def _run_name(scratch: bytes) -> str:
    return os.path.basename(scratch).decode()


def _remove_containers(images: Images, scratch: bytes) -> None:
    """Remove all of a run's containers. If the engine is out of reach, a later run will."""
    filters = {"label": f"{_RUN_LABEL}={_run_name(scratch)}"}
    try:
        with images.engine() as engine:
            for container in engine.containers(all=True, quiet=True, filters=filters):
                _remove(images, container["Id"])
        os.unlink(scratch + CONTAINERS)
    except (DataspaceError, OSError):
        log.debug("cannot remove the containers of %s", _run_name(scratch), exc_info=True)


def _remove(images: Images, container: str) -> None:
    try:
        with images.engine() as engine:
            engine.remove_container(container, v=True, force=True)
    except DataspaceError:
        log.debug("cannot remove the container %.12s", container, exc_info=True)


def _login_flags(spec: ExecSpec) -> list[str]:
    return ["-l"] if spec.login else []


def _overlay_check(sandbox: Sandbox) -> str:
    """Return a command that ends the container if an overlay was mounted as an empty volume."""
    linked = sandbox.overlay.files if sandbox.overlay else {}
    volumes = [
        shlex.quote(target.decode())
        for target, source in sandbox.mounts().items()
        if any(path.startswith(source + b"/") for path in linked)
    ]
    is_empty = "(shopt -s dotglob nullglob; set -- {}/*; (($# == 0)))"
    fail = f"{{ printf '{_LACKS_INPUT}' >&2; exit 1; }}"
    return "".join(f"{is_empty.format(volume)} && {fail}\n" for volume in volumes)


def _mount(sandbox: Sandbox, target: bytes, source: bytes) -> Mount:
    """Return a bind mount or, for an overlay, a volume, which the engine mounts for any user."""
    if sandbox.overlay and (options := sandbox.overlay.mount_options(source)):
        driver = DriverConfig("local", {"type": "overlay", "device": "overlay", "o": options})
        return Mount(target.decode(), None, "volume", no_copy=True, driver_config=driver)
    return Mount(target.decode(), os.fsdecode(sandbox.root + source), "bind")


def _has_foreign_files(root: bytes) -> bool:
    """Return whether anything in a tree belongs to another user, as after `sudo` in a container."""
    waiting = [root]
    while waiting:
        path = waiting.pop()
        status = os.lstat(path)
        if status.st_uid != os.geteuid():
            return True
        if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
            waiting += [path + b"/" + name for name in os.listdir(path)]
    return False
