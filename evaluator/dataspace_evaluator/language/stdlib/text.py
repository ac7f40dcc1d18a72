"""The system modules `$/strings` and `$/path`."""

from itertools import accumulate, pairwise

from ...core.errors import RunError
from ..eval.operators import require_length
from ..eval.printing import show_scalar
from ..eval.strings import cut, join, runs
from ..eval.values import Origin, Site
from ..numbers import format_float, format_int, parse_float
from ..syntax.lexer import decode_text, encode_text
from ..types.model import BOOL, FLOAT, INT, STRING, ListType, func
from .module_builder import export, system_module

STRINGS = system_module("Splitting, joining and converting strings.")
PATH = system_module("Paths and URLs as text. Nothing is normalised.")

_LIST = ListType(STRING)


def character_offsets(text: bytes) -> list[int]:
    """Return the offset of each code point or invalid byte, and then the text's length."""
    return [0, *accumulate(len(encode_text(character)) for character in decode_text(text))]


@export(STRINGS, "Split", func(_LIST, s=STRING, sep=STRING))
def _split(_: Site, text: bytes, separator: bytes) -> list[bytes]:
    """Return the pieces between occurrences of sep, including empty ones. An empty sep splits the
    string into characters.
    """
    require_length(text.count(separator), list)
    if not separator:
        return [cut(text, *bounds) for bounds in pairwise(character_offsets(text))]
    pieces = []
    start = 0
    for piece in text.split(separator):
        pieces.append(cut(text, start, start + len(piece)))
        start += len(piece) + len(separator)
    return pieces


@export(STRINGS, "Chunk", func(_LIST, s=STRING, maxlen=INT))
def _chunk(_: Site, text: bytes, limit: int) -> list[bytes]:
    """Split the string into pieces of at most maxlen bytes, never inside a character. maxlen must
    be at least 4.
    """
    if limit < 4:
        raise RunError(f"`Chunk` needs a maxlen of at least 4, not {format_int(limit)}")
    starts = [0]
    for start, end in pairwise(character_offsets(text)):
        if end - starts[-1] > limit:
            starts.append(start)
    return [cut(text, *bounds) for bounds in pairwise([*starts, len(text)])]


@export(STRINGS, "Join", func(STRING, strs=_LIST, sep=STRING), "deep")
def _join(_: Site, texts: list[bytes], separator: bytes) -> bytes:
    """Join the strings, with sep between them."""
    require_length(sum(map(len, texts)) + len(separator) * len(texts), bytes)
    return join(texts, separator)


@export(STRINGS, "HasPrefix", func(BOOL, s=STRING, prefix=STRING))
def _has_prefix(_: Site, text: bytes, prefix: bytes) -> bool:
    """Return whether s starts with prefix."""
    return text.startswith(prefix)


@export(STRINGS, "HasSuffix", func(BOOL, s=STRING, suffix=STRING))
def _has_suffix(_: Site, text: bytes, suffix: bytes) -> bool:
    """Return whether s ends with suffix."""
    return text.endswith(suffix)


@export(STRINGS, "Sort", func(_LIST, strs=_LIST), "deep")
def _sort(_: Site, texts: list[bytes]) -> list[bytes]:
    """Return the strings in byte order."""
    return sorted(texts)


@export(STRINGS, "FromInt", func(STRING, intVal=INT))
def _from_int(_: Site, number: int) -> bytes:
    """Return the number in decimal."""
    return format_int(number).encode()


@export(STRINGS, "FromFloat", func(STRING, floattVal=FLOAT, precision=INT))
def _from_float(_: Site, number: float, precision: int) -> bytes:
    """Return the number with that many significant digits, as C's %g prints it. A negative
    precision gives the fewest digits that identify the number.
    """
    return format_float(number, precision).encode()


@export(STRINGS, "ToFloat", func(FLOAT, strVal=STRING))
def _to_float(_: Site, text: bytes) -> float:
    """Parse a decimal number, or Inf. Any other string is an error."""
    try:
        return parse_float(decode_text(text))
    except ValueError:
        raise RunError(f"{show_scalar(text[:60])} is not a number") from None


@export(STRINGS, "Shell", func(STRING, s=STRING), takes_origin=True)
def _shell(origin: Origin, _: Site, text: bytes) -> bytes:
    """Declare the text to be shell code, which a script gets unquoted even if it was untrusted."""
    if origin.permissions and origin.permissions.first_unsafe(runs(text)):
        return text  # It stays untrusted, so that it is refused only if a script needs it.
    return bytes(text)


@export(PATH, "Base", func(STRING, path=STRING))
def _base(_: Site, path: bytes) -> bytes:
    """Return the part after the last slash, ignoring trailing slashes."""
    if not (end := len(path.rstrip(b"/"))):
        return b"/" if path else b"."
    return cut(path, path.rfind(b"/", 0, end) + 1, end)


@export(PATH, "Dir", func(STRING, path=STRING))
def _dir(_: Site, path: bytes) -> bytes:
    """Return the part before the last slash."""
    slash = path.rfind(b"/")
    if slash == 0:
        return cut(path, 0, 1)  # The root keeps its slash.
    return cut(path, 0, max(slash, 0))


@export(PATH, "Ext", func(STRING, path=STRING))
def _extension(_: Site, path: bytes) -> bytes:
    """Return the last segment from its last dot on, or the empty string if it has no dot."""
    dot = path.rfind(b".", path.rfind(b"/") + 1)
    return cut(path, dot if dot >= 0 else len(path), len(path))


@export(PATH, "Join", func(STRING, paths=_LIST), "deep")
def _join_paths(site: Site, paths: list[bytes]) -> bytes:
    """Join the paths that are not empty, with slashes between them."""
    return _join(site, [path for path in paths if path], b"/")
