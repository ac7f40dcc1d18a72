"""Telling a client that is too old to upgrade, before it misreads an answer."""

from flask import request

from dataspace.api_types import PROTOCOL, PROTOCOL_HEADER
from dataspace_evaluator.core.errors import RefusedError

_MISREAD = frozenset({"catalog.resolve", "catalog.results", "blobs.blob"})
"""The routes whose answers may hold types and formats that the first protocol did not have."""


def require_current_client() -> None:
    """A caller that names no protocol is using plain HTTP, unless it is our first client."""
    protocol = request.headers.get(PROTOCOL_HEADER)
    if protocol is None and request.endpoint in _MISREAD and _is_first_client():
        remedy = f"upgrade Dataspace; a script of your own sends `{PROTOCOL_HEADER}: {PROTOCOL}`"
        raise RefusedError("this client is older than the server, and would misread it", remedy)
    if protocol not in (None, str(PROTOCOL)):
        cause = f"this client speaks protocol {protocol[:10]}, and the server speaks {PROTOCOL}"
        raise RefusedError(cause, "upgrade whichever has the older Dataspace")


def _is_first_client() -> bool:
    """It can be known by the `Content-Type` that it gives to requests that have no body."""
    is_requests = request.user_agent.string.startswith("python-requests/")
    return is_requests and request.method == "GET" and bool(request.content_type)
