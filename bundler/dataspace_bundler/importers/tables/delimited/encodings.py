"""Detects the encoding of a text file, and converts the file to UTF-8."""

import re
import shutil
from collections import Counter
from functools import partial

from dataspace_evaluator.core.errors import ContentError
from dataspace_evaluator.formats.errors import line_error, quoted

from ..context import ImportContext

_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
"""The encodings to detect, best first: text that is valid UTF-8 is hardly ever anything else."""
_CHUNK_BYTES = 64 << 10
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_INVALID_BYTE = re.compile("[\udc80-\udcff]")
_UTF_8_PREFIXES = (b"\xef\xbb\xbf", b"\xc2", b"\xc3", b"\xe2\x80", b"\xe2\x82")
"""The first bytes of a BOM, accented letters and punctuation, which are nonsense as Windows-1252.
"""
_NOT_WESTERN = (
    # A symbol or a capital inside a word, though not the power of a unit such as `m³day`.
    "[A-Za-z][¾¿¥‚„†‡ˆ‰‹›¡¢¤][a-z]{2}|[A-LN-Za-ln-z][¹³][a-z]{2}",  # noqa: RUF001
    "[a-z][ŠŒŽŸ]|[A-Z][ŠŒŽŸ][a-z]",
    # Accents that no Western language has in one word.
    "ø[áí]|[èìòù][a-z]*[áíýæ]|[áíý][a-z]*[èì]|[üç][a-z]*[ýþð]|[ýþð][a-z]*[üç]",
)
"""Patterns that the words of other Latin code pages have when they are read as Windows-1252."""


def as_utf8(path: str, context: ImportContext) -> str:
    """Return the path of a UTF-8 copy of the file, or its own if it is UTF-8 already."""
    encoding = context.options.encoding or _detect_encoding(path)
    if encoding == "cp1252" and not context.options.encoding:
        _require_western_bytes(path)
        _require_western_words(path)
    if encoding == "utf_8":
        return path
    if not context.options.encoding:
        context.notes.append(f"read as {_ENCODINGS[encoding]}; `--encoding` overrides that")
    converted = context.new_path()
    with (
        open(path, encoding=encoding, newline="") as text,
        open(converted, "w", encoding="utf-8", newline="") as out,
    ):
        try:
            shutil.copyfileobj(text, out)
        except UnicodeError:
            raise _decoding_error(path, encoding) from None
    return converted


def _detect_encoding(path: str) -> str:
    """Detect the encoding from the first chunk that is not ASCII, since only that can tell."""
    with open(path, "rb") as stream:
        chunks = iter(partial(stream.read, _CHUNK_BYTES), b"")
        if not (sample := next((chunk for chunk in chunks if not chunk.isascii()), b"")):
            return "utf_8"
        # The sample must end on a whole character, which in UTF-16 takes an even length.
        while (
            len(sample) < 64 * _CHUNK_BYTES
            and not sample[-2:].isascii()
            and (more := stream.read(2))
        ):
            sample += more
    from charset_normalizer import from_bytes

    found = from_bytes(
        sample, cp_isolation=list(_ENCODINGS), threshold=1e9, preemptive_behaviour=False
    )
    possible = {name for match in found for name in match.could_be_from_charset}
    for encoding in _ENCODINGS:
        if encoding in possible:
            return encoding
    cause = "it is not UTF-8, UTF-16 or Windows-1252 text"
    raise line_error(
        _first_invalid_line(path), cause, "correct that line, or name its `--encoding`"
    )


def _require_western_bytes(path: str) -> None:
    """Refuse a file that is plainly not all Windows-1252, which takes nearly any bytes as text."""
    valid_total = invalid_total = 0
    is_mixed = False
    with open(path, "rb") as stream:
        while chunk := stream.read(16 * _CHUNK_BYTES) + stream.readline(_CHUNK_BYTES):
            for run, count in Counter(_NOT_ASCII.findall(chunk)).items():
                text = run.decode("utf-8", "surrogateescape")
                invalid = len(_INVALID_BYTE.findall(text))
                # In German, `ß` before a closing quote is valid UTF-8 by chance.
                valid = 0 if run.startswith(b"\xdf") else len(text) - invalid
                valid_total += count * valid
                invalid_total += count * invalid
                is_mixed = is_mixed or (not invalid and run.startswith(_UTF_8_PREFIXES))
                if invalid > 2 and len(run) > 5 and len(set(run)) > 4:
                    cause = "it is not UTF-8, and does not look like Windows-1252 text"
                    remedy = "name its `--encoding`, such as `windows-1251` or `shift-jis`"
                    raise line_error(_first_invalid_line(path), cause, remedy)
    if is_mixed or valid_total >= invalid_total:
        cause = "it has a byte that is not UTF-8, in a file that otherwise has UTF-8 text"
        remedy = "correct that line, or pass `--encoding windows-1252` if no part is UTF-8"
        raise line_error(_first_invalid_line(path), cause, remedy)


def _require_western_words(path: str) -> None:
    """Refuse another code page of Latin letters, which only the words that it gives can tell."""
    import re2

    pattern = re2.compile("|".join(_NOT_WESTERN))
    line = 1
    with open(path, encoding="cp1252", errors="replace") as stream:
        while text := stream.read(16 * _CHUNK_BYTES) + stream.readline(_CHUNK_BYTES):
            if found := pattern.search(text):
                cause = f"it is not UTF-8, and as Windows-1252 a word has {quoted(found[0])}"
                others = "`windows-1250`, `windows-1254`, `mac-roman` or `cp850`"
                remedy = f"name its `--encoding`: {others}, say, or `windows-1252` if that is right"
                raise line_error(line + text.count("\n", 0, found.start()), cause, remedy)
            line += text.count("\n")


def _first_invalid_line(path: str) -> int:
    with open(path, encoding="utf-8", errors="surrogateescape") as text:
        return next((n for n, line in enumerate(text, 1) if _INVALID_BYTE.search(line)), 1)


def _decoding_error(path: str, encoding: str) -> ContentError:
    with open(path, encoding=encoding, errors="replace") as text:
        try:
            line = next((n for n, each in enumerate(text, 1) if "\ufffd" in each), 1)
        except UnicodeError:
            line = 1
    return line_error(
        line, f"it is not {_ENCODINGS.get(encoding, encoding)} text", "name its `--encoding`"
    )
