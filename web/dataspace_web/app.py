"""Builds the Flask application, with its limits, its headers and its routes."""

import sys
from functools import partial

from flask import Flask, Response
from flask.typing import ResponseReturnValue

from dataspace.api_types import PROTOCOL, PROTOCOL_HEADER
from dataspace.config.settings import read_settings
from dataspace.server.context import Service
from dataspace.util.error_boundary import guarded

from . import api, authentication, client_versions, errors, health, pages, request_state

MAX_REQUEST_BYTES = 64 << 20
"""The usual limit on a request's body. Routes that take files set their own."""

_DEFAULT_HEADERS = {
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
    """An application whose views run inside the same error boundary as commands do."""

    def dispatch_request(self) -> ResponseReturnValue:
        with guarded:
            return super().dispatch_request()


def create_app(*, public_read: bool = False) -> Flask:
    """Return the application. With `public_read`, a caller with no token may read."""
    sys.set_int_max_str_digits(0)
    app = _App(__package__)
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, SEND_FILE_MAX_AGE_DEFAULT=300)
    app.url_map.merge_slashes = False
    app.extensions[request_state.SERVICE_EXTENSION] = Service(read_settings().for_server())
    app.before_request(partial(authentication.authenticate_request, public_read=public_read))
    app.before_request(client_versions.require_current_client)
    app.teardown_request(request_state.close_context)
    app.after_request(_add_default_headers)
    app.register_error_handler(Exception, errors.error_response)
    app.register_blueprint(health.routes)
    api.install(app)
    pages.install(app)
    return app


def _add_default_headers(response: Response) -> Response:
    given = {name for name, _ in response.headers}
    response.headers.extend(
        [header for header in _DEFAULT_HEADERS.items() if header[0] not in given]
    )
    return response
