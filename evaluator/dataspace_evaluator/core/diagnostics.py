"""Positions in source text, and the messages that point at them."""

import re
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

_EXCERPT_WIDTH = 120
_MAX_CANDIDATES = 1000
_MAX_SUGGESTED_LENGTH = 200
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class SourceText(Struct, frozen=True, eq=False, dict=True):
    """The text of a module, and the path under which messages cite it."""

    path: str
    text: str
    origins: "Mapping[int, Span]" = {}
    """If it was generated from another text: by line, the place there that it stands for."""

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]


class Span(Struct, frozen=True, gc=False):
    source: SourceText
    start: int
    end: int

    @property
    def line(self) -> int:
        return bisect(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def as_written(self) -> "Span":
        return self.source.origins.get(self.line, self) if self.source.origins else self

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line}:{self.column}"


class Diagnostic(Struct, frozen=True):
    """What went wrong, where, and what to do about it."""

    cause: str
    remedy: str = ""
    span: Span | None = None
    detail: str = ""
    severity: str = "error"
    blob: str = ""
    """This is the digest of the blob that is absent or damaged, if that is the cause."""
    is_import_note: bool = False
    """It says only that an imported module has errors, which other diagnostics give."""

    def __str__(self) -> str:
        heading = f"{self.severity}: {self.cause}"
        lines = [f"{self.span}: {heading}", *_excerpt(self.span)] if self.span else [heading]
        lines += [f"  {line}" for line in self.detail.splitlines()]
        if self.remedy:
            lines.append(f"  hint: {self.remedy}")
        return printable("\n".join(lines))


def _excerpt(span: Span) -> list[str]:
    """The span's first line, with carets under the span."""
    text = span.source.text
    start = max(span.start - span.column + 1, span.start - _EXCERPT_WIDTH // 2)
    if span.column <= _EXCERPT_WIDTH - 20:
        start = span.start - span.column + 1
    line = text[start : start + _EXCERPT_WIDTH].partition("\n")[0]
    indent = len(line[: span.start - start].expandtabs(4))
    width = len(line[: span.end - start].expandtabs(4)) - indent
    number = str(span.line)
    return [
        f"  {number} | {line.expandtabs(4)}".rstrip(),
        f"  {' ' * len(number)} | {' ' * indent}{'^' * max(width, 1)}",
    ]


def printable(text: str) -> str:
    """Replace what would drive a terminal, or cannot be encoded, with U+FFFD."""
    return _UNPRINTABLE.sub("\ufffd", text)


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A remedy that offers the nearest of the known names."""
    import difflib

    by_folded = {candidate.casefold(): candidate for candidate in known}
    # Comparing is slow, so of a great many names only the alphabetical neighbours are tried.
    candidates = sorted(folded for folded in by_folded if len(folded) <= _MAX_SUGGESTED_LENGTH)
    middle = bisect(candidates, name.casefold())
    nearby = candidates[max(middle - _MAX_CANDIDATES, 0) : middle + _MAX_CANDIDATES]
    close = difflib.get_close_matches(name.casefold(), nearby, n=1)
    return f"did you mean `{by_folded[close[0]]}`?" if close else otherwise


def choose_from(name: str, known: Iterable[str], what: str) -> str:
    """A remedy that offers the nearest name or, if none is near, lists the first few."""
    names = list(known)
    return did_you_mean(name, names, f"the {what} are {first_few(names, 12)}" if names else "")


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_size(size: float) -> str:
    """In the units that the language has."""
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while size >= 999.5 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{size:.3g} {units[0]}"


def show_duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"
