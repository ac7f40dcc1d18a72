"""Collects the errors of a run, and tells those that stop it from those that do not."""

from msgspec.structs import replace

from ..core.diagnostics import Diagnostic
from ..core.errors import DataspaceError, ExecError, UnavailableError, explain
from ..language.eval.delayed import Delayed
from ..language.eval.values import Site
from ..model.attempts import Attempt

MAX_LISTED_ERRORS = 50


class Failures:
    """The errors of one run.

    An exec's failure stops only what depends on that exec. Any other error is *fatal*: nothing more
    starts, but what is running may have taken days, and is left to finish.
    """

    def __init__(self, *, fail_fast: bool) -> None:
        self.fatal: DataspaceError | None = None
        """The first fatal error."""
        self._exec_errors: list[DataspaceError] = []
        self._fail_fast = fail_fast

    def add(self, error: DataspaceError, *, is_fatal: bool) -> None:
        if is_fatal:
            self.fatal = self.fatal or error
        else:
            self._exec_errors.append(error)
        if self._fail_fast:
            self.raise_any()

    def add_at(self, node: Delayed, error: DataspaceError | OSError) -> None:
        """Add a fatal error, at the position of the node that met it."""
        self.add(explain(error).at(node.site.span), is_fatal=True)

    def add_attempt(self, attempt: Attempt, error: DataspaceError, site: Site) -> None:
        """Add the error of an exec's last attempt, with the exec's title and id."""
        first = error.diagnostics[0]
        detail = f"{first.detail}\nits id, for `dataspace logs` and `shell`, is {attempt.id}"
        titled = replace(first, cause=f"{attempt.title}: {attempt.problem}", detail=detail.lstrip())
        # With no Docker or no store, every other exec would only fail the same way.
        is_fatal = isinstance(error, UnavailableError)
        self.add(type(error).of([titled]).at(site.span), is_fatal=is_fatal)

    def raise_any(self) -> None:
        """Raise one error that lists all the failures, if there are any."""
        if not (self.fatal or self._exec_errors):
            return
        listed = [
            each for error in self._exec_errors[:MAX_LISTED_ERRORS] for each in error.diagnostics
        ]
        if (more := len(self._exec_errors) - MAX_LISTED_ERRORS) > 0:
            listed.append(Diagnostic(f"{more:,} more failed", "`dataspace logs` shows them all"))
        if self.fatal:
            raise type(self.fatal).of([*listed, *self.fatal.diagnostics]) from None
        kinds = (type(error) for error in self._exec_errors if type(error) is not ExecError)
        raise next(kinds, ExecError).of(listed) from None
