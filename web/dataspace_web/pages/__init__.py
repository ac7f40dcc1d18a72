"""The pages of the web catalog, which the server renders. The API offers the same data."""

import json
from functools import partial
from typing import Any

from flask import Flask, g
from jinja2 import StrictUndefined

from dataspace_evaluator.core.diagnostics import counted, printable, show_duration, show_size

from .. import markup
from ..authentication import cookie_token
from ..csrf import csrf_token
from ..values import join_path
from . import browse, evaluate, login, names


def install(app: Flask) -> None:
    """Add the pages to the application, with the filters that their templates use."""
    app.jinja_options = {
        "undefined": StrictUndefined,
        "finalize": _printable,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(
        prose=markup.render_markdown,
        line=markup.render_inline,
        code=markup.highlight_code,
        size=show_size,
        duration=show_duration,
        counted=counted,
        path=join_path,
        json=partial(json.dumps, ensure_ascii=False),
    )
    app.jinja_env.globals.update(
        csrf_token=lambda: csrf_token(cookie_token()),
        principal=lambda: g.context.principal if "context" in g else None,
    )
    for module in (browse, names, evaluate, login):
        app.register_blueprint(module.routes)


def _printable(value: Any) -> Any:
    """Replace what a page cannot show in users' text, such as bytes that are not UTF-8."""
    return printable(value) if type(value) is str else value
