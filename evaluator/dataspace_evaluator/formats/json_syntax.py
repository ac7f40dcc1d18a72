"""JSON: one value, in UTF-8."""

import codecs
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import ijson

from ..core.activity import advance
from ..core.errors import ContentError

_CHUNK = 64 << 10


def check_json(path: str) -> None:
    if fault := _fault(path, None):
        # The parser gives no position, so the chunk that it refused is fed again byte by byte.
        _, line, column, cause = _fault(path, fault[0]) or fault
        remedy = "a `json` file is one value; for a value on each line, use plain `file`"
        raise ContentError(f"line {line:,}, column {column:,}: {cause}", remedy)


def _fault(path: str, slow_at: int | None) -> tuple[int, int, int, str] | None:
    """Its offset, line, column and cause."""
    parser = ijson.basic_parse_coro(SimpleNamespace(send=id))
    offset, line, column = 0, 1, 1
    try:
        for piece in _pieces(path, slow_at):
            parser.send(piece)
            offset, line = offset + len(piece), line + piece.count(b"\n")
            column = len(piece) - piece.rfind(b"\n") if b"\n" in piece else column + len(piece)
        parser.close()
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        said = (
            error.args[0].decode(errors="replace") if type(error.args[0]) is bytes else str(error)
        )
        return (
            offset,
            line,
            column,
            said.splitlines()[0].partition(": ")[2].rstrip(".") or "not JSON",
        )
    return None


def _pieces(path: str, slow_at: int | None) -> Iterator[bytes]:
    with open(path, "rb") as stream:
        start = 3 * (stream.read(3) == codecs.BOM_UTF8)
        stream.seek(start)
        for chunk in iter(partial(stream.read, _CHUNK), b""):
            advance(len(chunk))
            is_slow = stream.tell() - len(chunk) - start == slow_at
            yield from (chunk[i : i + 1] for i in range(len(chunk))) if is_slow else (chunk,)
