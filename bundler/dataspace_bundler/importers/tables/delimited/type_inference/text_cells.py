"""Keeps as text the columns of a workbook that hold text which only looks like numbers or dates."""

import re

from ...context import ImportContext, SheetColumn
from .columns import ColumnInference, Loss
from .parsers import MARKERS, looks_typed

_CODE = re.compile("[0-9]+(?:[.][0-9]+)?")
_QUANTITY = re.compile(r"[-\u2212][0-9.]|[0-9]+[,\xa0\u202f'][0-9]")


def note_text_cell(column: SheetColumn, row: int, text: str, format: str) -> None:
    """Record what a cell of text shows about its column."""
    if format == "@" and text and text not in MARKERS:
        column.formatted = row, text
    if _CODE.fullmatch(text):
        column.digits = row, text
        if text.endswith("0") and len(text.partition(".")[2]) > 1:
            column.padded = row, text
    elif _QUANTITY.match(text):
        column.last_quantity = row


def keep_text_cells(guesses: list[ColumnInference], header_line: int, work: ImportContext) -> None:
    """Mark those columns, unless an option or the version before gives their type.

    Some programs write every cell as text. In a sheet with no numbers, only a cell's format or a
    zero at its end shows that text was meant.
    """
    has_numbers = any(each.last_number > header_line for each in work.sheet_columns.values())
    for guess in guesses:
        column = work.sheet_columns.get(guess.index)
        if not column or guess.expected or not all(map(looks_typed, guess.cells)):
            continue
        is_all_text = max(column.last_number, column.last_time) <= header_line
        signs = [column.formatted] if is_all_text else []
        if column.last_quantity <= header_line:
            signs.append(column.digits if is_all_text and has_numbers else column.padded)
        if cell := next((text for row, text in signs if row > header_line), None):
            guess.loss = Loss(cell, "is text in the workbook")
