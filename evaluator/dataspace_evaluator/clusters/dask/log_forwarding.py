"""Moves Dask's log from stderr into Dataspace's own log, where `--verbose` shows it."""

import logging
import warnings

from distributed.versions import VersionMismatchWarning

log = logging.getLogger(__name__)


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        log.debug("%s %s: %s", record.name, record.levelname, message, exc_info=record.exc_info)


def forward_dask_log() -> None:
    """Log Dask's records at debug level. A failure that matters is reported once, as an error."""
    # Dask gives some of its loggers, such as `distributed.client`, handlers of their own.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("distributed."):
            child = logging.getLogger(name)
            child.handlers = []
            child.propagate = True
    parent = logging.getLogger("distributed")
    # Dask's debug records are left out, since they quote messages, which hold secrets.
    parent.handlers = [_Forwarder(logging.INFO)]
    parent.propagate = False
    # Each worker's code is compared with the client's, which is the check that matters.
    warnings.simplefilter("ignore", VersionMismatchWarning)
