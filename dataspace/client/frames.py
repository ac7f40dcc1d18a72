"""Stores a data frame as the file that a param or an argument requires."""

import os
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from dataspace_bundler.importers.tables.context import ImportContext
from dataspace_bundler.importers.tables.frames.write import write_frame
from dataspace_bundler.importers.tables.options import DEFAULTS
from dataspace_bundler.importers.tables.parquet import conform
from dataspace_evaluator.core.errors import ContentError, UsageError
from dataspace_evaluator.formats import cells, sql
from dataspace_evaluator.formats.delimited import write_lines
from dataspace_evaluator.formats.dialects import csv_line
from dataspace_evaluator.formats.pandas_metadata import UNNAMED_INDEX, RowNumbers
from dataspace_evaluator.formats.parquet import ParquetTable
from dataspace_evaluator.model.artifacts import File
from dataspace_evaluator.model.refinements import Refinement
from dataspace_evaluator.storage.blobs.tiered import TieredStore


def store_frame(store: TieredStore, frame: Any, refinement: Refinement, name: str) -> File:
    """Store a frame as a CSV or Parquet file of the given type.

    A column is converted to the type's where that changes no value, as when a frame is published.
    """
    with ExitStack() as stack:

        def new_path() -> str:
            return os.fsdecode(stack.enter_context(store.local.temporary()))

        expected = {column.name: column for column in refinement.columns}
        # A script that names its columns did not ask for the row numbers of a filtered frame.
        unasked: RowNumbers = "never" if expected else "unless default"
        path = new_path()
        write_frame(frame, path, "always" if UNNAMED_INDEX in expected else unasked)
        try:
            path, *_ = conform(path, ImportContext(DEFAULTS, expected, new_path))
            table = ParquetTable(path, replace(refinement, format="parquet"))
            table.check()
        except ContentError as error:
            problem = error.diagnostics[0]
            raise UsageError(
                f"the data frame for `{name}`: {problem.cause}", problem.remedy
            ) from None
        if refinement.format == "csv":
            positions = {name: position for position, name in enumerate(table.schema.names, 1)}
            csv = new_path()
            _write_csv(path, {name: positions[name] for name in [*expected, *positions]}, csv)
            path = csv
        file = store.local.adopt(os.fsencode(path))
    store.sync()
    return file


def _write_csv(parquet: str, positions: dict[str, int], path: str) -> None:
    """Write these columns as CSV. They are read by position, since DuckDB ignores case in names."""
    texts = ", ".join(cells.for_csv(f"#{position}::VARCHAR") for position in positions.values())
    rows = f"read_parquet({sql.literal(parquet)}, hive_partitioning = false)"
    with sql.connect(parquet, len(positions)) as connection:
        write_lines(connection, f"concat_ws(',', {texts})", rows, path, csv_line(list(positions)))
