"""From a file's bytes to UTF-8 text."""

import gzip
import os
import shutil
import zlib
from functools import partial

from dataspace_evaluator.activity import advance
from dataspace_evaluator.errors import ContentError
from dataspace_evaluator.formats.problems import at_line

from .work import Work

MAX_EXPANSION, FREE_SIZE = 200, 256 << 20
"""A compressed file may unpack to that many times its size, and that much more."""

_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
"""In order of trust: text that is valid UTF-8 is hardly ever anything else."""
_CHUNK = 64 << 10


def require_modest(unpacked: int, packed: int) -> None:
    if unpacked > MAX_EXPANSION * packed + FREE_SIZE:
        cause = f"it unpacks to more than {MAX_EXPANSION} times its size"
        raise ContentError(cause, "unpack it yourself, if that is right")


def unzipped(path: str, work: Work) -> str:
    with open(path, "rb") as packed:
        if packed.peek(2)[:2] != b"\x1f\x8b":
            return path
        with gzip.open(packed) as stream, open(plain := work.new_path(), "wb") as out:
            try:
                for chunk in iter(partial(stream.read, 1 << 20), b""):
                    require_modest(out.tell(), os.path.getsize(path))
                    advance(out.write(chunk))
            except (EOFError, zlib.error, gzip.BadGzipFile):
                raise ContentError(
                    "its gzip stream is damaged or cut short", "copy it again"
                ) from None
    return plain


def as_utf8(path: str, work: Work) -> str:
    encoding = work.options.encoding or _encoding_of(path)
    if encoding == "utf_8":
        return path
    if not work.options.encoding:
        work.notes.append(f"read as {_ENCODINGS[encoding]}; `--encoding` overrides that")
    converted = work.new_path()
    with (
        open(path, encoding=encoding, newline="") as text,
        open(converted, "w", encoding="utf-8", newline="") as out,
    ):
        try:
            shutil.copyfileobj(text, out)
        except UnicodeError:
            raise _undecodable(path, encoding) from None
    return converted


def _encoding_of(path: str) -> str:
    """Only a part that is not ASCII can tell."""
    with open(path, "rb") as stream:
        chunks = iter(partial(stream.read, _CHUNK), b"")
        if not (sample := next((chunk for chunk in chunks if not chunk.isascii()), b"")):
            return "utf_8"
        # It must end on a whole character, which in UTF-16 takes an even length.
        while len(sample) < 64 * _CHUNK and not sample[-2:].isascii() and (more := stream.read(2)):
            sample += more
    from charset_normalizer import from_bytes

    found = from_bytes(
        sample, cp_isolation=list(_ENCODINGS), threshold=1e9, preemptive_behaviour=False
    )
    possible = {name for match in found for name in match.could_be_from_charset}
    for encoding in (each for each in _ENCODINGS if each in possible):
        return encoding
    raise ContentError("it is not UTF-8, UTF-16 or Windows-1252 text", "name its `--encoding`")


def _undecodable(path: str, encoding: str) -> ContentError:
    with open(path, encoding=encoding, errors="replace") as text:
        try:
            line = next((n for n, each in enumerate(text, 1) if "\ufffd" in each), 1)
        except UnicodeError:
            line = 1
    return at_line(
        line, f"it is not {_ENCODINGS.get(encoding, encoding)} text", "name its `--encoding`"
    )
