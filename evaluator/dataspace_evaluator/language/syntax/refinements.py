"""The grammar of what is inside `file(...)` in a type."""

from typing import TypeVar

from ...diagnostics import Source, Span, choose_from
from ...errors import CheckError
from ...refinements import COLUMN_TYPES, FORMATS, MAX_COLUMNS, TABLE_FORMATS, Column, Refinement
from .cursor import Cursor
from .lexer import KEYWORDS, scan

Word = TypeVar("Word", bound=str)


def parse_schema(text: str) -> Refinement:
    """`file(csv{a int})`, `csv{a int}`, or only columns, which are those of a CSV file."""
    text = " ".join(text.splitlines()).strip()
    first = text.partition("{")[0].strip()
    if not text.startswith("file("):
        text = f"file({text})" if first in FORMATS else f"file(csv{{{text.strip('{}')}}})"
    cursor = Cursor(Source("--schema", text), scan(text, 0, len(text), insert_semicolons=False))
    cursor.expect("file")
    found = refinement(cursor)
    if cursor.token.kind != "end":
        raise cursor.unexpected("the end of the type")
    return found


def refinement(cursor: Cursor) -> Refinement:
    """With its parentheses."""
    cursor.expect("(")
    found = Refinement(format := _one_of(cursor, FORMATS, "format"))
    if format in TABLE_FORMATS and cursor.accept("{"):
        found = Refinement(format, _columns(cursor))
    elif format == "bam" and cursor.accept("{"):
        _one_of(cursor, ("sorted",), "property")
        cursor.expect("}")
        found = Refinement(format, is_sorted=True)
    cursor.expect(")")
    return found


def _columns(cursor: Cursor) -> tuple[Column, ...]:
    columns: dict[str, Column] = {}

    def group() -> None:
        names = [_column_name(cursor)]
        while cursor.accept(","):
            names.append(_column_name(cursor))
        type, is_nullable = _one_of(cursor, COLUMN_TYPES, "column type"), cursor.accept("?")
        for name, span in names:
            if name in columns:
                raise CheckError(f"the column `{name}` appears twice", "remove one", span)
            if len(columns) == MAX_COLUMNS:
                raise CheckError(f"a type may name {MAX_COLUMNS:,} columns at most", span=span)
            columns[name] = Column(name, type, is_nullable)

    cursor.separated(group, "}")
    return tuple(columns.values())


def _column_name(cursor: Cursor) -> tuple[str, Span]:
    token, span = cursor.token, cursor.span_of(cursor.token)
    if not (token.kind == "name" or token.kind in KEYWORDS or isinstance(token.value, bytes)):
        raise cursor.unexpected("a column's name", 'quote one that is not a word: `"mass (g)" int`')
    try:
        name = token.value.decode() if isinstance(token.value, bytes) else token.value
    except UnicodeDecodeError:
        raise CheckError("a column's name must be UTF-8 text", span=span) from None
    cursor.advance()
    return name, span


def _one_of(cursor: Cursor, words: tuple[Word, ...], what: str) -> Word:
    text = cursor.span_of(cursor.token).text
    for word in words:
        if word == text:
            cursor.advance()
            return word
    raise cursor.unexpected(f"a {what}", choose_from(text, words, "choices"))
