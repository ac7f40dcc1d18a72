"""Refinements, which are what a type says about a file's content, and when one implies another."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

ScalarType = Literal[
    "int", "float", "string", "bool", "date", "timestamp", "decimal", "bytes", "time", "duration"
]
Format = Literal["csv", "tsv", "parquet", "json", "fastq", "bam"]

SCALAR_TYPES: tuple[ScalarType, ...] = get_args(ScalarType)
TEXT_TYPES: tuple[ScalarType, ...] = "int", "float", "string", "bool", "date", "timestamp"
"""The types that a column of CSV or TSV can have. The rest are for Parquet."""
FORMATS: tuple[Format, ...] = get_args(Format)
TABLE_FORMATS = ("csv", "tsv", "parquet")
MAX_COLUMNS = 25_000

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


class ListOf(Struct, frozen=True, omit_defaults=True, tag="list", tag_field="kind"):
    """The type of a column of lists, such as `[float?]`."""

    element: ColumnType
    has_nulls: bool = False

    @property
    def parts(self) -> tuple[Column, ...]:
        return (Column("element", self.element, self.has_nulls),)

    def with_parts(self, parts: Sequence[Column]) -> ListOf:
        [element] = parts
        return ListOf(element.type, element.is_nullable)

    def __str__(self) -> str:
        return f"[{self.parts[0].type_text}]"


class MapOf(Struct, frozen=True, omit_defaults=True, tag="map", tag_field="kind"):
    """The type of a column of maps, such as `[string:int?]`. A key is never null."""

    key: ColumnType
    value: ColumnType
    has_nulls: bool = False

    @property
    def parts(self) -> tuple[Column, ...]:
        return Column("key", self.key), Column("value", self.value, self.has_nulls)

    def with_parts(self, parts: Sequence[Column]) -> MapOf:
        key, value = parts
        return MapOf(key.type, value.type, value.is_nullable)

    def __str__(self) -> str:
        return f"[{self.key}:{self.parts[1].type_text}]"


class StructOf(Struct, frozen=True, tag="struct", tag_field="kind"):
    """The type of a column of structs, such as `{x float, label string?}`."""

    parts: tuple[Column, ...]

    def with_parts(self, parts: Sequence[Column]) -> StructOf:
        return StructOf(tuple(parts))

    def __str__(self) -> str:
        fields = ", ".join(map(str, self.parts))
        # In a module, `{"` starts a script.
        return f"{{ {fields} }}" if fields.startswith('"') else f"{{{fields}}}"


ColumnType = ScalarType | ListOf | MapOf | StructOf


class Column(Struct, frozen=True, omit_defaults=True):
    """A column of a table, or a part of a list, map or struct."""

    name: str
    type: ColumnType
    is_nullable: bool = False

    @property
    def label(self) -> str:
        """Return the column's name as a module writes it: in quotes, unless it is a plain word."""
        is_word = _WORD.fullmatch(self.name) and self.name not in ("true", "false")
        return self.name if is_word else json.dumps(self.name, ensure_ascii=False)

    @property
    def type_text(self) -> str:
        return f"{self.type}?" if self.is_nullable else str(self.type)

    def __str__(self) -> str:
        return f"{self.label} {self.type_text}"


def is_within(found: Column, wanted: Column) -> bool:
    """Return whether one column may stand for another. It may have more fields, or fewer nulls."""
    if found.is_nullable and not wanted.is_nullable:
        return False
    if isinstance(found.type, str) or isinstance(wanted.type, str):
        return found.type == wanted.type
    own = {part.name: part for part in found.type.parts}
    return type(found.type) is type(wanted.type) and all(
        part.name in own and is_within(own[part.name], part) for part in wanted.type.parts
    )


def shared_column(first: Column, second: Column) -> Column | None:
    """Return the narrowest column that both may stand for, if there is one."""
    shared = replace(first, is_nullable=first.is_nullable or second.is_nullable)
    if isinstance(first.type, str) or isinstance(second.type, str):
        return shared if first.type == second.type else None
    if type(first.type) is not type(second.type):
        return None
    theirs = {part.name: part for part in second.type.parts}
    pairs = (shared_column(p, theirs[p.name]) for p in first.type.parts if p.name in theirs)
    parts = [part for part in pairs if part]
    if not parts or (len(parts) < len(theirs) and not isinstance(first.type, StructOf)):
        return None
    return replace(shared, type=first.type.with_parts(parts))


class Shortfall(Struct, frozen=True):
    """A column that does not match the wanted one. `found` is None if the column is absent."""

    label: str
    found: str | None
    wanted: str


class Refinement(Struct, frozen=True, omit_defaults=True):
    """The format of a file, and what else is known about its content."""

    format: Format
    columns: tuple[Column, ...] = ()
    """The known columns. A table may have more, anywhere in Parquet and otherwise after these."""
    is_sorted: bool = False
    """True for a BAM file that is sorted by coordinate."""

    @property
    def is_table(self) -> bool:
        return bool(self.columns) or self.format == "parquet"

    @property
    def has_only_text_types(self) -> bool:
        return all(column.type in TEXT_TYPES for column in self.columns)

    def __str__(self) -> str:
        inside = "sorted" if self.is_sorted else ", ".join(map(str, self.columns))
        return f"{self.format}{{{inside}}}" if inside else self.format

    def is_like(self, wanted: Refinement) -> bool:
        """Return whether this refinement implies `wanted` in everything but the columns."""
        return self.format == wanted.format and (self.is_sorted or not wanted.is_sorted)

    def shortfalls(self, wanted: Refinement) -> Iterator[Shortfall]:
        """Yield each column of `wanted` that this refinement lacks, or has in another form."""
        own = {column.name: (place, column) for place, column in enumerate(self.columns)}
        for place, column in enumerate(wanted.columns):
            if column.name not in own:
                yield Shortfall(column.label, None, column.type_text)
                continue
            own_place, found = own[column.name]
            if not is_within(found, column):
                yield Shortfall(column.label, found.type_text, column.type_text)
            # Scripts find the columns of CSV and TSV by position.
            elif own_place != place and self.format != "parquet":
                yield Shortfall(column.label, f"column {own_place + 1}", f"column {place + 1}")

    def shared_with(self, other: Refinement) -> Refinement | None:
        """Return the strongest refinement that both imply, or None if the formats differ."""
        if self.format != other.format:
            return None
        theirs = {column.name: (place, column) for place, column in enumerate(other.columns)}
        columns = []
        for place, column in enumerate(self.columns):
            their_place, their_column = theirs.get(column.name, (None, None))
            is_placed = their_place == place or self.format == "parquet"
            if their_column and is_placed and (shared := shared_column(column, their_column)):
                columns.append(shared)
            elif self.format != "parquet":
                break
        return Refinement(self.format, tuple(columns), self.is_sorted and other.is_sorted)
