"""The options that say what one run may do."""

from math import inf
from typing import Literal

from msgspec import Struct

from ..core.errors import NotCachedError
from ..language.eval.effects import Exec


class Policy(Struct, frozen=True, kw_only=True):
    mode: Literal["run", "plan", "verify"] = "run"
    """A plan starts nothing. Verifying runs each exec once more, and changes nothing outside."""
    max_running: float = inf
    may_export: bool = True
    """If this is false, a `Copy` or an exec that is an effect is refused."""
    fail_fast: bool = False
    cached_only: bool = False
    is_frozen: bool = False
    """If this is true, a bundle's open inputs are errors, unless the caller chose them."""

    def require_may_run(self, node: Exec) -> None:
        """Raise NotCachedError if the run may only use the cache."""
        if self.cached_only:
            raise NotCachedError(
                f"it is not cached: {node.step.label} would have to run",
                "drop any `--cached-only`; on a server, use a token that may `run`, or `--here`",
            )
