"""A scanner that splits a bash script into words and operators, and finds their substitutions.

A NUL byte in the script is a hole, which stands for text that is not known yet. The scanner records
how each hole is quoted. It accepts any input, and records the offset past which bash may read the
script differently.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

HOLE = b"\0"

Quoting = Literal["bare", "single", "double", "after name", "document", "literal", "comment"]
"""The quoting around a hole.

`after name` follows `$name` in double quotes. `document` is a here-document that expands variables,
and `literal` is one that does not.
"""


def _any_of(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)


_BREAKS = rb" \t\n;&|()<>"

# The marks that matter in each context. The scanner skips everything between them.
_EXPANSIONS = (rb"\0", rb"\\.", rb"`", rb"\$\$", rb"\$\(\(", rb"\$[({\[\0]")
_QUOTES = (rb"\$?'", rb'"')
_NAME_BEFORE_HOLE = rb"\$[A-Za-z_]\w*\0"
_IN_DOCUMENT = _any_of(*_EXPANSIONS, _NAME_BEFORE_HOLE)
_IN_DOUBLE_QUOTES = _any_of(*_EXPANSIONS, _NAME_BEFORE_HOLE, rb'"')
_IN_BRACKETS = _any_of(*_EXPANSIONS, *_QUOTES, rb"[(){}\[\]]")
_IN_PATTERN = _any_of(*_EXPANSIONS, *_QUOTES, rb"[%s]" % _BREAKS)
_IN_WORD = _any_of(*_EXPANSIONS, *_QUOTES, rb"[<>@!+*?=]\(", rb"[%s]" % _BREAKS)
_CLOSERS = {b"(": b")", b"{": b"}", b"[": b"]"}

_BLANKS = re.compile(rb"(?:[ \t]|\\\n)*+")
_REDIRECTION = re.compile(rb"&>>?|(?:\d+|\{\w+\})?(?:<<<|<<-?|[<>]&|>>|>\||<>|[<>](?!\())")
_OPERATOR = _any_of(rb";;&?|;&|&&|\|[|&]?|[\n;&)]|\((?!\()")
_ARITHMETIC = _any_of(rb"\(\(", rb"[A-Za-z_]\w*\[", rb"\[(?=\S*\]=)")
_BEFORE_COMMAND = frozenset(b"{ } ! then else elif do done fi esac if in while until time".split())
_DELIMITER = re.compile(rb"""(?:'[^']*'|"[^"\\]*"|\\[^\n]|[^'"\\%s])+""" % _BREAKS)
_DELIMITER_QUOTES = re.compile(rb"""'([^']*)'|"([^"]*)"|\\(.)""")


