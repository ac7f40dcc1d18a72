"""Sends Dataspace's own log to stderr, for `--verbose` and for a server's processes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dataspace_evaluator.core.diagnostics import printable

# Libraries are left out, since their debug output holds credentials and signed URLs.
_PACKAGES = ("dataspace", "dataspace_bundler", "dataspace_evaluator", "dataspace_web")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Escape control characters, so that a user's text cannot drive the terminal."""
        return printable(super().format(record))


@contextmanager
def logging_to_stderr(level: int) -> Iterator[None]:
    """Print the records of this level and above while the context lasts."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    earlier_levels = {logger: logger.level for logger in map(logging.getLogger, _PACKAGES)}
    for logger in earlier_levels:
        logger.addHandler(handler)
        logger.setLevel(level)
    try:
        yield
    finally:
        for logger, earlier in earlier_levels.items():
            logger.removeHandler(handler)
            logger.setLevel(earlier)
