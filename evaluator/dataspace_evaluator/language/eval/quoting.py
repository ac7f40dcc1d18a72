"""The quoting of untrusted text in a bash script, so that it stays text.

Each piece of untrusted text is replaced by a hole, and the script is scanned to tell how each hole
is quoted. Where bash would evaluate the text again, or the scanner cannot be sure, the exec is
refused.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from ...core.errors import RunError
from ..bash.parser import ASSIGNMENT, DECLARATIONS, parse, walk
from ..bash.scanner import HOLE, HereDocument, Scanner, join_lines
from .printing import show_scalar
from .strings import UntrustedText, UntrustedWords, is_plain
from .taint_analysis import could_run, refuse_evaluated_text

_APOSTROPHE = b"'\"'\"'"
"""An apostrophe within single quotes.

Bash 5.2 misreads the usual backslash form in an array inside `"$(...)"`.
"""

_COMPARISON = rb"(?<!\S)\S++[ \t]+(?P<operator>-(?:eq|ne|lt|le|gt|ge))[ \t]+\S+"
_EXPANDED_TWICE = {
    "after `>&`": re.compile(rb"(?P<operator>>&)[ \t]*[^ \t\n;&|()<>]+"),
    "where `[[` takes it as arithmetic": re.compile(_COMPARISON + rb"(?=.*\]\])"),
}
_QUOTED_OR_BLANK = re.compile(
    rb"""(?<![^\s=])(?:'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]|\\.)*+)")"""
    rb"|\\(?P<escaped> )|(?P<blank>\s+)",
    re.DOTALL,
)


def quote_untrusted(
    pieces: Sequence[bytes], env: Mapping[bytes, bytes] | None = None
) -> list[bytes]:
    """Return the pieces of a script, with each untrusted one quoted for its place.

    `env` has the script's variables, whose untrusted text must not run either.
    """
    if any(HOLE in piece for piece in pieces):
        raise RunError("a script cannot hold a NUL byte")
    untrusted = [piece for piece in pieces if isinstance(piece, UntrustedText)]
    quoted = list(pieces)
    # Even plain text can end a here-document.
    if not all(map(is_plain, untrusted)) or (untrusted and any(b"<<" in p for p in pieces)):
        script = b"".join(HOLE if isinstance(piece, UntrustedText) else piece for piece in pieces)
        texts = iter(_Quoter(_contexts_in(script), untrusted).quote_all())
        quoted = [next(texts) if isinstance(piece, UntrustedText) else piece for piece in pieces]
    if env or could_run(b"".join(untrusted)):
        refuse_evaluated_text(pieces, quoted, env or {})
    return quoted


def _refusal(text: bytes, where: str) -> RunError:
    return RunError(
        f"the untrusted text {show_scalar(text[:60])} cannot be quoted {where}",
        'pass it as `env := ["NAME": value]`, and write "$NAME" in the script',
    )


class _HoleContexts:
    """The context of each hole in a script, which does not depend on the text that fills it."""

    def __init__(self, script: bytes) -> None:
        self.scanner = scanner = Scanner(script)
        self.unsafe = dict(scanner.unsafe)
        """A description of the context of each hole that only plain text may fill."""
        for where, pattern in _EXPANDED_TWICE.items():
            for match in pattern.finditer(script):
                for hole in scanner.holes_in(*match.span()):
                    if match.start("operator") in scanner.enclosing.get(hole, range(len(script))):
                        self.unsafe[hole] = where

    @cached_property
    def in_word_lists(self) -> set[int]:
        """Return the holes at which a space would start another argument or element."""
        found: set[int] = set()
        # An inner command comes after the one around it, and so overrides it.
        for command in walk(parse(self.scanner.tokens)):
            arguments = set(command.arguments if command.keyword in (b"", b"for") else ())
            for word in (*command.words, *(target for _, target in command.redirections)):
                holes = self.scanner.holes_in(word.start, word.end)
                assignment = ASSIGNMENT.match(word.text)
                if assignment and (word not in arguments or command.name in DECLARATIONS):
                    is_list = word.text.startswith(b"(", assignment.end())
                else:
                    is_list = word in arguments
                if is_list:
                    found.update(holes)
                else:
                    found.difference_update(holes)
        return found


