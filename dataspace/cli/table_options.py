"""The options of `publish` that say how to read a table, and the report of its columns."""

from typing import Any

import click

from dataspace_bundler.importers.tables.options import TableOptions
from dataspace_evaluator.core.diagnostics import counted, printable
from dataspace_evaluator.model.refinements import Refinement

from .options import Command
from .output import notify

_MAX_LISTED = 40
_OPTIONS = [
    click.option(
        "--raw", is_flag=True, help="Publish a table as a plain file, with no columns in its type."
    ),
    click.option(
        "--schema",
        metavar="TYPE",
        help="Declare the table's first columns, as in `id int, name string?`, or its format.",
    ),
    click.option(
        "--types", metavar="COLUMNS", help="Declare the types of some columns, as in `zip string?`."
    ),
    click.option("--encoding", metavar="NAME", help="Read the table's text in this encoding."),
    click.option(
        "--delimiter",
        metavar="CHARACTER",
        help="Split cells at this character. Write `tab` for a tab.",
    ),
    click.option("--sheet", metavar="NAME", help="Read this sheet of a workbook."),
    click.option(
        "--header",
        type=click.IntRange(0),
        metavar="LINE",
        help="Take the columns' names from this line. 0 means that there is no header.",
    ),
    click.option(
        "--skip", default="", metavar="LINES", help="Leave out these lines, as in `2,340-`."
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="Read numbers with this decimal mark.",
    ),
    click.option(
        "--dates",
        type=click.Choice(["dmy", "mdy", "ymd", "text"]),
        help="Read a date such as `01/02/03` in this order, or keep it as text.",
    ),
    click.option(
        "--earliest-year",
        type=int,
        metavar="YEAR",
        help="Read a two-digit year, as in `8/20/45`, as YEAR or later.",
    ),
    click.option(
        "--missing",
        multiple=True,
        metavar="TEXT",
        help="Read TEXT as a missing cell, instead of the usual spellings. It may be repeated.",
    ),
    click.option(
        "--merged-cells",
        type=click.Choice(["repeat", "once"]),
        help="Repeat a cell that is merged over rows in each row, or keep it once.",
    ),
    click.option("--pad-rows", is_flag=True, help="Fill out short rows with missing cells."),
    click.option(
        "--drop-repeated-headers", is_flag=True, help="Leave out rows that repeat the header."
    ),
    click.option(
        "--number-repeated-names", is_flag=True, help="Rename a second column `x` to `x_2`."
    ),
]


def table_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_table_options(given: dict[str, Any]) -> TableOptions:
    """Remove the table's options from `given`, and return them."""
    given["missing"] = given["missing"] or None
    return TableOptions(**{name: given.pop(name) for name in TableOptions.__struct_fields__})


def report_table(type: Refinement, rows: int | None, notes: list[str]) -> None:
    """Print the notes and the columns that reading a table produced."""
    for note in notes:
        notify(f"note: {note}")
    if rows is None:
        notify(f"checked: it is a file({type})")
        return
    notify(f"{counted(rows, 'row')}, {counted(len(type.columns), 'column')}:")
    shown = type.columns[:_MAX_LISTED]
    width = max((len(column.label) for column in shown), default=0)
    for column in shown:
        notify(printable(f"  {column.label:<{width}}  {column.type_text}"))
    if len(type.columns) > len(shown):
        notify(f"  and {len(type.columns) - len(shown):,} more, which `dataspace doc` lists")
