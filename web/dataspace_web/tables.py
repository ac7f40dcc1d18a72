"""One page of a table: its columns, what is in each, and some rows."""

from msgspec import Struct

from dataspace.server.blobs import open_file
from dataspace.server.context import RequestContext
from dataspace.server.table_summaries import summary_of
from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.formats.pages import read_page
from dataspace_evaluator.formats.profiles import Profile
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.model.refinements import Refinement

from .previews import PAGE

MAX_COLUMNS = 200


class ColumnView(Struct, frozen=True):
    name: str
    type: str | None
    """None for a column that the table's type does not name."""
    profile: Profile | None


class TableView(Struct, frozen=True):
    columns: list[ColumnView]
    """The first 200."""
    width: int
    rows: list[list[str | None]]
    row_count: int | None
    is_summarising: bool
    """If so, ask again for `row_count` and the profiles. A source is never summarised."""


def table_view(
    context: RequestContext, name: str, file: File, refinement: Refinement, offset: int
) -> tuple[TableView, int | None]:
    """With the offset of the next page."""
    with open_file(context, name, file) as stream:
        page = read_page(stream, refinement, offset, PAGE, MAX_COLUMNS)
    names = page.names if page.width > len(page.names) else None
    is_summarised = bool(page.names) and not file.remote
    summary = summary_of(context, file, refinement, names) if is_summarised else None
    types = {column.name: column.type_text for column in refinement.columns}
    columns = [
        ColumnView(printable(name), types.get(name), summary.columns[index] if summary else None)
        for index, name in enumerate(page.names)
    ]
    rows = [[cell and printable(cell) for cell in row] for row in page.rows]
    row_count = summary.rows if summary else None
    view = TableView(columns, page.width, rows, row_count, is_summarised and not summary)
    return view, page.following
