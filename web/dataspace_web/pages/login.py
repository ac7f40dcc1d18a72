"""Logs a browser in and out. To be logged in is to have a token in a cookie."""

import re

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from ..authentication import TOKEN_COOKIE, UnauthenticatedError
from ..csrf import is_cross_origin
from ..request_state import service

_COOKIE_LIFETIME_SECONDS = 30 * 86400

routes = Blueprint("login", __name__)


@routes.get("/login")
def form() -> ResponseReturnValue:
    """Show the login form, or log in at once with the token in the link."""
    token = request.args.get("token", "")
    # A link from another site could log its reader in as someone else, so it only fills the form.
    if token and not is_cross_origin():
        return _set_cookie_and_redirect(token, "/")
    return render_template("login.html", token=token, next="/")


@routes.post("/login")
def log_in() -> ResponseReturnValue:
    return _set_cookie_and_redirect(
        request.form.get("token", "").strip(), request.form.get("next", "/")
    )


@routes.post("/logout")
def log_out() -> ResponseReturnValue:
    response = redirect("/", 303)
    response.delete_cookie(TOKEN_COOKIE)
    return response


def _set_cookie_and_redirect(token: str, destination: str) -> ResponseReturnValue:
    if not service().authenticate(token):
        raise UnauthenticatedError("this token is unknown, expired or revoked")
    is_local_path = re.fullmatch(r"/(?![/\\]|login)[^\x00-\x1f]*", destination)
    response = redirect(destination.removesuffix("?") if is_local_path else "/", 303)
    response.set_cookie(
        TOKEN_COOKIE,
        token,
        _COOKIE_LIFETIME_SECONDS,
        secure=request.is_secure,
        httponly=True,
        samesite="Lax",
    )
    return response
