"""What any route can ask about the application, and about the request in progress."""

from flask import current_app, g, request

from dataspace.server.context import RequestContext, Service

SERVICE_EXTENSION = "dataspace"
"""The key of the `Service` in Flask's `extensions`."""


def service() -> Service:
    found: Service = current_app.extensions[SERVICE_EXTENSION]
    return found


def context() -> RequestContext:
    """Return the context that authentication bound to the caller. A public endpoint has none."""
    found: RequestContext = g.context
    return found


def close_context(_: BaseException | None) -> None:
    if found := g.pop("context", None):
        found.close()


def is_api_request() -> bool:
    """Return whether the request is for a route that programs call, and not for a page."""
    return request.path.startswith(("/api/", "/metrics", "/healthz"))
