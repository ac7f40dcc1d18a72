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
    """The text of a module, and the path that messages give for it."""

    path: str
    text: str
    origins: "Mapping[int, Span]" = {}
    """For generated text, the span in the original that each line was generated from."""

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]


class Span(Struct, frozen=True, gc=False):
    """A range of characters in a source text. Lines and columns count from 1."""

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
        """Return the span in the user's own text, which differs if this text was generated."""
        return self.source.origins.get(self.line, self) if self.source.origins else self

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line}:{self.column}"


class Diagnostic(Struct, frozen=True):
    """An error or a warning, with its cause, its position and a remedy."""

    cause: str
    remedy: str = ""
    span: Span | None = None
    detail: str = ""
    severity: str = "error"
    blob: str = ""
    """The digest of the blob that is absent or damaged, if that is the cause."""
    is_import_note: bool = False
    """Set if this only says that an import has errors, which other diagnostics describe."""

    def __str__(self) -> str:
        heading = f"{self.severity}: {self.cause}"
        lines = [f"{self.span}: {heading}", *_excerpt(self.span)] if self.span else [heading]
        lines += [f"  {line}" for line in self.detail.splitlines()]
        if self.remedy:
            lines.append(f"  hint: {self.remedy}")
        return printable("\n".join(lines))


def _excerpt(span: Span) -> list[str]:
    """Return the span's first line, and a line with carets under the span."""
    text = span.source.text
    start = span.start - span.column + 1
    if span.column > _EXCERPT_WIDTH - 20:
        start = max(start, span.start - _EXCERPT_WIDTH // 2)
    line = text[start : start + _EXCERPT_WIDTH].partition("\n")[0]
    indent = len(line[: span.start - start].expandtabs(4))
    width = len(line[: span.end - start].expandtabs(4)) - indent
    number = str(span.line)
    return [
        f"  {number} | {line.expandtabs(4)}".rstrip(),
        f"  {' ' * len(number)} | {' ' * indent}{'^' * max(width, 1)}",
    ]


def printable(text: str) -> str:
    """Replace control characters, and those that cannot be encoded, with U+FFFD."""
    return _UNPRINTABLE.sub("\ufffd", text)


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return a remedy that suggests the nearest known name, or `otherwise` if none is near."""
    import difflib

    by_folded = {candidate.casefold(): candidate for candidate in known}
    # Comparing is slow, so in a long list only the alphabetical neighbours are tried.
    candidates = sorted(folded for folded in by_folded if len(folded) <= _MAX_SUGGESTED_LENGTH)
    middle = bisect(candidates, name.casefold())
    nearby = candidates[max(middle - _MAX_CANDIDATES, 0) : middle + _MAX_CANDIDATES]
    close = difflib.get_close_matches(name.casefold(), nearby, n=1)
    return f"did you mean `{by_folded[close[0]]}`?" if close else otherwise


def choose_from(name: str, known: Iterable[str], what: str) -> str:
    """Return a remedy that suggests the nearest name or, if none is near, lists the first few."""
    names = list(known)
    return did_you_mean(name, names, f"the {what} are {first_few(names, 12)}" if names else "")


def first_few(names: Sequence[str], most: int) -> str:
    """Join at most this many names with commas, and add `...` if there are more."""
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    """Return the number with the noun in singular or plural, as in `1,200 files`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_size(size: float) -> str:
    """Format a number of bytes in the language's own units, as in `1.5 GiB`."""
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while size >= 999.5 and len(units) > 1:
        size, units = size / 1024, units[1:]
    return f"{size:.3g} {units[0]}"


def show_duration(seconds: float) -> str:
    """Format a duration, as in `4.2s`, `3m07s` or `2h15m`."""
    if seconds < 59.5:
        return f"{seconds:.1f}s" if seconds < 9.95 else f"{seconds:.0f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"
