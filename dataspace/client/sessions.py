"""The sessions of this process: one for each store that it has used."""

import atexit
import os
import sys
import warnings
from functools import partial

from dataspace_evaluator.storage.gc.leases import remove_abandoned_leases

from ..config.settings import Settings
from ..session import Session
from .copies import release_copies

_sessions: dict[Settings, tuple[int, Session]] = {}
"""Each with the id of the process that opened it."""
_inherited: list[Session] = []
"""A fork keeps its parent's sessions, since freeing them could close the parent's connections."""


class DeprecatedVersionWarning(UserWarning):
    """A version that was read, or one that it imports, has been marked as wrong."""


def session_for(settings: Settings) -> Session:
    """Return this process's session. A fork shares no socket, lock or database with its parent."""
    process, earlier = _sessions.get(settings, (None, None))
    if earlier and process == os.getpid():
        return earlier
    warn = partial(warnings.warn, category=DeprecatedVersionWarning)
    session = Session(settings, lambda line: print(line, file=sys.stderr), warn)
    if earlier:
        _inherited.append(earlier)
        # Workers come and go, and most end without cleaning up.
        remove_abandoned_leases(settings.home)
        if settings.url:
            session.remote().repository.inherit_offers(earlier.remote().repository)
    process, current = _sessions.get(settings, (None, None))
    if current and process == os.getpid():  # Another thread was quicker.
        return current
    _sessions[settings] = os.getpid(), session
    return session


@atexit.register
def _clean_up() -> None:
    """Remove this process's temporary files, and those of workers that have ended."""
    for home in {settings.home for settings in _sessions}:
        release_copies(home)
        remove_abandoned_leases(home)
