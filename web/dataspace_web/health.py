"""For load balancers and for Prometheus."""

from typing import get_args

from flask import Blueprint, Response, current_app

from dataspace.jobs.model import JobState
from dataspace.server.context import ANONYMOUS, RequestContext

from .auth import context

routes = Blueprint("health", __name__)


@routes.get("/healthz")
def healthz() -> dict[str, str]:
    RequestContext(current_app.extensions["dataspace"], ANONYMOUS).catalog.revision()
    return {"status": "ok"}


@routes.get("/metrics")
def metrics() -> Response:
    """Of the names and jobs that the token can see."""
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
