"""Refuses a client that speaks another protocol, before it can misread an answer."""

from flask import request

from dataspace.api_types import PROTOCOL, PROTOCOL_HEADER
from dataspace_evaluator.core.errors import RefusedError

_CHANGED_ENDPOINTS = frozenset({"catalog.resolve", "catalog.results", "blobs.blob"})
"""The routes whose answers may hold types and formats that the first protocol did not have."""


def require_current_client() -> None:
    """Raise for a client of another protocol. One that names none is taken for a user's script."""
    protocol = request.headers.get(PROTOCOL_HEADER)
    if protocol is None and request.endpoint in _CHANGED_ENDPOINTS and _is_first_client():
        remedy = f"upgrade Dataspace; a script of your own sends `{PROTOCOL_HEADER}: {PROTOCOL}`"
        raise RefusedError("this client is older than the server, and would misread it", remedy)
    if protocol not in (None, str(PROTOCOL)):
        cause = f"this client speaks protocol {protocol[:10]}, and the server speaks {PROTOCOL}"
        raise RefusedError(cause, "upgrade whichever has the older Dataspace")


def _is_first_client() -> bool:
    """Recognize the first release's client, which gives a `Content-Type` to a bodiless request."""
    is_requests = request.user_agent.string.startswith("python-requests/")
    return is_requests and request.method == "GET" and bool(request.content_type)
