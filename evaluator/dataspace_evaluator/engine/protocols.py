"""What the engine needs from the application that runs it."""

from collections.abc import Collection, Sequence
from typing import Protocol

from ..core.digests import Digest
from ..core.errors import DataspaceError
from ..language.eval.effects import Exec
from ..model.artifacts import Artifact
from ..model.attempts import Attempt, CallRecord
from ..model.execs import Usage
from ..model.executions import Execution


class ExecLocks(Protocol):
    """One run's locks on keys. They end with the run, however it ends."""

    def acquire(self, key: Digest) -> bool:
        """Take the lock on a key, or return False if another run has it."""

    def release(self, key: Digest) -> None:
        """Release the lock on a key. Releasing a key that was never locked does nothing."""


class Journal(Protocol):
    """The history of runs, to which one run adds, and which tells it what execs need."""

    def reused(self, keys: Collection[Digest]) -> None:
        """Record that these keys were found in the cache."""

    def note(self, attempt: Attempt) -> None:
        """Record an attempt when it starts, and again when it ends or is given a subject."""

    def note_call(self, call: CallRecord) -> None:
        """Record which calls' outputs went into this call."""

    def usage(self, profile: str) -> list[Usage]:
        """Return what the latest successful execs with this profile used in earlier runs."""

    def commit(self) -> None:
        """Let other processes see what has been recorded."""


class Versions(Protocol):
    """What the published versions in a run are bound to."""

    @property
    def artifacts_read(self) -> Sequence[tuple[Artifact, str]]:
        """Return the artifacts read from served results, each with the result's reference."""

    def executions_for(self, nodes: Sequence[Exec]) -> dict[Exec, Execution]:
        """Return the execution that each node has to use, for those that have one."""

    def mismatch(self, node: Exec, execution: Execution) -> DataspaceError:
        """Return the error for an exec that no longer gives the outputs that a version recorded."""
