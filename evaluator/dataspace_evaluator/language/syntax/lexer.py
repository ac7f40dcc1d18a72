"""The lexer. It inserts semicolons at line ends, and attaches doc comments to tokens.

Text that cannot be scanned becomes an `error` token, so that the parser reports errors in order.
"""

import re
from typing import Any

from msgspec import Struct

from ...core.diagnostics import SourceText
from ..numbers import parse_digits

KEYWORDS = frozenset(
    "bool case dir else exec file float func if int keyspace make module param requires string "
    "switch type val true false struct force import include".split()
)
_MAX_ERROR_TOKENS = 10_000
"""Scanning stops after this many errors. The text is not a module, and the parser stops sooner."""
_SEMICOLON_AFTER = KEYWORDS | {"name", "literal", "template", "error", ")", "]", "}", "?"}
"""The kinds of token after which a line break counts as a semicolon."""

_TOKEN = re.compile(
    r"""[ \t\r]*(?:
      (?P<name>[^\W\d_]\w*)
    | (?P<newline>\n|\Z)
    | (?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))
    | (?P<float>(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+)
    | (?P<int>[0-9]+)
    | (?P<string>"(?:[^"\\\n]++|\\[^\n])*+")
    | (?P<raw>`[^`]*`)
    | (?P<columns>(?<=(?:\(csv|\(tsv))\{|(?<=\(parquet)\{)
    | (?P<template>\{"..*?"\})
    | (?P<punctuation>\.\.\.?|:=|=>|<-|~>|\|\||&&|[=!<>]=|<<|>>|\{(?!")|_(?!\w)
        |[()\[\]},;:.=\#@|!<>+\-*/%&?])
    | (?P<error>\{".*|`.*|"[^\n]*|_\w+|.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    rb"\\(?:([0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[ -~])|.[\x80-\xbf]*)"
)
LETTER_ESCAPES = dict(zip(b'abfnrtv\\"', b'\a\b\f\n\r\t\v\\"', strict=True))


class Token(Struct, frozen=True, gc=False):
    kind: str
    """One of `name`, `literal`, `template`, `error` and `end`, or the keyword or mark itself."""
    start: int
    end: int
    value: Any = None
    """The text of a name or keyword, the value of a literal, or an error's cause and remedy."""
    doc: str = ""
    """The comment that comes directly before the token."""


def decode_source(path: str, data: bytes) -> SourceText:
    """Decode a module's file, dropping a byte-order mark and normalising its line ends.

    Strings are bytes in this language, so bytes that are not UTF-8 are preserved.
    """
    text = data.decode("utf-8-sig", "surrogateescape")
    # A CR left in a script would become part of its commands.
    return SourceText(path, text.replace("\r\n" if "\n" in text else "\r", "\n"))


def encode_text(text: str) -> bytes:
    """Return the bytes of a text. This reverses `decode_text`."""
    return text.encode("utf-8", "surrogateescape")


def decode_text(data: bytes) -> str:
    """Decode UTF-8, keeping each invalid byte as a surrogate."""
    return data.decode("utf-8", "surrogateescape")


def scan(text: str, start: int, end: int, *, insert_semicolons: bool = True) -> list[Token]:
    """Return the tokens of `text[start:end]`. The last is always of the kind `end`."""
    tokens: list[Token] = []
    comments: list[str] = []
    line_has_token = line_has_comment = False
    errors = 0
    for match in _TOKEN.finditer(text, start, end):
        group = match.lastgroup or ""
        lexeme = match[group]
        at = match.end() - len(lexeme)
        if group == "newline":
            if insert_semicolons and line_has_token and tokens[-1].kind in _SEMICOLON_AFTER:
                tokens.append(Token(";", at, at))
            if line_has_token or not line_has_comment:
                comments.clear()
            else:
                comments.append("\n")
            line_has_token = line_has_comment = False
        elif group == "comment":
            line_has_comment = True
            comments.append(_comment_text(lexeme))
        else:
            kind, value = _classify(group, lexeme)
            doc = "".join(comments).strip() if comments else ""
            tokens.append(Token(kind, at, match.end(), value, doc))
            comments.clear()
            line_has_token = True
            if kind == "error":
                errors += 1
                if errors > _MAX_ERROR_TOKENS:
                    break
    tokens.append(Token("end", end, end))
    return tokens


def leading_comment(text: str) -> str:
    """Return the `//` comment that opens a file, if a blank line follows it."""
    match = re.match(r"\s*+((?:[ \t]*//.*\n)++)[ \t]*\n", text)
    lines = match[1].split("\n")[:-1] if match else []
    return "\n".join(_comment_text(line.strip()) for line in lines).strip()


def _comment_text(comment: str) -> str:
    return (comment[2:] if comment[1] == "/" else comment[2:].removesuffix("*/")).strip()


def _classify(group: str, lexeme: str) -> tuple[str, Any]:
    """Return the kind and the value of the token for a match of this group in `_TOKEN`."""
    match group:
        case "name" if lexeme in ("true", "false"):
            return "literal", lexeme == "true"
        case "name":
            return lexeme if lexeme in KEYWORDS else "name", lexeme
        case "columns":  # Before a quoted name, the brace would otherwise open a script.
            return "{", None
        case "punctuation":
            return "." if lexeme == ".." else lexeme, None
        case "float":
            return "literal", float(lexeme)
        case "raw":
            return "literal", encode_text(lexeme[1:-1].replace("\r", ""))
        case "template":
            return "template", None
        case "error":
            return "error", _describe_error(lexeme)
    try:
        if group == "int":
            return "literal", parse_digits(lexeme)
        return "literal", _ESCAPE.sub(_unescape, encode_text(lexeme[1:-1]))
    except OverflowError as error:
        return "error", (str(error), "")
    except ValueError as error:
        return "error", (str(error), "write a backslash as `\\\\`, or use a `raw string`")


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1] or b""
    if len(code) == 1 and code[0] in LETTER_ESCAPES:
        return bytes([LETTER_ESCAPES[code[0]]])
    if len(code) == 3:
        return bytes([int(code[1:], 16) if code.startswith(b"x") else int(code, 8)])
    if len(code) > 3 and (point := int(code[1:], 16)) < 0x110000 and not 0xD800 <= point < 0xE000:
        return chr(point).encode()
    raise ValueError(f"`{decode_text(match[0])}` is not a valid escape")


def _describe_error(lexeme: str) -> tuple[str, str]:
    """Return the cause and the remedy for text that is not a token."""
    first = lexeme[0]
    if first == "{":
        return (
            'this script has no closing `"}`',
            '`{"` always opens a script; a branch is `{ "text" }`, and a map `["key": value]`',
        )
    if first == '"':
        return "this string is not closed", "only a `raw string` may span lines"
    if first == "`":
        return "this string is not closed", ""
    if first == "_":
        return "a name cannot start with `_`", "start it with a letter"
    if first == "\0" or "\udc80" <= first <= "\udcff":
        return "this is not UTF-8 text", "save the file as UTF-8, not UTF-16 or a Windows code page"
    is_quote = first in "'\u2018\u2019\u201c\u201d"
    remedy = 'strings take straight double quotes: "text"' if is_quote else ""
    if first.isascii() and first.isprintable():
        return f"unexpected character `{first}`", remedy
    import unicodedata

    name = unicodedata.name(first, "a control character").lower()
    return f"unexpected character U+{ord(first):04X} ({name})", remedy or "retype or remove it"
