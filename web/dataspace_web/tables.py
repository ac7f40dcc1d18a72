"""Builds one page of a table: its columns, a profile of each, and some rows."""

from msgspec import Struct

from dataspace.server.blobs import open_file
from dataspace.server.context import RequestContext
from dataspace.server.table_summaries import summary_of
from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.formats.pages import read_page
from dataspace_evaluator.formats.profiles import Profile
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.model.refinements import Refinement

from .previews import PAGE_SIZE

MAX_COLUMNS = 200


class ColumnView(Struct, frozen=True):
    """A column of a table, with its statistics once they have been computed."""

    name: str
    type: str | None
    """The declared type, or None if the table's type does not name this column."""
    profile: Profile | None


class TableView(Struct, frozen=True):
    """One page of a table."""

    columns: list[ColumnView]
    """The first `MAX_COLUMNS` columns. `width` counts all of them."""
    width: int
    rows: list[list[str | None]]
    row_count: int | None
    is_summarising: bool
    """Whether to ask again for `row_count` and the profiles. A remote file never has them."""


def table_view(
    context: RequestContext, name: str, file: File, refinement: Refinement, offset: int
) -> tuple[TableView, int | None]:
    """Return the page at `offset` of a file of the dataset `name`, and the next page's offset."""
    with open_file(context, name, file) as stream:
        page = read_page(stream, refinement, offset, PAGE_SIZE, MAX_COLUMNS)
    names = page.names if page.width > len(page.names) else None
    is_summarised = bool(page.names) and not file.remote
    summary = summary_of(context, file, refinement, names) if is_summarised else None
    types = {column.name: column.type_text for column in refinement.columns}
    columns = [
        ColumnView(printable(name), types.get(name), summary.columns[index] if summary else None)
        for index, name in enumerate(page.names)
    ]
    rows = [[cell and printable(cell) for cell in row] for row in page.rows]
    view = TableView(
        columns=columns,
        width=page.width,
        rows=rows,
        row_count=summary.rows if summary else None,
        is_summarising=is_summarised and not summary,
    )
    return view, page.following
