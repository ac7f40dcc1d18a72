"""The HTTP API, and its OpenAPI document."""

from flask import Flask
from flask_smorest import Api

from dataspace import __version__

from . import admin, blobs, catalog, jobs, views
from .schemas import COMPONENTS

PREFIX = "/api/v1"

_ABOUT = """A `ref` is `NAME`, `NAME@MAJOR`, `NAME@MAJOR.MINOR` or `NAME@TAG`.
A `target` is a ref followed by `:Member` and `/SELECTOR`s.
A list comes in pages: pass `next` as `cursor` until it is null."""


class _Api(Api):  # type: ignore[misc]
    DEFAULT_ERROR_RESPONSE_NAME = None

    def _register_error_handlers(self) -> None:
        """Do nothing, since the application's own handler gives every error one shape."""


def install(app: Flask) -> None:
    """Add the API's routes to the application, with `/openapi.json` to describe them."""
    app.config.update(
        API_TITLE="Dataspace",
        API_VERSION=__version__,
        OPENAPI_VERSION="3.1.0",
        OPENAPI_URL_PREFIX="/",
    )
    api = _Api(app, spec_kwargs={"info": {"description": _ABOUT}, "security": [{"token": []}]})
    api.spec.components.security_scheme("token", {"type": "http", "scheme": "bearer"})
    for name, schema in COMPONENTS.items():
        api.spec.components.schema(name, schema)
    for module in (catalog, views, blobs, jobs, admin):
        api.register_blueprint(module.routes.blueprint, url_prefix=PREFIX)
