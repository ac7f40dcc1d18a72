"""Sends Dataspace's own log to stderr, for `--verbose` and for a server's processes."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from dataspace_evaluator.core.diagnostics import printable

# Libraries are left out, since their debug output holds credentials and signed URLs.
_PACKAGES = ("dataspace", "dataspace_bundler", "dataspace_evaluator", "dataspace_web")


_SECRETS = re.compile(
    r"(\bds_[0-9a-f]{8}_)[0-9a-f]+"  # The secret part of a token.
    r"|(://[^\s/:@]*:)[^\s/]+(?=@)"  # The password in a URL.
    r"|(\?)[\w.%-]+=[^\s'\"]*"  # A URL's query, which may hold a signature.
)
"""The secrets that a library's exception may quote. Dataspace's own records hold none."""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Hide secrets, and escape control characters so that no text can drive the terminal."""
        return printable(_SECRETS.sub(r"\1\2\3<hidden>", super().format(record)))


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