_contexts_in = lru_cache(64)(_HoleContexts)


class _Quoter:
    """The quoting of one list of untrusted texts, which fill a script's holes in order."""

    def __init__(self, contexts: _HoleContexts, texts: Sequence[bytes]) -> None:
        self._contexts = contexts
        self._scanner = contexts.scanner
        self._texts = dict(zip(self._scanner.holes, texts, strict=True))
        self._unsafe = dict(contexts.unsafe)

    def quote_all(self) -> list[bytes]:
        """Return each text as the script must hold it, or raise RunError if one cannot be
        quoted.
        """
        for document in self._scanner.documents:
            self._check_body(document)
        for hole, text in self._texts.items():
            if b"\x01" in text or b"\x7f" in text:
                raise _refusal(text, "since bash drops or doubles the bytes 0x01 and 0x7f")
            if not is_plain(text) and (hole in self._unsafe or hole not in self._scanner.quoting):
                raise _refusal(text, self._unsafe.get(hole, "at this place in the script"))
        return [self._quoted(hole) for hole in self._texts]

    def _quoted(self, hole: int) -> bytes:
        if is_plain(text := self._texts[hole]):
            return text
        match self._scanner.quoting.get(hole):
            case "bare" if (
                isinstance(text, UntrustedWords) and hole in self._contexts.in_word_lists
            ):
                # A `#` that came to start a word would turn later quotes into a comment.
                is_before_hash = self._scanner.script.startswith(b"#", hole + 1)
                return _quote_words(text) + (b"''" if is_before_hash else b"")
            case "bare":
                return _quote(text)
            case "single":
                return text.replace(b"'", _APOSTROPHE)
            case "double":
                return re.sub(rb'[\\$`"]', rb"\\\g<0>", text)
            case "after name":  # `""` keeps the text from lengthening the variable's name.
                return b'""' + re.sub(rb'[\\$`"]', rb"\\\g<0>", text)
            case "document":
                return re.sub(rb"[\\$`]", rb"\\\g<0>", text)
            case "comment":
                return text.replace(b"\n", b" ")
        return text

    def _check_body(self, document: HereDocument) -> None:
        """Find the texts that would end a here-document, or that it would alter.

        Bash reads a here-document line by line before it looks at any quoting in it.
        """
        script = self._scanner.script
        holes = self._scanner.holes_in(document.start, document.end)
        written = map(self._quoted, holes)
        body = re.sub(HOLE, lambda _: next(written), script[document.start : document.end])
        if holes and document.last_line(body, 0, len(body)):
            raise _refusal(self._texts[holes[0]], "in a here-document that it would end")
        recent = b"\n"
        for previous, hole in zip([document.start - 1, *holes], holes, strict=False):
            text = self._quoted(hole)
            # A tab is leading if the last thing before it, other tabs aside, is a newline.
            recent = (recent + script[previous + 1 : hole]).rstrip(b"\t")[-1:] + text
            if document.strips_tabs and b"\n\t" in recent:
                self._unsafe[hole] = "in `<<-`, which would drop its tabs"
            if document.expands and join_lines(text + b"\n") != text + b"\n":
                self._unsafe[hole] = "in a here-document that would join its lines"


def _quote(text: bytes) -> bytes:
    return b"'%s'" % text.replace(b"'", _APOSTROPHE)


def _quote_words(text: bytes) -> bytes:
    """Split the text at white space, and quote each word.

    A pair of quotes that opens at the start of a word, or after `=`, groups words. Any other quote
    is text, as in `it's`.
    """
    pieces = []
    position = 0
    for match in _QUOTED_OR_BLANK.finditer(text):
        if match.start() > position:
            pieces.append(_quote(text[position : match.start()]))
        if match.lastgroup == "blank":
            pieces.append(b" ")
        elif match.lastgroup == "double":
            pieces.append(_quote(re.sub(rb'\\([\\$`"])', rb"\1", match["double"])))
        else:
            pieces.append(_quote(match[match.lastgroup or 0]))
        position = match.end()
    if position < len(text):
        pieces.append(_quote(text[position:]))
    return b"".join(pieces)
