"""The options of `publish` that say how to read a table, and what it says that it found."""

from typing import Any

import click

from dataspace_bundler.importers.tables.options import TableOptions
from dataspace_evaluator.core.diagnostics import counted, printable
from dataspace_evaluator.model.refinements import Refinement

from .options import Command
from .output import notify

_MAX_LISTED = 40
_OPTIONS = [
    click.option("--raw", is_flag=True, help="Publish a table as it is, with no columns."),
    click.option("--schema", metavar="TYPE", help="Its type, such as `id int, name string?`."),
    click.option("--types", metavar="COLUMNS", help="Those of some columns, as in `zip string?`."),
    click.option("--encoding", metavar="NAME", help="That of a table's text."),
    click.option("--delimiter", metavar="CHARACTER", help="What is between its cells, or `tab`."),
    click.option("--sheet", metavar="NAME", help="Which of a workbook's sheets to read."),
    click.option(
        "--header",
        type=click.IntRange(0),
        metavar="LINE",
        help="Which names the columns; 0 if none.",
    ),
    click.option("--skip", default="", metavar="LINES", help="Leave these out, as in `2,340-`."),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="Its decimal mark."),
    click.option(
        "--dates", type=click.Choice(["dmy", "mdy", "ymd", "text"]), help="How to read `01/02/03`."
    ),
    click.option(
        "--earliest-year", type=int, metavar="YEAR", help="Settles the century of `8/20/45`."
    ),
    click.option(
        "--missing", multiple=True, metavar="TEXT", help="This means a missing cell, and no other."
    ),
    click.option(
        "--merged-cells",
        type=click.Choice(["repeat", "once"]),
        help="Whether a cell that is merged over rows is in each.",
    ),
    click.option("--pad-rows", is_flag=True, help="Take a short row's last cells as missing."),
    click.option("--drop-repeated-headers", is_flag=True, help="Leave out each later header."),
    click.option("--number-repeated-names", is_flag=True, help="Call a second `x` `x_2`."),
]


def table_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_table_options(given: dict[str, Any]) -> TableOptions:
    given["missing"] = given["missing"] or None
    return TableOptions(**{name: given.pop(name) for name in TableOptions.__struct_fields__})


def report_table(type: Refinement, rows: int | None, notes: list[str]) -> None:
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
