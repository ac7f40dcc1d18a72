"""Running a script in a Docker container."""

import errno
import os
import posixpath
import threading
from contextlib import suppress
from functools import partial

import docker.errors
from docker.types import LogConfig, Mount

from ..errors import DataspaceError, ExecError
from ..tasks import ExecSpec
from ..tokens import Stored
from .images import Images
from .sandbox import LOG_TAIL_LINES, Sandbox, script_failed

_SCRIPT = "/.dataspace/script.sh"
_WORKSPACE = "/work"
_MAX_LINKS = 40


class ContainerRunner:
    def __init__(self, images: Images) -> None:
        self._images = images
        self._lock = threading.Lock()
        self._containers: set[str] = set()
        self._stopped = False

    def run(self, sandbox: Sandbox, variables: dict[bytes, bytes]) -> tuple[Stored, ...]:
        spec = sandbox.spec
        assert spec.image
        self._images.require(spec.image)
        sandbox.prepare(seen_at=b"")
        shared = ["/arg", "/return", "/tmp", *[_WORKSPACE] * _has_work(spec)]
        mounts = {os.fsencode(path): sandbox.root + os.fsencode(path) for path in shared}
        mounts[os.fsencode(_SCRIPT)] = sandbox.root + b"/script.sh"
        mounts |= {os.fsencode(path): sandbox.mount(n) for n, (path, _) in enumerate(spec.mounts)}
        container = self._create(sandbox, mounts, variables)
        try:
            self._run(container)
        finally:
            self._remove(container)
        return sandbox.collect(partial(resolve_in_container, mounts))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            containers = list(self._containers)
        for container in containers:
            self._remove(container)

    def _create(
        self, sandbox: Sandbox, mounts: dict[bytes, bytes], variables: dict[bytes, bytes]
    ) -> str:
        spec = sandbox.spec
        assert spec.image
        try:
            environment = {name.decode(): value.decode() for name, value in variables.items()}
        except UnicodeDecodeError:
            raise ExecError("Docker takes only UTF-8 text in `env`") from None
        start = _WORKSPACE if _has_work(spec) else ""
        binds = [Mount(os.fsdecode(to), os.fsdecode(of), "bind") for to, of in mounts.items()]
        with self._images.engine() as engine:
            created = engine.create_container(
                spec.image.id,
                entrypoint=["/bin/bash"],
                command=[*["-l"] * spec.login, *spec.shell_flags, _SCRIPT],
                user=f"{os.geteuid()}:{os.getegid()}",
                environment=dict.fromkeys(("HOME", "TMPDIR", "tmp"), "/tmp") | environment,
                working_dir=posixpath.join(start, spec.workdir) or None,
                labels={"dataspace.pid": str(os.getpid())},
                host_config=engine.create_host_config(
                    mounts=binds, network_mode="host", log_config=LogConfig(type="json-file")
                ),
            )
        return str(created["Id"])

    def _run(self, container: str) -> None:
        with self._lock:
            if self._stopped:
                raise ExecError("the run was stopped")
            self._containers.add(container)
        with self._images.engine() as engine:
            try:
                engine.start(container)
            except docker.errors.APIError as error:
                remedy = "the image must have /bin/bash, and the engine must be on this machine"
                detail = str(error.explanation)
                raise ExecError("the container did not start", remedy, detail=detail) from None
            if status := engine.wait(container)["StatusCode"]:
                raise script_failed(status, engine.logs(container, tail=LOG_TAIL_LINES))

    def _remove(self, container: str) -> None:
        with self._lock:
            self._containers.discard(container)
        with suppress(DataspaceError), self._images.engine() as engine:
            engine.remove_container(container, v=True, force=True)


def _has_work(spec: ExecSpec) -> bool:
    """If not, the script starts where the image or an absolute `workdir` says."""
    return spec.workspace is not None or spec.workdir[:1] not in ("", "/")


def resolve_in_container(mounts: dict[bytes, bytes], link: bytes) -> bytes:
    """Follow a link as the container would have. On the host it would lead somewhere else."""

    def on_host(path: bytes) -> bytes | None:
        for mount in sorted(mounts, key=len, reverse=True):
            if (path + b"/").startswith(mount + b"/"):
                return mounts[mount] + path[len(mount) :]
        return None

    start = next(
        to + link[len(of) :] for to, of in mounts.items() if (link + b"/").startswith(of + b"/")
    )
    remaining, reached, links = start.split(b"/")[::-1], b"", 0
    while remaining:
        segment = remaining.pop()
        if segment == b"..":
            reached = reached.rpartition(b"/")[0]
        elif segment not in (b"", b"."):
            real = on_host(reached + b"/" + segment)
            if real and os.path.islink(real):
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                target = os.readlink(real)
                remaining += target.split(b"/")[::-1]
                reached = b"" if target.startswith(b"/") else reached
            else:
                reached += b"/" + segment
    if not (result := on_host(reached)):
        raise OSError(errno.ENOENT, "it is in the image, which is gone once the script ends")
    os.lstat(result)
    return result
