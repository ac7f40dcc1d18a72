"""One sheet of an Excel workbook, as CSV."""

import csv
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from openpyxl.utils.cell import get_column_letter

from dataspace_evaluator.core.activity import advance
from dataspace_evaluator.core.diagnostics import choose_from, counted, first_few
from dataspace_evaluator.core.errors import ContentError, DataspaceError
from dataspace_evaluator.formats.errors import quoted

from ..context import ImportContext, SheetColumn
from ..delimited.encodings import require_modest
from ..delimited.layout import PADDING
from ..delimited.type_inference.parsers import readings
from ..delimited.type_inference.text_cells import note_text_cell
from ..options import DEFAULTS
from . import number_formats
from .xlsx import Cell, Sheet, SheetProperties, Workbook


def sheet_as_csv(path: str, work: ImportContext) -> str:
    """Write a row for each of the sheet's. It may stop short of the last column."""
    with _workbook(path) as book:
        writer = _SheetWriter(book, work)
        text = writer.write(_chosen(book, work))
    if writer.properties.has_hidden_cells:
        work.notes.append("kept the rows and columns that are hidden")
    if writer.properties.merged and work.options.merged_cells != "once":
        return _with_merged_cells_repeated(text, writer.properties.merged, work)
    return text


@contextmanager
def _workbook(path: str) -> Iterator[Workbook]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            require_modest(unpacked, os.path.getsize(path))
            yield Workbook(archive)
    except DataspaceError:
        raise
    except Exception as error:  # A damaged archive, part or number raises almost anything.
        if isinstance(error, OSError) and error.errno:
            raise
        cause = "it is not an `.xlsx` workbook, or is damaged or has a password"
        raise ContentError(cause, "save it from Excel as `.xlsx` or CSV") from None


def _chosen(book: Workbook, work: ImportContext) -> Sheet:
    sheets = {sheet.name: sheet for sheet in book.sheets}
    if (wanted := work.options.sheet) is not None:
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
        work.notes.append(f"read the sheet {name}, and left out those that are hidden")
    return shown[0]


class _SheetWriter:
    def __init__(self, book: Workbook, work: ImportContext) -> None:
        self._book, self._work = book, work
        self._mark = "," if work.options.decimal == "comma" else "."
        self._columns: dict[int, SheetColumn] = defaultdict(SheetColumn)
        self._first_zero: tuple[int, Cell] | None = None
        """The first formula whose saved result is what writers leave in place of one."""
        self.properties = SheetProperties()

    def write(self, sheet: Sheet) -> str:
        """Write the sheet to a new file, and return its path."""
        options, written = self._work.options, 0
        left_out = [range(options.header or 0), *options.skipped()]
        with open(path := self._work.new_path(), "w", encoding="utf-8", newline="") as out:
            writer = csv.writer(out)
            for row, cells in self._book.rows(sheet, self.properties):
                advance(0)
                if cells and not any(row in rows for rows in left_out):
                    self._examine(row, cells)
                texts = [""] * max((cell.column + 1 for cell in cells), default=0)
                for cell in cells:
                    texts[cell.column] = self._text(cell)
                out.write("\r\n" * (row - written - 1))
                writer.writerow(texts)
                written = row
        if self._first_zero and self.properties.needs_calculation:
            raise _uncalculated(*self._first_zero)
        self._work.sheet_columns.update(self._columns)
        return path

    def _examine(self, row: int, cells: list[Cell]) -> None:
        for cell in cells:
            if cell.value is None:
                raise _uncalculated(row, cell)
            if cell.has_formula and not self._first_zero and cell.value in ("", "0", "0.0"):
                self._first_zero = row, cell
            column = self._columns[cell.column]
            if cell.type == "s":
                note_text_cell(column, row, cell.value.strip(PADDING), cell.format)
            elif cell.type == "n" and number_formats.kind_of(cell.format) in ("number", "code"):
                column.last_number = row
            elif cell.type in ("n", "d"):
                column.last_time = row

    def _text(self, cell: Cell) -> str:
        if not (value := cell.value) or cell.type in ("s", "e"):
            return value or ""
        if cell.type == "b":
            return "false" if value in ("0", "false") else "true"
        kind, text = number_formats.kind_of(cell.format), None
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


def _uncalculated(row: int, cell: Cell) -> ContentError:
    """A program that writes formulas does not calculate them. Excel does, when it opens them."""
    cause = f"the formula in {_place(row, cell.column)} has never been worked out"
    if cell.value:
        cause += f", or its saved result {quoted(cell.value)} is not marked as final"
    return ContentError(cause, "open the workbook in Excel, and save it")


def _with_merged_cells_repeated(
    path: str, merged: list[tuple[int, range]], work: ImportContext
) -> str:
    """Copy the CSV, with a merged cell's value in each row that it covers and that is not empty."""
    starts = defaultdict(list)
    for column, rows in merged:
        starts[rows.start].append((column, rows))
    numbers = [reading.pattern for reading in readings(DEFAULTS) if reading.type == "float"]
    left_out = [range(work.options.header or 0), *work.options.skipped()]
    covering: dict[int, tuple[range, str]] = {}
    count = 0
    with (
        open(path, encoding="utf-8", newline="") as text,
        open(copy := work.new_path(), "w", encoding="utf-8", newline="") as out,
    ):
        writer = csv.writer(out)
        for row, cells in enumerate(csv.reader(text), 1):
            covering = {column: cell for column, cell in covering.items() if row in cell[0]}
            is_kept = any(cells) and not any(row in rows for rows in left_out)
            for column, (rows, value) in covering.items() if is_kept else ():
                cells += [""] * (column + 1 - len(cells))
                if cells[column]:
                    continue
                if not work.options.merged_cells and any(n.fullmatch(value) for n in numbers):
                    raise _merged_number(column, rows, value)
                cells[column], count = value, count + 1
            for column, rows in starts.get(row, ()):
                if column < len(cells) and cells[column]:
                    covering[column] = rows, cells[column]
            writer.writerow(cells)
    if count:
        work.notes.append(f"repeated merged cells in {counted(count, 'place')} that they cover")
    return copy


def _merged_number(column: int, rows: range, value: str) -> ContentError:
    """A year belongs in each row, and an amount that is repeated would be counted twice."""
    where = _place(rows.start, column)
    cause = f"the number {quoted(value)} in {where} is merged over {counted(len(rows), 'row')}"
    remedy = "pass `--merged-cells repeat` to have it in each, or `--merged-cells once`"
    return ContentError(cause, remedy)


def _place(row: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{row}"
