"""Defences against cross-site request forgery, for the forms that a browser posts."""

import hmac
from urllib.parse import urlsplit

from flask import request

from dataspace_evaluator.core.errors import DeniedError


def csrf_token(cookie: str) -> str:
    """Return the token for a browser's forms. Only our pages know it: no script reads cookies."""
    return hmac.new(cookie.encode(), b"form", "sha256").hexdigest()


def require_csrf_token(cookie: str) -> None:
    """Raise `DeniedError` unless the posted form has the token that goes with this cookie."""
    if not hmac.compare_digest(request.form.get("proof", "").encode(), csrf_token(cookie).encode()):
        raise DeniedError("this form was not sent from this server's page", "load the page again")


def is_cross_origin() -> bool:
    """Return whether the browser says that another site caused this request."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only over HTTPS and to loopback.
    source = request.headers.get("Origin") or request.headers.get("Referer")
    if not source:
        return False
    try:
        return urlsplit(source).netloc != request.host
    except ValueError:
        return True


def require_same_origin() -> None:
    if is_cross_origin():
        raise DeniedError("this form was sent from another site")
