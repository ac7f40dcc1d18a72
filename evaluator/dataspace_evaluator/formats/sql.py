"""Connects to DuckDB with bounded memory and no network, and quotes text for its SQL."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

import duckdb

from ..core import platform
from ..core.errors import UnavailableError, in_words

Connection = duckdb.DuckDBPyConnection

_SMALL_FILE_BYTES = 1 << 20
_MAX_THREADS = 8
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "allocator_flush_threshold": "16MB",
}
_WIDE_TABLE_COLUMNS = 200
_WIDE_SETTINGS = {"disabled_optimizers": "common_subexpressions,common_aggregate"}
"""These optimizers take a time that grows with the square of the number of columns."""


@contextmanager
def connect(path: str, width: int = 1) -> Iterator[Connection]:
    """Open a connection that suits the file's size, and a table of about `width` columns."""
    if os.path.getsize(path) < _SMALL_FILE_BYTES and width < _WIDE_TABLE_COLUMNS:
        database = _single_threaded_database(os.getpid())
    else:
        # Each thread holds 2,048 rows of every column.
        threads = min(platform.usable_cpu_count(), _MAX_THREADS, 1 + 2000 // width)
        settings = _SETTINGS | (_WIDE_SETTINGS if width >= _WIDE_TABLE_COLUMNS else {})
        database = _open({**settings, "threads": threads})
    # A cursor draws no progress bar. To turn one off is an error in a notebook with no widgets.
    with closing(database.cursor()) as connection:
        try:
            yield connection
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                if os.strerror(code) in str(error):  # DuckDB buries it in JSON.
                    raise OSError(code, os.strerror(code)) from None
            raise UnavailableError(in_words(error).partition("\n")[0]) from None
        except (duckdb.InterruptException, RuntimeError) as error:
            if "interrupted" in str(error).lower():
                raise KeyboardInterrupt from None
            raise


@cache
def _single_threaded_database(pid: int) -> Connection:
    """Return this process's database for small files. Having no threads, it survives a fork.

    It is shared because opening a database takes as long as reading twenty small files.
    """
    return _open({**_SETTINGS, "threads": 1})


def _open(settings: dict[str, Any]) -> Connection:
    return duckdb.connect(config=settings).execute("SET GLOBAL TimeZone = 'UTC'")


def literal(text: str) -> str:
    """Return SQL for a string."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(texts: Iterable[str]) -> str:
    """Return SQL for strings, separated by commas."""
    return ", ".join(map(literal, texts))


def matches(cell: str, pattern: str) -> str:
    """Return SQL for whether all of a cell matches a regular expression."""
    return f"regexp_full_match({cell}, {literal(pattern)})"
