"""The routes that load balancers and Prometheus call."""

from typing import get_args

from flask import Blueprint, Response

from dataspace.jobs.model import JobState
from dataspace.server.context import ANONYMOUS, RequestContext

from .request_state import context, service

routes = Blueprint("health", __name__)


@routes.get("/healthz")
def healthz() -> dict[str, str]:
    """Succeed if the catalog's database answers."""
    RequestContext(service(), ANONYMOUS).catalog.revision()
    return {"status": "ok"}


@routes.get("/metrics")
def metrics() -> Response:
    """Count the names and jobs that the caller can see, in Prometheus's text format."""
    jobs = context().jobs.count_by_state()
    lines = [
        "# TYPE dataspace_names gauge",
        f"dataspace_names {sum(context().catalog.overview()[0].values())}",
        "# TYPE dataspace_jobs gauge",
        *(
            f'dataspace_jobs{{state="{state}"}} {jobs.get(state, 0)}'
            for state in get_args(JobState)
        ),
    ]
    return Response("\n".join([*lines, ""]), content_type="text/plain; version=0.0.4")
