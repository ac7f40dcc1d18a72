"""Strings that track which of their bytes are untrusted.

Text that is written in a module is shell code, and is plain `bytes`. Text from a flag, a caller or
a path is untrusted, and must be quoted if it reaches a script. The marks survive `join` and `cut`,
so every operation on strings is built from those two. Marks do not affect equality or order.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import ClassVar

from ...core.digests import Digest

_PLAIN = re.compile(rb"[A-Za-z0-9_@%+=:,./-]+")


class UntrustedText(bytes):
    """A string that is untrusted as a whole."""

    __slots__ = ()


class UntrustedWords(UntrustedText):
    """Untrusted text that is split into words wherever a script does not quote it."""

    __slots__ = ()


class FileText(UntrustedText):
    """Untrusted text that was read from a file. `text_of` makes a subclass for each file."""

    __slots__ = ()
    source: ClassVar[Digest]

    def __reduce__(self) -> tuple[type[UntrustedText], tuple[bytes]]:
        return UntrustedText, (bytes(self),)


@lru_cache(1024)
def text_of(source: Digest) -> type[FileText]:
    """Return the mark for this file's text. The mark is a class, so it costs no memory per cell."""
    return type("FileText", (FileText,), {"__slots__": (), "source": source})


def files_behind(text: bytes) -> set[Digest]:
    """Return the digests of the files from which parts of the text were read."""
    return {mark.source for *_, mark in untrusted_spans(text) if issubclass(mark, FileText)}


Spans = Sequence[tuple[int, int, type[UntrustedText]]]


class _Mixed(bytes):
    """A string in which only some spans are untrusted, or in which they have different marks."""

    spans: Spans


def untrusted_spans(text: bytes) -> Spans:
    """Return the start, end and mark of each untrusted span, in order.

    A span may be empty, since an empty argument is still an argument.
    """
    if isinstance(text, UntrustedText):
        return ((0, len(text), type(text)),)
    return text.spans if isinstance(text, _Mixed) else ()


def _marked(text: bytes, spans: Spans) -> bytes:
    if not spans:
        return text
    if len(spans) == 1 and spans[0][:2] == (0, len(text)):
        return spans[0][2](text)
    mixed = _Mixed(text)
    mixed.spans = spans
    return mixed


def join(parts: Iterable[bytes], separator: bytes = b"") -> bytes:
    """Join strings, keeping their marks."""
    pieces = [piece for part in parts for piece in (separator, part)][1:]
    spans: list[tuple[int, int, type[UntrustedText]]] = []
    offset = 0
    for piece in pieces:
        if type(piece) is not bytes:
            own = untrusted_spans(piece)
            spans += [(offset + s, offset + e, mark) for s, e, mark in own] if offset else own
        offset += len(piece)
    # `bytes` drops the marks of a lone piece, which `join` may hand back as it is.
    return _marked(bytes(b"".join(pieces)), spans)


def cut(text: bytes, start: int, end: int) -> bytes:
    """Return `text[start:end]`, keeping its marks."""
    spans = untrusted_spans(text)
    kept = []
    for index in range(bisect_left(spans, start, key=itemgetter(1)), len(spans)):
        low, high, mark = spans[index]
        if low > end:
            break
        if max(low, start) < min(high, end) or start == end or low == high:
            kept.append((max(low, start) - start, min(high, end) - start, mark))
    return _marked(text[start:end], kept[:1] if start == end else kept)


def runs(text: bytes) -> Iterator[bytes]:
    """Yield the text in pieces, each of which is either `UntrustedText` or plain `bytes`."""
    position = 0
    for start, end, mark in untrusted_spans(text):
        yield text[position:start]
        yield mark(text[start:end])
        position = end
    yield text[position:]


def as_words(text: bytes) -> bytes:
    """Return the same text, with its untrusted spans marked as `UntrustedWords`."""
    spans = [(start, end, UntrustedWords) for start, end, _ in untrusted_spans(text)]
    return _marked(bytes(text), spans)


def is_plain(text: bytes) -> bool:
    """Return whether a shell takes the text as one word that needs no quotes."""
    return _PLAIN.fullmatch(text) is not None
