"""Reads the rows of delimited text in Python, with their line numbers, which DuckDB lacks."""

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
"""The number of the line on which a row starts, and the row's cells."""

_NOT_TEXT = re.compile("[\udc80-\udcff]")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


class QuoteError(ContentError):
    """A quote opens a cell, and does not close it."""


class Dialect(Struct, frozen=True):
    """The delimiter of a text, and whether quotes enclose its cells."""

    delimiter: str
    has_quotes: bool = True

    def reader(self, lines: Iterator[str], *, is_padded: bool = False) -> "Reader":
        """Return a CSV reader. `is_padded` allows spaces around a quoted cell."""
        return csv.reader(
            _without_padding(lines, self.delimiter) if is_padded else lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=is_padded,
            strict=True,
        )

    def rows(self, text: TextIO, *, is_padded: bool = False) -> Iterator[Row]:
        """Yield the rows of a text. An empty line is a row of no cells."""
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


CSV = Dialect(",")
TSV = Dialect("\t", has_quotes=False)


def dialect_of(refinement: Refinement) -> Dialect:
    return TSV if refinement.format == "tsv" else CSV


def open_text(path: str) -> TextIO:
    """Open UTF-8 text for `lines_of`, which reports any invalid byte with its line."""
    return open(path, encoding="utf-8-sig", errors="surrogateescape", newline="")


def lines_of(text: TextIO) -> Iterator[str]:
    """Yield the lines, or raise `ContentError` at one that is too long or is not UTF-8."""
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
    """Drop the spaces after a cell's closing quote, which Python's reader would refuse."""
    quoted_cell = re.compile(rf'((?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*+") *')
    is_inside = False
    for line in lines:
        yield quoted_cell.sub(r"\1", line) if '" ' in line and not is_inside else line
        is_inside ^= line.count('"') % 2 == 1


def csv_line(cells: list[str]) -> str:
    """Return a row as canonical CSV, with no line end."""

    def text(cell: str) -> str:
        return '"' + cell.replace('"', '""') + '"' if re.search(r'[",\r\n]', cell) else cell

    return ",".join(map(text, cells))
