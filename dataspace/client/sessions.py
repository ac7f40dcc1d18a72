"""The sessions of this process: one for each store that it has used."""

import os
import sys
from functools import cache

from ..workspace.session import Session
from ..workspace.settings import Settings


def session_for(settings: Settings) -> Session:
    # By process too: another thread may have held one of the parent's locks when it forked.
    return _session(os.getpid(), settings)


@cache
def _session(process: int, settings: Settings) -> Session:
    return Session(settings, lambda line: print(line, file=sys.stderr))
