"""A data frame, as the file that a param or an argument asks for."""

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


def store_frame(store: TieredStore, frame: Any, wanted: Refinement, name: str) -> File:
    """Its columns take the wanted types where that changes no value, as when it is published."""
    with ExitStack() as stack:

        def new_path() -> str:
            return os.fsdecode(stack.enter_context(store.local.temporary()))

        expected = {column.name: column for column in wanted.columns}
        # A script that names its columns did not ask for the row numbers of a filtered frame.
        unasked: RowNumbers = "never" if expected else "unless default"
        write_frame(frame, path := new_path(), "always" if UNNAMED_INDEX in expected else unasked)
        try:
            path, *_ = conform(path, ImportContext(DEFAULTS, expected, new_path))
            (table := ParquetTable(path, replace(wanted, format="parquet"))).check()
        except ContentError as error:
            problem = error.diagnostics[0]
            raise UsageError(
                f"the data frame for `{name}`: {problem.cause}", problem.remedy
            ) from None
        if wanted.format == "csv":
            places = {name: place for place, name in enumerate(table.schema.names, 1)}
            _write_csv(
                path, {name: places[name] for name in [*expected, *places]}, csv := new_path()
            )
            path = csv
        file = store.local.adopt(os.fsencode(path))
    store.sync()
    return file


def _write_csv(parquet: str, places: dict[str, int], path: str) -> None:
    """Of those columns, in that order. They go by place, since DuckDB ignores a name's case."""
    texts = ", ".join(cells.for_csv(f"#{place}::VARCHAR") for place in places.values())
    rows = f"read_parquet({sql.literal(parquet)}, hive_partitioning = false)"
    with sql.connect(parquet, len(places)) as connection:
        write_lines(connection, f"concat_ws(',', {texts})", rows, path, csv_line(list(places)))
