"""A table of text, from its layout to its canonical form."""

import csv
import re
from contextlib import suppress

import duckdb

from dataspace_evaluator.formats.lines import CSV, Row
from dataspace_evaluator.formats.problems import quoted
from dataspace_evaluator.refinements import Column

from .headers import name_columns, require_plausible
from .inference import Inference, StrayRows, markers_for
from .layout import Layout
from .survey import Survey
from .work import Work

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?", re.IGNORECASE)


def tidy(layout: Layout, work: Work) -> tuple[str, list[Column], int]:
    """The path of the canonical file, which may be the layout's own; its columns; and its rows.

    DuckDB reads most files as they are. Any other is first put in order, line by line.
    """
    require_plausible(layout, sample := layout.sample(), work)
    before = len(work.notes)
    if layout.is_plain and not layout.left_out:
        with suppress(StrayRows, duckdb.InvalidInputException):
            return _typed(layout, layout.path, list(range(len(layout.header))), sample, work)
    del work.notes[before:]
    unused = {index for index, name in enumerate(layout.header) if not name}
    with open(path := work.new_path(), "w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(["c"] * len(layout.header))
        for _, cells in layout.rows():
            writer.writerow(cells)
            unused = unused and {index for index in unused if not cells[index]}
    unused -= set(range(len(work.expected))) if work.is_stated and not any(layout.header) else set()
    work.notes.extend(["left out the columns that have neither a name nor data"] * bool(unused))
    return _typed(
        layout, path, [i for i in range(len(layout.header)) if i not in unused], sample, work
    )


def _typed(
    layout: Layout, path: str, indexes: list[int], sample: list[Row], work: Work
) -> tuple[str, list[Column], int]:
    is_tidied = path != layout.path
    work.notes.extend(layout.describe())
    names = name_columns(layout, indexes, work)
    has_quotes = any(re.search('[",\n]', "".join(cells)) for _, cells in sample)
    dialect = CSV if is_tidied else layout.dialect
    survey = Survey(path, dialect, layout.header, markers_for(work), has_quotes=has_quotes)
    columns, choices = Inference(layout, survey, work).columns(
        indexes, names, sample, is_tidied=is_tidied
    )
    if (
        sample
        and len(sample) == survey.totals.rows
        and _TOTAL.fullmatch(first := sample[-1][1][indexes[0]])
    ):
        work.notes.append(f"kept the row {quoted(first)}; `--skip {sample[-1][0]}` leaves it out")
    is_canonical = survey.totals.is_compact and all(choice.is_canonical for choice in choices)
    if is_tidied or names != layout.header or not is_canonical:
        survey.write(choices, names, path := work.new_path())
    return path, columns, survey.totals.rows
