"""The rows of delimited text, with the lines that they start on. DuckDB cannot tell those."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, TextIO

from msgspec import Struct

from ..core.activity import advance
from ..core.errors import ContentError
from ..model.refinements import Refinement
from .errors import line_error

if TYPE_CHECKING:
    from _csv import Reader

MAX_ROW_BYTES = 8 << 20

Row = tuple[int, list[str]]

_NOT_TEXT = re.compile("[\udc80-\udcff]")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


class QuoteError(ContentError):
    pass


class Dialect(Struct, frozen=True):
    delimiter: str
    has_quotes: bool = True

    def reader(self, lines: Iterator[str], *, is_padded: bool = False) -> "Reader":
        return csv.reader(
            _without_padding(lines, self.delimiter) if is_padded else lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=is_padded,
            strict=True,
        )

    def rows(self, text: TextIO, *, is_padded: bool = False) -> Iterator[Row]:
        """An empty line is a row of no cells."""
        reader = self.reader(lines_of(text), is_padded=is_padded)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            cause = f"line {line:,}: a quote that opens a cell does not close it"
            if "field limit" in str(error):
                cause += f" within the {MAX_ROW_BYTES >> 20} MiB that a row may be"
            raise QuoteError(cause, 'inside a quoted cell, write `"` as `""`') from None


CSV, TSV = Dialect(","), Dialect("\t", has_quotes=False)


def dialect_of(refinement: Refinement) -> Dialect:
    return TSV if refinement.format == "tsv" else CSV


def open_text(path: str) -> TextIO:
    return open(path, encoding="utf-8-sig", errors="surrogateescape", newline="")


def lines_of(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_ROW_BYTES), ""), 1):
        if len(line) == MAX_ROW_BYTES:
            raise long_row_error(number)
        if not line.isascii() and _NOT_TEXT.search(line):
            raise line_error(number, "it is not UTF-8 text", "decompress it, or save it as UTF-8")
        if not number % 4096:
            advance(0)
        yield line


def long_row_error(line: int) -> ContentError:
    return line_error(line, f"it is longer than the {MAX_ROW_BYTES >> 20} MiB that a row may be")


def _without_padding(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Python allows spaces before a cell's opening quote, and none after its closing one."""
    quoted_cell = re.compile(rf'((?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*+") *')
    is_inside = False
    for line in lines:
        yield quoted_cell.sub(r"\1", line) if '" ' in line and not is_inside else line
        is_inside ^= line.count('"') % 2 == 1


def csv_line(cells: list[str]) -> str:
    def text(cell: str) -> str:
        return '"' + cell.replace('"', '""') + '"' if re.search(r'[",\r\n]', cell) else cell

    return ",".join(map(text, cells))
