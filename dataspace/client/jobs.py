"""A server's job, as Python sees it."""

from typing import Any

from ..config.settings import Settings
from ..util.error_boundary import guarded
from .backends import backend_for
from .conversions import as_python
from .notebooks import watched


class Job:
    """A computation on a server. It goes on whether or not anything waits for it."""

    def __init__(self, settings: Settings, id: str) -> None:
        self._settings = settings
        self.id = id

    @property
    @guarded
    def state(self) -> str:
        """Return the current state: `queued`, `running`, `done`, `failed` or `cancelled`."""
        return backend_for(self._settings).jobs.get(self.id).state

    @guarded
    def result(self) -> Any:
        """Wait for the job to end, and return its value or raise its error."""
        backend = backend_for(self._settings)
        with watched() as progress:
            found = backend.jobs.result(backend.jobs.get(self.id), progress)
        return as_python(backend.stores, found.value, found.type)

    @guarded
    def logs(self) -> str:
        """Return the end of what each of the job's execs has printed so far."""
        return "".join(log.tail for log in backend_for(self._settings).jobs.logs(self.id))

    @guarded
    def cancel(self) -> None:
        """Stop the job, unless another caller still waits for it. An admin stops it for
        everyone.
        """
        backend_for(self._settings).jobs.cancel(self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"
