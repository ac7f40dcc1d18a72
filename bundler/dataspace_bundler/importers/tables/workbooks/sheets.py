"""Writes one sheet of an Excel workbook as CSV."""

import csv
import logging
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from openpyxl.utils.cell import get_column_letter

from dataspace_evaluator.core.activity import advance
from dataspace_evaluator.core.diagnostics import choose_from, counted, first_few
from dataspace_evaluator.core.errors import ContentError, DataspaceError
from dataspace_evaluator.formats.errors import quoted

from ..compression import require_bounded_expansion
from ..context import ImportContext, SheetColumn
from ..delimited.layout import PADDING
from ..delimited.type_inference.parsers import NULL_MARKERS, parsers_for
from ..options import DEFAULTS
from . import number_formats
from .xlsx import Cell, Sheet, SheetProperties, Workbook

log = logging.getLogger(__name__)

_CODE = re.compile("[0-9]+(?:[.][0-9]+)?")
_QUANTITY = re.compile(r"[-\u2212][0-9.]|[0-9]+[,\xa0\u202f'][0-9]")


def sheet_as_csv(path: str, context: ImportContext) -> str:
    """Write the chosen sheet as CSV, and return its path. A row may lack its last empty cells."""
    with _open_workbook(path) as book:
        writer = _SheetWriter(book, context)
        text = writer.write(_choose_sheet(book, context))
    if writer.properties.has_hidden_cells:
        context.notes.append("kept the rows and columns that are hidden")
    if writer.properties.merged and context.options.merged_cells != "once":
        return _with_merged_cells_repeated(text, writer.properties.merged, context)
    return text


@contextmanager
def _open_workbook(path: str) -> Iterator[Workbook]:
    """Open a workbook, and raise `ContentError` for any fault that is found as it is read."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            require_bounded_expansion(unpacked, os.path.getsize(path))
            yield Workbook(archive)
    except DataspaceError:
        raise
    except Exception as error:  # A damaged archive, part or number raises almost anything.
        if isinstance(error, OSError) and error.errno:
            raise
        log.debug("cannot read the workbook", exc_info=True)
        cause = "it is not an `.xlsx` workbook, or is damaged or has a password"
        raise ContentError(cause, "save it from Excel as `.xlsx` or CSV") from None


def _choose_sheet(book: Workbook, context: ImportContext) -> Sheet:
    """Return the sheet that `--sheet` names, or else the only visible one that has data."""
    sheets = {sheet.name: sheet for sheet in book.sheets}
    if (wanted := context.options.sheet) is not None:
        if wanted not in sheets:
            remedy = choose_from(wanted, sheets, "sheets")
            raise ContentError(f"it has no sheet {quoted(wanted)}", remedy)
        return sheets[wanted]
    filled = [s for s in book.sheets if any(cells for _, cells in book.rows(s, SheetProperties()))]
    if not filled:
        raise ContentError("it is empty")
    shown = [sheet for sheet in filled if sheet.is_visible]
    if len(shown) != 1:
        names = first_few([quoted(sheet.name) for sheet in filled], 8)
        raise ContentError(f"it has data in the sheets {names}", "choose one with `--sheet NAME`")
    if len(filled) > 1:
        name = quoted(shown[0].name)
        context.notes.append(f"read the sheet {name}, and left out those that are hidden")
    return shown[0]


class _SheetWriter:
    """Writes a sheet's cells as text, and records which kinds of cell each column has."""

    def __init__(self, book: Workbook, context: ImportContext) -> None:
        self._book = book
        self._context = context
        self._mark = "," if context.options.decimal == "comma" else "."
        self._columns: dict[int, SheetColumn] = defaultdict(SheetColumn)
        self._first_zero: tuple[int, Cell] | None = None
        """The first formula whose saved result is what writers leave in place of one."""
        self.properties = SheetProperties()

    def write(self, sheet: Sheet) -> str:
        """Write the sheet to a new file, and return its path."""
        options = self._context.options
        written = 0
        left_out = [range(options.header or 0), *options.skipped()]
        path = self._context.new_path()
        with open(path, "w", encoding="utf-8", newline="") as out:
            writer = csv.writer(out)
            for row, cells in self._book.rows(sheet, self.properties):
                advance(0)
                if cells and not any(row in rows for rows in left_out):
                    self._record_cells(row, cells)
                texts = [""] * max((cell.column + 1 for cell in cells), default=0)
                for cell in cells:
                    texts[cell.column] = self._text(cell)
                out.write("\r\n" * (row - written - 1))
                writer.writerow(texts)
                written = row
        if self._first_zero and self.properties.needs_calculation:
            raise _uncalculated_error(*self._first_zero)
        self._context.sheet_columns.update(self._columns)
        return path

    def _record_cells(self, row: int, cells: list[Cell]) -> None:
        for cell in cells:
            if cell.value is None:
                raise _uncalculated_error(row, cell)
            if cell.has_formula and not self._first_zero and cell.value in ("", "0", "0.0"):
                self._first_zero = row, cell
            column = self._columns[cell.column]
            if cell.type == "s":
                _record_text_cell(column, row, cell.value.strip(PADDING), cell.format)
            elif cell.type == "n" and number_formats.kind_of(cell.format) in ("number", "code"):
                column.last_number = row
            elif cell.type in ("n", "d"):
                column.last_time = row

    def _text(self, cell: Cell) -> str:
        if not (value := cell.value) or cell.type in ("s", "e"):
            return value or ""
        if cell.type == "b":
            return "false" if value in ("0", "false") else "true"
        kind = number_formats.kind_of(cell.format)
        text = None
        if cell.type == "d":
            day, _, time = value.removesuffix("Z").partition("T")
            is_day = day and kind == "date" and not time.strip("0:.")
            return day if is_day else value.removesuffix("Z").removeprefix("T")
        if kind == "code":
            text = number_formats.as_code(value, cell.format)
        elif kind != "number":
            text = number_formats.as_time(
                value, kind, is_1904=self._book.is_1904, is_calculated=cell.has_formula
            )
        return text or number_formats.as_number(value).replace(".", self._mark)


