"""The web catalog. Its pages are rendered here, and each has a twin in the API."""

import json
from functools import partial
from typing import Any

from flask import Flask, g
from jinja2 import StrictUndefined

from dataspace_evaluator.core.diagnostics import counted, printable, show_duration, show_size

from .. import markup
from ..auth import form_proof
from ..values import path_of
from . import browse, evaluate, login, names


def install(app: Flask) -> None:
    app.jinja_options = {
        "undefined": StrictUndefined,
        "finalize": _printable,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(
        prose=markup.prose,
        line=markup.line,
        code=markup.code,
        size=show_size,
        duration=show_duration,
        counted=counted,
        path=path_of,
        json=partial(json.dumps, ensure_ascii=False),
    )
    app.jinja_env.globals.update(
        form_proof=form_proof, visitor=lambda: g.context.principal if "context" in g else None
    )
    for module in (browse, names, evaluate, login):
        app.register_blueprint(module.routes)


def _printable(value: Any) -> Any:
    """Users' text may hold bytes that are not UTF-8, and marks that reorder a line."""
    return printable(value) if type(value) is str else value
