"""The system module `$/regexp`. It uses RE2, which takes linear time whatever the pattern."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ...core.errors import RunError
from ..eval.operators import require_length
from ..eval.printing import show_scalar
from ..eval.strings import cut, join
from ..eval.values import Site
from ..syntax.lexer import decode_text, encode_text
from ..types.model import BOOL, STRING, ListType, func
from .module_builder import export, system_module
from .text import character_offsets

REGEXP = system_module("Regular expressions, in RE2's syntax.")

_GROUP_PLACEHOLDER = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))")
_INVALID_BYTE = re.compile("[\udc80-\udcff]")

Spans = list[tuple[int, int]]
"""The bounds of a match and then of each group. A group that did not take part is empty."""


@lru_cache(maxsize=256)
def compile_pattern(pattern: bytes) -> Any:
    """Compile a pattern with RE2, or raise RunError."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(bytes(pattern), options)
    except re2.error as error:
        cause = f"{show_scalar(pattern[:80])} is not a valid regular expression"
        raise RunError(f"{cause}: {decode_text(error.args[0])}") from None


def find_matches(compiled: Any, text: bytes) -> Iterator[Spans]:
    """Yield each match. A byte that is not UTF-8 counts as the character U+FFFD.

    RE2 itself matches such a byte with nothing, not even `.`.
    """
    valid = text if text.isascii() else _INVALID_BYTE.sub("\ufffd", decode_text(text)).encode()
    if len(valid) == len(text):
        yield from _find_in_valid_text(compiled, text)
        return
    offsets = character_offsets(valid)
    original = character_offsets(text)
    for spans in _find_in_valid_text(compiled, valid):
        yield [
            (original[bisect_left(offsets, start)], original[bisect_left(offsets, end)])
            for start, end in spans
        ]


def _find_in_valid_text(compiled: Any, text: bytes) -> Iterator[Spans]:
    position = 0
    last_end = -1
    while position <= len(text) and (match := compiled.search(text, position)):
        if match.end() > last_end:  # An empty match that touches the last one is skipped.
            yield [max(match.span(group), (0, 0)) for group in range(compiled.groups + 1)]
        last_end = match.end()
        step = character_offsets(text[position : position + 4] + b" ")[1]
        position = max(last_end, position + step)


@export(REGEXP, "Groups", func(ListType(STRING), str=STRING, regexp=STRING))
def _groups(_: Site, text: bytes, pattern: bytes) -> list[bytes]:
    """Return the groups of the first match. No match is an error."""
    if not (spans := next(find_matches(compile_pattern(pattern), text), None)):
        cause = f"{show_scalar(pattern[:80])} does not match {show_scalar(text[:80])}"
        raise RunError(cause, "test with `Match` first")
    return [cut(text, *span) for span in spans[1:]]


@export(REGEXP, "Match", func(BOOL, str=STRING, regexp=STRING))
def _match(_: Site, text: bytes, pattern: bytes) -> bool:
    """Return whether the pattern matches anywhere in the string."""
    return any(find_matches(compile_pattern(pattern), text))


@export(REGEXP, "Replace", func(STRING, src=STRING, regexp=STRING, repl=STRING))
def _replace(_: Site, text: bytes, pattern: bytes, replacement: bytes) -> bytes:
    """Replace every match in src. In repl, $1 and ${name} are groups, and $$ is a dollar sign."""
    compiled = compile_pattern(pattern)
    template = _template(replacement, compiled)
    pieces: list[bytes] = []
    copied = 0
    for spans in find_matches(compiled, text):
        start, end = spans[0]
        pieces.append(cut(text, copied, start))
        pieces += [cut(text, *spans[p]) if isinstance(p, int) else p for p in template]
        copied = end
    pieces.append(cut(text, copied, len(text)))
    require_length(sum(map(len, pieces)), bytes)
    # An empty piece of untrusted text would leave `''` in a script.
    return join([piece for piece in pieces if piece] or pieces[-1:])


def _template(replacement: bytes, compiled: Any) -> list[bytes | int]:
    """Split a replacement into literal text and the numbers of groups."""
    parts: list[bytes | int] = []
    position = 0
    offsets = character_offsets(replacement)
    for match in _GROUP_PLACEHOLDER.finditer(decode_text(replacement)):
        name = encode_text(match[1] or match[2] or "")
        text_end = offsets[match.start()]
        if not name:
            text_end += 1  # `$$` leaves one dollar sign.
        parts.append(cut(replacement, position, text_end))
        is_number = name and re.fullmatch(rb"0|[1-9]\d{0,7}", name)
        group = int(name) if is_number else compiled.groupindex.get(name)
        if group is not None and group <= compiled.groups:
            parts.append(group)
        position = offsets[match.end()]
    return [*parts, cut(replacement, position, len(replacement))]
