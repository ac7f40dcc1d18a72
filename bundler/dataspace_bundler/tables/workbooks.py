"""One sheet of an Excel workbook, as CSV."""

import csv
import datetime
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import openpyxl

from dataspace_evaluator.activity import advance
from dataspace_evaluator.diagnostics import choose_from, first_few
from dataspace_evaluator.errors import ContentError, DataspaceError
from dataspace_evaluator.formats.problems import quoted

from .decoding import require_modest
from .work import Work


def sheet_as_csv(path: str, work: Work) -> str:
    """With a row for each of the sheet's, which may stop short of the last column."""
    mark, blanks = "," if work.options.decimal == "comma" else ".", 0
    with (
        _workbook(path, values=True) as book,
        open(text := work.new_path(), "w", encoding="utf-8", newline="") as out,
    ):
        title, writer = _chosen(book, work), csv.writer(out)
        for row in book[title].iter_rows():
            writer.writerow([_text(cell, mark) for cell in row])
            blanks += any(cell.value is None and hasattr(cell, "row") for cell in row)
            advance(0)
        if blanks:
            _require_results(path, book[title])
    return text


@contextmanager
def _workbook(path: str, *, values: bool) -> Iterator[Any]:
    try:
        with open(path, "rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles and extensions that it does not keep.
            unpacked = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            require_modest(unpacked, os.path.getsize(path))
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=values)) as book:
                for sheet in book.worksheets:
                    sheet.reset_dimensions()  # Some programs write them wrongly, which hides rows.
                yield book
    except DataspaceError:
        raise
    except Exception as error:  # A damaged file makes openpyxl raise almost anything.
        if isinstance(error, OSError) and error.errno:
            raise
        cause = "it is not an `.xlsx` workbook, or is damaged or has a password"
        raise ContentError(cause, "save it from Excel as `.xlsx` or CSV") from None


def _chosen(book: Any, work: Work) -> str:
    titles, wanted = [sheet.title for sheet in book.worksheets], work.options.sheet
    if wanted is not None:
        if wanted not in titles:
            raise ContentError(
                f"it has no sheet {quoted(wanted)}", choose_from(wanted, titles, "sheets")
            )
        return wanted
    filled = [s for s in book.worksheets if any(any(v is not None for v in r) for r in s.values)]
    shown = [str(sheet.title) for sheet in filled if sheet.sheet_state == "visible"]
    if len(shown) != 1:
        names = first_few([quoted(sheet.title) for sheet in filled], 8)
        cause = f"it has data in the sheets {names}" if filled else "it is empty"
        raise ContentError(cause, "choose one with `--sheet NAME`" * bool(filled))
    if len(filled) > 1:
        work.notes.append(f"read the sheet {quoted(shown[0])}, and left out those that are hidden")
    return shown[0]


def _require_results(path: str, sheet: Any) -> None:
    """A program that writes formulas does not work them out. Excel does, when it saves."""
    with _workbook(path, values=False) as book:
        for formulas, results in zip(book[sheet.title].iter_rows(), sheet.iter_rows(), strict=True):
            for formula, result in zip(formulas, results, strict=True):
                if formula.data_type == "f" and result.value is None and result.data_type == "n":
                    cause = f"the formula in {formula.coordinate} has never been worked out"
                    raise ContentError(cause, "open the workbook in Excel, and save it")


def _text(cell: Any, mark: str) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int() | float() if abs(value) < 1e15 and value == int(value):
            is_code = re.fullmatch("0+", cell.number_format)  # Such as a postcode, shown `00501`.
            return str(int(value)).zfill(len(cell.number_format) if is_code else 0)
        case float():
            return repr(value).replace(".", mark)
        case datetime.datetime() if (
            value.time() == datetime.time() and "h" not in cell.number_format.lower()
        ):
            return value.date().isoformat()
        case datetime.date() | datetime.time():
            return str(value.isoformat())
        case datetime.timedelta():  # As Excel shows it, and not as `1 day, 6:00:00`.
            hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
            return f"{'-' * (value.days < 0)}{hours}{str(rest).removeprefix('0')}"
    return str(value)
