"""`$/regexp`, in RE2's dialect, which takes linear time whatever the pattern."""

import re
from functools import lru_cache
from typing import Any

from ...errors import RunError
from ..eval.operators import require_length
from ..eval.printing import show_scalar
from ..eval.strings import cut, join
from ..eval.values import Site
from ..syntax.lexer import decode_text, encode_text
from ..types.model import BOOL, STRING, ListType, func
from .natives import export, system_module
from .text import character_offsets

REGEXP = system_module("Regular expressions, in RE2's syntax.")

_REFERENCE = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))")


@lru_cache(maxsize=256)
def compile_pattern(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(bytes(pattern), options)
    except re2.error as error:
        cause = f"{show_scalar(pattern[:80])} is not a valid regular expression"
        raise RunError(f"{cause}: {decode_text(error.args[0])}") from None


def group_text(text: bytes, match: Any, group: int) -> bytes:
    start, end = match.span(group)
    return cut(text, start, end) if start >= 0 else cut(text, 0, 0)


@export(REGEXP, "Groups", func(ListType(STRING), str=STRING, regexp=STRING))
def _groups(_: Site, text: bytes, pattern: bytes) -> list[bytes]:
    """The groups of the first match. No match is an error."""
    compiled = compile_pattern(pattern)
    if not (match := compiled.search(text)):
        cause = f"{show_scalar(pattern[:80])} does not match {show_scalar(text[:80])}"
        raise RunError(cause, "test with `Match` first")
    return [group_text(text, match, group + 1) for group in range(compiled.groups)]


@export(REGEXP, "Match", func(BOOL, str=STRING, regexp=STRING))
def _match(_: Site, text: bytes, pattern: bytes) -> bool:
    """Whether it matches anywhere."""
    return compile_pattern(pattern).search(text) is not None


@export(REGEXP, "Replace", func(STRING, src=STRING, regexp=STRING, repl=STRING))
def _replace(_: Site, text: bytes, pattern: bytes, replacement: bytes) -> bytes:
    """src with every match replaced. In repl, $1 and ${name} are groups and $$ is a dollar."""
    compiled = compile_pattern(pattern)
    template = _template(replacement, compiled)
    pieces: list[bytes] = []
    copied = position = 0
    while position <= len(text) and (match := compiled.search(text, position)):
        start, end = match.span()
        pieces.append(cut(text, copied, start))
        if end > copied or start == 0:  # An empty match that touches the last one is skipped.
            pieces += [group_text(text, match, p) if isinstance(p, int) else p for p in template]
        copied = end
        position = max(end, position + character_offsets(text[position : position + 4] + b" ")[1])
    pieces.append(cut(text, copied, len(text)))
    require_length(sum(map(len, pieces)), bytes)
    # An empty piece of outside text would leave `''` in a script.
    return join([piece for piece in pieces if piece] or pieces[-1:])


def _template(replacement: bytes, compiled: Any) -> list[bytes | int]:
    """Text, and the numbers of groups."""
    parts: list[bytes | int] = []
    position, offsets = 0, character_offsets(replacement)
    for match in _REFERENCE.finditer(decode_text(replacement)):
        name = encode_text(match[1] or match[2] or "")
        parts.append(cut(replacement, position, offsets[match.start()] + (not name)))
        is_number = name and re.fullmatch(rb"0|[1-9]\d{0,7}", name)
        group = int(name) if is_number else compiled.groupindex.get(name)
        if group is not None and group <= compiled.groups:
            parts.append(group)
        position = offsets[match.end()]
    return [*parts, cut(replacement, position, len(replacement))]
