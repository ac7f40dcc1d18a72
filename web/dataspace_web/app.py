"""The Flask application: its limits, its headers, and what it is made of."""

import sys
from functools import partial

from flask import Flask, Response
from flask.typing import ResponseReturnValue

from dataspace.api_types import PROTOCOL, PROTOCOL_HEADER
from dataspace.config.settings import read_settings
from dataspace.server.context import Service
from dataspace.util.error_boundary import guarded

from . import api, auth, client_versions, errors, health, pages

MAX_REQUEST_SIZE = 64 << 20
"""Routes that take files set their own."""

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    PROTOCOL_HEADER: str(PROTOCOL),
}


class _App(Flask):
    def dispatch_request(self) -> ResponseReturnValue:
        with guarded:
            return super().dispatch_request()


def create_app(*, public_read: bool = False) -> Flask:
    sys.set_int_max_str_digits(0)
    app, service = _App(__package__), Service(read_settings().for_server())
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_SIZE, SEND_FILE_MAX_AGE_DEFAULT=300)
    app.url_map.merge_slashes = False
    app.extensions["dataspace"] = service
    app.before_request(partial(auth.admit, service, public_read=public_read))
    app.before_request(client_versions.require_current_client)
    app.teardown_request(auth.close_request)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, errors.answer)
    app.register_blueprint(health.routes)
    api.install(app)
    pages.install(app)
    return app


def _add_headers(response: Response) -> Response:
    given = {name for name, _ in response.headers}
    response.headers.extend([header for header in _HEADERS.items() if header[0] not in given])
    return response
