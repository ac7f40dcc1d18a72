"""Hiding secrets in a stream of output, however programs have escaped them."""

import base64
import math
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

MASK = b"***"

_MIN_PART_BYTES = 8
"""A part of a secret that is shorter than this is hidden only along with the rest."""
_PIECE_CHARACTERS = 200
"""A long secret is matched in pieces of this many characters, to keep the patterns small."""
_MAX_ESCAPE_BYTES = 32
"""The most bytes that one character is written with."""
_NAMED_ESCAPES = dict(zip("\a\b\x1b\f\n\r\t\v", "a b [eE] f n r t v".split(), strict=True))
_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}


class Masker:
    """Replaces each secret with `MASK`. The result does not depend on how the stream is cut."""

    def __init__(self, secrets: Collection[bytes]) -> None:
        self._pattern, self._max_match_bytes, self._max_match_newlines = _compile(
            frozenset(secrets)
        )
        self._undecided = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return the masked text, except for an end that may be the start of a secret."""
        text = self._undecided + chunk
        line_start = len(text)
        for _ in range(self._max_match_newlines + 1):
            line_start = text.rfind(b"\n", 0, max(line_start, 0))
        return self._mask(text, max(len(text) - self._max_match_bytes, line_start + 1))

    def finish(self) -> bytes:
        """Return the rest of the masked text, once the stream has ended."""
        return self._mask(self._undecided, len(self._undecided))

    def _mask(self, text: bytes, decided: int) -> bytes:
        """Return the text up to the offset `decided`, masked, and hold back the rest."""
        pieces: list[bytes] = []
        position = 0
        matches = self._pattern.finditer(text) if self._pattern else ()
        for match in matches:
            if match.start() >= decided:
                break
            pieces += (text[position : match.start()], MASK)
            position = match.end()
        self._undecided = text[max(position, decided) :]
        return b"".join([*pieces, text[position:decided]])


@lru_cache(16)
def _compile(secrets: frozenset[bytes]) -> tuple[Any, int, int]:
    """Return the pattern, and the most bytes and newlines that one of its matches can have."""
    import re2

    pieces = {piece for secret in secrets for piece in _pieces(secret)}
    if not pieces:
        return None, 0, 0
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.longest_match = options.never_capture = True
    options.log_errors = False
    options.max_mem = 1 << 30
    pattern = re2.compile("|".join(map(_pattern_of, pieces)).encode(), options)
    newlines = max(piece.count("\n") for piece in pieces)
    return pattern, _MAX_ESCAPE_BYTES * max(map(len, pieces)), newlines


def _pieces(secret: bytes) -> Iterator[str]:
    """Yield the secret, its lines and its forms in base64, each cut to a bounded size."""
    whole = secret.strip()
    parts = [*map(bytes.strip, whole.splitlines()), *_in_base64(whole)]
    for part in {whole, *(part for part in parts if len(part) >= _MIN_PART_BYTES)} - {b""}:
        text = part.decode(errors="surrogateescape")
        count = math.ceil(len(text) / _PIECE_CHARACTERS)
        cuts = (text[len(text) * i // count : len(text) * (i + 1) // count] for i in range(count))
        yield from filter(None, (cut.strip(" \t\r\n") for cut in cuts))


def _in_base64(secret: bytes) -> Iterator[bytes]:
    """Yield the digits that the secret alone decides, wherever it starts in the encoded data."""
    for skipped in range(3):
        encoded = base64.b64encode(bytes(skipped) + secret)
        yield encoded[(skipped * 8 + 5) // 6 : (skipped + len(secret)) * 8 // 6]


def _pattern_of(text: str) -> str:
    return "".join(map(_forms, re.findall(r"[ \t\n]+|.", text, re.DOTALL)))


@lru_cache(1024)
def _forms(unit: str) -> str:
    """Return a pattern for a character, or a run of white space, in any usual escaping."""
    if unit[0] in " \t\n":
        # Word splitting turns the run into one space, and `set -x` may then quote each word.
        exact = "".join(_escapes(character) for character in unit)
        return rf"(?:{exact}|'? (?:\$?')?)"
    if unit.isascii() and unit.isalnum():
        return unit
    return _escapes(unit)


def _escapes(character: str) -> str:
    """Return a pattern for one character, as shells, URLs, JSON and HTML write it."""
    data = character.encode(errors="surrogateescape")
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    backslashes = r"\\{1,3}"  # Text may have been escaped twice.
    forms = [
        "".join(
            rf"(?:\\{{0,3}}\x{byte:02x}|%(?:25)?(?i:{byte:02x})"
            rf"|{backslashes}(?:{byte:03o}|x(?i:{byte:02x})))"
            for byte in data
        ),
        "".join(rf"{backslashes}u(?i:{unit})" for unit in units),
        rf"&#(?:{ord(character)}|x(?i:{ord(character):x}));",
    ]
    if character in _NAMED_ESCAPES:
        forms.append(backslashes + _NAMED_ESCAPES[character])
    if character in _ENTITIES:
        forms.append(f"&{_ENTITIES[character]};")
    if character == "'":
        forms.append(r"""\\{0,3}'['"\\]{0,24}'""")  # As in `'\''`, which may be quoted again.
    if character == " ":
        forms.append(r"\+")
    return f"(?:{'|'.join(forms)})"
