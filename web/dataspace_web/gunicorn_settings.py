"""gunicorn reads these by name."""

from typing import Any

worker_class = "gthread"
loglevel = "warning"
graceful_timeout = 5
keepalive = 75
limit_request_line = 8190
control_socket_disable = True

REQUESTS_PER_CONNECTION = 100


def pre_request(_: object, request: Any) -> None:
    """One worker can accept a whole burst of connections. Made anew, they go to an idle one."""
    if request.req_number >= REQUESTS_PER_CONNECTION:
        request.force_close()
