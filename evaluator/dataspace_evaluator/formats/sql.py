"""DuckDB, held to bounded memory and kept off the network."""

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

_SMALL_SIZE = 1 << 20
_MAX_THREADS = 8
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "allocator_flush_threshold": "16MB",
}
_WIDE = 200
_WIDE_SETTINGS = {"disabled_optimizers": "common_subexpressions,common_aggregate"}
"""Their time grows with the square of the number of columns."""


@contextmanager
def connect(path: str, width: int = 1) -> Iterator[Connection]:
    """For work on that file, of about that many columns."""
    if os.path.getsize(path) < _SMALL_SIZE and width < _WIDE:
        database = _unthreaded(os.getpid())
    else:
        # Each thread holds 2,048 rows of every column.
        threads = min(platform.usable_cpu_count(), _MAX_THREADS, 1 + 2000 // width)
        settings = _SETTINGS | (_WIDE_SETTINGS if width >= _WIDE else {})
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
def _unthreaded(process: int) -> Connection:
    """Opening a database takes as long as reading twenty small files. This one survives a fork."""
    return _open({**_SETTINGS, "threads": 1})


def _open(settings: dict[str, Any]) -> Connection:
    return duckdb.connect(config=settings).execute("SET GLOBAL TimeZone = 'UTC'")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, texts))


def matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, {literal(pattern)})"
