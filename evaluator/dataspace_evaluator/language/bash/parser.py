"""A parser that groups a bash script's tokens into commands and pipelines.

Bash itself reports syntax errors, so the parser skips any token that it does not expect.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from .scanner import BashToken, Substitution

ASSIGNMENT = re.compile(rb"([A-Za-z_]\w*)(\[.*?\])?\+?=", re.DOTALL)
DECLARATIONS = (b"declare", b"typeset", b"local", b"export", b"readonly")
"""The builtins that take assignments as arguments."""

_PREFIXES = (b"builtin", b"command")
_END_OF_CASE = (b";;", b";&", b";;&", b"esac")
_CLOSERS = frozenset((*b") } then elif else fi do done".split(), *_END_OF_CASE))


@dataclass(eq=False, slots=True)
class Command:
    """A simple or compound command. `start` and `end` are offsets in the script."""

    start: int
    end: int = 0
    keyword: bytes = b""
    """The kind of compound command, such as `if`, `(` or `function`. Empty for a simple one."""
    words: list[BashToken] = field(default_factory=list)
    """A simple command's words, or a compound one's outside its body, such as a function's name."""
    redirections: list[tuple[BashToken, BashToken]] = field(default_factory=list)
    """Pairs of an operator and its target."""
    body: list[Pipeline] = field(default_factory=list)

    @property
    def arguments(self) -> list[BashToken]:
        """Return the words from the command's name on, without assignments or `builtin`."""
        words = list(dropwhile(lambda word: ASSIGNMENT.match(word.text), self.words))
        while len(words) > 1 and words[0].text in _PREFIXES and words[1].text[:1] != b"-":
            del words[0]
        return words

    @property
    def name(self) -> bytes:
        """Return the keyword of a compound command, or the unquoted name of a simple one."""
        if self.keyword:
            return self.keyword
        arguments = self.arguments
        return arguments[0].text.translate(None, b"\\\"'") if arguments else b""

    @property
    def substitutions(self) -> list[Substitution]:
        words = (*self.words, *(target for _, target in self.redirections))
        return [substitution for word in words for substitution in word.substitutions]


@dataclass(eq=False, slots=True)
class Pipeline:
    """One or more commands that are joined by `|`."""

    commands: list[Command]
    is_tested: bool = False
    """True if the script handles its failure, with `if`, `while`, `until`, `!` or `||`."""
    is_chained: bool = False
    """True if `&&` follows the pipeline."""
    ampersand: BashToken | None = None
    """The `&` that sends the pipeline to the background."""

    @property
    def start(self) -> int:
        return self.commands[0].start

    @property
    def end(self) -> int:
        return self.commands[-1].end


def parse(tokens: Sequence[BashToken]) -> list[Pipeline]:
    """Return the top-level pipelines of a script."""
    return _Parser(tokens).pipelines(until=())


def walk(pipelines: Sequence[Pipeline]) -> Iterator[Command]:
    """Yield every command, including those in compound commands and in substitutions."""
    for pipeline in pipelines:
        for command in pipeline.commands:
            yield command
            yield from walk(command.body)
            for substitution in command.substitutions:
                yield from walk(parse(substitution.tokens))


