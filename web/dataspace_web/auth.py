"""Who is asking. Every route needs to know, unless it is listed as open."""

import hmac
from urllib.parse import urlsplit

from flask import g, request

from dataspace.server.context import ANONYMOUS, RequestContext, Service
from dataspace_evaluator.core.errors import DeniedError

COOKIE = "dataspace_token"
OPEN = frozenset(
    {
        "static",
        "health.healthz",
        "api-docs.openapi_json",
        "operator.issuer",
        "login.form",
        "login.enter",
        "login.leave",
    }
)
MAX_FORM_SIZE = 1 << 30
"""With the files that it uploads."""
MAX_ANONYMOUS_SIZE = 1 << 20
"""Anyone at all may send this much, and the params of a job are stored."""


class NoTokenError(DeniedError):
    """There is none that works, as opposed to one that is not enough."""


def context() -> RequestContext:
    found: RequestContext = g.context
    return found


def is_for_program() -> bool:
    return request.path.startswith(("/api/", "/metrics", "/healthz"))


def admit(service: Service, *, public_read: bool) -> None:
    reads = request.method in ("GET", "HEAD", "OPTIONS")
    request.max_content_length = MAX_ANONYMOUS_SIZE
    if request.endpoint in OPEN:
        if not reads:
            require_own_origin()
        return
    header = request.environ.get("HTTP_AUTHORIZATION", "")
    # A browser adds its cookie to any request, so by itself that changes nothing.
    cookie = (
        request.cookies.get(COOKIE, "") if not header and (reads or not is_for_program()) else ""
    )
    scheme, _, bearer = header.partition(" ")
    token = bearer.strip() if scheme.lower() == "bearer" else cookie
    principal = service.authenticate(token) if token else None
    if header and not principal:
        raise NoTokenError(
            "this token is unknown, expired or revoked", "ask the server's operator for another"
        )
    if not (principal or public_read):
        raise NoTokenError(
            "this server needs a token", "set DATASPACE_TOKEN to one from its operator"
        )
    if principal:
        request.max_content_length = None  # Which means the application's own limit.
    g.context = RequestContext(service, principal or ANONYMOUS)
    if request.endpoint and not (reads or is_for_program()):
        require_own_origin()
        if g.context.principal.may("run"):
            request.max_content_length = MAX_FORM_SIZE
        if not (
            header
            or hmac.compare_digest(request.form.get("proof", "").encode(), form_proof().encode())
        ):
            raise DeniedError(
                "this form was not sent from this server's page", "load the page again"
            )


def close_request(_: BaseException | None) -> None:
    if found := g.pop("context", None):
        found.close()


def form_proof() -> str:
    """Only a page of ours can know it, since no script can read the cookie."""
    return hmac.new(request.cookies.get(COOKIE, "").encode(), b"form", "sha256").hexdigest()


def is_from_elsewhere() -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only to HTTPS and to loopback.
    source = request.headers.get("Origin") or request.headers.get("Referer")
    try:
        return bool(source) and urlsplit(source or "").netloc != request.host
    except ValueError:
        return True


def require_own_origin() -> None:
    if is_from_elsewhere():
        raise DeniedError("this form was sent from another site")
