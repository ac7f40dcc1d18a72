"""A server's job, as Python sees it."""

from typing import Any

from ..backends.http import evaluate
from ..config.settings import Settings
from ..util.error_boundary import guarded
from .conversions import as_python
from .notebooks import watched
from .sessions import session_for


class Job:
    """It goes on whether or not anything waits for it."""

    def __init__(self, settings: Settings, id: str) -> None:
        self._settings = settings
        self.id = id

    @property
    @guarded
    def state(self) -> str:
        """`queued`, `running`, `done`, `failed` or `cancelled`, as of now."""
        return session_for(self._settings).remote().jobs.get(self.id).state

    @guarded
    def result(self) -> Any:
        """Wait for it to end, and return its value or raise its error."""
        session = session_for(self._settings)
        with watched() as progress:
            job = evaluate.follow(session, session.remote().jobs.get(self.id), progress)
        return as_python(session, *evaluate.value_of(session, job))

    @guarded
    def logs(self) -> str:
        """The ends of what its execs have printed so far."""
        return "".join(log.tail for log in session_for(self._settings).remote().jobs.logs(self.id))

    @guarded
    def cancel(self) -> None:
        """Stop it, unless another caller is still waiting for it. An admin stops it for all."""
        session_for(self._settings).remote().jobs.cancel(self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"
