"""Checks that a file is one JSON value, in UTF-8."""

import codecs
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import ijson

from ..core.activity import advance
from ..core.errors import ContentError

_CHUNK_BYTES = 64 << 10


class _Fault(NamedTuple):
    """A syntax error, placed at the start of the piece that the parser refused."""

    offset: int
    line: int
    column: int
    cause: str


def check_json(path: str) -> None:
    """Raise `ContentError` at the first syntax error, if there is one."""
    if fault := _find_fault(path, None):
        # The parser gives no position, so the chunk that it refused is fed again byte by byte.
        _, line, column, cause = _find_fault(path, fault.offset) or fault
        remedy = "a `json` file is one value; for a value on each line, use plain `file`"
        raise ContentError(f"line {line:,}, column {column:,}: {cause}", remedy)


def _find_fault(path: str, bytewise_at: int | None) -> _Fault | None:
    parser = ijson.basic_parse_coro(SimpleNamespace(send=id))
    offset = 0
    line = column = 1
    try:
        for piece in _pieces(path, bytewise_at):
            parser.send(piece)
            offset += len(piece)
            line += piece.count(b"\n")
            column = len(piece) - piece.rfind(b"\n") if b"\n" in piece else column + len(piece)
        parser.close()
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        detail = error.args[0]
        message = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
        cause = message.splitlines()[0].partition(": ")[2].rstrip(".")
        return _Fault(offset, line, column, cause or "not JSON")
    return None


def _pieces(path: str, bytewise_at: int | None) -> Iterator[bytes]:
    """Yield the file in chunks, after any BOM. The chunk at `bytewise_at` comes byte by byte."""
    with open(path, "rb") as stream:
        start = 3 if stream.read(3) == codecs.BOM_UTF8 else 0
        stream.seek(start)
        for chunk in iter(partial(stream.read, _CHUNK_BYTES), b""):
            advance(len(chunk))
            is_bytewise = stream.tell() - len(chunk) - start == bytewise_at
            yield from (chunk[i : i + 1] for i in range(len(chunk))) if is_bytewise else (chunk,)
