"""From a file's bytes to UTF-8 text."""

import gzip
import os
import re
import shutil
import zlib
from collections import Counter
from functools import partial

from dataspace_evaluator.core.activity import advance
from dataspace_evaluator.core.errors import ContentError
from dataspace_evaluator.formats.errors import line_error, quoted

from ..context import ImportContext

MAX_EXPANSION, FREE_SIZE = 200, 256 << 20
"""A compressed file may unpack to that many times its size, and that much more."""

_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
"""In order of trust: text that is valid UTF-8 is hardly ever anything else."""
_CHUNK = 64 << 10
_NOT_ASCII, _STRAY = re.compile(rb"[\x80-\xff]+"), re.compile("[\udc80-\udcff]")
_SURELY_UTF_8 = (b"\xef\xbb\xbf", b"\xc2", b"\xc3", b"\xe2\x80", b"\xe2\x82")
"""The starts of its mark, accented letters and punctuation. As Windows-1252 they are nonsense."""
_NOT_WESTERN = (
    # A symbol or a capital inside a word, though not the power of a unit such as `m³day`.
    "[A-Za-z][¾¿¥‚„†‡ˆ‰‹›¡¢¤][a-z]{2}|[A-LN-Za-ln-z][¹³][a-z]{2}",  # noqa: RUF001
    "[a-z][ŠŒŽŸ]|[A-Z][ŠŒŽŸ][a-z]",
    # Accents that no Western language has in one word.
    "ø[áí]|[èìòù][a-z]*[áíýæ]|[áíý][a-z]*[èì]|[üç][a-z]*[ýþð]|[ýþð][a-z]*[üç]",
)
"""What the words of other Latin code pages look like when they are read as Windows-1252."""


def require_modest(unpacked: int, packed: int) -> None:
    if unpacked > MAX_EXPANSION * packed + FREE_SIZE:
        cause = f"it unpacks to more than {MAX_EXPANSION} times its size"
        raise ContentError(cause, "unpack it yourself, if that is right")


def unzipped(path: str, work: ImportContext) -> str:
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


def as_utf8(path: str, work: ImportContext) -> str:
    encoding = work.options.encoding or _encoding_of(path)
    if encoding == "cp1252" and not work.options.encoding:
        _require_western(path)
        _require_western_words(path)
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
    cause = "it is not UTF-8, UTF-16 or Windows-1252 text"
    raise line_error(_first_stray_line(path), cause, "correct that line, or name its `--encoding`")


def _require_western(path: str) -> None:
    """Refuse a file that is plainly not all Windows-1252, which takes nearly any bytes as text."""
    sequences = others = 0
    is_mixed = False
    with open(path, "rb") as stream:
        while chunk := stream.read(16 * _CHUNK) + stream.readline(_CHUNK):
            for run, count in Counter(_NOT_ASCII.findall(chunk)).items():
                text = run.decode("utf-8", "surrogateescape")
                strays = len(_STRAY.findall(text))
                # In German, `ß` before a closing quote is valid UTF-8 by chance.
                valid = 0 if run.startswith(b"\xdf") else len(text) - strays
                sequences, others = sequences + count * valid, others + count * strays
                is_mixed = is_mixed or (not strays and run.startswith(_SURELY_UTF_8))
                if strays > 2 and len(run) > 5 and len(set(run)) > 4:
                    cause = "it is not UTF-8, and does not look like Windows-1252 text"
                    remedy = "name its `--encoding`, such as `windows-1251` or `shift-jis`"
                    raise line_error(_first_stray_line(path), cause, remedy)
    if is_mixed or sequences >= others:
        cause = "it has a byte that is not UTF-8, in a file that otherwise has UTF-8 text"
        remedy = "correct that line, or pass `--encoding windows-1252` if no part is UTF-8"
        raise line_error(_first_stray_line(path), cause, remedy)


def _require_western_words(path: str) -> None:
    """Refuse another code page of Latin letters, which only the words that it gives can tell."""
    import re2

    pattern, line = re2.compile("|".join(_NOT_WESTERN)), 1
    with open(path, encoding="cp1252", errors="replace") as stream:
        while text := stream.read(16 * _CHUNK) + stream.readline(_CHUNK):
            if odd := pattern.search(text):
                cause = f"it is not UTF-8, and as Windows-1252 a word has {quoted(odd[0])}"
                others = "`windows-1250`, `windows-1254`, `mac-roman` or `cp850`"
                remedy = f"name its `--encoding`: {others}, say, or `windows-1252` if that is right"
                raise line_error(line + text.count("\n", 0, odd.start()), cause, remedy)
            line += text.count("\n")


def _first_stray_line(path: str) -> int:
    with open(path, encoding="utf-8", errors="surrogateescape") as text:
        return next((n for n, line in enumerate(text, 1) if _STRAY.search(line)), 1)


def _undecodable(path: str, encoding: str) -> ContentError:
    with open(path, encoding=encoding, errors="replace") as text:
        try:
            line = next((n for n, each in enumerate(text, 1) if "\ufffd" in each), 1)
        except UnicodeError:
            line = 1
    return line_error(
        line, f"it is not {_ENCODINGS.get(encoding, encoding)} text", "name its `--encoding`"
    )
