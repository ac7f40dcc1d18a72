"""Text to tokens, with semicolons inserted at line ends and doc comments set aside.

What cannot be scanned becomes an `error` token, so that the parser reports mistakes in order.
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
"""With so many, it is no module at all, and the parser will have stopped long before."""
_ENDS_A_LINE = KEYWORDS | {"name", "literal", "template", "error", ")", "]", "}", "?"}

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
    """`name`, `literal`, `template`, `error`, `end`, or a keyword or punctuation mark itself."""
    start: int
    end: int
    value: Any = None
    doc: str = ""


def decode_source(path: str, data: bytes) -> SourceText:
    """Strings are bytes in this language, so bytes that are not UTF-8 survive the trip."""
    text = data.decode("utf-8-sig", "surrogateescape")
    # A CR left in a script would become part of its commands.
    return SourceText(path, text.replace("\r\n" if "\n" in text else "\r", "\n"))


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def scan(text: str, start: int, end: int, *, insert_semicolons: bool = True) -> list[Token]:
    tokens: list[Token] = []
    comments: list[str] = []
    line_has_token = line_has_comment = False
    errors = 0
    for match in _TOKEN.finditer(text, start, end):
        group = match.lastgroup or ""
        lexeme = match[group]
        at = match.end() - len(lexeme)
        if group == "newline":
            if insert_semicolons and line_has_token and tokens[-1].kind in _ENDS_A_LINE:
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
            if kind == "error" and (errors := errors + 1) > _MAX_ERROR_TOKENS:
                break
    tokens.append(Token("end", end, end))
    return tokens


def leading_comment(text: str) -> str:
    """The `//` comment that opens a file, if a blank line sets it apart from what follows."""
    match = re.match(r"\s*+((?:[ \t]*//.*\n)++)[ \t]*\n", text)
    lines = match[1].split("\n")[:-1] if match else []
    return "\n".join(_comment_text(line.strip()) for line in lines).strip()


def _comment_text(comment: str) -> str:
    return (comment[2:] if comment[1] == "/" else comment[2:].removesuffix("*/")).strip()


def _classify(group: str, lexeme: str) -> tuple[str, Any]:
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
            return "error", _complaint(lexeme)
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


def _complaint(lexeme: str) -> tuple[str, str]:
    """The cause and remedy for text that is no token."""
    first = lexeme[0]
    if first == "{":
        return (
            'this script has no closing `"}`',
            '`{"` always opens a script; a branch is `{ "text" }`, and a map `["key": value]`',
        )
    if first in '"`':
        return "this string is not closed", "only a `raw string` may span lines" * (first == '"')
    if first == "_":
        return "a name cannot start with `_`", "start it with a letter"
    if first == "\0" or "\udc80" <= first <= "\udcff":
        return "this is not UTF-8 text", "save the file as UTF-8, not UTF-16 or a Windows code page"
    remedy = 'strings take straight double quotes: "text"' * (first in "'\u2018\u2019\u201c\u201d")
    if first.isascii() and first.isprintable():
        return f"unexpected character `{first}`", remedy
    import unicodedata

    name = unicodedata.name(first, "a control character").lower()
    return f"unexpected character U+{ord(first):04X} ({name})", remedy or "retype or remove it"
