"""Reads and writes `dataspace.lock`, which pins a project's references to versions."""

import fcntl
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from dataspace_evaluator.core.digests import Digest, with_algorithm
from dataspace_evaluator.core.errors import DamagedError, UsageError, newer_format
from dataspace_evaluator.storage.streams import open_target

from ..catalog.protocol import Version
from ..catalog.refs import parse_ref
from ..config.project import nearest
from ..config.settings import parse_toml

FILE_NAME = "dataspace.lock"
FORMAT = 1
MAX_FILE_BYTES = 16 << 20

_HEADER = f"""\
# What each reference means in this project. Commit it, and change it with `dataspace pin`.
format = {FORMAT}
"""


class _Entry(Struct, forbid_unknown_fields=True):
    version: Annotated[str, Meta(pattern=r"\A[0-9]{1,9}\.[0-9]{1,9}\Z")]
    bundle: Annotated[str, Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]


class _Document(Struct, forbid_unknown_fields=True):
    format: int
    pins: dict[str, _Entry] = {}


class Lock(Struct, frozen=True):
    path: str
    pins: Mapping[str, Version]
    """The pinned versions, by reference as it is written."""


def find_lock() -> Lock | None:
    """Return the nearest lock file from the working directory upward, or None."""
    if not (path := nearest(FILE_NAME)):
        return None
    # Anyone can leave a file in /tmp, and it would choose the versions of every project below.
    directory = os.stat(os.path.dirname(path))
    is_public = directory.st_mode & stat.S_IWOTH and directory.st_mode & stat.S_ISVTX
    if is_public and os.lstat(path).st_uid not in (0, os.getuid(), directory.st_uid):
        remedy = f"start your own in your project, with `echo 'format = {FORMAT}' > {FILE_NAME}`"
        raise UsageError(f"{path} is another user's", remedy)
    return _read(path)


@contextmanager
def editing_lock() -> Iterator[tuple[str, dict[str, Version]]]:
    """Yield the path and the pins of the nearest lock file, or of a new one, for editing.

    The file is written if the block succeeds and the pins have changed.
    """
    found = find_lock()
    path = found.path if found else os.path.abspath(FILE_NAME)
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        before = _read(path).pins if os.path.exists(path) else {}
        pins = dict(before)
        yield path, pins
        if (text := render(pins)) != render(before):
            with open_target(os.fsencode(path)) as out:
                out.write(text.encode())
    finally:
        os.close(directory)


def render(pins: Mapping[str, Version]) -> str:
    """Return a lock file's text. It is sorted and has no times or paths, to keep diffs small."""
    entries = (
        f'\n[pins."{asked}"]\nversion = "{v.number}"\nbundle = "{with_algorithm(v.bundle)}"\n'
        for asked, v in sorted(pins.items())
    )
    return _HEADER + "".join(entries)


def _read(path: str) -> Lock:
    with open(path, "rb") as stream:
        return _parse(path, stream.read(min(os.fstat(stream.fileno()).st_size, MAX_FILE_BYTES) + 1))


@lru_cache(4)
def _parse(path: str, data: bytes) -> Lock:
    remedy = "restore it from version control, or delete it and pin again"
    if len(data) > MAX_FILE_BYTES:
        raise DamagedError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB", remedy)
    if conflict := re.search(rb"^<{7} ", data, re.MULTILINE):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise DamagedError(f"{path}:{line} has a merge conflict", "keep one side of it")
    try:
        document = parse_toml(data)
        if document.get("format", FORMAT) != FORMAT:
            raise newer_format(f"the lock file {path}", document["format"])
        entries = msgspec.convert(document, _Document).pins
        pins = dict(_pin(asked, entry) for asked, entry in entries.items())
        if len(pins) < len(entries):
            raise ValueError("it has one reference twice")
    except UnicodeDecodeError:
        raise DamagedError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except (ValueError, RecursionError, msgspec.ValidationError, UsageError) as error:
        raise DamagedError(f"{path} is not a lock file: {error.args[0]}", remedy) from None
    return Lock(path, pins)


def _pin(asked: str, entry: _Entry) -> tuple[str, Version]:
    ref = parse_ref(asked)
    major, minor = map(int, entry.version.split("."))
    if not ref.covers(major, minor):
        raise ValueError(f"{asked} cannot mean version {entry.version}")
    return str(ref), Version(ref.name, major, minor, Digest(entry.bundle.removeprefix("sha256:")))
