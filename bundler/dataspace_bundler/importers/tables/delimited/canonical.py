"""Converts delimited text to canonical CSV, by running each step of type inference in turn."""

import csv
import logging
import os
import re
import shutil
from itertools import islice

import duckdb

from dataspace_evaluator.formats.dialects import CSV, Row, csv_line, long_row_error
from dataspace_evaluator.formats.errors import quoted
from dataspace_evaluator.model.refinements import Column

from ..context import ImportContext
from .headers import name_columns, require_plausible_header
from .layout import Layout
from .type_inference.ambiguity import (
    require_unambiguous_years,
    resolve_conventions,
    resolve_null_markers,
)
from .type_inference.columns import ColumnInference, infer_types
from .type_inference.lossy_columns import keep_lossy_columns_as_text, keep_text_cells
from .type_inference.outlier_rows import DelimitedFile
from .type_inference.parsers import null_markers_for
from .type_inference.report import InferenceReport
from .type_inference.scan import FullScan, StrayRowsError

log = logging.getLogger(__name__)

CanonicalTable = tuple[str, list[Column], int]
"""The canonical file's path, which may be the input's own, its columns and its row count."""

_LAST_IS_TOTAL = re.compile(rb"\n((?:grand |sub)?totals?:?),[^\n]*\n\Z", re.IGNORECASE)
_TAIL_BYTES = 64 << 10


def canonicalize(layout: Layout, context: ImportContext) -> CanonicalTable:
    """Infer the table's types, and write it as canonical CSV unless it is that already.

    DuckDB reads most files as they are. Any other is first normalized in Python, line by line.
    """
    sample = layout.sample()
    require_plausible_header(layout, sample, context)
    note_count = len(context.notes)
    indexes = list(range(len(layout.header)))
    is_used = (name or any(row[i] for _, row in sample) for i, name in enumerate(layout.header))
    if layout.is_regular and all(is_used):
        try:
            source = _without_preamble(layout, sample, context)
            return _infer_and_write(layout, source, indexes, sample, context)
        except (StrayRowsError, duckdb.InvalidInputException) as error:
            log.debug("the table has to be normalized first: %s", type(error).__name__)
    del context.notes[note_count:]
    source, unused = _normalized(layout, context)
    if unused:
        context.notes.append("left out the columns that have neither a name nor data")
    indexes = [index for index in indexes if index not in unused]
    try:
        return _infer_and_write(layout, source, indexes, sample, context)
    except duckdb.InvalidInputException:  # Nothing else can be wrong with a normalized file.
        line, _ = max(layout.rows(), key=lambda row: len(csv_line(row[1]).encode()))
        raise long_row_error(line) from None


def _without_preamble(layout: Layout, sample: list[Row], context: ImportContext) -> DelimitedFile:
    """Return the file if its first line is a whole header, or else a copy that starts with one."""
    if layout.header_line == 1 and not layout.has_row_names:
        rows = (layout.header, *(cells for _, cells in sample))
        start = "".join(f"{csv_line(cells)}\n" for cells in rows).encode()
        with open(layout.path, "rb") as stream:
            may_be_canonical = layout.dialect == CSV and stream.read(len(start)) == start
        return DelimitedFile(layout.path, layout.dialect, layout.header, may_be_canonical)
    path = context.new_path()
    with open(layout.path, "rb") as stream, open(path, "wb") as out:
        first_row = next(islice(stream, layout.header_line, None), b"")
        header = layout.dialect.delimiter.join("c" * len(layout.header)).encode()
        out.write(header + (b"\r\n" if first_row.endswith(b"\r\n") else b"\n") + first_row)
        shutil.copyfileobj(stream, out, 1 << 20)
    return DelimitedFile(path, layout.dialect, layout.header)


def _normalized(layout: Layout, context: ImportContext) -> tuple[DelimitedFile, set[int]]:
    """Copy the rows as CSV. Return the copy, and the columns that have neither a name nor data."""
    named_by_schema = len(context.expected) if context.has_schema and not any(layout.header) else 0
    unused = {i for i, name in enumerate(layout.header) if not name and i >= named_by_schema}
    path = context.new_path()
    with open(path, "w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["c"] * len(layout.header))
        for _, cells in layout.rows():
            writer.writerow(cells)
            if unused:
                unused = {index for index in unused if not cells[index]}
    return DelimitedFile(path, CSV, layout.header, is_normalized=True), unused


def _infer_and_write(
    layout: Layout,
    source: DelimitedFile,
    indexes: list[int],
    sample: list[Row],
    context: ImportContext,
) -> CanonicalTable:
    context.notes.extend(layout.describe())
    names = name_columns(layout, indexes, context)
    columns = [
        ColumnInference(index, name, (cells[index] for _, cells in sample), source, context)
        for index, name in zip(indexes, names, strict=True)
    ]
    keep_text_cells(columns, layout.header_line, context)
    scan = FullScan(source, null_markers_for(context.options), context.new_path)
    infer_types(columns, scan, layout.dialect.delimiter)
    resolve_conventions(columns, layout, scan, context.options)
    keep_lossy_columns_as_text(columns, layout, scan, context)
    require_unambiguous_years(columns, layout, scan, context.options)
    codes = resolve_null_markers(columns, scan) if context.options.missing is None else []
    report = InferenceReport(layout, context)
    for column in columns:
        if column.is_declared:
            report.require_declared_type(column)
    context.notes.extend(report.notes(columns, codes))
    path = source.path
    conversions = [column.conversion for column in columns]
    if not (
        scan.is_canonical and names == layout.header and all(c.is_canonical for c in conversions)
    ):
        path = context.new_path()
        scan.write(conversions, names, path)
    if total := _total_label(path):
        line = layout.line_of(indexes[0], {total}, is_last=True)
        context.notes.append(f"kept the row {quoted(total)}; `--skip {line}` leaves it out")
    return path, [column.inferred for column in columns], scan.rows


def _total_label(path: str) -> str | None:
    """Return the first cell of the last row, if it is a word such as `Total`."""
    with open(path, "rb") as stream:
        stream.seek(max(os.path.getsize(path) - _TAIL_BYTES, 0))
        found = _LAST_IS_TOTAL.search(stream.read())
    return found[1].decode() if found else None