def _record_text_cell(column: SheetColumn, row: int, text: str, format: str) -> None:
    """Record what a cell of text shows about its column."""
    if format == "@" and text and text not in NULL_MARKERS:
        column.formatted = row, text
    if _CODE.fullmatch(text):
        column.digits = row, text
        if text.endswith("0") and len(text.partition(".")[2]) > 1:
            column.padded = row, text
    elif _QUANTITY.match(text):
        column.last_quantity = row


def _uncalculated_error(row: int, cell: Cell) -> ContentError:
    """Return the error for a formula that a program wrote, and Excel has not yet calculated."""
    cause = f"the formula in {_cell_name(row, cell.column)} has never been worked out"
    if cell.value:
        cause += f", or its saved result {quoted(cell.value)} is not marked as final"
    return ContentError(cause, "open the workbook in Excel, and save it")


def _with_merged_cells_repeated(
    path: str, merged: list[tuple[int, range]], context: ImportContext
) -> str:
    """Copy the CSV, with a merged cell's value in each row that it covers and that is not empty."""
    starts = defaultdict(list)
    for column, rows in merged:
        starts[rows.start].append((column, rows))
    numbers = [parser.pattern for parser in parsers_for(DEFAULTS) if parser.type == "float"]
    left_out = [range(context.options.header or 0), *context.options.skipped()]
    covering: dict[int, tuple[range, str]] = {}
    count = 0
    copy = context.new_path()
    with (
        open(path, encoding="utf-8", newline="") as text,
        open(copy, "w", encoding="utf-8", newline="") as out,
    ):
        writer = csv.writer(out)
        for row, cells in enumerate(csv.reader(text), 1):
            covering = {column: cell for column, cell in covering.items() if row in cell[0]}
            is_kept = any(cells) and not any(row in rows for rows in left_out)
            for column, (rows, value) in covering.items() if is_kept else ():
                cells += [""] * (column + 1 - len(cells))
                if cells[column]:
                    continue
                if not context.options.merged_cells and any(n.fullmatch(value) for n in numbers):
                    raise _merged_number_error(column, rows, value)
                cells[column] = value
                count += 1
            for column, rows in starts.get(row, ()):
                if column < len(cells) and cells[column]:
                    covering[column] = rows, cells[column]
            writer.writerow(cells)
    if count:
        context.notes.append(f"repeated merged cells in {counted(count, 'place')} that they cover")
    return copy


def _merged_number_error(column: int, rows: range, value: str) -> ContentError:
    """Return the error for a merged number: a year belongs in each row, and an amount does not."""
    where = _cell_name(rows.start, column)
    cause = f"the number {quoted(value)} in {where} is merged over {counted(len(rows), 'row')}"
    remedy = "pass `--merged-cells repeat` to have it in each, or `--merged-cells once`"
    return ContentError(cause, remedy)


def _cell_name(row: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{row}"
