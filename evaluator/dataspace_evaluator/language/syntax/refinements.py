"""The grammar of refinements, which are the part inside `file(...)` in a type."""

from typing import TypeVar

from ...core.diagnostics import SourceText, Span, choose_from
from ...core.errors import CheckError
from ...model.refinements import (
    FORMATS,
    MAX_COLUMNS,
    SCALAR_TYPES,
    TABLE_FORMATS,
    TEXT_TYPES,
    Column,
    ColumnType,
    ListOf,
    MapOf,
    Refinement,
    StructOf,
)
from .cursor import Cursor
from .lexer import KEYWORDS, scan

Word = TypeVar("Word", bound=str)


def parse_schema(text: str, option: str = "--schema") -> Refinement:
    """Parse `file(csv{a int})`, `csv{a int}`, or only columns.

    Columns alone are those of a CSV file, unless one has a type that only Parquet can hold.
    """
    text = text.replace("\r", " ").replace("\n", " ").strip()
    has_format = text.startswith("file(") or text.partition("{")[0].strip() in FORMATS
    if not has_format:
        # The space keeps a quoted first name from making `{"`, which opens a script.
        text = f"{{ {text.removeprefix('{')}" if text.startswith("{") else f"{{ {text} }}"
    elif not text.startswith("file("):
        text = f"file({text})"
    cursor = Cursor(SourceText(option, text), scan(text, 0, len(text), insert_semicolons=False))
    cursor.expect("file" if has_format else "{")
    found = parse_refinement(cursor) if has_format else Refinement("csv", _columns(cursor))
    if cursor.token.kind != "end":
        raise cursor.unexpected("the end of the type")
    return found if found.has_only_text_types else Refinement("parquet", found.columns)


def parse_refinement(cursor: Cursor) -> Refinement:
    """Parse a refinement and the parentheses around it."""
    cursor.expect("(")
    format = _one_of(cursor, FORMATS, "format")
    found = Refinement(format)
    if format in TABLE_FORMATS and cursor.accept("{"):
        found = Refinement(format, _columns(cursor, is_text=format != "parquet"))
    elif format == "bam" and cursor.accept("{"):
        _one_of(cursor, ("sorted",), "property")
        cursor.expect("}")
        found = Refinement(format, is_sorted=True)
    cursor.expect(")")
    return found


def _columns(cursor: Cursor, *, is_text: bool = False) -> tuple[Column, ...]:
    """Parse columns and the closing brace. If `is_text` is set, they must suit CSV or TSV."""
    columns: dict[str, Column] = {}

    def group() -> None:
        names = [_column_name(cursor)]
        while cursor.accept(","):
            names.append(_column_name(cursor))
        start = cursor.token.start
        type = _column_type(cursor)
        if is_text and type not in TEXT_TYPES:
            remedy = f"use `parquet`, or one of {', '.join(TEXT_TYPES)}"
            raise CheckError(f"a column of text cannot be {type}", remedy, cursor.since(start))
        is_nullable = cursor.accept("?")
        for name, span in names:
            if name in columns:
                raise CheckError(f"the column `{name}` appears twice", "remove one", span)
            if len(columns) == MAX_COLUMNS:
                raise CheckError(f"a type may name {MAX_COLUMNS:,} columns at most", span=span)
            columns[name] = Column(name, type, is_nullable)

    cursor.separated(group, "}")
    return tuple(columns.values())


def _column_type(cursor: Cursor) -> ColumnType:
    span = cursor.span_of(cursor.token)
    if span.text.startswith('{"'):
        start = Span(span.source, span.start, span.start + 2)
        raise CheckError('`{"` starts a script', 'put a space between them: `{ "a b" int }`', start)
    if cursor.token.kind not in ("[", "{"):
        return _one_of(cursor, SCALAR_TYPES, "column type")
    cursor.descend()
    type = StructOf(_columns(cursor)) if cursor.advance().kind == "{" else _list_or_map(cursor)
    cursor.depth -= 1
    return type


def _list_or_map(cursor: Cursor) -> ListOf | MapOf:
    first = _column_type(cursor)
    if cursor.token.kind == "?" and cursor.peek() == ":":
        raise CheckError("a map's key is never null", "remove `?`", cursor.span_of(cursor.token))
    type: ListOf | MapOf
    if cursor.accept(":"):
        type = MapOf(first, _column_type(cursor), cursor.accept("?"))
    else:
        type = ListOf(first, cursor.accept("?"))
    cursor.expect("]")
    return type


def _column_name(cursor: Cursor) -> tuple[str, Span]:
    token = cursor.token
    span = cursor.span_of(token)
    if not (token.kind == "name" or token.kind in KEYWORDS or isinstance(token.value, bytes)):
        raise cursor.unexpected("a column's name", 'quote one that is not a word: `"mass (g)" int`')
    try:
        name = token.value.decode() if isinstance(token.value, bytes) else token.value
    except UnicodeDecodeError:
        raise CheckError("a column's name must be UTF-8 text", span=span) from None
    cursor.advance()
    return name, span


def _one_of(cursor: Cursor, words: tuple[Word, ...], what: str) -> Word:
    """Consume and return one of these words. `what` names them in the error."""
    text = cursor.span_of(cursor.token).text
    for word in words:
        if word == text:
            cursor.advance()
            return word
    raise cursor.unexpected(f"a {what}", choose_from(text, words, "choices"))
