"""Turns every failure into one shape of JSON, or into an error page."""

from flask import Response, current_app, g, render_template, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from dataspace import api_types
from dataspace.catalog.sql.database import CatalogDownError
from dataspace_evaluator.core.diagnostics import show_size
from dataspace_evaluator.core.errors import DataspaceError, DeniedError, ErrorInfo
from dataspace_evaluator.storage.blobs.damage import QuarantinedError

from .authentication import UnauthenticatedError
from .request_state import is_api_request, service

_STATUS_BY_KIND = {
    "Usage": 400,
    "Denied": 403,
    "NotFound": 404,
    "NotCached": 404,
    "Refused": 409,
    "Unavailable": 503,
}
_UNPROCESSABLE = 422
_SEE_THE_LOG = "its operator will find the cause in its log"


def error_response(error: Exception) -> Response:
    """Return the response for any exception: JSON for the API, and a page for a browser."""
    problem, status = _describe(error)
    if is_api_request():
        body = api_types.dumps(api_types.Failure(problem))
        response = Response(body, status, mimetype="application/json")
    else:
        template = "login.html" if status == 401 else "error.html"
        page = render_template(template, problem=problem, status=status, next=request.full_path)
        response = Response(page, status)
    if isinstance(error, HTTPException):
        response.headers.extend(h for h in error.get_headers() if h[0] != "Content-Type")
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _describe(error: Exception) -> tuple[ErrorInfo, int]:
    """Return what the caller may know of an error, and the HTTP status. Log what is withheld."""
    if isinstance(error, CatalogDownError):
        current_app.logger.error("%s", error)
        return ErrorInfo("Unavailable", "the server cannot use its catalog", _SEE_THE_LOG), 503
    if isinstance(error, DataspaceError):
        whole = ErrorInfo.of(error)
        redacted = service().redactor.struct(whole)
        if redacted != whole or isinstance(error, QuarantinedError):
            current_app.logger.error("%s", error)
        return redacted, _status_of(error, whole.kind)
    if isinstance(error, RequestEntityTooLarge):
        limit = show_size(request.max_content_length or 0)
        return ErrorInfo("Refused", f"this request may be {limit} at most"), 413
    if isinstance(error, HTTPException) and error.code and error.code < 500:
        kind = "NotFound" if error.code == 404 else "Usage"
        return ErrorInfo(kind, f"{request.method} {request.path}: {error.name.lower()}"), error.code
    current_app.logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return ErrorInfo("Unavailable", "the server has a fault", _SEE_THE_LOG), 500


def _status_of(error: DataspaceError, kind: str) -> int:
    if isinstance(error, QuarantinedError):
        return 500  # The fault is the server's, unlike that of a damaged upload.
    if isinstance(error, UnauthenticatedError):
        return 401
    if isinstance(error, DeniedError) and "context" in g and g.context.principal.is_anonymous:
        return 401  # A token might allow it.
    return _STATUS_BY_KIND.get(kind, _UNPROCESSABLE)
