"""The backends of this process: one for each set of settings that it has used."""

import atexit
import os
import sys
import warnings
from functools import partial

from dataspace_evaluator.storage.gc.leases import remove_abandoned_leases

from ..backends.protocol import Backend
from ..backends.wiring import open_backend
from ..config.settings import Settings
from .copies import release_copies

_backends: dict[Settings, tuple[int, Backend]] = {}
"""The open backends, each with the id of the process that opened it."""
_inherited: list[Backend] = []
"""A fork keeps its parent's backends, since freeing them could close the parent's connections."""


class DeprecatedVersionWarning(UserWarning):
    """A version that was read, or one that it imports, has been marked as wrong."""


def backend_for(settings: Settings) -> Backend:
    """Return this process's backend. A fork shares no socket, lock or database with its parent."""
    process, earlier = _backends.get(settings, (None, None))
    if earlier and process == os.getpid():
        return earlier
    warn = partial(warnings.warn, category=DeprecatedVersionWarning)
    backend = open_backend(settings, lambda line: print(line, file=sys.stderr), warn)
    if earlier:
        _inherited.append(earlier)
        # Workers come and go, and most end without cleaning up.
        remove_abandoned_leases(settings.home)
        backend.inherit_offers(earlier)
    process, current = _backends.get(settings, (None, None))
    if current and process == os.getpid():  # Another thread was quicker.
        return current
    _backends[settings] = os.getpid(), backend
    return backend


@atexit.register
def _clean_up() -> None:
    """Remove this process's temporary files, and those of workers that have ended."""
    for home in {settings.home for settings in _backends}:
        release_copies(home)
        remove_abandoned_leases(home)
