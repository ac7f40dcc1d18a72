"""Whether a web server's ETag will change when its file does."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

SETTLING_SECONDS = 2
"""Any ETag may be made from `Last-Modified`, which counts whole seconds."""
SETTLING_SECONDS_OF_TIMES = 60
"""The wait for an ETag that holds a time. It allows for a server's clock, as RFC 7232 advises."""

_STRONG = re.compile(r'"[!#-~]*"')
_YEAR_1981 = 347_155_200
_DAY_SECONDS = 86_400


def is_reliable(headers: Mapping[str, str], size: int, *, among_files: bool = False) -> bool:
    """Return whether a response's ETag is sure to change when its file does.

    Many ETags are made of a file's size and time, and miss a rewrite in the same second. With
    `among_files`, the ETag must also tell this file from the server's other files.
    """
    etag = headers.get("ETag", "")
    if not _STRONG.fullmatch(etag):
        return False
    now = _seconds(headers.get("Date", "")) or time.time()
    numbers = _numbers_in(etag)
    if among_files and size in numbers:
        return False
    times = (number // unit for number in numbers for unit in (1, 10**3, 10**6, 10**9))
    if any(-_DAY_SECONDS < now - moment < SETTLING_SECONDS_OF_TIMES for moment in times):
        return False
    if (modified := _seconds(headers.get("Last-Modified", ""))) is None:
        return True
    # Reproducible builds give every file one early time, which leaves only the size.
    is_size_alone = modified < _YEAR_1981 and size in numbers
    return now - modified >= SETTLING_SECONDS and not is_size_alone


def _numbers_in(etag: str) -> set[int]:
    words = re.findall(r"\b[0-9A-Fa-f]{1,20}\b", etag)
    return {int(word, 16) for word in words} | {int(word) for word in words if word.isdecimal()}


def _seconds(date: str) -> int | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed)
    return None
