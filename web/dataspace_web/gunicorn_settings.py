"""The settings and hooks of gunicorn, which reads them by name."""

import logging
from contextlib import ExitStack
from typing import Any

from dataspace.util.log_output import logging_to_stderr

worker_class = "gthread"
loglevel = "warning"
graceful_timeout = 5
keepalive = 75
limit_request_line = 8190
control_socket_disable = True

REQUESTS_PER_CONNECTION = 100


_logging = ExitStack()


def on_starting(server: Any) -> None:
    """Print Dataspace's log for as long as gunicorn and the workers that it forks live."""
    is_verbose = server.cfg.loglevel != loglevel  # `dataspace --verbose serve` overrides it.
    _logging.enter_context(logging_to_stderr(logging.DEBUG if is_verbose else logging.INFO))


def pre_request(_: object, request: Any) -> None:
    """Close a much-used connection, so that the client's next one can go to an idle worker.

    Otherwise one worker that accepted a whole burst of connections would keep them all.
    """
    if request.req_number >= REQUESTS_PER_CONNECTION:
        request.force_close()
