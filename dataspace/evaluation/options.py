"""The options that say where and how a target's execs run."""

from msgspec import Struct

from dataspace_evaluator.runtimes.registry import DEFAULT_RUNTIME


class RunOptions(Struct, frozen=True):
    jobs: int | None = None
    """The most execs that may run at once."""
    runtime: str = DEFAULT_RUNTIME.name
    pull: bool = False
    allow_aws: bool = False
    fail_fast: bool = False
    trust: bool = False
    """True if a server's modules may do all that the user's own may."""
    here: bool = False
    cached_only: bool = False

    @property
    def is_here(self) -> bool:
        """Return whether a server's name is evaluated on this machine, and not by the server."""
        return self.here or self.trust
