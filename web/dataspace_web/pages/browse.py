"""The home page, the search page, and the list of the names under a prefix."""

from flask import Blueprint, render_template

from ..api import catalog, views
from ..api.routing import query_of

_PAGE_SIZE = 50

routes = Blueprint("browse", __name__)


@routes.get("/")
def home() -> str:
    return render_template("home.html", overview=views.overview())


@routes.get("/search")
def search() -> str:
    query = query_of(catalog.SearchQuery)
    return render_template(
        "search.html", q=query["q"], page=catalog.search(query["q"], query["cursor"], _PAGE_SIZE)
    )


@routes.get("/names")
def under() -> str:
    query = query_of(catalog.NamesQuery)
    page = catalog.names(query["prefix"], query["cursor"], _PAGE_SIZE)
    return render_template("under.html", prefix=query["prefix"].rstrip("/"), page=page)
