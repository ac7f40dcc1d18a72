"""Logging a browser in, which is giving it a token to keep in a cookie."""

import re

from flask import Blueprint, current_app, redirect, render_template, request
from flask.typing import ResponseReturnValue

from ..auth import COOKIE, NoTokenError, is_from_elsewhere

_LASTS = 30 * 86400

routes = Blueprint("login", __name__)


@routes.get("/login")
def form() -> ResponseReturnValue:
    """A link from another site could log its reader in as someone else, so it fills the form."""
    token = request.args.get("token", "")
    if token and not is_from_elsewhere():
        return _log_in(token, "/")
    return render_template("login.html", token=token, next="/")


@routes.post("/login")
def enter() -> ResponseReturnValue:
    return _log_in(request.form.get("token", "").strip(), request.form.get("next", "/"))


@routes.post("/logout")
def leave() -> ResponseReturnValue:
    response = redirect("/", 303)
    response.delete_cookie(COOKIE)
    return response


def _log_in(token: str, destination: str) -> ResponseReturnValue:
    if not current_app.extensions["dataspace"].authenticate(token):
        raise NoTokenError("this token is unknown, expired or revoked")
    is_ours = re.fullmatch(r"/(?![/\\]|login)[^\x00-\x1f]*", destination)
    response = redirect(destination.removesuffix("?") if is_ours else "/", 303)
    response.set_cookie(
        COOKIE, token, _LASTS, secure=request.is_secure, httponly=True, samesite="Lax"
    )
    return response