@dataclass(eq=False, slots=True)
class BashToken:
    """A word or an operator of a script, at the offset `start`."""

    kind: Literal["word", "operator", "redirection"]
    start: int
    text: bytes = b""
    substitutions: list[Substitution] = field(default_factory=list)
    """The outermost substitutions in the word, or in the here-document that it delimits."""
    document: HereDocument | None = None
    """The here-document that the word delimits, if any."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Substitution(NamedTuple):
    """A command or process substitution. `start` and `end` enclose its commands."""

    opener: bytes
    start: int
    end: int
    tokens: list[BashToken]
    """The commands' tokens. They are approximate in backquotes, where bash drops some backslashes.
    """
    in_double_quotes: bool = False


class Brackets(NamedTuple):
    """Arithmetic, a subscript or a parameter expansion. `start` is just after the opener."""

    opener: bytes
    start: int
    end: int


@dataclass(eq=False, slots=True)
class HereDocument:
    """A here-document. `start` and `end` enclose its body."""

    word: BashToken
    delimiter: bytes
    strips_tabs: bool
    in_substitution: bool
    start: int = 0
    end: int = 0
    is_closed: bool = False

    @property
    def expands(self) -> bool:
        """Return whether the delimiter is unquoted, so that bash expands variables in the body."""
        return self.delimiter == self.word.text

    def last_line(self, text: bytes, start: int, end: int) -> re.Match[bytes] | None:
        """Return the first line of `text[start:end]` that would end this here-document."""
        pattern = rb"(?:[^\\\n]|\\.?)*+\n?" if self.expands else rb"[^\n]*\n?"
        for match in re.compile(pattern, re.DOTALL).finditer(text, start, end):
            line = join_lines(match[0]) if self.expands else match[0]
            line = line.removesuffix(b"\n").lstrip(b"\t" if self.strips_tabs else b"")
            # Inside `$(`, bash also stops at `EOF)`, and even at `EOF and so on)`.
            closes = self.in_substitution and line.startswith(self.delimiter) and b")" in line
            if match[0] and (line == self.delimiter or closes):
                return match
        return None


def join_lines(text: bytes) -> bytes:
    """Drop each backslash that continues a line, with its newline."""
    return re.sub(rb"\\.", lambda m: b"" if m[0] == b"\\\n" else m[0], text, flags=re.DOTALL)


class Scanner:
    """The tokens of a script and the context of each hole, which is identified by its offset."""

    def __init__(self, script: bytes) -> None:
        self.script = script
        self.holes = [match.start() for match in re.finditer(HOLE, script)]
        self.quoting: dict[int, Quoting] = {}
        self.unsafe: dict[int, str] = {}
        """A description of the context of each hole that no quoting can protect."""
        self.enclosing: dict[int, range] = {}
        """The innermost `$(...)` around each hole. The code outside it sees only its output."""
        self.documents: list[HereDocument] = []
        self.brackets: list[Brackets] = []
        self.sure_until = len(script)
        """Past this offset, bash may read the script in another way."""
        self._position = 0
        self._end = len(script)
        self._word = BashToken("word", 0)
        self.tokens = self._code(nested=False)

    def holes_in(self, start: int, end: int) -> list[int]:
        """Return the offsets of the holes from `start` up to `end`."""
        return self.holes[bisect_left(self.holes, start) : bisect_left(self.holes, end)]

    # Each of these methods starts after the mark that opens its construct, and stops after its end.

    def _code(self, *, nested: bool) -> list[BashToken]:
        """Scan commands up to the end or, if nested, to the `)` that closes them."""
        start = self._position
        outer_word = self._word
        tokens: list[BashToken] = []
        documents: list[HereDocument] = []
        unclosed: list[bytes] = []
        while token := self._token(tokens[-1] if tokens else None, documents, nested):
            if token.text == b")" and nested and not unclosed:
                break
            if token.text == b"(" or (token.text == b"case" and _starts_command(tokens)):
                unclosed.append(token.text)
            elif token.text == b")" and unclosed[-1:] == [b"("]:
                unclosed.pop()
            elif token.text == b"esac" and unclosed[-1:] == [b"case"]:
                if _starts_command(tokens):
                    unclosed.pop()
            elif token.text == b"\n":
                while documents:
                    self._document(documents.pop(0))
            tokens.append(token)
        if nested and documents:
            self._give_up(start)
        elif nested and not token:
            self._mark_rest_unsafe(start)
            if all(document.is_closed for document in self.documents):
                self._give_up(start)
        else:
            self.documents += documents
        self._word = outer_word
        return tokens

    def _token(
        self, last: BashToken | None, documents: list[HereDocument], nested: bool
    ) -> BashToken | None:
        """Scan the token after `last`. Add a here-document that it opens to `documents`."""
        self._match(_BLANKS)
        if self.script.startswith(b"#", self._position, self._end):
            self._literal(rb"[^\n]*", "comment")
        if (start := self._position) >= self._end:
            return None
        previous = last.text if last else b""
        if previous != b"=~" or self.script[start] in b"\n;&)<>":
            if text := self._match(_REDIRECTION):
                return BashToken("redirection", start, text)
            if text := self._match(_OPERATOR):
                return BashToken("operator", start, text)
        word = self._word = BashToken("word", start)
        if last and last.kind == "redirection" and re.search(rb"(?<!<)<<-?$", previous):
            text = self._match(_DELIMITER)
            if text and not re.search(rb"""[\0`]|\$['"]""", text):
                word.text = text
                delimiter = _DELIMITER_QUOTES.sub(lambda q: q[q.lastindex or 0], text)
                word.document = HereDocument(
                    word, delimiter, strips_tabs=previous.endswith(b"-"), in_substitution=nested
                )
                documents.append(word.document)
                return word
            self._give_up(start)
            self._position = start
        if previous == b"=~":
            self._pattern(depth=0)
        else:
            self._rest_of_word()
        word.text = self.script[start : self._position]
        return word

    def _rest_of_word(self) -> None:
        if opener := self._match(_ARITHMETIC):
            self._construct(opener)
            if opener == b"((":
                return
        while mark := self._next(_IN_WORD):
            if mark == b"=(":
                elements = self._code(nested=True)
                self._word.substitutions += [s for each in elements for s in each.substitutions]
            elif mark in (b"@(", b"!(", b"+(", b"*(", b"?("):
                self._pattern(depth=1)
            elif mark in b" \t\n;&|()<>":
                self._position -= 1
                return
            else:
                self._construct(mark)

    def _construct(self, mark: bytes, *, in_double_quotes: bool = False) -> None:
        """Scan the quotes, expansion or substitution that `mark` opens within a word."""
        start = self._position
        if mark == HOLE:
            self.quoting[start - 1] = "bare"
        elif mark == b"'":
            self._literal(rb"[^']*'?", "single")
        elif mark == b'"':
            self._expanding(in_double_quotes=True)
        elif mark in (b"$(", b"<(", b">("):
            tokens = self._code(nested=True)
            self._word.substitutions.append(Substitution(mark, start, self._position - 1, tokens))
            if mark == b"$(":
                for hole in self.holes_in(start, self._position):
                    self.enclosing.setdefault(hole, range(start, self._position))
        elif mark == b"$'":
            self._skip(rb"(?:[^'\\]|\\.)*+'?")
            self._mark_unsafe(start, "in `$'...'`")
        elif mark == b"`":
            self._skip(rb"(?:[^`\\]|\\.)*+`?")
            tokens = self._between_backquotes(start, self._position - 1)
            found = Substitution(mark, start, self._position - 1, tokens, in_double_quotes)
            self._word.substitutions.append(found)
            self._mark_unsafe(start, "between backquotes")
        elif mark.endswith(HOLE):
            self._mark_unsafe(start - 1, f"right after `{mark[:-1].decode()}`")
        elif mark[-1:] in _CLOSERS and not mark.startswith(b"\\"):
            self._bracketed(mark)
            self.brackets.append(Brackets(mark, start, self._position))
            text = self.script[start : self._position]
            if b"\n" in text and mark != b"${" and not text.endswith(b"))"):
                self._give_up(start)  # These may be commands, with comments and here-documents.
            # Bash may read other brackets as commands, where a `$(` may be inside a comment.
            exempt = self.enclosing if mark in (b"$((", b"${") else ()
            self._mark_unsafe(start, f"inside `{mark.decode()}`", exempt)

    def _between_backquotes(self, start: int, end: int) -> list[BashToken]:
        """Scan the commands in this range, and then restore the scanner's state."""
        saved = self._position, self._end, self.sure_until, self.documents
        self._position, self._end = start, end
        self.documents = []
        tokens = self._code(nested=False)
        self._position, self._end, self.sure_until, self.documents = saved
        return tokens

    def _bracketed(self, opener: bytes) -> None:
        bracket = opener[-1:]
        depth = opener.count(bracket)
        while depth and (mark := self._next(_IN_BRACKETS)):
            if mark == _CLOSERS[bracket]:
                depth -= 1
            elif mark == bracket != b"{":  # A bare `{` does not nest in `${`.
                depth += 1
            elif mark not in _CLOSERS:
                self._construct(mark)

    def _pattern(self, depth: int) -> None:
        """Scan a regular expression or, from a depth of 1, the group of an extended glob."""
        is_glob = depth > 0
        while mark := self._next(_IN_PATTERN):
            if mark == b"(":
                depth += 1
            elif mark == b")" and depth:
                depth -= 1
                if is_glob and not depth:
                    return
            elif mark in b" \t\n;&)<>" and not depth:
                self._position -= 1
                return
            else:
                self._construct(mark)

    def _expanding(self, *, in_double_quotes: bool) -> None:
        """Scan double quotes, or the body of a here-document with an unquoted delimiter."""
        marks = _IN_DOUBLE_QUOTES if in_double_quotes else _IN_DOCUMENT
        while (mark := self._next(marks)) and mark != b'"':
            if mark == HOLE:
                self.quoting[self._position - 1] = "double" if in_double_quotes else "document"
            elif in_double_quotes and re.fullmatch(_NAME_BEFORE_HOLE, mark):
                self.quoting[self._position - 1] = "after name"
            else:
                self._construct(mark, in_double_quotes=in_double_quotes)

    def _document(self, document: HereDocument) -> None:
        start = self._position
        outer_end = self._end
        last_line = document.last_line(self.script, start, outer_end)
        self._end = last_line.start() if last_line else outer_end
        document.start, document.end = start, self._end
        document.is_closed = last_line is not None
        self._word = document.word
        if document.expands:
            self._expanding(in_double_quotes=False)
        else:
            self._literal(rb".*", "literal")
        self.documents.append(document)
        self._position = last_line.end() if last_line else outer_end
        self._end = outer_end
        if last_line and last_line[0].strip(b"\t\n") != document.delimiter:
            # Bash reads the rest of that line as code, but its versions differ in how.
            self._position = self.script.index(b")", last_line.start())
            self._mark_rest_unsafe(last_line.start())

    # Moving through the script, and recording the context of holes

    def _match(self, pattern: re.Pattern[bytes]) -> bytes:
        """Consume and return what the pattern matches here, which may be nothing."""
        if not (match := pattern.match(self.script, self._position, self._end)):
            return b""
        self._position = match.end()
        return match[0]

    def _next(self, marks: re.Pattern[bytes]) -> bytes | None:
        """Skip past the next mark, and return it. Return None at the end."""
        match = marks.search(self.script, self._position, self._end)
        self._position = match.end() if match else self._end
        return match[0] if match else None

    def _skip(self, pattern: bytes) -> None:
        self._match(re.compile(pattern, re.DOTALL))

    def _literal(self, pattern: bytes, quoting: Quoting) -> None:
        """Skip text in which nothing expands, and record the quoting of its holes."""
        start = self._position
        self._skip(pattern)
        self.quoting |= dict.fromkeys(self.holes_in(start, self._position), quoting)

    def _mark_unsafe(self, start: int, where: str, exempt: Container[int] = ()) -> None:
        """Record the holes from `start` to the current position as unsafe."""
        holes = self.holes_in(start, self._position)
        self.unsafe |= {hole: where for hole in holes if hole not in exempt}

    def _mark_rest_unsafe(self, start: int) -> None:
        later = self.holes_in(start, len(self.script))
        self.unsafe |= dict.fromkeys(later, "after a part of the script that is hard to follow")

    def _give_up(self, start: int) -> None:
        """Record that bash may read the script differently from `start` on."""
        self.sure_until = min(self.sure_until, start)
        self._mark_rest_unsafe(start)


def _starts_command(before: list[BashToken]) -> bool:
    """Return whether a word after these tokens would be the first of a command."""
    return not before or before[-1].kind == "operator" or before[-1].text in _BEFORE_COMMAND
