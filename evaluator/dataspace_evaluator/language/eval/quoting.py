"""Writing outside text into a bash script so that it stays text.

A scanner follows the script's quoting, far enough to tell whether a place is bare, in single or
double quotes, in a here-document or in a comment. Where bash would evaluate the text again, or the
scanner cannot be sure, the exec is refused.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence

from ...errors import RunError
from .printing import show_scalar
from .strings import Outside

_PLAIN = re.compile(rb"[A-Za-z0-9_@%+=:,./-]+")
_HOLE = b"\0"
"""Stands for outside text while the script is scanned. No script can hold it."""

_BREAK = rb" \t\n;&|()<>"
_WORD_START = rb"(?<![^" + _BREAK + rb"])"
_EXPANSION = rb"""\\.|\$\$|\$\(\(|\$[({\[\0]|[`\0]"""
_CODE = re.compile(
    _EXPANSION
    + rb"""|\$?'|"|<<<|<<-?|\(\(|[()\n]|"""
    + (
        _WORD_START
        + rb"(?:\#|(?:case|esac)(?![^"
        + _BREAK
        + rb"])|(?:[A-Za-z_]\w*)\[|\[(?=\S*\]=))"
    ),
    re.DOTALL,
)
_QUOTED = re.compile(_EXPANSION + rb'|"', re.DOTALL)
_DOCUMENT = re.compile(_EXPANSION, re.DOTALL)
_BRACKETED = re.compile(_EXPANSION + rb"""|\$?'|["(){}\[\]]""", re.DOTALL)
_DELIMITER = re.compile(rb"""[ \t]*((?:'[^']*'|"[^"\\]*"|\\[^\n]|[^'"\\""" + _BREAK + rb"])+)")
_UNQUOTE = re.compile(rb"""'([^']*)'|"([^"]*)"|\\(.)""")
_COMMAND_START = re.compile(
    rb"(?:\A|[\n;&|(){!]|\b(?:then|else|elif|do|if|in|while|until))[ \t]*\Z"
)
_CLOSERS = {b"(": b")", b"{": b"}", b"[": b"]"}


def is_plain(text: bytes) -> bool:
    return _PLAIN.fullmatch(text) is not None


def quote_outside(pieces: Sequence[bytes]) -> list[bytes]:
    """The pieces of a script, with each `Outside` one made safe for its place."""
    if any(_HOLE in piece for piece in pieces):
        raise RunError("a script cannot hold a NUL byte")
    outside = [piece for piece in pieces if isinstance(piece, Outside)]
    # Even plain text can end a here-document.
    if not outside or (all(map(is_plain, outside)) and not any(b"<<" in p for p in pieces)):
        return list(pieces)
    scanner = _Scanner(pieces)
    scanner.code()
    quoted = iter(scanner.quoted())
    return [next(quoted) if isinstance(piece, Outside) else piece for piece in pieces]


def _refuse(text: bytes, where: str) -> RunError:
    return RunError(
        f"the outside text {show_scalar(text[:60])} cannot be quoted {where}",
        'pass it as `env := ["NAME": value]`, and write "$NAME" in the script',
    )


class _Scanner:
    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.script = b"".join(_HOLE if isinstance(p, Outside) else p for p in pieces)
        self.holes = [match.start() for match in re.finditer(_HOLE, self.script)]
        self.texts = dict(
            zip(self.holes, (p for p in pieces if isinstance(p, Outside)), strict=True)
        )
        self.results: dict[int, bytes] = {}
        self.unsafe: dict[int, str] = {}
        self.position, self.end = 0, len(self.script)

    def quoted(self) -> list[bytes]:
        for hole, text in self.texts.items():
            if is_plain(text):
                self.results[hole] = text
            elif hole in self.unsafe or hole not in self.results:
                raise _refuse(text, self.unsafe.get(hole, "at this place in the script"))
        return [self.results[hole] for hole in self.holes]

    def code(self, *, nested: bool = False) -> None:
        """Commands, up to the end or, if nested, the `)` that closes `$(`."""
        documents: list[tuple[bytes, bool]] = []
        open_: list[bytes] = []
        while token := self._next(_CODE):
            if token == _HOLE:
                self._quote(self.position - 1, self.position, b"'", b"'\\''", around=b"'")
            elif token == b"(" or (token == b"case" and self._starts_command(token)):
                open_.append(token)
            elif token == b")" and nested and not open_:
                break
            elif open_ and (open_[-1], token) in ((b"(", b")"), (b"case", b"esac")):
                if token == b")" or self._starts_command(token):
                    open_.pop()
            elif token == b"#":
                self._comment()
            elif token in (b"<<", b"<<-"):
                documents.append((self._delimiter(), token == b"<<-"))
            elif token == b"\n":
                while documents:
                    self._document(*documents.pop(0))
            else:
                self._construct(token)
        if documents:
            self._give_up()

    def _construct(self, token: bytes) -> None:
        """Skip whatever `token` opens, quoting the holes in it."""
        start = self.position
        if token == b"'":
            self._skip(rb"[^']*'?")
            self._quote(start, self.position, b"'", b"'\\''")
        elif token == b'"':
            self._expanding(_QUOTED, rb'[\\$`"]')
        elif token == b"$(":
            self.code(nested=True)
        elif token == b"$'":
            self._skip(rb"(?:[^'\\]|\\.)*+'?")
            self._forbid(start, "in `$'...'`")
        elif token == b"`":
            self._skip(rb"(?:[^`\\]|\\.)*+`?")
            self._forbid(start, "between backquotes")
        elif token in (b"$\0", b"\\\0"):
            self._forbid(start - 1, f"right after `{token[:1].decode()}`")
        elif token[-1:] in _CLOSERS and not token.startswith(b"\\"):
            self._bracketed(token)
            self._forbid(start, f"inside `{token.decode()}`")

    def _bracketed(self, opener: bytes) -> None:
        """Arithmetic, a subscript or a parameter expansion."""
        bracket = opener[-1:]
        depth = opener.count(bracket)
        while depth and (token := self._next(_BRACKETED)):
            if token in (bracket, _CLOSERS[bracket]):
                depth += -1 if token != bracket else bracket != b"{"
            elif token not in _CLOSERS:
                self._construct(token)

    def _expanding(self, tokens: re.Pattern[bytes], special: bytes) -> None:
        """Text in which only expansions and backslashes are special."""
        while (token := self._next(tokens)) and token != b'"':
            if token == _HOLE:
                hole = self.position - 1
                self.results[hole] = re.sub(special, rb"\\\g<0>", self.texts[hole])
            else:
                self._construct(token)

    def _comment(self) -> None:
        start = self.position
        if self.script[max(start - 3, 0) : start - 2] == b"\\" or self.script[start - 2] == ord(
            ")"
        ):
            self._give_up()  # The `#` may be in the middle of a word.
        self._skip(rb"[^\n]*")
        self._quote(start, self.position, b"\n", b" ")

    def _delimiter(self) -> bytes:
        match = _DELIMITER.match(self.script, self.position, self.end)
        if not match or _HOLE in match[1]:
            self._give_up()
            return b""
        self.position = match.end()
        return match[1]

    def _document(self, word: bytes, strips_tabs: bool) -> None:
        delimiter = _UNQUOTE.sub(lambda match: match[match.lastindex or 0], word)
        expands = delimiter == word
        ending = (
            rb"(?<!\\\n)" * expands + rb"^" + rb"\t*" * strips_tabs + re.escape(delimiter) + b"$"
        )
        last_line = re.compile(ending, re.MULTILINE)
        start, outer_end = self.position, self.end
        found = last_line.search(self.script, start, outer_end)
        self.end = found.start() if found else outer_end
        holes = self._holes(start, self.end)
        if expands:
            self._expanding(_DOCUMENT, rb"[\\$`]")
        else:
            self.results |= {hole: self.texts[hole] for hole in holes}
        written = iter(self.results.get(hole, self.texts[hole]) for hole in holes)
        body = re.sub(_HOLE, lambda _: next(written), self.script[start : self.end])
        joined = re.sub(rb"\\(.)", lambda m: m[0] * (m[1] != b"\n"), body, flags=re.DOTALL)
        if holes and (last_line.search(body) or (expands and last_line.search(joined))):
            raise _refuse(self.texts[holes[0]], "in a here-document that it would end")
        for hole in holes:
            indent = self.script[self.script.rfind(b"\n", 0, hole) + 1 : hole].strip(b"\t\0")
            if strips_tabs and b"\n\t" in b"\n" * (not indent) + self.texts[hole]:
                self.unsafe[hole] = "in `<<-`, which would drop its tabs"
        self.position, self.end = found.end() if found else outer_end, outer_end

    def _starts_command(self, word: bytes) -> bool:
        start = self.position - len(word)
        return bool(_COMMAND_START.search(self.script, max(start - 200, 0), start))

    def _next(self, tokens: re.Pattern[bytes]) -> bytes | None:
        match = tokens.search(self.script, self.position, self.end)
        self.position = match.end() if match else self.end
        return match[0] if match else None

    def _skip(self, pattern: bytes) -> None:
        self._next(re.compile(pattern, re.DOTALL))

    def _holes(self, start: int, end: int) -> list[int]:
        return self.holes[bisect_left(self.holes, start) : bisect_left(self.holes, end)]

    def _quote(self, start: int, end: int, old: bytes, new: bytes, around: bytes = b"") -> None:
        for hole in self._holes(start, end):
            self.results[hole] = around + self.texts[hole].replace(old, new) + around

    def _forbid(self, start: int, where: str) -> None:
        self.unsafe |= dict.fromkeys(self._holes(start, self.position), where)

    def _give_up(self) -> None:
        later = self._holes(self.position, len(self.script))
        self.unsafe |= dict.fromkeys(later, "after a part of the script that is hard to follow")