class _Parser:
    def __init__(self, tokens: Sequence[BashToken]) -> None:
        self._tokens = tokens
        self._index = 0

    def pipelines(self, until: Container[bytes]) -> list[Pipeline]:
        found: list[Pipeline] = []
        while self._peek() and self._peek() not in until:
            if not (chain := self._chain()):
                self._index += 1
            elif self._peek() == b"&":
                for pipeline in chain:
                    pipeline.ampersand = self._tokens[self._index]
            found += chain
        return found

    def _chain(self) -> list[Pipeline]:
        """Parse pipelines that are joined by `&&` and `||`."""
        chain: list[Pipeline] = []
        while pipeline := self._pipeline():
            chain.append(pipeline)
            if self._accept(b"||"):
                for earlier in chain:
                    earlier.is_tested = True
            elif self._accept(b"&&"):
                pipeline.is_chained = True
            else:
                break
            self._skip_newlines()
        return chain

    def _pipeline(self) -> Pipeline | None:
        pipeline = Pipeline([])
        while prefix := self._accept(b"!", b"time"):
            pipeline.is_tested |= prefix == b"!"
            self._accept(b"-p")
        while command := self._command():
            pipeline.commands.append(command)
            if not self._accept(b"|", b"|&"):
                break
            self._skip_newlines()
        return pipeline if pipeline.commands else None

    def _command(self) -> Command | None:
        first = self._peek()
        if not first or first in _CLOSERS or (self._kind() == "operator" and first != b"("):
            return None
        command = Command(self._tokens[self._index].start)
        self._compound(command)
        while (kind := self._kind()) == "redirection" or (kind == "word" and not command.keyword):
            token = self._take()
            if kind == "word":
                command.words.append(token)
            elif self._kind() == "word":
                command.redirections.append((token, self._take()))
        command.end = self._tokens[self._index - 1].end
        return command

    def _compound(self, command: Command) -> None:
        """Parse a compound command up to its redirections, or nothing if this is a simple one."""
        command.keyword = keyword = self._peek()
        if self._accept(b"(", b"{"):
            self._body(command, b")" if keyword == b"(" else b"}")
        elif self._accept(b"if"):
            self._if(command)
        elif self._accept(b"while", b"until"):
            self._body(command, b"do", is_tested=True)
            self._body(command, b"done")
        elif self._accept(b"for", b"select"):
            self._for(command)
        elif self._accept(b"case"):
            self._case(command)
        elif self._accept(b"[["):
            self._words(command, until=b"]]")
        elif keyword.startswith(b"(("):
            command.keyword = b"(("
            command.words = [self._take()]
        elif self._accept(b"coproc"):
            if self._peek(1) in (b"{", b"("):
                self._index += 1
            self._inner_command(command)
        elif self._accept(b"function") or (self._peek(1), self._peek(2)) == (b"(", b")"):
            command.keyword = b"function"
            command.words = [self._take()] if self._peek() else []
            if (self._peek(), self._peek(1)) == (b"(", b")"):
                self._index += 2
            self._inner_command(command)
        else:
            command.keyword = b""

    def _if(self, command: Command) -> None:
        closer = b"elif"
        while closer == b"elif":
            self._body(command, b"then", is_tested=True)
            closer = self._body(command, b"elif", b"else", b"fi")
        if closer == b"else":
            self._body(command, b"fi")

    def _for(self, command: Command) -> None:
        while self._kind() == "word" or (self._peek() == b"\n" and len(command.words) == 1):
            if self._peek() in (b"do", b"{") and len(command.words) == 1:
                break
            if not self._accept(b"\n"):
                command.words.append(self._take())
        self._accept(b";")
        self._skip_newlines()
        self._body(command, b"}" if self._accept(b"do", b"{") == b"{" else b"done")

    def _case(self, command: Command) -> None:
        self._words(command, until=b"in")
        while self._skip_newlines() and not self._accept(b"esac"):
            self._words(command, until=b")")
            if self._body(command, *_END_OF_CASE) == b"esac":
                return

    def _inner_command(self, command: Command) -> None:
        self._skip_newlines()
        if inner := self._command():
            command.body = [Pipeline([inner])]

    def _body(self, command: Command, *closers: bytes, is_tested: bool = False) -> bytes:
        """Add pipelines to the command, and return the word that ends them."""
        for pipeline in self.pipelines(closers):
            pipeline.is_tested |= is_tested
            command.body.append(pipeline)
        return self._accept(*closers)

    def _words(self, command: Command, until: bytes) -> None:
        while self._peek() and not self._accept(until):
            if (token := self._take()).kind == "word":
                command.words.append(token)

    def _peek(self, ahead: int = 0) -> bytes:
        index = self._index + ahead
        return self._tokens[index].text if index < len(self._tokens) else b""

    def _kind(self) -> str:
        return self._tokens[self._index].kind if self._peek() else ""

    def _take(self) -> BashToken:
        self._index += 1
        return self._tokens[self._index - 1]

    def _accept(self, *texts: bytes) -> bytes:
        """Consume the next token if it is one of these. Return its text, or else empty bytes."""
        return self._take().text if self._peek() in texts else b""

    def _skip_newlines(self) -> bool:
        """Skip line breaks, and return whether any token is left."""
        while self._accept(b"\n"):
            pass
        return bool(self._peek())
