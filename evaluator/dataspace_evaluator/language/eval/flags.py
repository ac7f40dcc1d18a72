"""The parsing of command-line flags into the values of params."""

import re
from collections.abc import Iterator, Mapping

from ...core.errors import UsageError
from ..numbers import parse_digits, parse_float
from ..syntax.lexer import KEYWORDS, encode_text
from ..types.model import SCALARS, kind_of
from ..types.modules import Param
from .effects import Import
from .strings import UntrustedText
from .values import Site, Value

_BOOLS = {
    **dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True),
    **dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False),
}
_FLAG = re.compile(r"--?([^-=][^=]*)(?:=(.*))?", re.DOTALL)


def read_flags(
    words: Iterator[str], declared: Mapping[str, Param], values: dict[str, Value]
) -> Iterator[tuple[str, str, str | None]]:
    """Parse the flags of declared params into `values`, and yield the other flags.

    Each is yielded as its word, its name, and the text after any `=`. If its value is the next
    word, the caller takes that from `words`.
    """
    for word in words:
        if word == "--":  # A lone `--` is skipped. A second one, or the end, stops the flags.
            word = next(words, "--")
            if word == "--":
                break
        if not (flag := _FLAG.fullmatch(word)):
            remedy = "a param is `-name value`, and a bool is `-name` or `-name=false`"
            raise UsageError(f"unexpected argument {word!r}", remedy)
        name, text = flag.groups()
        if name in KEYWORDS and f"{name}_" in declared:  # No param can be called `file`.
            name += "_"
        if name not in declared:
            yield word, name, text
            continue
        if text is None:
            text = "true" if kind_of(declared[name].type) == "bool" else next_value(words, word)
        values[name] = parse_flag(name, declared[name], text)


def next_value(words: Iterator[str], flag: str) -> str:
    """Take the next word as the flag's value, or raise UsageError if there is none."""
    if (text := next(words, None)) is None:
        raise UsageError(f"{flag} needs a value")
    return text


def parse_flag(name: str, param: Param, text: str) -> Value:
    """Convert a flag's text to a value of the param's type, or raise UsageError."""
    kind = kind_of(param.type)
    if kind not in SCALARS:
        remedy = "pass it from Python, or from a module that imports this one"
        raise UsageError(f"-{name} is {param.type}, which a flag cannot give", remedy)
    try:
        match kind:
            case "string":
                return UntrustedText(encode_text(text))
            case "int" if re.fullmatch(r"[+-]?[0-9]+", text):
                return parse_digits(text)
            case "float":
                return parse_float(text, prefixes=True)
            case "bool" if text in _BOOLS:
                return _BOOLS[text]
            case "file" | "dir":
                return Import(Site(), None, "file" if kind == "file" else "dir", encode_text(text))
    except (ValueError, OverflowError):
        pass  # The error below describes it. It is not logged, since it holds the param's value.
    raise UsageError(f"-{name} must be {'an' if kind == 'int' else 'a'} {kind}, not {text[:60]!r}")
