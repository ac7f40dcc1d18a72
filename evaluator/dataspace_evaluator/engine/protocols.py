"""The contracts of the locks and the journal that one run is given."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol

from ..core.digests import Digest
from ..model.attempts import Attempt, CallRecord
from ..model.execs import Usage

if TYPE_CHECKING:
    pass


class Claims(Protocol):
    """One run's locks on keys. They end with it, however it ends."""

    def claim(self, key: Digest) -> bool:
        """False if another run has it."""

    def release(self, key: Digest) -> None:
        """Releasing what was never claimed does nothing."""


class Journal(Protocol):
    """Where one run says what it does, and learns what earlier ones needed."""

    def reused(self, keys: Collection[Digest]) -> None:
        """These were found in the cache."""

    def note(self, attempt: Attempt) -> None:
        """Called when it starts, and again when it has ended or has been given a subject."""

    def note_call(self, call: CallRecord) -> None:
        """Record which calls' outputs went into this one."""

    def usage(self, profile: str) -> list[Usage]:
        """That of the latest successes of earlier runs."""

    def commit(self) -> None:
        """Let other processes see what has been said."""
