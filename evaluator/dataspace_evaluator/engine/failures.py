"""What has gone wrong in a run, and what that stops."""

from ..core.diagnostics import Diagnostic
from ..core.errors import DataspaceError, ExecError

MAX_LISTED = 50


class Failures:
    """An exec's failure stops only what depends on it. After any other, nothing more starts, but
    what is running may have taken days, and is left to finish."""

    def __init__(self, *, fail_fast: bool) -> None:
        self.fatal: DataspaceError | None = None
        self._of_execs: list[DataspaceError] = []
        self._fail_fast = fail_fast

    def add(self, error: DataspaceError, *, is_fatal: bool) -> None:
        if is_fatal:
            self.fatal = self.fatal or error
        else:
            self._of_execs.append(error)
        if self._fail_fast:
            self.raise_any()

    def raise_any(self) -> None:
        if self.fatal or self._of_execs:
            listed = [d for error in self._of_execs[:MAX_LISTED] for d in error.diagnostics]
            if (more := len(self._of_execs) - MAX_LISTED) > 0:
                listed.append(
                    Diagnostic(f"{more:,} more failed", "`dataspace logs` shows them all")
                )
            errors = [self.fatal] if self.fatal else self._of_execs
            kind = next((type(e) for e in errors if type(e) is not ExecError), ExecError)
            raise kind.of([*listed, *(self.fatal.diagnostics if self.fatal else ())]) from None
