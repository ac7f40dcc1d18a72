"""The runtimes by name. A runtime's module is imported only when the runtime is first needed."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from ..model.execs import HOST_RUNTIME, Environment, Image, RuntimeInfo

if TYPE_CHECKING:
    from .protocol import Runtime

DOCKER = RuntimeInfo(
    name="docker",
    runs_images=True,
    is_hermetic=True,
    is_shareable=True,
    needs_host_grant=False,
    can_mount=True,
    can_isolate_network=True,
    can_limit_memory=True,
)
DEFAULT_RUNTIME = DOCKER

RUNTIMES: dict[RuntimeInfo, str] = {
    DOCKER: ".docker.runtime:DockerRuntime",
    HOST_RUNTIME: ".host.runtime:HostRuntime",
}
"""The class of each runtime, as `MODULE:NAME`. The module may be relative to this package."""


def runtime_names() -> list[str]:
    return [runtime.name for runtime in RUNTIMES]


def runtime_named(name: str) -> RuntimeInfo:
    """Return the runtime with this name, which must be one of `runtime_names`."""
    return {runtime.name: runtime for runtime in RUNTIMES}[name]


def default_runtime_for(environment: Environment) -> RuntimeInfo:
    return DEFAULT_RUNTIME if isinstance(environment, Image) else HOST_RUNTIME


def load_runtime(runtime: RuntimeInfo) -> type[Runtime]:
    """Import a runtime's class."""
    module, _, name = RUNTIMES[runtime].partition(":")
    loaded: type[Runtime] = getattr(import_module(module, __package__), name)
    return loaded
