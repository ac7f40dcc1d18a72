"""A file with columns, for pandas, Polars and DuckDB. pyarrow is imported when one is read."""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dataspace_evaluator.core.diagnostics import counted, show_size
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.model import artifacts
from dataspace_evaluator.model.refinements import Refinement

from ..config.settings import Settings
from ..util.error_boundary import guarded
from .values import File

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from dataspace_evaluator.storage.contents.stored_table import StoredTable

_ODD_OFFSET = re.compile(r"[+-]\d\d:?(?!00)\d\d")


class Table(File):
    """A file with typed columns. Its type decides how each column is read, and nothing is
    guessed.
    """

    def __init__(
        self, settings: Settings, artifact: artifacts.File, refinement: Refinement
    ) -> None:
        super().__init__(settings, artifact)
        self._refinement = refinement

    @property
    def columns(self) -> dict[str, str]:
        """Return the columns of the table's type, such as `{"id": "int", "score": "float?"}`."""
        return {column.name: column.type_text for column in self._refinement.columns}

    @guarded
    def to_arrow(self, columns: Iterable[str] | None = None) -> pyarrow.Table:
        """Read the given columns, or all of them, as a pyarrow table.

        If the table is a Parquet file on another machine, only those columns are fetched.
        """
        return self._stored.read(_names(columns))

    def to_polars(self, columns: Iterable[str] | None = None) -> polars.DataFrame:
        """Read the given columns, or all of them, as a Polars data frame.

        Polars has no time zone such as `+05:30`, so times in such a zone are converted to UTC.
        """
        library, table = _library("polars"), self.to_arrow(columns)
        frame: polars.DataFrame = library.from_arrow(_without_odd_offsets(table))
        return frame

    @guarded
    def to_pandas(
        self, columns: Iterable[str] | None = None, *, original: bool = False
    ) -> pandas.DataFrame:
        """Read the given columns, or all of them, as a pandas data frame.

        An int or bool column with missing values becomes `Int64` or `boolean`, and so stays exact.
        `original` restores the index, the labels and the Python objects of a published frame.
        """
        _library("pandas")
        from dataspace_bundler.importers.tables.frames.pandas_frames import from_arrow

        table = self._stored.read(_names(columns), with_metadata=True)
        return from_arrow(table, is_original=original, is_whole=columns is None)

    if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute.

        def __getattr__(self, name: str) -> Any:
            remedy = "for a data frame, call `to_pandas()` or `to_polars()`"
            raise AttributeError(f"a Table has no attribute `{name}`; {remedy}")

    @guarded
    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stored.stream().__arrow_c_stream__(requested_schema)

    @property
    def _stored(self) -> StoredTable:
        from dataspace_evaluator.storage.contents.stored_table import StoredTable

        return StoredTable(self._storage, self._artifact, self._refinement)

    @guarded
    def _repr_html_(self) -> str:
        from dataspace_evaluator.formats.pages import read_page

        from .html import SHOWN_COLUMNS, SHOWN_ROWS, html_table

        with self.open() as stream:
            page = read_page(stream, self._refinement, 0, SHOWN_ROWS, SHOWN_COLUMNS)
        types = self.columns
        caption = f"Table of {counted(page.width, 'column')}, {show_size(self.size)}"
        if page.following is not None:
            caption += f"; the first {len(page.rows)} rows"
        return html_table(caption, [f"{n}\n{types.get(n, '')}" for n in page.names], page.rows)


def _names(columns: Iterable[str] | None) -> list[str] | None:
    if columns is None:
        return None
    return [columns] if isinstance(columns, str) else list(columns)


def _without_odd_offsets(table: pyarrow.Table) -> pyarrow.Table:
    """Return the table with UTC for each zone that is not a whole number of hours from it."""
    import pyarrow

    from dataspace_evaluator.formats.arrow_types import cast_leaves, types_within

    for position, field in enumerate(table.schema):
        if replacements := {
            type: pyarrow.timestamp(type.unit, "UTC")
            for type in types_within(field.type)
            if pyarrow.types.is_timestamp(type) and _ODD_OFFSET.fullmatch(type.tz or "")
        }:
            table = table.set_column(
                position, field.name, cast_leaves(table[position], replacements)
            )
    return table


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UsageError(f"{name} is not installed", "install it, or use `to_arrow`") from None
