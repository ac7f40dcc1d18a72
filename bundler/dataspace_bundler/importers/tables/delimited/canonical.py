"""A table of text, from its layout to its canonical form."""

import csv
import os
import re
import shutil
from contextlib import suppress
from itertools import islice

import duckdb

from dataspace_evaluator.formats.dialects import CSV, Row, csv_line, long_row_error
from dataspace_evaluator.formats.errors import quoted
from dataspace_evaluator.model.refinements import Column

from ..context import ImportContext
from .headers import name_columns, require_plausible
from .layout import Layout
from .type_inference.ambiguity import require_plain_centuries, settle_conventions, settle_markers
from .type_inference.columns import ColumnInference, try_until_they_hold
from .type_inference.lossy_columns import keep_as_text_what_would_lose
from .type_inference.outlier_rows import Source
from .type_inference.parsers import markers_for
from .type_inference.report import Remarks
from .type_inference.scan import FullScan, StrayRows
from .type_inference.text_cells import keep_text_cells

Tidied = tuple[str, list[Column], int]
"""The path of the canonical file, which may be the layout's own; its columns; and its rows."""

_LAST_IS_TOTAL = re.compile(rb"\n((?:grand |sub)?totals?:?),[^\n]*\n\Z", re.IGNORECASE)
_TAIL = 64 << 10


def tidy(layout: Layout, work: ImportContext) -> Tidied:
    """DuckDB reads most files as they are. Any other is first put in order, line by line."""
    require_plausible(layout, sample := layout.sample(), work)
    before, indexes = len(work.notes), list(range(len(layout.header)))
    is_used = (name or any(row[i] for _, row in sample) for i, name in enumerate(layout.header))
    if layout.is_plain and all(is_used):
        with suppress(StrayRows, duckdb.InvalidInputException):
            return _typed(layout, _as_it_is(layout, sample, work), indexes, sample, work)
    del work.notes[before:]
    source, unused = _put_in_order(layout, work)
    if unused:
        work.notes.append("left out the columns that have neither a name nor data")
    indexes = [index for index in indexes if index not in unused]
    try:
        return _typed(layout, source, indexes, sample, work)
    except duckdb.InvalidInputException:  # Nothing else can be wrong with it by now.
        line, _ = max(layout.rows(), key=lambda row: len(csv_line(row[1]).encode()))
        raise long_row_error(line) from None


def _as_it_is(layout: Layout, sample: list[Row], work: ImportContext) -> Source:
    """Or a copy without the lines above its rows, if there is more to those than a header."""
    if layout.header_line == 1 and not layout.has_row_names:
        rows = (layout.header, *(cells for _, cells in sample))
        start = "".join(f"{csv_line(cells)}\n" for cells in rows).encode()
        with open(layout.path, "rb") as stream:
            may_be_canonical = layout.dialect == CSV and stream.read(len(start)) == start
        return Source(layout.path, layout.dialect, layout.header, may_be_canonical)
    with open(layout.path, "rb") as stream, open(path := work.new_path(), "wb") as out:
        first_row = next(islice(stream, layout.header_line, None), b"")
        header = layout.dialect.delimiter.join("c" * len(layout.header)).encode()
        out.write(header + (b"\r\n" if first_row.endswith(b"\r\n") else b"\n") + first_row)
        shutil.copyfileobj(stream, out, 1 << 20)
    return Source(path, layout.dialect, layout.header)


def _put_in_order(layout: Layout, work: ImportContext) -> tuple[Source, set[int]]:
    """Also gives the columns that turn out to have neither a name nor data."""
    named_by_schema = len(work.expected) if work.is_stated and not any(layout.header) else 0
    unused = {i for i, name in enumerate(layout.header) if not name and i >= named_by_schema}
    with open(path := work.new_path(), "w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["c"] * len(layout.header))
        for _, cells in layout.rows():
            writer.writerow(cells)
            unused = unused and {index for index in unused if not cells[index]}
    return Source(path, CSV, layout.header, is_in_order=True), unused


def _typed(
    layout: Layout, source: Source, indexes: list[int], sample: list[Row], work: ImportContext
) -> Tidied:
    work.notes.extend(layout.describe())
    names = name_columns(layout, indexes, work)
    guesses = [
        ColumnInference(index, name, (cells[index] for _, cells in sample), source, work)
        for index, name in zip(indexes, names, strict=True)
    ]
    keep_text_cells(guesses, layout.header_line, work)
    survey = FullScan(source, markers_for(work.options), work.new_path)
    try_until_they_hold(guesses, survey, layout.dialect.delimiter)
    settle_conventions(guesses, layout, survey, work.options)
    keep_as_text_what_would_lose(guesses, layout, survey, work)
    require_plain_centuries(guesses, layout, survey, work.options)
    codes = settle_markers(guesses, survey) if work.options.missing is None else []
    remarks = Remarks(layout, work)
    for guess in (guess for guess in guesses if guess.is_stated):
        remarks.require_as_stated(guess)
    work.notes.extend(remarks.notes(guesses, codes))
    path, choices = source.path, [guess.choice for guess in guesses]
    if not (
        survey.is_canonical and names == layout.header and all(c.is_canonical for c in choices)
    ):
        survey.write(choices, names, path := work.new_path())
    if total := _total(path):
        line = layout.line_of(indexes[0], {total}, is_last=True)
        work.notes.append(f"kept the row {quoted(total)}; `--skip {line}` leaves it out")
    return path, [guess.column for guess in guesses], survey.rows


def _total(path: str) -> str | None:
    """The first cell of the last row, if that is such a word."""
    with open(path, "rb") as stream:
        stream.seek(max(os.path.getsize(path) - _TAIL, 0))
        found = _LAST_IS_TOTAL.search(stream.read())
    return found[1].decode() if found else None
