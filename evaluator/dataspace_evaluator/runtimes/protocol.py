"""The interface of a runtime, which runs scripts in environments on this machine."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from ..core.errors import RefusedError
from ..model.execs import ExecSpec, Facts, Image
from ..model.grants import Grantee

if TYPE_CHECKING:
    from ..model.artifacts import ArtifactRef
    from ..sandbox.exit_status import Exit
    from ..sandbox.layout import Sandbox
    from ..sandbox.logs import ScriptLog
    from ..sandbox.usage import UsageMonitor
    from ..storage.sources.stat_cache import StatCache

Variables = dict[bytes, bytes]
"""Environment variables, by name."""


class RuntimeContext(Struct, frozen=True, kw_only=True):
    """The settings and services that the constructor of every runtime is given."""

    home: str
    """The store's directory, in which a runtime may keep a cache."""
    stat_cache: StatCache
    notify: Callable[[str], None]
    always_pull: bool = False
    """True if a name means what its registry says, even if this machine has such an image."""
    network: str = "host"
    """The network that a container joins, if it may have one."""
    search_path: bytes = b""
    """The `PATH` of host scripts. If it is empty, they get this process's."""
    logins: Callable[[str], dict[str, str]] | None = None
    """A function from a registry to its login. By default, Docker's settings are read."""


class Runtime(Protocol):
    """Runs the scripts of one run. Every method may be called from any thread.

    A runtime's guarantees are in its `RuntimeInfo`. A class that inherits from this protocol has to
    write only `run` and `shell`, and `resolve` if it runs images.
    """

    def __init__(self, context: RuntimeContext) -> None:
        """Start nothing, since a run may find all its results in the cache."""

    def resolve(self, name: str, frozen: Image | None, grantees: Sequence[Grantee]) -> Image:
        """Return the frozen image, or else the exact one that the name means now.

        Raise `DeniedError` if a grantee may not use it. Only a runtime that runs images is asked.
        """
        raise RefusedError(f"this runtime cannot run the image `{name}`")

    def require_obtainable(self, image: Image) -> None:
        """Raise if the image could certainly not be run here. Download nothing."""

    def fingerprint(self, spec: ExecSpec) -> Facts:
        """Return the facts about this machine that belong in the exec's key.

        A hermetic runtime is not asked, so an exec has the same key in all of those.
        """
        return ()

    @abstractmethod
    def run(
        self,
        sandbox: Sandbox,
        variables: Variables,
        memory_limit: int,
        script_log: ScriptLog,
        monitor: UsageMonitor,
    ) -> Exit:
        """Prepare the sandbox and run its script, leaving nothing that could change the outputs.

        The limit is in bytes, and 0 means none.
        """

    def collect(self, sandbox: Sandbox) -> tuple[ArtifactRef, ...]:
        """Check and store the outputs of a script that succeeded."""
        return sandbox.collect()

    @abstractmethod
    def shell(self, sandbox: Sandbox, variables: Variables, args: Sequence[str]) -> int:
        """Run bash on the user's terminal in place of the script, and return its status."""

    def stop(self) -> None:
        """End the scripts that are running, and any that start later."""

    def close(self) -> None:
        """Release everything, once no script is running."""

    @staticmethod
    def clean_up(scratch: bytes) -> None:
        """Remove the containers of the killed run that had this scratch directory.

        This is called only if the runtime called `Scratch.note_containers`.
        """
