"""Every failure as one shape of JSON, or as a page."""

from flask import Response, current_app, g, render_template, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from dataspace import api_types
from dataspace.catalog.sql.database import CatalogDownError
from dataspace_evaluator.core.diagnostics import show_size
from dataspace_evaluator.core.errors import DataspaceError, DeniedError, ErrorInfo
from dataspace_evaluator.storage.blobs.damage import QuarantinedError

from .auth import NoTokenError, is_for_program

_STATUSES = {
    "Usage": 400,
    "Denied": 403,
    "NotFound": 404,
    "NotCached": 404,
    "Refused": 409,
    "Unavailable": 503,
}
_UNPROCESSABLE = 422
_IN_THE_LOG = "its operator will find the cause in its log"


def status_of(problem: ErrorInfo) -> int:
    return _STATUSES.get(problem.kind, _UNPROCESSABLE)


def answer(error: Exception) -> Response:
    problem, status = _problem(error)
    if is_for_program():
        response = Response(
            api_types.dumps(api_types.Failure(problem)), status, mimetype="application/json"
        )
    else:
        page = "login.html" if status == 401 else "error.html"
        response = Response(
            render_template(page, problem=problem, status=status, next=request.full_path), status
        )
    if isinstance(error, HTTPException):
        response.headers.extend(h for h in error.get_headers() if h[0] != "Content-Type")
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _problem(error: Exception) -> tuple[ErrorInfo, int]:
    if isinstance(error, CatalogDownError):
        current_app.logger.error("%s", error)
        return ErrorInfo("Unavailable", "the server cannot use its catalog", _IN_THE_LOG), 503
    if isinstance(error, DataspaceError):
        problem = current_app.extensions["dataspace"].redactor.struct(ErrorInfo.of(error))
        if problem != ErrorInfo.of(error):
            current_app.logger.error("%s", error)  # The operator needs the paths.
        if isinstance(error, QuarantinedError):
            current_app.logger.error("%s", error)
            return problem, 500  # The fault is the server's, unlike that of a damaged upload.
        is_unknown = (
            isinstance(error, DeniedError) and "context" in g and g.context.principal.is_anonymous
        )
        return problem, 401 if is_unknown or isinstance(error, NoTokenError) else status_of(problem)
    if isinstance(error, RequestEntityTooLarge):
        return ErrorInfo(
            "Refused", f"this request may be {show_size(request.max_content_length or 0)} at most"
        ), 413
    if isinstance(error, HTTPException) and error.code and error.code < 500:
        kind = "NotFound" if error.code == 404 else "Usage"
        return ErrorInfo(kind, f"{request.method} {request.path}: {error.name.lower()}"), error.code
    current_app.logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return ErrorInfo("Unavailable", "the server has a fault", _IN_THE_LOG), 500
