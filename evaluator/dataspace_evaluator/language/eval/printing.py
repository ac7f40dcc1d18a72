"""The printed form of a value, on one line. It follows the static type, and needs a forced
value.
"""

import re
import unicodedata
from functools import partial

from ...core.diagnostics import printable
from ...model.artifacts import Dir, File
from ..numbers import format_exactly, format_float, format_int
from ..syntax.lexer import LETTER_ESCAPES, decode_text
from ..types.model import (
    ListType,
    MapType,
    ModuleType,
    RecordType,
    SumType,
    TupleType,
    Type,
    kind_of,
)
from .values import Value, sorted_items

_ESCAPES = {chr(byte): f"\\{chr(letter)}" for letter, byte in LETTER_ESCAPES.items()}
_MAY_NEED_ESCAPING = re.compile(r"[^ !#-\[\]-~]")


def show(value: Value, type: Type, *, exact: bool = False) -> str:
    """Return the printed form of a value, in which floats are rounded unless `exact` is set."""
    each = partial(show, exact=exact)
    match type:
        case ListType():
            return f"[{', '.join([each(element, type.element) for element in value])}]"
        case TupleType():
            return f"({', '.join(map(each, value, type.members))})"
        case MapType():
            entries = (
                f"{each(k, type.key)}: {each(v, type.value)}" for k, v in sorted_items(value)
            )
            return f"[{', '.join(entries)}]"
        case RecordType():
            fields = (f"{name}: {each(value[name], t)}" for name, t in type.fields.items())
            return f"{{{', '.join(fields)}}}"
        case ModuleType():
            exports = (f"val {name} = {each(value[name], t)}" for name, t in type.fields.items())
            return f"module{{{'; '.join(exports)}}}"
        case SumType():
            payload = type.tags[value.tag]
            return f"#{value.tag}({each(value.value, payload)})" if payload else f"#{value.tag}"
    match kind_of(type):
        case "func":
            return str(type)
        case "unit":
            return "()"
        case "fileset":
            return _show_fileset(value)
    return format_float(value) if isinstance(value, float) and not exact else show_scalar(value)


def show_scalar(value: bool | int | float | bytes | File | Dir) -> str:
    """Return the text of a value for a script or a message. A float keeps every digit."""
    match value:
        case bool():
            return "true" if value else "false"
        case int():
            return format_int(value)
        case float():
            return format_exactly(value)
        case bytes():
            return f'"{_MAY_NEED_ESCAPING.sub(_escape, decode_text(value))}"'
        case File():
            return printable(value.remote.url) if value.remote else value.identity[:8]
        case Dir():
            entries = (f"{show_scalar(p)}: {show_scalar(f)}" for p, f in value.files.items())
            return f"dir({', '.join(entries)})"


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    point = ord(character)
    if character in _ESCAPES:
        return _ESCAPES[character]
    if point < 0x80 or 0xDC80 <= point <= 0xDCFF:
        return f"\\x{point & 0xFF:02x}"
    if unicodedata.category(character)[0] in "LMNPS":
        return character
    return f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}"


def _show_fileset(fileset: Dir) -> str:
    if not fileset.files:
        return "val<>"
    path, first = next(iter(fileset.files.items()))
    more = ", ..." if len(fileset.files) > 1 else " "
    size = _show_size_as_reflow(sum(file.size for file in fileset.files.values()))
    return f"val<{decode_text(path)}={show_scalar(first)}{more}{size}>"


def _show_size_as_reflow(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size / 1024**power:.1f}{'KMGTP'[power - 1]}iB" if power else f"{size}B"
