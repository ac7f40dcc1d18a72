"""Globs as Go's `path.Match` reads them. `*` and `?` stop at a slash, and `[^a]` negates."""

import re

from ...core.errors import RunError

_CLASS_CHARACTER = r"(?:\\.|[^\\\]-])"
_RANGE = re.compile(rf"({_CLASS_CHARACTER})(?:-({_CLASS_CHARACTER}))?", re.DOTALL)
_TERM = re.compile(
    rf"(?P<star>\*+)|(?P<any>\?)|\[(?P<not>\^?+)(?P<ranges>(?:{_RANGE.pattern})++)\]"
    r"|(?P<literal>\\.|[^\\\[])|.",
    re.DOTALL,
)


def is_literal(glob: bytes) -> bool:
    """Return whether the glob has no special characters, and so matches only itself."""
    return not re.search(rb"[*?[\\]", glob)


def compile_glob(glob: str) -> re.Pattern[str]:
    """Translate a glob to a regular expression for `fullmatch`, or raise RunError."""
    chunks = [""]
    for term in _TERM.finditer(glob):
        if term["star"]:
            chunks.append("")
        elif term["any"]:
            chunks[-1] += "[^/]"
        elif term["literal"]:
            chunks[-1] += re.escape(term["literal"][-1])
        elif term["ranges"]:
            bounds = [(low[-1], (high or low)[-1]) for low, high in _RANGE.findall(term["ranges"])]
            ranges = "|".join(f"[{re.escape(a)}-{re.escape(b)}]" for a, b in bounds if a <= b)
            chunks[-1] += f"(?{'!' if term['not'] else '='}{ranges or '(?!)'})."
        else:
            remedy = "close each `[` with `]`, and put `\\` before a character meant literally"
            raise RunError(f"{glob!r} is not a valid glob", remedy)
    first, *middle = chunks
    last = f"[^/]*{middle.pop()}" if middle else ""
    # Atomic groups keep each star from backtracking, which many stars would make exponential.
    return re.compile(first + "".join(f"(?>[^/]*?{chunk})" for chunk in middle) + last, re.DOTALL)
