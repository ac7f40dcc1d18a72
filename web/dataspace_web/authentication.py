"""Finds out who makes each request, from a bearer token or a browser's cookie.

Every route needs a caller, unless `PUBLIC_ENDPOINTS` lists it. What a caller may do is decided by
the catalog that is bound to them, and not here.
"""

from flask import g, request

from dataspace.server.context import ANONYMOUS, RequestContext
from dataspace_evaluator.core.errors import DeniedError

from . import csrf
from .request_state import is_api_request, service

TOKEN_COOKIE = "dataspace_token"
PUBLIC_ENDPOINTS = frozenset(
    {
        "static",
        "health.healthz",
        "api-docs.openapi_json",
        "operator.issuer",
        "login.form",
        "login.log_in",
        "login.log_out",
    }
)
MAX_FORM_BYTES = 1 << 30
"""The limit on a form, with the files that it uploads."""
MAX_ANONYMOUS_BYTES = 1 << 20
"""The limit on what anyone at all may send. It is low because the params of a job are stored."""


class UnauthenticatedError(DeniedError):
    """The request has no valid token, as opposed to one that does not allow enough."""


def authenticate_request(*, public_read: bool) -> None:
    """Bind the request's context to its caller, and set how large its body may be."""
    is_read = request.method in ("GET", "HEAD", "OPTIONS")
    request.max_content_length = MAX_ANONYMOUS_BYTES
    if request.endpoint in PUBLIC_ENDPOINTS:
        if not is_read:
            csrf.require_same_origin()
        return
    header = request.environ.get("HTTP_AUTHORIZATION", "")
    token = _presented_token(header, is_read=is_read)
    principal = service().authenticate(token) if token else None
    if principal:
        request.max_content_length = None  # This restores the application's own limit.
    elif header:
        remedy = "ask the server's operator for another"
        raise UnauthenticatedError("this token is unknown, expired or revoked", remedy)
    elif not public_read:
        remedy = "set DATASPACE_TOKEN to one from its operator"
        raise UnauthenticatedError("this server needs a token", remedy)
    g.context = RequestContext(service(), principal or ANONYMOUS)
    is_form = request.endpoint and not (is_read or is_api_request())
    if is_form:
        csrf.require_same_origin()
        if g.context.principal.may("run"):
            request.max_content_length = MAX_FORM_BYTES
        if not header:
            csrf.require_csrf_token(cookie_token())


def cookie_token() -> str:
    """Return the token in the browser's cookie, unverified, or an empty string."""
    return request.cookies.get(TOKEN_COOKIE, "")


def _presented_token(header: str, *, is_read: bool) -> str:
    """Return the token that the request may use, given its `Authorization` header."""
    if header:
        scheme, _, token = header.partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""
    # A browser adds its cookie to any request, so the cookie alone must never change anything.
    # A form that changes something also needs its CSRF token.
    return cookie_token() if is_read or not is_api_request() else ""
