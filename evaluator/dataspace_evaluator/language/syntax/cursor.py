"""A position in a list of tokens, and the operations that every grammar rule needs."""

import re
from collections.abc import Callable
from typing import TypeVar

from ...core.diagnostics import SourceText, Span
from ...core.errors import CheckError
from . import tree
from .lexer import KEYWORDS, Token

MAX_NESTING = 300

T = TypeVar("T")

_REMEDIES_BY_TOKEN = {
    "for": "a comprehension is written `[f(x) | x <- xs]`",
    "default": "the case that matches anything is `case _:`",
    "<-": "`<-` is one token; to compare with a negative number, write `< -`",
    "?": "only a table's column can be missing; elsewhere use `#Some(T) | #None`, or `if`",
    "=": "a name is bound with `:=` or `val`, and values are compared with `==`",
}
"""Remedies for unexpected tokens that probably come from the syntax of another language."""


class Cursor:
    """The base of the parser. Its methods raise CheckError at a token that does not fit."""

    def __init__(self, source: SourceText, tokens: list[Token], depth: int = 0) -> None:
        self.source = source
        self.tokens = tokens
        self.position = 0
        self.token = tokens[0]
        self.depth = depth

    def peek(self, distance: int = 1) -> str:
        """Return the kind of a later token."""
        return self.tokens[min(self.position + distance, len(self.tokens) - 1)].kind

    def advance(self) -> Token:
        """Consume the current token, and return it."""
        token = self.token
        if token.kind != "end":
            self.position += 1
            self.token = self.tokens[self.position]
        return token

    def accept(self, kind: str) -> bool:
        """Consume the current token if it is of this kind, and return whether it was."""
        if found := self.token.kind == kind:
            self.advance()
        return found

    def expect(self, kind: str, remedy: str = "") -> Token:
        """Consume and return the current token, which must be of this kind."""
        if self.token.kind != kind:
            wanted = "a script" if kind == "template" else f"`{kind}`"
            if self._at_line_end() and self.peek() == kind:
                late = self.span_of(self.tokens[self.position + 1])
                raise CheckError(f"{wanted} cannot start a line here", "move it up", late)
            raise self.unexpected(wanted, remedy)
        return self.advance()

    def name(self) -> tree.Name:
        token = self.token
        if token.kind != "name":
            remedy = f"`{token.kind}` is a reserved word" if token.kind in KEYWORDS else ""
            raise self.unexpected("a name", remedy)
        return tree.Name(self.span_of(self.advance()), token.value)

    def separated(
        self, item: Callable[[], T], closer: str, *, allow_empty: bool = False
    ) -> list[T]:
        """Parse items with commas between them, then the closer. A trailing comma is allowed."""
        items = [] if allow_empty and self.token.kind == closer else [item()]
        while self.accept(",") and self.token.kind != closer:
            items.append(item())
        self.close(closer)
        return items

    def close(self, closer: str) -> None:
        """Consume the bracket that closes a comma-separated list."""
        if not self.accept(closer):
            remedy = ""
            if self._at_line_end():
                remedy = f"end the line with a comma, or close it with `{closer}`"
            raise self.unexpected(f"`,` or `{closer}`", remedy)

    def descend(self) -> None:
        """Count one level of nesting. The caller restores `depth` when it is done."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise CheckError(
                f"this is nested more than {MAX_NESTING} levels deep",
                "give the inner parts names with `val`",
                self.span_of(self.token),
            )

    def span_of(self, token: Token) -> Span:
        return Span(self.source, token.start, token.end)

    def since(self, start: int) -> Span:
        """Return the span from an offset to the end of the last token that was consumed."""
        return Span(self.source, start, self.tokens[self.position - 1].end)

    def unexpected(self, wanted: str, remedy: str = "") -> CheckError:
        """Return the error for finding the current token where `wanted` should be."""
        token = self.token
        before = self.tokens[self.position - 1]
        span = self.span_of(token)
        remedy = remedy or _REMEDIES_BY_TOKEN.get(span.text, "")
        if before.kind == "template" and token.kind != ";":
            # The rest of a script that ended early is read as code, so its errors mean nothing.
            remedy = 'if the script goes on, write `" }`'
            closer = Span(self.source, before.end - 2, before.end)
            return CheckError(
                f'expected {wanted} after the `"}}` that ends a script', remedy, closer
            )
        if before.end == token.start and type(before.value) is int and re.match(r"\w", span.text):
            number = Span(self.source, before.start, token.end)
            remedy = "numbers are decimal, with no `_` or suffix; a size is written `2 * GiB`"
            return CheckError(f"`{number.text[:40]}` is not a number", remedy, number)
        if token.kind == "error":
            return CheckError(token.value[0], token.value[1], span)
        if token.kind == "end":
            # Point at the last thing written, not at the blank lines after it.
            span = self.since(self.tokens[self.position - 1].end)
            found = "the end of the file" if token.end == len(self.source.text) else "`}}`"
        elif self._at_line_end():
            found = "the end of the line"
        else:
            found = "a script" if token.kind == "template" else f"`{span.text[:40]}`"
        return CheckError(f"expected {wanted}, found {found}", remedy, span)

    def _at_line_end(self) -> bool:
        return self.token.kind == ";" and self.token.start == self.token.end
